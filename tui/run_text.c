#include "tui/run_text.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"

char *run_status_text(const struct run *run)
{
	static const char *const reasons[][2] = {
		{ "timeout", "timed out" }, { "tokens", "out of tokens" }, { "memory", "out of memory" },
		{ "disk", "out of disk" },  { "error", "wks failed" },
	};

	if (run->state == RUN_KEPT || run->state == RUN_PAUSED)
		return xstrdup(run_state_name(run->state));
	for (size_t i = 0; i < COUNT(reasons); i++)
		if (text_is(run->reason, reasons[i][0]))
			return xstrdup(reasons[i][1]);
	if (run->reason)
		return text_shown(run->reason);
	if (run->state != RUN_DONE || run->exit_code < 0)
		return xstrdup(run_state_name(run->state));
	return xformat("exit %d", run->exit_code);
}

enum style run_status_style(const struct run *run)
{
	if (run->state != RUN_DONE)
		return run_is_live(run) ? STYLE_CYAN : STYLE_YELLOW;
	return run->exit_code == 0 && !run->reason ? STYLE_GREEN : STYLE_RED;
}

char *run_changes_text(const struct run *run)
{
	struct buf text = { 0 };

	if (run->files)
		buf_printf(&text, "%" PRIu64 " file%s +%" PRIu64 " -%" PRIu64, run->files, PLURAL(run->files),
			   run->insertions, run->deletions);
	if (run->commits)
		buf_printf(&text, "%s%" PRIu64 " commit%s", text.len ? ", " : "", run->commits,
			   PLURAL(run->commits));
	if (text.len && run->applied)
		buf_puts(&text, ", applied");
	return buf_take(&text);
}

static int64_t ms_between(int64_t from, int64_t to)
{
	return to > from ? to / 1000000 - from / 1000000 : 0;
}

char *run_duration_text(const struct run *run)
{
	return xstrdup(
		text_duration(ms_between(run->started, run_is_live(run) ? clock_now() : run->ended)).s);
}

char *run_age_text(const struct run *run)
{
	static const struct {
		int64_t ms;
		char letter;
	} units[] = { { 86400000, 'd' }, { 3600000, 'h' }, { 60000, 'm' }, { 1000, 's' } };
	const int64_t ms = ms_between(run->started, clock_now());

	for (size_t i = 0; i < COUNT(units); i++)
		if (ms >= units[i].ms)
			return xformat("%" PRId64 "%c ago", ms / units[i].ms, units[i].letter);
	return xstrdup("just now");
}

char *short_path_text(const char *path)
{
	const char *rest = path_below(path, home_dir());
	AUTO_FREE char *text = rest ? xformat("~%s", rest) : xstrdup(path);

	return text_shown(text);
}

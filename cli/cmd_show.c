/* cmd_show.c: wks show. */
#include <inttypes.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/cli.h"
#include "run/rescue.h"
#include "trace/export.h"
#include "tui/run_text.h"

enum { LABEL_WIDTH = 11, SHORT_COMMIT = 12 };

struct sheet {
	struct buf text;
	struct term term;
};

/* Takes over value. An empty one makes no line. */
static void add_line(struct sheet *s, const char *label, enum style style, char *value)
{
	AUTO_FREE char *padded = xformat("%-*s", LABEL_WIDTH, label), *shown = text_shown(value);

	free(value);
	if (!*shown)
		return;
	term_styled(&s->text, &s->term, STYLE_DIM, padded);
	term_styled(&s->text, &s->term, style, shown);
	buf_putc(&s->text, '\n');
}

static char *status_text(const struct run *run)
{
	AUTO_FREE char *status = run_status_text(run);

	if (run->reason && run->exit_code >= 0)
		return xformat("%s (exit %d)", status, run->exit_code);
	if (run->state == RUN_INTERRUPTED && !run->reason)
		return xformat("%s (wks was ended before the run was)", status);
	return TAKE(status);
}

static char *started_text(const struct run *run)
{
	const time_t seconds = timespec_from_ns(run->started).tv_sec;
	AUTO_FREE char *age = run_age_text(run);
	char date[64] = "";
	struct tm local;

	if (localtime_r(&seconds, &local))
		strftime(date, sizeof(date), "%Y-%m-%d %H:%M:%S %Z", &local);
	return xformat("%s (%s)", date, age);
}

static char *checkout_text(const struct run *run)
{
	if (!*run->head)
		return *run->branch ? xformat("%s, before its first commit", run->branch) : xstrdup("");
	return xformat("%s at %.*s", *run->branch ? run->branch : "detached", SHORT_COMMIT, run->head);
}

static void add_outcome(struct sheet *s, const struct run *run, const struct strv *data)
{
	const bool changed = run->files || run->commits, stranded = rescue_is_due(run);

	if (stranded)
		add_line(s, "changes", STYLE_PLAIN, xstrdup("on its disk, until they are first needed"));
	else if (run->state == RUN_DONE || changed)
		add_line(s, "changes", STYLE_PLAIN, changed ? run_changes_text(run) : xstrdup("none"));
	for (size_t i = 0; i < data->n; i++)
		add_line(s, i ? "" : "data", STYLE_PLAIN, xstrdup(data->v[i]));
	if (run->artifacts)
		add_line(s, "artifacts", STYLE_PLAIN, xformat("%" PRIu64, run->artifacts));
	buf_putc(&s->text, '\n');
	add_line(s, "next", STYLE_PLAIN,
		 xformat("wks trace %s%s", run->id, run->state == RUN_RUNNING ? " --follow" : ""));
	if (changed || stranded)
		add_line(s, "", STYLE_PLAIN, xformat("wks diff %s", run->id));
	if (changed && !run->applied)
		add_line(s, "", STYLE_PLAIN, xformat("wks apply %s", run->id));
	if (data->n)
		add_line(s, "", STYLE_PLAIN, xformat("wks db diff %s", run->id));
	if (run->artifacts)
		add_line(s, "", STYLE_PLAIN, xformat("wks artifacts %s", run->id));
}

static void add_usage(struct sheet *s, const struct model_usage *usage)
{
	if (!usage->turns)
		return;
	add_line(s, "turns", STYLE_PLAIN, xformat("%" PRId64, usage->turns));
	add_line(s, "tokens", STYLE_PLAIN,
		 xformat("%" PRId64 " in (%" PRId64 " cached), %" PRId64 " out", usage->input_tokens,
			 usage->cached_tokens, usage->output_tokens));
}

static void set_usage(struct json_object *json, const struct model_usage *usage)
{
	struct json_object *tokens = json_object_new_object();

	json_set_int(json, "turns", usage->turns);
	json_set_int(tokens, "input", usage->input_tokens);
	json_set_int(tokens, "output", usage->output_tokens);
	json_set_int(tokens, "cached", usage->cached_tokens);
	json_set(json, "tokens", tokens);
}

static void print_run(const struct run *run, struct json_object *brief, const struct model_usage *usage)
{
	static const char *const starts[] = {
		[START_BUILT] = "from a template built for it",
		[START_RESTORED] = "restored from a template",
		[START_WARM] = "warm",
	};
	struct sheet s = { .term = term_of(STDOUT_FILENO) };
	AUTO_STRV struct strv data = { 0 };

	json_get_list(brief, "summary", &data);
	add_line(&s, "run", STYLE_BOLD, xstrdup(run->id));
	add_line(&s, "name", STYLE_PLAIN, xstrdup(run->name ? run->name : ""));
	add_line(&s, "command", STYLE_PLAIN, text_command(strv_items(&run->command)));
	add_line(&s, "status", run_status_style(run), status_text(run));
	add_line(&s, "started", STYLE_PLAIN, started_text(run));
	add_line(&s, "time", STYLE_PLAIN, run_duration_text(run));
	add_line(&s, "repo", STYLE_PLAIN, short_path_text(run->repo));
	add_line(&s, "folder", STYLE_PLAIN, xstrdup(run->cwd));
	add_line(&s, "branch", STYLE_PLAIN, checkout_text(run));
	add_line(&s, "sandbox", STYLE_PLAIN, xformat("%s, %s", run->tier, starts[run->start]));
	add_usage(&s, usage);
	add_outcome(&s, run, &data);
	print_buf(&s.text);
	buf_free(&s.text);
}

static int run_show(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_JSON struct json_object *brief = NULL;
	struct model_usage usage;

	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0 ||
	    store_last_event(store, run.id, EVENT_DB, &brief, NULL, e) < 0 ||
	    store_usage(store, run.id, &usage, e) < 0)
		return e->code;
	if (args_has(args, "json")) {
		AUTO_JSON struct json_object *json = run_json(&run);

		if (brief) {
			json_object_object_del(brief, "event");
			json_set(json, "data", TAKE(brief));
		}
		if (usage.turns)
			set_usage(json, &usage);
		print_json(json);
	} else {
		print_run(&run, brief, &usage);
	}
	return 0;
}

static const struct flag flags[] = {
	{ "json", 0, NULL, "Print a JSON object" },
	{ 0 },
};

const struct command cmd_show = {
	.name = "show",
	.usage = "[RUN]",
	.summary = "Show what a run was, how it ended and what it changed",
	.flags = flags,
	.max_words = 1,
	.run = run_show,
};

/* replay_play.c: a run's output, at the pace at which it came. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/relay.h"
#include "cli/replay.h"
#include "cli/replay_filter.h"
#include "trace/export.h"
#include "tui/term.h"

struct player {
	struct pace pace;
	struct stdio_shape stdio;
	bool on_screen, has_keys, paused, left, mid_line;
	int signals, signal;
	int64_t last; /* the time of the latest output */
	double owed_ms; /* recorded time that has still to pass; below 0 when we are late */
	int64_t clock; /* when that was so */
	struct replay_filter filters[OUTPUT_STREAM_COUNT];
};

static void take_terminal(struct player *p)
{
	struct termios modes;

	p->stdio = stdio_shape_now();
	p->has_keys = p->stdio.raw;
	modes = p->stdio.modes;
	modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	modes.c_cc[VMIN] = 1;
	modes.c_cc[VTIME] = 0;
	if (p->has_keys)
		tcsetattr(STDIN_FILENO, TCSANOW, &modes);
	p->clock = clock_read(CLOCK_MONOTONIC);
}

static void restore_terminal(struct player *p)
{
	AUTO_BUF struct buf out = { 0 };

	for (size_t i = 0; i < OUTPUT_STREAM_COUNT; i++)
		if (p->on_screen)
			replay_filter_reset(&p->filters[i], &out);
		else
			output_plain_end(&p->filters[i].reader, &out);
	buf_puts(&out, p->mid_line ? "\n" : "");
	print_buf(&out);
	stdout_flush();
	if (p->has_keys)
		tcsetattr(STDIN_FILENO, TCSAFLUSH, &p->stdio.modes);
}

static void take_key(struct player *p)
{
	char key = 'q';

	fd_read_some(STDIN_FILENO, &key, 1);
	p->left = key == 'q';
	p->paused ^= key == ' ';
	if ((key == '+' || key == '=') && p->pace.speed < SPEED_MAX)
		p->pace.speed *= 2;
	if (key == '-' && p->pace.speed > SPEED_MIN)
		p->pace.speed /= 2;
}

static void take_signal(struct player *p)
{
	struct signalfd_siginfo info;

	if (fd_read_exact(p->signals, &info, sizeof(info)) < 0)
		return;
	if (info.ssi_signo != SIGTSTP) {
		p->signal = (int)info.ssi_signo;
		p->left = true;
		return;
	}
	restore_terminal(p);
	raise(SIGSTOP);
	take_terminal(p);
}

static void wait_until_due(struct player *p)
{
	do {
		struct pollfd fds[] = { { .fd = p->has_keys ? STDIN_FILENO : -1, .events = POLLIN },
					{ .fd = p->signals, .events = POLLIN } };
		const double ms = p->owed_ms / p->pace.speed;
		int64_t now;

		poll(fds, COUNT(fds), p->paused ? -1 : ms <= 0 ? 0 : ms > 1000 ? 1000 : (int)ms + 1);
		now = clock_read(CLOCK_MONOTONIC);
		if (!p->paused)
			p->owed_ms -= (double)(now - p->clock) / 1e6 * p->pace.speed;
		p->clock = now;
		if (fds[1].revents)
			take_signal(p);
		else if (fds[0].revents)
			take_key(p);
	} while (!p->left && (p->paused || p->owed_ms > 0));
}

static void warn_of_size(const struct player *p, const struct event *event)
{
	AUTO_JSON struct json_object *fields = json_read_own(event->fields, strlen(event->fields));
	const int64_t cols = json_get_int(fields, "cols");

	if (p->on_screen && p->stdio.cols && text_is(json_get_text(fields, "event"), "start") &&
	    cols > p->stdio.cols)
		note("the run had %lld columns, and this terminal has %u", (long long)cols, p->stdio.cols);
}

static int play_event(void *ctx, const struct event *event)
{
	struct player *p = ctx;
	AUTO_BUF struct buf out = { 0 };
	enum output_stream stream;
	double gap_ms;

	if (!event_stream(event, &stream)) {
		warn_of_size(p, event);
		return 0;
	}
	gap_ms = p->last && event->time > p->last ? (double)(event->time - p->last) / 1e6 : 0;
	p->owed_ms += gap_ms < (double)p->pace.idle_limit_ms ? gap_ms : (double)p->pace.idle_limit_ms;
	p->last = event->time;
	wait_until_due(p);
	if (p->left)
		return -ECANCELED;
	if (p->on_screen)
		replay_filter_feed(&p->filters[stream], buf_str(&event->data), event->data.len, &out);
	else
		output_plain(&p->filters[stream].reader, buf_str(&event->data), event->data.len, &out);
	if (p->on_screen && out.len)
		p->mid_line = out.data[out.len - 1] != '\n';
	print_buf(&out);
	p->left = !stdout_flush();
	return p->left ? -ECANCELED : 0;
}

int replay_play(struct store *store, const struct run *run, struct pace pace, struct err *e)
{
	static const int watched[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP };
	struct player p = { .pace = pace, .on_screen = term_of(STDOUT_FILENO).redraws, .signals = -1 };
	AUTO_STRV struct strv kinds = { 0 };
	sigset_t set, before;
	int r;

	STRV_ADD(&kinds, event_kind_names[EVENT_RUN], event_kind_names[EVENT_OUTPUT]);
	sigemptyset(&set);
	for (size_t i = 0; isatty(STDOUT_FILENO) && i < COUNT(watched); i++)
		sigaddset(&set, watched[i]);
	p.signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (p.signals < 0)
		return err_set(e, -errno, "watch for signals");
	sigprocmask(SIG_BLOCK, &set, &before);
	take_terminal(&p);
	if (p.has_keys)
		note("space pauses, + and - change the speed, q leaves");
	r = store_events(store, run->id, &(struct event_query){ .kinds = &kinds }, play_event, &p, e);
	restore_terminal(&p);
	fd_drop(&p.signals);
	sigprocmask(SIG_SETMASK, &before, NULL);
	if (r == 0 && !p.last)
		note("run %s has no output", run->id);
	else if (r == 0 && run_is_live(run))
		note("run %s goes on; 'wks trace -f %s' follows it", run->id, run->id);
	return p.signal ? 128 + p.signal : p.left ? 0 : r;
}

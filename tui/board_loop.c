/* board_loop.c: waiting for keys, signals, jobs and the store; and lending the terminal out. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "tui/frame.h"
#include "tui/screen.h"

enum {
	SEQUENCE_MS = 30, /* an Escape that nothing follows for so long is the key */
	PASTE_MS = 2000, /* a paste whose end was lost is over after this much silence */
	NEW_STORE_MS = 500, /* how often to look for one: its folder may be gone, and cannot be watched */
	READ_MAX = 4096,
	WKS_FAILED = 125,
};

static void end_by(struct board *b, int sig)
{
	b->ended = true;
	b->status = 128 + sig;
}

static int next_signal(const struct board *b)
{
	struct signalfd_siginfo info;

	return read(b->signals, &info, sizeof(info)) == sizeof(info) ? (int)info.ssi_signo : 0;
}

static void stop_until_continued(pid_t whom)
{
	sigset_t stop;

	sigemptyset(&stop);
	sigaddset(&stop, SIGTSTP);
	kill(whom, SIGTSTP);
	pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);
}

static bool in_background(void)
{
	const pid_t front = tcgetpgrp(STDIN_FILENO);

	return front > 0 && front != getpgrp();
}

static void take_signals(struct board *b)
{
	for (int sig; !b->ended && (sig = next_signal(b));) {
		if (sig == SIGTSTP) {
			screen_leave();
			stop_until_continued(getpid());
		} else if (sig == SIGCONT && in_background()) {
			stop_until_continued(getpid());
		} else if (sig == SIGCONT) {
			screen_leave(); /* after SIGSTOP, a shell has had the terminal */
		} else if (sig == SIGWINCH) {
			screen_forget();
		} else {
			end_by(b, sig);
		}
		b->dirty = true;
		b->next_draw = 0;
	}
}

void board_suspend(struct board *b)
{
	screen_leave();
	stop_until_continued(0);
	take_signals(b);
}

/* Waits for fd while the terminal is another's, whose Ctrl-C is not meant for us. */
static void stand_by(struct board *b, int fd)
{
	struct pollfd p[] = { { fd, POLLIN, 0 }, { b->signals, POLLIN, 0 } };

	while (fd >= 0 && !b->ended && !p[0].revents) {
		poll(p, COUNT(p), -1);
		for (int sig; (sig = next_signal(b));)
			if (sig == SIGTSTP)
				stop_until_continued(getpid());
			else if (sig == SIGTERM || sig == SIGHUP)
				end_by(b, sig);
	}
}

/* What it said would be gone with the next screen. */
static void let_user_read(struct board *b)
{
	char line[READ_MAX];

	dprintf(STDOUT_FILENO, "Press Enter to go back to the dashboard. ");
	stand_by(b, STDIN_FILENO);
	if (!b->ended && read(STDIN_FILENO, line, sizeof(line)) < 0)
		end_by(b, SIGHUP);
}

void board_hand_over(struct board *b, const char *cwd, const char *const *words)
{
	AUTO_STRV struct strv argv = { 0 };
	struct proc child = { .program = "/proc/self/exe",
			      .cwd = cwd,
			      .in = PROC_INHERIT,
			      .out = PROC_INHERIT,
			      .err = PROC_INHERIT };
	AUTO_FD int pidfd = -1;
	struct err e;
	pid_t pid;

	strv_add(&argv, "wks");
	strv_add_all(&argv, words);
	child.argv = strv_items(&argv);
	screen_leave();
	buf_cut(&b->typed, 0);
	pid = proc_start(&child, &e);
	if (pid < 0) {
		board_say(b, STYLE_RED, "%s", e.msg);
		return;
	}
	pidfd = proc_pidfd(pid);
	stand_by(b, pidfd);
	if (b->ended)
		kill(pid, SIGTERM);
	if (proc_wait(pid) == WKS_FAILED && !b->ended)
		let_user_read(b);
	board_stir(b, STIR_STORE | STIR_POOL);
}

static void read_typed(struct board *b)
{
	const ssize_t n = read(STDIN_FILENO, buf_room(&b->typed, READ_MAX), READ_MAX);

	if (n > 0) {
		b->pasting &= clock_ms() - b->typed_at < PASTE_MS;
		b->typed_at = clock_ms();
		buf_grew(&b->typed, (size_t)n);
	} else if (n == 0 || (errno != EINTR && errno != EAGAIN)) {
		end_by(b, SIGHUP);
	}
}

static int64_t sequence_due(const struct board *b)
{
	return b->typed_at + (b->pasting ? PASTE_MS : SEQUENCE_MS);
}

/* With `last`, what is incomplete stays so. */
static void take_typed(struct board *b, bool last)
{
	struct input in;

	for (size_t used; !b->ended && (used = input_parse(b->typed.data, b->typed.len, last, &in));) {
		buf_skip(&b->typed, used);
		if (in.kind == INPUT_PASTE_START || in.kind == INPUT_PASTE_END) {
			b->pasting = in.kind == INPUT_PASTE_START;
		} else if (in.kind != INPUT_NOTHING) {
			board_update(b, false);
			board_input(b, &in);
			b->dirty = true;
			b->next_draw = 0;
		}
	}
}

static void draw(struct board *b)
{
	/* A question takes no key that was typed before it could be read. */
	while (b->question && !b->question->seen && !b->ended && fd_wait(STDIN_FILENO, POLLIN, 0) > 0) {
		read_typed(b);
		take_typed(b, false);
	}
	if (b->ended)
		return;
	screen_begin(&b->columns, &b->rows);
	board_update(b, false);
	b->dirty = false;
	board_draw(b);
	b->next_draw = clock_ms() + FRAME_MS;
}

/* A deleted record is not made again here, which would get in the way of an `rm -r`. The next run makes one.
 */
static void follow_store(struct board *b)
{
	const bool was_gone = b->store_gone;
	struct store *fresh;
	struct err ignored;

	b->store_gone = store_is_gone(b->store);
	b->dirty |= b->store_gone != was_gone;
	fresh = b->store_gone && store_exists() ? store_open(&ignored) : NULL;
	if (!fresh)
		return;
	board_close(b);
	watch_close(&b->watch);
	store_close(b->store);
	b->store = fresh;
	b->store_gone = b->typing = false;
	watch_open(&b->watch);
	board_open(b);
}

static void wait_and_serve(struct board *b)
{
	/* In a flood, one look at the events for each refresh is enough. */
	const bool resting = clock_ms() < b->next_refresh;
	struct pollfd p[] = {
		{ b->signals, POLLIN, 0 },
		{ STDIN_FILENO, POLLIN, 0 },
		{ b->jobs, POLLIN, 0 },
		{ resting ? -1 : b->watch.fd, POLLIN, 0 },
	};
	int64_t due = board_due(b);
	unsigned stirred;

	due = min_time(due, b->store_gone ? clock_ms() + NEW_STORE_MS : INT64_MAX);
	due = min_time(due, resting ? b->next_refresh : b->watch.due ? b->watch.due : INT64_MAX);
	due = min_time(due, b->dirty ? b->next_draw : INT64_MAX);
	due = min_time(due, b->typed.len ? sequence_due(b) : INT64_MAX);
	if (poll(p, COUNT(p), due == INT64_MAX ? -1 : clock_left(due)) < 0)
		return;
	if (p[0].revents) {
		take_signals(b);
		return;
	}
	if (p[1].revents)
		read_typed(b);
	take_typed(b, !p[1].revents && clock_ms() >= sequence_due(b));
	if (b->dirty && !b->next_draw)
		draw(b);
	if (b->ended)
		return;
	if (p[2].revents) {
		jobs_collect();
		b->dirty = true;
	}
	stirred = resting ? 0 : watch_read(&b->watch);
	if (stirred || b->store_gone)
		follow_store(b);
	board_stir(b, stirred);
	board_update(b, true);
}

static int catch_signals(struct err *e)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH };
	sigset_t set;
	int fd;

	sigemptyset(&set);
	for (size_t i = 0; i < COUNT(signals); i++)
		sigaddset(&set, signals[i]);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	fd = signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC);
	return fd < 0 ? err_set(e, -errno, "open the dashboard") : fd;
}

/* Commands are run in other folders than ours. */
static void pin_home(void)
{
	const char *home = getenv("WKS_HOME");
	AUTO_FREE char *absolute = place_path(PLACE_CONFIG, "");

	if (home && *home)
		setenv("WKS_HOME", absolute, 1);
}

int dashboard_run(struct err *e)
{
	AUTO_FD int signals = -1;
	struct board b = { .store = store_open(e) };

	if (!b.store)
		return e->code;
	pin_home();
	signals = catch_signals(e);
	b.signals = signals;
	b.jobs = jobs_open(e);
	if (b.signals < 0 || b.jobs < 0 || screen_open(e) < 0) {
		store_close(b.store);
		return e->code;
	}
	watch_open(&b.watch);
	board_open(&b);
	while (!b.ended) {
		if (b.dirty && clock_ms() >= b.next_draw)
			draw(&b);
		else
			wait_and_serve(&b);
	}
	screen_close();
	board_close(&b);
	jobs_close();
	watch_close(&b.watch);
	buf_free(&b.typed);
	store_close(b.store);
	return b.status;
}

#include "cli/follow.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/relay.h"
#include "client/control.h"
#include "sandbox/link.h"

enum {
	INSISTING = 3, /* signals within INSISTING_MS, after which a command that ignores them is killed */
	INSISTING_MS = 5000,
	LAST_OUTPUT_MS = 1000, /* for a stalled reader, once the run has been cut short */
	SLOW_SAVE_MS = 500,
};

struct follower {
	int sock;
	struct stdio_shape stdio;
	struct relay *relay;
	struct followed *out;
	struct strv *told;
	bool exited, drained, detachable;
	unsigned signals;
	int64_t first_signal;
	int64_t deadline;
};

static void send_signal(const struct follower *f, int sig)
{
	struct json_object *json = message_new("signal");

	json_set_int(json, "number", sig);
	message_send(f->sock, json, NULL, 0);
}

static void send_size(struct follower *f)
{
	const struct stdio_shape before = f->stdio;
	struct json_object *json;

	if (!f->stdio.terminals)
		return;
	stdio_read_size(&f->stdio);
	if (before.rows == f->stdio.rows && before.cols == f->stdio.cols)
		return;
	json = message_new("resize");
	json_set_int(json, "rows", f->stdio.rows);
	json_set_int(json, "cols", f->stdio.cols);
	message_send(f->sock, json, NULL, 0);
}

/* Reaches the supervisor also while it waits for the sandbox, and does not listen to us. */
static void send_hurry(const struct follower *f)
{
	int sock = *f->out->id ? control_look(f->out->id, message_new("hurry")) : -1;

	fd_drop(&sock);
}

static void pass_signal(struct follower *f, int sig)
{
	if (!f->signals || clock_ms() - f->first_signal > INSISTING_MS) {
		f->signals = 0;
		f->first_signal = clock_ms();
	}
	if (++f->signals == INSISTING) {
		message_send(f->sock, message_new("abandon"), NULL, 0);
		send_hurry(f);
	} else {
		send_signal(f, sig);
	}
}

static void take_signal(struct follower *f, int sig)
{
	const bool running = f->relay && !f->exited;

	if (sig == SIGTSTP) {
		if (running)
			send_signal(f, SIGSTOP);
		relay_suspend(f->relay);
		raise(SIGSTOP);
		if (running)
			send_signal(f, SIGCONT);
	} else if (sig == SIGCONT || sig == SIGWINCH) {
		if (sig == SIGCONT)
			relay_resume(f->relay);
		send_size(f);
	} else if (running && f->detachable && sig == SIGHUP) {
		f->out->detached = true;
		f->out->signal = sig;
	} else if (running) {
		pass_signal(f, sig);
	} else if (sig != SIGUSR1 && sig != SIGUSR2) {
		f->out->signal = sig;
		send_hurry(f);
	}
}

/* A run that we attach to has its own idea of which streams are a terminal, and of its size. */
static void start_relay(struct follower *f, struct message *started)
{
	const unsigned terminals = (unsigned)json_get_int(started->json, "terminals");

	f->detachable = json_get_bool(started->json, "detachable");
	f->stdio.raw &= (terminals & 3) == 3;
	f->relay = relay_start(&f->stdio, terminals, f->detachable, started->fds, started->fd_count);
	if (f->detachable && terminals) {
		f->stdio.rows = 0;
		send_size(f);
		send_signal(f, SIGWINCH);
	}
}

static int take_message(struct follower *f, struct err *e)
{
	AUTO_MESSAGE struct message m = { 0 };
	const char *text;

	if (message_receive(f->sock, &m) < 0)
		return err_msg(e, -EPIPE, "the run's supervisor has died");
	text = json_get_text(m.json, "text");
	if (message_is(&m, "step") && (!f->relay || f->drained)) {
		progress_step(cli_progress(), text, (uint64_t)json_get_int(m.json, "done"),
			      (uint64_t)json_get_int(m.json, "total"));
	} else if ((message_is(&m, "note") || message_is(&m, "alert")) && text) {
		relay_suspend(f->relay);
		(message_is(&m, "note") ? note : say)("%s", text);
		relay_resume(f->relay);
		if (f->told && f->told->n < TOLD_MAX)
			strv_add(f->told, text);
	} else if (message_is(&m, "notify") && text) {
		relay_notify(f->relay, text);
	} else if (message_is(&m, "started") && !f->relay && m.fd_count >= JOB_STREAM_TTY &&
		   m.fd_count <= JOB_STREAMS) {
		snprintf(f->out->id, sizeof(f->out->id), "%s", json_get_text(m.json, "id"));
		progress_step(cli_progress(), NULL, 0, 0);
		start_relay(f, &m);
	} else if (message_is(&m, "answer")) {
		return err_msg(e, -EIO, "%s", json_get_text(m.json, "error"));
	} else if (message_is(&m, "detached") || message_is(&m, "reattach")) {
		f->out->detached = true;
		f->out->reattach = message_is(&m, "reattach");
	} else if (message_is(&m, "exited")) {
		f->exited = true;
		f->deadline = clock_ms() + SLOW_SAVE_MS;
	} else if (message_is(&m, "done")) {
		f->exited = true;
		f->out->done.json = TAKE(m.json);
		f->deadline = INT64_MAX;
		if (run_outcome_from_json(f->out->done.json).hurried ||
		    text_is(json_get_text(f->out->done.json, "state"), "paused"))
			f->deadline = clock_ms() + LAST_OUTPUT_MS;
	}
	return 0;
}

sigset_t signals_heeded(const int *wanted, size_t count)
{
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < count; i++) {
		struct sigaction now;

		if (sigaction(wanted[i], NULL, &now) == 0 && now.sa_handler != SIG_IGN)
			sigaddset(&set, wanted[i]);
	}
	return set;
}

static int watch_signals(sigset_t *before)
{
	static const int wanted[] = { SIGINT,  SIGTERM,  SIGHUP,  SIGQUIT, SIGUSR1,
				      SIGUSR2, SIGWINCH, SIGTSTP, SIGCONT };
	const sigset_t set = signals_heeded(wanted, COUNT(wanted));

	sigprocmask(SIG_BLOCK, &set, before);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

static int follow(struct follower *f, int signals, struct err *e)
{
	while (!f->out->signal && !f->out->detached && !(f->out->done.json && (!f->relay || f->drained))) {
		struct pollfd p[] = {
			{ .fd = signals, .events = POLLIN },
			{ .fd = f->out->done.json ? -1 : f->sock, .events = POLLIN },
			{ .fd = f->relay && !f->drained ? relay_done_fd(f->relay) : -1, .events = POLLIN },
			{ .fd = f->relay ? relay_event_fd(f->relay) : -1, .events = POLLIN },
		};
		struct signalfd_siginfo info;
		int n = poll(p, COUNT(p), clock_left(f->deadline));

		if (n == 0 && f->out->done.json)
			break;
		if (n == 0 && f->exited && f->drained)
			progress_step(cli_progress(), "Saving the changes", 0, 0);
		if (n == 0)
			f->deadline = INT64_MAX;
		if (p[0].revents && read(signals, &info, sizeof(info)) == sizeof(info))
			take_signal(f, (int)info.ssi_signo);
		if (p[1].revents && take_message(f, e) < 0)
			return e->code;
		f->drained |= p[2].revents != 0;
		if (p[3].revents && relay_event(f->relay) == RELAY_DETACH_KEY)
			f->out->detached = true;
		else if (p[3].revents)
			send_signal(f, SIGPIPE);
		if (f->exited && f->drained)
			relay_finish(f->relay, &f->out->lost_output);
	}
	return 0;
}

int follow_run(int sock, const struct stdio_shape *stdio, struct strv *told, struct followed *out,
	       struct err *e)
{
	struct follower f = {
		.sock = sock, .stdio = *stdio, .out = out, .told = told, .deadline = INT64_MAX
	};
	sigset_t before;
	AUTO_FD int signals = watch_signals(&before);
	struct err later;
	int r;

	*out = (struct followed){ 0 };
	r = signals < 0 ? err_set(e, -errno, "watch for signals") : follow(&f, signals, e);
	relay_finish(f.relay, &later);
	if (out->done.json && f.relay && !f.drained && isatty(STDERR_FILENO))
		note("the last of the output was not read in time; 'wks trace %s' has it", out->id);
	progress_step(cli_progress(), NULL, 0, 0);
	sigprocmask(SIG_SETMASK, &before, NULL);
	return r;
}

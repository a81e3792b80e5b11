#include "run/command.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"

enum {
	GRACE_MS = 3000, /* from asking a command to end until killing it */
	SILENCE_MS = 20000, /* from killing it until giving up on the guest */
};

static void record(void *ctx, const char *data, size_t len)
{
	const struct command_tap *tap = ctx;
	struct command_run *c = tap->run;

	if (data)
		recorder_output(c->peer->recorder, tap->stream, data, len);
	else if (atomic_fetch_sub(&c->open_streams, 1) == 1)
		eventfd_write(c->drained, 1);
}

/* Unless the command has the terminal to itself, the host's still echoes, edits lines and adds returns. */
static struct termios guest_modes(const struct stdio_shape *stdio)
{
	struct termios modes = stdio->modes;

	if (!stdio->raw) {
		modes.c_lflag &= ~(tcflag_t)(ECHO | ECHONL);
		modes.c_oflag &= ~(tcflag_t)OPOST;
	}
	return modes;
}

int command_start(struct command_run *c, struct site *site, const char *run_id, struct err *e)
{
	static const enum output_stream recorded_as[JOB_STREAMS] = { OUTPUT_STDOUT, OUTPUT_STDERR,
								     OUTPUT_TERMINAL };
	const struct run_request *r = c->request;
	const size_t streams = r->stdio.terminals ? JOB_STREAMS : JOB_STREAM_TTY;
	AUTO_FREE char *cwd =
		xformat("%s%s%s", site->sandbox->spec.workspace, *r->prefix ? "/" : "", r->prefix);
	struct job_spec spec = {
		.argv = strv_items(&r->argv),
		.env = strv_items(c->env),
		.cwd = cwd,
		.user = GUEST_USER,
		.terminals = r->stdio.terminals,
		.rows = r->stdio.rows,
		.cols = r->stdio.cols,
		.modes = guest_modes(&r->stdio),
		.merged = r->stdio.merged,
		.last = true,
	};
	struct json_object *started;

	c->sandbox = site->sandbox;
	c->drained = eventfd(0, EFD_CLOEXEC);
	if (c->drained < 0)
		return err_set(e, -errno, "start the command");
	c->limit = r->timeout_ms ? clock_ms() + r->timeout_ms : INT64_MAX;
	c->open_streams = (unsigned)streams;
	for (size_t i = 0; i < streams; i++) {
		c->taps[i] = (struct command_tap){ c, recorded_as[i] };
		spec.taps[i] = (struct mux_tap){ record, &c->taps[i] };
	}
	if (link_exec(site->sandbox->link, &spec, &c->job, e) < 0)
		return e->code;
	started = message_new("started");
	json_set_text(started, "id", run_id);
	peer_send(c->peer, started, c->job.streams, streams);
	for (size_t i = 0; i < streams; i++)
		fd_drop(&c->job.streams[i]);
	return 0;
}

static void resize(struct command_run *c, struct json_object *size)
{
	struct json_object *event = json_object_new_object();
	const uint16_t rows = (uint16_t)json_get_int(size, "rows"),
		       cols = (uint16_t)json_get_int(size, "cols");

	job_tell(&c->job, JOB_RESIZE, rows, cols);
	json_set_text(event, "event", "resize");
	json_set_int(event, "cols", cols);
	json_set_int(event, "rows", rows);
	recorder_event(c->peer->recorder, EVENT_RUN, SOURCE_HOST, event);
}

/* Returns the signal with which the command is to be ended for good, or 0. */
static int hear_client(struct command_run *c)
{
	AUTO_MESSAGE struct message m = { 0 };

	if (message_receive(c->peer->sock, &m) < 0) {
		peer_lost(c->peer, &c->request->stdio);
		return SIGHUP;
	}
	c->signalled |= !message_is(&m, "resize");
	if (message_is(&m, "abandon"))
		return SIGKILL;
	if (message_is(&m, "resize"))
		resize(c, m.json);
	else if (message_is(&m, "signal") && json_get_int(m.json, "number") == SIGHUP)
		return SIGHUP;
	else if (message_is(&m, "signal"))
		job_tell(&c->job, JOB_SIGNAL, (uint32_t)json_get_int(m.json, "number"), 0);
	return 0;
}

int command_wait(struct command_run *c, struct err *e)
{
	enum { RUNNING, ASKED, KILLED } stage = RUNNING;
	int64_t deadline = c->limit;
	unsigned strain;
	int status;

	for (;;) {
		struct pollfd p[] = { { .fd = c->job.control, .events = POLLIN },
				      { .fd = c->peer->sock, .events = POLLIN },
				      { .fd = c->control, .events = POLLIN } };
		int sig = 0;

		if (poll(p, COUNT(p), clock_left(deadline)) < 0)
			continue;
		if (p[0].revents)
			break;
		if (p[1].revents)
			sig = hear_client(c);
		if (p[2].revents)
			c->serve_control(c->ctx);
		if (!clock_left(deadline) && stage == KILLED)
			return err_msg(e, -ETIMEDOUT, "the sandbox no longer answers");
		if (!clock_left(deadline)) {
			c->end = stage == RUNNING ? END_TIMEOUT : c->end;
			sig = stage == RUNNING ? SIGTERM : SIGKILL;
		}
		if (sig && (stage == RUNNING || (stage == ASKED && sig == SIGKILL))) {
			job_tell(&c->job, JOB_SIGNAL, (uint32_t)sig, 0);
			job_tell(&c->job, JOB_SIGNAL, SIGCONT, 0);
			stage = sig == SIGKILL ? KILLED : ASKED;
			deadline = clock_ms() + (sig == SIGKILL ? SILENCE_MS : GRACE_MS);
		}
	}
	status = job_wait(&c->job, &strain, e);
	job_close(&c->job);
	strain = status ? sandbox_strain(c->sandbox, strain) : 0;
	if (c->end == END_EXITED && strain)
		c->end = strain & STRAIN_MEMORY ? END_MEMORY : END_DISK;
	c->hurried = c->end == END_TIMEOUT || (c->signalled && status > 128);
	return status;
}

void command_drain(struct command_run *c)
{
	const int64_t soon = clock_ms() + GRACE_MS;
	int64_t deadline = c->hurried || c->limit < soon ? soon : c->limit;

	while (c->open_streams && clock_left(deadline)) {
		struct pollfd p[] = { { .fd = c->drained, .events = POLLIN },
				      { .fd = c->peer->sock, .events = POLLIN } };

		if (c->peer->sock < 0 && deadline == INT64_MAX)
			deadline = clock_ms() + GRACE_MS;
		if (poll(p, COUNT(p), clock_left(deadline)) > 0 && p[1].revents)
			hear_client(c);
	}
	/* A time limit also covers a reader that has stalled. */
	if (c->open_streams && !clock_left(c->limit)) {
		c->end = END_TIMEOUT;
		c->hurried = true;
	}
}

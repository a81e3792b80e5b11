#include "run/command.h"

#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum {
	GRACE_MS = 3000, /* from asking a command to end until killing it */
	SILENCE_MS = 20000, /* from killing it until giving up on the guest */
};

static void record(void *ctx, const char *data, size_t len)
{
	const struct command_tap *tap = ctx;
	struct command_run *c = tap->run;

	if (data && c->peer->recorder)
		recorder_output(c->peer->recorder, tap->stream, data, len);
	else if (!data && atomic_fetch_sub(&c->open_streams, 1) == 1)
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

static size_t stream_count(const struct command_run *c)
{
	return c->request->stdio.terminals ? JOB_STREAMS : JOB_STREAM_TTY;
}

static int get_ready(struct command_run *c, int64_t time_left, struct mux_tap taps[JOB_STREAMS],
		     struct err *e)
{
	static const enum output_stream recorded_as[JOB_STREAMS] = { OUTPUT_STDOUT, OUTPUT_STDERR,
								     OUTPUT_TERMINAL };

	c->drained = eventfd(0, EFD_CLOEXEC);
	if (c->drained < 0)
		return err_set(e, -errno, "start the command");
	c->deadline = c->limit = time_left ? clock_ms() + time_left : INT64_MAX;
	c->stage = STAGE_RUNNING;
	c->end = END_EXITED;
	for (size_t i = 0; i < JOB_STREAMS; i++) {
		c->taps[i] = (struct command_tap){ c, recorded_as[i] };
		taps[i] = (struct mux_tap){ record, &c->taps[i] };
	}
	c->open_streams = (unsigned)stream_count(c);
	return 0;
}

/* With no run_id, nobody gets them. */
static void hand_over_streams(struct command_run *c, const char *run_id)
{
	if (run_id) {
		struct json_object *started = message_new("started");

		json_set_text(started, "id", run_id);
		json_set_int(started, "terminals", c->request->stdio.terminals);
		json_set_bool(started, "detachable", c->detachable);
		peer_send(c->peer, started, c->job.streams, stream_count(c));
	}
	for (size_t i = 0; i < JOB_STREAMS; i++)
		fd_drop(&c->job.streams[i]);
}

int command_start(struct command_run *c, struct site *site, const char *run_id, struct err *e)
{
	const struct run_request *r = c->request;
	AUTO_FREE char *cwd = *r->prefix ? xformat("%s/%s", site->sandbox->spec.workspace, r->prefix)
					 : xstrdup(site->session.folder);
	struct job_spec spec = {
		.argv = strv_items(c->argv ? c->argv : &r->argv),
		.env = strv_items(c->env),
		.cwd = cwd,
		.user = site->sandbox->spec.user,
		.terminals = r->stdio.terminals,
		.rows = r->stdio.rows,
		.cols = r->stdio.cols,
		.modes = guest_modes(&r->stdio),
		.merged = r->stdio.merged,
		.last = c->last,
		.traced = true,
		.detachable = c->detachable,
		.no_input = c->no_input || (r->detach && !(r->stdio.terminals & 1)),
	};

	if (get_ready(c, r->timeout_ms, spec.taps, e) < 0)
		return e->code;
	if (link_exec(site->sandbox->link, &spec, &c->job, e) < 0) {
		c->open_streams = 0;
		return e->code;
	}
	c->sandbox = site->sandbox;
	hand_over_streams(c, r->detach ? NULL : run_id);
	return 0;
}

int command_attach(struct command_run *c, const char *run_id, struct err *e)
{
	if (link_attach(c->sandbox->link, &c->job, e) < 0)
		return e->code;
	hand_over_streams(c, run_id);
	return 0;
}

struct json_object *command_to_json(const struct command_run *c)
{
	struct json_object *json = json_object_new_object(), *channels = json_object_new_array();

	for (size_t i = 0; i < COUNT(c->job.channels); i++)
		json_object_array_add(channels, json_object_new_int64(c->job.channels[i]));
	json_set(json, "channels", channels);
	json_set_int(json, "time_left", c->limit == INT64_MAX ? 0 : clock_left(c->limit) + 1LL);
	return json;
}

int command_expect(struct command_run *c, struct json_object *json, struct rejoin *rejoin, struct err *e)
{
	struct json_object *channels = json_get(json, "channels");

	*rejoin = (struct rejoin){ .job = { .control = -1, .streams = { -1, -1, -1 } } };
	for (size_t i = 0; json_object_is_type(channels, json_type_array) && i < COUNT(rejoin->job.channels);
	     i++)
		rejoin->job.channels[i] =
			(uint32_t)json_object_get_int64(json_object_array_get_idx(channels, i));
	c->detachable = true;
	return get_ready(c, json_get_int(json, "time_left"), rejoin->taps, e);
}

bool command_rejoin(struct command_run *c, struct site *site, const struct rejoin *rejoin)
{
	if (rejoin->job.control < 0) {
		c->open_streams = 0;
		return false;
	}
	c->job = rejoin->job;
	c->sandbox = site->sandbox;
	hand_over_streams(c, NULL);
	return true;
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

void command_end(struct command_run *c, int sig)
{
	if (c->stage != STAGE_RUNNING && !(c->stage == STAGE_ASKED && sig == SIGKILL))
		return;
	job_tell(&c->job, JOB_SIGNAL, (uint32_t)sig, 0);
	job_tell(&c->job, JOB_SIGNAL, SIGCONT, 0);
	c->signalled = true;
	c->stage = sig == SIGKILL ? STAGE_KILLED : STAGE_ASKED;
	c->deadline = clock_ms() + (sig == SIGKILL ? SILENCE_MS : GRACE_MS);
}

static void hear_client(struct command_run *c)
{
	AUTO_MESSAGE struct message m = { 0 };
	int sig;

	if (message_receive(c->peer->sock, &m) < 0) {
		peer_lost(c->peer, &c->request->stdio);
		if (!c->detachable)
			command_end(c, SIGHUP);
		return;
	}
	sig = message_is(&m, "abandon") ? SIGKILL : (int)json_get_int(m.json, "number");
	c->signalled |= sig && sig != SIGWINCH;
	if (message_is(&m, "resize"))
		resize(c, m.json);
	else if (sig == SIGHUP || sig == SIGKILL)
		command_end(c, sig);
	else if (sig)
		job_tell(&c->job, JOB_SIGNAL, (uint32_t)sig, 0);
}

int64_t command_waiting(const struct command_run *c, struct pollfd p[COMMAND_FDS])
{
	p[0] = (struct pollfd){ .fd = c->job.control, .events = POLLIN };
	p[1] = (struct pollfd){ .fd = c->peer->sock, .events = POLLIN };
	return c->deadline;
}

bool command_step(struct command_run *c, const struct pollfd p[COMMAND_FDS])
{
	if (p[0].revents)
		return true;
	if (p[1].revents)
		hear_client(c);
	if (clock_left(c->deadline))
		return false;
	if (c->stage == STAGE_RUNNING)
		c->end = END_TIMEOUT;
	if (c->stage == STAGE_KILLED)
		c->stage = STAGE_SILENT;
	command_end(c, c->stage == STAGE_RUNNING ? SIGTERM : SIGKILL);
	return c->stage == STAGE_SILENT;
}

int command_status(struct command_run *c, struct err *e)
{
	unsigned strain = 0;
	const int status = c->stage == STAGE_SILENT ? err_msg(e, -ETIMEDOUT, "the sandbox no longer answers")
						    : job_wait(&c->job, &strain, e);

	job_close(&c->job);
	strain = status > 0 ? sandbox_strain(c->sandbox, strain) : 0;
	if (c->end == END_EXITED && strain)
		c->end = strain & STRAIN_MEMORY ? END_MEMORY : END_DISK;
	c->hurried = c->end == END_TIMEOUT || (c->signalled && status > 128);
	return status;
}

int command_wait(struct command_run *c, struct err *e)
{
	struct pollfd p[COMMAND_FDS];

	do
		poll(p, COMMAND_FDS, clock_left(command_waiting(c, p)));
	while (!command_step(c, p));
	return command_status(c, e);
}

char *command_remark(const struct command_run *c, const struct sandbox_spec *spec)
{
	if (c->end == END_TIMEOUT)
		return xformat("timed out after %s", text_duration(c->request->timeout_ms).s);
	if (c->end == END_MEMORY)
		return xformat("the sandbox ran out of memory (%s); give it more with --memory",
			       text_size(spec->memory).s);
	if (c->end == END_DISK)
		return xformat("the sandbox ran out of disk space (%s); give it more with --disk",
			       text_size(spec->disk).s);
	return NULL;
}

void command_close(struct command_run *c)
{
	if (c->sandbox) {
		link_untap(TAKE(c->sandbox)->link, &c->job);
		job_close(&c->job);
	}
	c->open_streams = 0;
	fd_drop(&c->drained);
}

void command_drain(struct command_run *c, int stop)
{
	const int64_t soon = clock_ms() + GRACE_MS;
	int64_t deadline = c->hurried || c->limit < soon ? soon : c->limit;

	while (c->open_streams && clock_left(deadline)) {
		struct pollfd p[] = { { .fd = c->drained, .events = POLLIN },
				      { .fd = c->peer->sock, .events = POLLIN },
				      { .fd = c->hurried ? -1 : stop, .events = POLLIN } };

		if (c->peer->sock < 0 && deadline == INT64_MAX)
			deadline = clock_ms() + GRACE_MS;
		if (poll(p, COUNT(p), clock_left(deadline)) > 0 && p[1].revents)
			hear_client(c);
		if (p[2].revents) {
			c->hurried = true;
			deadline = clock_ms() + GRACE_MS;
		}
	}
	/* A time limit also covers a reader that has stalled. */
	if (c->open_streams && !clock_left(c->limit)) {
		c->end = END_TIMEOUT;
		c->hurried = true;
	}
}

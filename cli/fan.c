#include "cli/fan.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/fan_lines.h"
#include "cli/fan_report.h"
#include "cli/follow.h"
#include "pool/evict.h"
#include "pool/upkeep.h"
#include "run/publish.h"
#include "run/rescue.h"
#include "sandbox/link.h"
#include "sandbox/scratch.h"

enum {
	AT_ONCE_MAX = 64,
	STREAMS = JOB_STREAM_TTY,
	GRACE_MS = 3000, /* from passing on a signal until killing the commands */
	STALLED_MS = 1000, /* for a reader, once the runs are being stopped */
	READ_SIZE = 16 << 10,
};

/* A place for one run at a time. */
struct lane {
	struct fan_result *result; /* NULL while it is free */
	char label[16];
	int sock, streams[STREAMS];
	struct buf held[STREAMS];
	bool noted; /* the result has what the record says */
};

struct fan {
	struct run_request *request;
	const char *name, *pin;
	struct store *store;
	struct fan_result *results;
	unsigned count, begun, at_once;
	struct lane lanes[AT_ONCE_MAX];
	int outputs[STREAMS]; /* -1 once given up */
	int signals, signal; /* the one that is stopping us, or 0 */
	int64_t kill_at;
	struct err lost_output;
	struct strv told;
};

static int check_ports(const struct args *args, struct err *e)
{
	AUTO_STRV struct strv ports = { 0 };
	struct published port;

	args_values(args, "publish", &ports);
	for (size_t i = 0; i < ports.n; i++)
		if (published_parse(ports.v[i], &port) && port.outside)
			return err_msg(
				e, -EINVAL,
				"with -n the runs cannot share port %u; --publish 0:%u gives each a free one",
				port.outside, port.inside);
	return 0;
}

int fan_read_count(const struct args *args, unsigned *count, struct err *e)
{
	const char *text = args_value(args, "count"), *name = args_value(args, "name");
	AUTO_FREE char *last = NULL;
	uint64_t n;

	*count = 0;
	if (!text)
		return args_has(args, "json") ? err_msg(e, -EINVAL, "--json goes with -n") : 0;
	if (!parse_count(text, FAN_MAX, &n) || !n)
		return err_msg(e, -EINVAL, "-n: '%.40s' is not a whole number from 1 to %d", text, FAN_MAX);
	*count = (unsigned)n;
	if (args_has(args, "apply"))
		return err_msg(
			e, -EINVAL,
			"--apply does not go with -n; pick a run from the table, and use 'wks apply RUN'");
	if (args_has(args, "detach"))
		return err_msg(e, -EINVAL,
			       "--detach does not go with -n, which stays to start the queued runs; use the "
			       "shell's &");
	last = name ? xformat("%s-%u", name, *count) : NULL;
	return last && run_name_check(last, e) < 0 ? e->code : check_ports(args, e);
}

/* Returns the socket. */
static int ask_supervisor(const struct run_request *request, const char *key, const char *pin, struct err *e)
{
	const int64_t asked = clock_read(CLOCK_MONOTONIC);
	AUTO_FD int sock = supervisor_spawn(e);
	struct json_object *json;
	int r;

	if (sock < 0)
		return sock;
	json = run_request_to_json(request);
	json_set_int(json, "asked", asked);
	json_set_text(json, key, pin);
	r = message_send(sock, json, NULL, 0);
	return r < 0 ? err_set(e, r, "reach the run's supervisor") : fd_take(&sock);
}

/* Each counts with all that it may take, since nobody knows what its command will. */
static void divide_memory(struct fan *f, uint64_t each)
{
	const struct machine_memory machine = machine_memory_read("/proc");
	const uint64_t set = f->request->settings.pool.memory;
	const struct pool_limits limits = { .memory = set ? set : machine.total };
	const uint64_t budget = pool_budget(&limits, &machine, 0, 0, &(struct pool_ceiling){ 0 });
	const uint64_t fit = each && budget > each ? budget / each : 1;

	f->at_once = fit < AT_ONCE_MAX ? (unsigned)fit : AT_ONCE_MAX;
	if (f->at_once >= f->count)
		f->at_once = f->count;
	else if (f->at_once == AT_ONCE_MAX)
		note("%u runs, %u at a time", f->count, f->at_once);
	else
		note("%u runs, %u at a time: each may take %s (--memory), of %s (%s)", f->count, f->at_once,
		     text_size(each).s, text_size(budget).s, budget == set ? "pool.memory" : "free memory");
}

static int pin_state(struct fan *f, struct err *e)
{
	AUTO_FD int sock = ask_supervisor(f->request, "pin_to", f->pin, e);
	struct followed seed = { 0 };
	int r = sock < 0 ? sock : follow_run(sock, &f->request->stdio, &f->told, &seed, e);
	const char *error = json_get_text(seed.done.json, "error");

	f->signal = seed.signal;
	if (r == 0 && error)
		r = err_msg(e, -EIO, "%s", error);
	if (r == 0 && !f->signal)
		divide_memory(f, (uint64_t)json_get_int(seed.done.json, "memory"));
	message_free(&seed.done);
	return r;
}

static void kill_all(struct fan *f)
{
	f->kill_at = INT64_MAX;
	for (struct lane *l = f->lanes; l < f->lanes + f->at_once; l++)
		if (l->result && *l->result->run.id)
			message_send(l->sock, message_new("abandon"), NULL, 0);
		else if (l->result)
			shutdown(l->sock, SHUT_WR); /* which ends a start that is under way */
}

static void stop_all(struct fan *f, int sig)
{
	if (f->signal) {
		kill_all(f);
		return;
	}
	f->signal = sig;
	f->kill_at = clock_ms() + GRACE_MS;
	for (struct lane *l = f->lanes; l < f->lanes + f->at_once; l++)
		if (l->result) {
			struct json_object *json = message_new("signal");

			json_set_int(json, "number", sig);
			message_send(l->sock, json, NULL, 0);
		}
}

static void take_signal(struct fan *f)
{
	struct signalfd_siginfo info;

	if (read(f->signals, &info, sizeof(info)) == sizeof(info))
		stop_all(f, (int)info.ssi_signo);
}

/* In pieces that cannot block, so that a stalled reader does not keep us from stopping. */
static void emit(struct fan *f, size_t stream, const struct buf *text)
{
	for (size_t at = 0; at < text->len && f->outputs[stream] >= 0;) {
		struct pollfd p[] = { { .fd = f->outputs[stream], .events = POLLOUT },
				      { .fd = f->signals, .events = POLLIN } };
		const size_t len = text->len - at < PIPE_BUF ? text->len - at : PIPE_BUF;
		int r = 0;

		if (poll(p, COUNT(p), f->signal ? STALLED_MS : -1) == 0)
			f->outputs[stream] = -1;
		if (p[1].revents)
			take_signal(f);
		if (p[0].revents) {
			r = fd_write_all(p[0].fd, text->data + at, len);
			at += len;
		}
		if (r == 0)
			continue;
		f->outputs[stream] = -1;
		if (r != -EPIPE)
			err_set(&f->lost_output, r, "cannot write the runs' output");
		else if (!f->signal)
			stop_all(f, SIGPIPE);
	}
}

static void read_stream(struct fan *f, struct lane *l, size_t stream)
{
	struct buf *held = &l->held[stream];
	const ssize_t n = fd_read_some(l->streams[stream], buf_room(held, READ_SIZE), READ_SIZE);
	AUTO_BUF struct buf lines = { 0 };

	if (n > 0)
		buf_grew(held, (size_t)n);
	else
		fd_drop(&l->streams[stream]);
	fan_lines_take(held, l->label, n <= 0, &lines);
	emit(f, stream, &lines);
}

static void give_up(struct lane *l, const char *cause, const char *why)
{
	say("%s%s", l->label, why);
	l->result->error = xstrdup(why);
	l->result->cause = cause;
	l->result->status = EXIT_WKS;
}

static void fail(struct lane *l, const char *why)
{
	give_up(l, "wks failed", why);
}

/* What is noted before a command starts is about the sandbox, which all have in common. */
static void take_note(struct fan *f, const struct lane *l, const char *text)
{
	if (*l->result->run.id) {
		note("%s%s", l->label, text);
	} else if (!strv_has(&f->told, text)) {
		note("%s", text);
		if (f->told.n < TOLD_MAX)
			strv_add(&f->told, text);
	}
}

static void take_outcome(struct lane *l, struct json_object *done)
{
	const struct run_outcome outcome = run_outcome_from_json(done);
	const char *id = json_get_text(done, "id");
	AUTO_STRV struct strv denied = { 0 }, data = { 0 };

	snprintf(l->result->run.id, sizeof(l->result->run.id), "%s", id ? id : "");
	json_get_list(done, "denied", &denied);
	json_get_list(done, "data", &data);
	for (size_t i = 0; i < denied.n; i++)
		note("%s%s", l->label, denied.v[i]);
	if (outcome.remark)
		say("%s%s", l->label, outcome.remark);
	l->result->changed_data = data.n;
	l->result->removed = json_get_bool(done, "removed");
	l->result->status = outcome.exit_code;
	if (outcome.error)
		fail(l, outcome.error);
	else if (outcome.exit_code < 0)
		give_up(l, "paused", "it was paused before its command ended");
}

static void note_record(const struct fan *f, struct lane *l, const char *id)
{
	struct run run = { 0 };
	struct err e;

	l->noted = true;
	if (store_find(f->store, id, NULL, &run, &e) < 0) {
		say("%s%s", l->label, e.msg);
		return;
	}
	l->result->run = run;
	if (store_usage(f->store, run.id, &l->result->usage, &e) < 0)
		say("%s%s", l->label, e.msg);
}

static void take_message(struct fan *f, struct lane *l)
{
	AUTO_MESSAGE struct message m = { 0 };
	const char *text;

	if (message_receive(l->sock, &m) < 0) {
		const char *id = l->result->run.id;
		AUTO_FREE char *hint = *id && rescue_has_remains(id)
					       ? xformat("; 'wks diff %s' recovers the run's changes", id)
					       : NULL;
		AUTO_FREE char *why = xformat("the run's supervisor has died%s", hint ?: "");

		if (!f->signal || *id)
			fail(l, why);
		fd_drop(&l->sock);
		return;
	}
	text = json_get_text(m.json, "text");
	if (message_is(&m, "note") && text) {
		take_note(f, l, text);
	} else if (message_is(&m, "alert") && text) {
		say("%s%s", l->label, text);
	} else if (message_is(&m, "started") && m.fd_count == STREAMS && !*l->result->run.id) {
		snprintf(l->result->run.id, sizeof(l->result->run.id), "%s", json_get_text(m.json, "id"));
		for (size_t i = 0; i < STREAMS; i++)
			l->streams[i] = fd_take(&m.fds[i]);
	} else if (message_is(&m, "detached") || message_is(&m, "reattach")) {
		give_up(l, "detached", "it goes on apart from the others; see 'wks ls'");
		fd_drop(&l->sock);
	} else if (message_is(&m, "recorded") && !l->noted) {
		note_record(f, l, json_get_text(m.json, "id"));
		message_send(l->sock, message_new("noted"), NULL, 0);
	} else if (message_is(&m, "done")) {
		take_outcome(l, m.json);
		fd_drop(&l->sock);
	}
}

static void begin_next(struct fan *f, struct lane *l)
{
	const unsigned index = ++f->begun;
	AUTO_FREE char *number = xformat("%u", index), *count = xformat("%u", f->count);
	struct err e;

	*l = (struct lane){ .result = &f->results[index - 1], .streams = { -1, -1 } };
	snprintf(l->label, sizeof(l->label), "[%*u] ", (int)strlen(count), index);
	strv_setenv(&f->request->env, "WKS_INDEX", number);
	strv_setenv(&f->request->env, "WKS_COUNT", count);
	free(f->request->name);
	f->request->name = f->name ? xformat("%s-%u", f->name, index) : NULL;
	l->sock = ask_supervisor(f->request, "pin_from", f->pin, &e);
	if (l->sock < 0)
		fail(l, e.msg);
}

/* For --rm, where the supervisor has died before it could. */
static void remove_run(const struct fan *f, const struct lane *l)
{
	struct fan_result *r = l->result;
	AUTO_UPKEEP struct upkeep upkeep = { 0 };
	struct err e;

	if (!r->run.repo || run_is_live(&r->run) || r->run.state == RUN_PAUSED)
		return;
	r->removed = upkeep_remove_run(&upkeep, f->store, &r->run, &e) >= 0;
	scratch_sweep();
	if (!r->removed)
		say("%scannot remove run %s: %s", l->label, r->run.id, e.msg);
}

static void finish(const struct fan *f, struct lane *l)
{
	for (size_t i = 0; i < STREAMS; i++)
		buf_free(&l->held[i]);
	if (*l->result->run.id && !l->noted) {
		note_record(f, l, l->result->run.id);
		if (f->request->remove)
			remove_run(f, l);
	}
	l->result = NULL;
}

/* Returns whether the lane has a run to wait for. */
static bool advance(struct fan *f, struct lane *l)
{
	for (;;) {
		if (l->result && (l->sock >= 0 || l->streams[0] >= 0 || l->streams[1] >= 0))
			return true;
		if (l->result)
			finish(f, l);
		if (f->signal || f->begun == f->count)
			return false;
		begin_next(f, l);
	}
}

/* Returns false when all have ended. */
static bool attend(struct fan *f)
{
	enum { LANE_FDS = STREAMS + 1 };
	struct pollfd p[1 + AT_ONCE_MAX * LANE_FDS] = { { .fd = f->signals, .events = POLLIN } };
	struct lane *busy[AT_ONCE_MAX];
	size_t count = 0, fds = 1;

	for (struct lane *l = f->lanes; l < f->lanes + f->at_once; l++) {
		if (!advance(f, l))
			continue;
		busy[count++] = l;
		for (size_t i = 0; i < LANE_FDS; i++)
			p[fds++] = (struct pollfd){ .fd = i < STREAMS ? l->streams[i] : l->sock,
						    .events = POLLIN };
	}
	if (!count)
		return false;
	poll(p, fds, clock_left(f->kill_at));
	if (p[0].revents)
		take_signal(f);
	if (!clock_left(f->kill_at))
		kill_all(f);
	for (size_t n = 0; n < count; n++) {
		const struct pollfd *own = &p[1 + n * LANE_FDS];

		for (size_t i = 0; i < STREAMS; i++)
			if (own[i].revents)
				read_stream(f, busy[n], i);
		if (own[STREAMS].revents)
			take_message(f, busy[n]);
	}
	return true;
}

static int run_all(struct fan *f, struct err *e)
{
	static const int wanted[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT };
	const sigset_t set = signals_heeded(wanted, COUNT(wanted));
	sigset_t before;

	f->signals = signalfd(-1, &set, SFD_CLOEXEC);
	if (f->signals < 0)
		return err_set(e, -errno, "watch for signals");
	sigprocmask(SIG_BLOCK, &set, &before);
	while (attend(f))
		;
	sigprocmask(SIG_SETMASK, &before, NULL);
	fd_drop(&f->signals);
	return 0;
}

static int conclude(const struct fan *f, bool as_json, struct err *e)
{
	/* A reader that has stalled would keep us from ending. */
	if (!f->signal || as_json || f->outputs[JOB_STREAM_IO] >= 0)
		(as_json ? fan_print_json : fan_print_table)(f->results, f->count);
	if (f->signal)
		return 128 + f->signal;
	if (f->lost_output.code) {
		*e = f->lost_output;
		return e->code;
	}
	for (size_t i = 0; i < f->count; i++)
		if (f->results[i].status)
			return f->results[i].status;
	return 0;
}

int fan_run(const struct args *args, struct run_request *request, unsigned count, struct err *e)
{
	const bool as_json = args_has(args, "json");
	AUTO_STORE struct store *store = store_open(e);
	AUTO_SCRATCH struct scratch work = { 0 };
	AUTO_FREE char *pin = NULL;
	struct fan f = {
		.request = request,
		.name = args_value(args, "name"),
		.store = store,
		.count = count,
		.outputs = { as_json ? STDERR_FILENO : STDOUT_FILENO, STDERR_FILENO },
		.kill_at = INT64_MAX,
	};
	int r;

	if (!store || scratch_new(&work, e) < 0)
		return e->code;
	pin = scratch_path(&work, "state");
	f.pin = pin;
	f.results = xalloc(count * sizeof(*f.results));
	for (size_t i = 0; i < count; i++)
		f.results[i].status = -1;
	request->rests = request->keep; /* or the kept ones would hold memory that the queue counts on */
	r = pin_state(&f, e);
	r = r < 0 ? r : run_all(&f, e);
	r = r < 0 ? r : conclude(&f, as_json, e);
	for (size_t i = 0; i < count; i++) {
		run_free(&f.results[i].run);
		free(f.results[i].error);
	}
	free(f.results);
	strv_free(&f.told);
	return r;
}

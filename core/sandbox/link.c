#include "sandbox/link.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/proc.h"
#include "base/sock.h"
#include "base/text.h"

struct link {
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_mutex_t calling; /* one call at a time, since answers carry no number */
	pthread_cond_t changed;
	struct mux *mux; /* NULL once the stream has failed */
	struct err failure;
	int nudge, failed;
	bool closing, awaiting, misspoke;
	atomic_uint waiters;
	struct strv answer;
	link_connect_fn *on_connect;
	void *connect_ctx;
};

static void on_message(void *ctx, const struct strv *fields)
{
	struct link *l = ctx;

	l->misspoke |= !l->awaiting;
	l->awaiting = false;
	strv_free(&l->answer);
	strv_add_all(&l->answer, strv_items(fields));
	pthread_cond_broadcast(&l->changed);
}

/* The guest must leave us enough descriptors to be stopped, and to save its changes. A new one has the lowest
 * free number, and the proxy adds a third to each pair. */
static bool descriptors_are_scarce(void)
{
	AUTO_FD int lowest = eventfd(0, EFD_CLOEXEC);
	struct rlimit most;

	return lowest < 0 || (getrlimit(RLIMIT_NOFILE, &most) == 0 && (rlim_t)lowest > most.rlim_cur / 8 * 5);
}

static void on_open(void *ctx, uint32_t channel, const struct strv *fields)
{
	const struct link *l = ctx;
	const char *host = strv_getenv(fields, "host");
	const uint64_t port = fields_number(fields, "port");
	AUTO_FD int outer = -1;
	int inner;

	if (l->on_connect && text_is(strv_getenv(fields, "op"), "connect") && host && port &&
	    port <= UINT16_MAX && !descriptors_are_scarce() && sock_pair(&outer, &inner) == 0 &&
	    mux_bind(l->mux, channel, inner, inner, NULL) == 0)
		l->on_connect(l->connect_ctx, fd_take(&outer), host, (uint16_t)port);
}

/* With the lock held, and the cause in l->failure. */
static void end_stream(struct link *l)
{
	/* First, so that whoever sees a channel close does not find the link alive. */
	eventfd_write(l->failed, 1);
	mux_free(TAKE(l->mux));
	l->misspoke = false;
	eventfd_write(l->nudge, 1);
	pthread_cond_broadcast(&l->changed);
}

/* With the lock held. Returns whether there is more to do at once. */
static bool pump(struct link *l)
{
	int r = l->mux ? mux_pump(l->mux, &l->failure) : 0;

	if (r >= 0 && l->misspoke)
		r = err_msg(&l->failure, -EBADMSG, "an answer to no question");
	if (r >= 0)
		return r;
	if (r == -EPIPE)
		err_msg(&l->failure, r, "the sandbox stopped unexpectedly");
	else
		err_wrap(&l->failure, "the sandbox broke the protocol");
	end_stream(l);
	return true;
}

/* Sends what a caller has queued from the caller's own thread, which saves a wake-up, and unlocks. */
static void flush_and_unlock(struct link *l)
{
	if (pump(l))
		eventfd_write(l->nudge, 1);
	pthread_mutex_unlock(&l->lock);
}

static void *move_bytes(void *ctx)
{
	struct link *l = ctx;

	for (;;) {
		struct pollfd p[2] = { { .fd = l->nudge, .events = POLLIN }, { .fd = -1, .events = POLLIN } };
		eventfd_t count;
		bool busy, closing;

		pthread_mutex_lock(&l->lock);
		busy = pump(l);
		closing = l->closing || !l->mux;
		p[1].fd = l->mux ? mux_fd(l->mux) : -1;
		pthread_mutex_unlock(&l->lock);
		if (closing)
			return NULL;
		if (poll(p, 2, busy ? 0 : -1) > 0 && p[0].revents)
			eventfd_read(l->nudge, &count);
	}
}

/* Under a flood the link's thread would take a plain mutex back before a waiter had woken. This kind is
 * handed over. */
static void init_fair(pthread_mutex_t *lock)
{
	pthread_mutexattr_t kind;

	pthread_mutexattr_init(&kind);
	pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT);
	if (pthread_mutex_init(lock, &kind) != 0)
		pthread_mutex_init(lock, NULL);
	pthread_mutexattr_destroy(&kind);
}

struct link *link_new(int stream, struct err *e)
{
	struct link *l = xalloc(sizeof(*l));
	const struct mux_events events = { .message = on_message, .open = on_open, .ctx = l };
	int r;

	init_fair(&l->lock);
	pthread_mutex_init(&l->calling, NULL);
	pthread_cond_init(&l->changed, NULL);
	l->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	l->failed = eventfd(0, EFD_CLOEXEC);
	r = l->nudge < 0 || l->failed < 0 ? errno : 0;
	l->mux = mux_new(stream, MUX_HOST, &events, e);
	if (l->mux && r == 0)
		r = -thread_start(&l->thread, move_bytes, l);
	if (l->mux && r == 0)
		return l;
	if (r)
		err_set(e, -r, "start the sandbox's link");
	mux_free(l->mux);
	fd_drop(&l->nudge);
	fd_drop(&l->failed);
	free(l);
	return NULL;
}

void link_free(struct link *l)
{
	if (!l)
		return;
	pthread_mutex_lock(&l->lock);
	l->closing = true;
	pthread_mutex_unlock(&l->lock);
	eventfd_write(l->nudge, 1);
	pthread_join(l->thread, NULL);
	mux_free(l->mux);
	fd_drop(&l->nudge);
	fd_drop(&l->failed);
	strv_free(&l->answer);
	free(l);
}

int link_failed_fd(const struct link *l)
{
	return l->failed;
}

void link_fail(struct link *l, const struct err *why)
{
	pthread_mutex_lock(&l->lock);
	if (l->mux) {
		l->failure = *why;
		end_stream(l);
	}
	pthread_mutex_unlock(&l->lock);
}

void link_close(struct link *l)
{
	link_fail(l, &(struct err){ -EPIPE, "the sandbox has been closed" });
}

atomic_uint *link_waiters(struct link *l)
{
	return &l->waiters;
}

uint64_t link_delivered(struct link *l)
{
	uint64_t bytes;

	pthread_mutex_lock(&l->lock);
	bytes = l->mux ? mux_delivered(l->mux) : 0;
	pthread_mutex_unlock(&l->lock);
	return bytes;
}

static int check_locked(const struct link *l, struct err *e)
{
	if (l->mux)
		return 0;
	*e = l->failure;
	return e->code;
}

int link_check(struct link *l, struct err *e)
{
	int r;

	pthread_mutex_lock(&l->lock);
	r = check_locked(l, e);
	pthread_mutex_unlock(&l->lock);
	return r;
}

int link_call(struct link *l, const struct strv *request, int timeout_ms, struct err *e)
{
	const struct timespec deadline = timespec_from_ns((clock_ms() + timeout_ms) * 1000000);
	const char *refusal;
	int r = 0;

	pthread_mutex_lock(&l->calling);
	pthread_mutex_lock(&l->lock);
	l->awaiting = true;
	if (l->mux) {
		mux_message(l->mux, request);
		mux_hold(l->mux, text_is(strv_getenv(request, "op"), "freeze"));
	}
	if (pump(l))
		eventfd_write(l->nudge, 1);
	l->waiters++;
	while (l->mux && l->awaiting && r == 0)
		r = pthread_cond_clockwait(&l->changed, &l->lock, CLOCK_MONOTONIC, &deadline);
	l->waiters--;
	if (l->mux && l->awaiting) {
		err_msg(&l->failure, -ETIMEDOUT, "the sandbox did not answer within %s",
			text_duration(timeout_ms).s);
		end_stream(l);
	}
	refusal = strv_getenv(&l->answer, "error");
	if (!l->awaiting)
		r = refusal ? err_msg(e, -EIO, "in the sandbox: %s", refusal) : 0;
	else
		r = check_locked(l, e);
	pthread_mutex_unlock(&l->lock);
	pthread_mutex_unlock(&l->calling);
	return r;
}

void link_tell(struct link *l, const struct strv *request)
{
	pthread_mutex_lock(&l->lock);
	if (l->mux)
		mux_message(l->mux, request);
	flush_and_unlock(l);
}

/* With the lock held. Makes a channel whose local end is the returned socket, and numbers it if it is 0. */
static int add_channel(struct link *l, const struct mux_tap *tap, uint32_t *channel, struct err *e)
{
	int ends[2], r;

	if (check_locked(l, e) < 0)
		return e->code;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return err_set(e, -errno, "open a channel to the sandbox");
	if (!*channel)
		*channel = mux_next_channel(l->mux);
	r = mux_bind(l->mux, *channel, ends[0], ends[0], tap);
	if (r == 0)
		return ends[1];
	close(ends[1]);
	return err_set(e, r, "open a channel to the sandbox");
}

static int open_locked(struct link *l, const struct strv *request, uint32_t *channel, struct err *e)
{
	AUTO_FD int fd = add_channel(l, NULL, channel, e);

	if (fd < 0)
		return fd;
	if (mux_open(l->mux, *channel, request) < 0)
		return err_msg(e, -E2BIG, "the command and its environment are over the limit of %s",
			       text_size(FRAME_BODY_MAX).s);
	return fd_take(&fd);
}

int link_open(struct link *l, const struct strv *request, struct err *e)
{
	int fd;

	pthread_mutex_lock(&l->lock);
	fd = open_locked(l, request, &(uint32_t){ 0 }, e);
	flush_and_unlock(l);
	return fd;
}

void link_on_connect(struct link *l, link_connect_fn *fn, void *ctx)
{
	pthread_mutex_lock(&l->lock);
	l->on_connect = fn;
	l->connect_ctx = ctx;
	pthread_mutex_unlock(&l->lock);
}

void link_dial(struct link *l, int fd, uint16_t port)
{
	AUTO_STRV struct strv request = { 0 };
	uint32_t channel;

	strv_add(&request, "op=dial");
	strv_addf(&request, "port=%u", port);
	pthread_mutex_lock(&l->lock);
	channel = l->mux ? mux_next_channel(l->mux) : 0;
	if (!channel)
		close(fd);
	else if (mux_bind(l->mux, channel, fd, fd, &(struct mux_tap){ .ctx = l }) == 0)
		mux_open(l->mux, channel, &request);
	flush_and_unlock(l);
}

size_t link_cut_dialled(struct link *l)
{
	size_t count;

	pthread_mutex_lock(&l->lock);
	count = l->mux ? mux_cut(l->mux, l) : 0;
	flush_and_unlock(l);
	return count;
}

static void describe_job(const struct job_spec *spec, struct strv *request)
{
	strv_add(request, "op=exec");
	strv_addf(request, "cwd=%s", spec->cwd);
	strv_addf(request, "user=%s", spec->user);
	strv_addf(request, "last=%d", spec->last);
	strv_addf(request, "stays=%d", spec->stays);
	strv_addf(request, "traced=%d", spec->traced);
	strv_addf(request, "merged=%d", spec->merged);
	if (spec->terminals) {
		strv_addf(request, "terminals=%u", spec->terminals);
		strv_addf(request, "rows=%u", spec->rows);
		strv_addf(request, "cols=%u", spec->cols);
		fields_add_bytes(request, "termios", &spec->modes, sizeof(spec->modes));
	}
	for (const char *const *arg = spec->argv; *arg; arg++)
		strv_addf(request, "arg=%s", *arg);
	for (const char *const *variable = spec->env; variable && *variable; variable++)
		strv_addf(request, "env=%s", *variable);
}

int link_exec(struct link *l, const struct job_spec *spec, struct job *out, struct err *e)
{
	static const char *const keys[JOB_STREAMS] = { "io", "err", "tty" };
	AUTO_STRV struct strv request = { 0 };
	int r = 0;

	*out = (struct job){ .control = -1, .streams = { -1, -1, -1 } };
	describe_job(spec, &request);
	pthread_mutex_lock(&l->lock);
	for (size_t i = 0; r >= 0 && i < (spec->terminals ? JOB_STREAMS : JOB_STREAM_TTY); i++) {
		r = out->streams[i] = add_channel(l, &spec->taps[i], &out->channels[1 + i], e);
		strv_addf(&request, "%s=%u", keys[i], out->channels[1 + i]);
		if (r >= 0 && spec->detachable)
			mux_attach(l->mux, out->channels[1 + i], -1);
	}
	if (r >= 0)
		r = out->control = open_locked(l, &request, &out->channels[0], e);
	if (r >= 0 && spec->no_input)
		mux_end(l->mux, out->channels[1 + JOB_STREAM_IO]);
	flush_and_unlock(l);
	if (r < 0)
		job_close(out);
	return r < 0 ? r : 0;
}

int link_attach(struct link *l, struct job *job, struct err *e)
{
	int r;

	pthread_mutex_lock(&l->lock);
	r = check_locked(l, e);
	for (size_t i = 0; r == 0 && i < JOB_STREAMS && job->channels[1 + i]; i++) {
		int inner;

		fd_drop(&job->streams[i]);
		r = sock_pair(&job->streams[i], &inner);
		if (r < 0)
			err_set(e, r, "attach to the command");
		else
			mux_attach(l->mux, job->channels[1 + i], inner);
	}
	flush_and_unlock(l);
	return r;
}

int link_rejoin(struct link *l, struct job *job, const struct mux_tap taps[JOB_STREAMS], struct err *e)
{
	int r;

	pthread_mutex_lock(&l->lock);
	r = job->control = add_channel(l, NULL, &job->channels[0], e);
	for (size_t i = 0; r >= 0 && i < JOB_STREAMS && job->channels[1 + i]; i++) {
		r = job->streams[i] = add_channel(l, &taps[i], &job->channels[1 + i], e);
		if (r >= 0)
			mux_attach(l->mux, job->channels[1 + i], -1);
	}
	pthread_mutex_unlock(&l->lock);
	return r < 0 ? r : 0;
}

void link_untap(struct link *l, const struct job *job)
{
	pthread_mutex_lock(&l->lock);
	for (size_t i = 0; l->mux && i < COUNT(job->channels); i++)
		mux_untap(l->mux, job->channels[i]);
	pthread_mutex_unlock(&l->lock);
}

void job_tell(const struct job *job, enum job_op op, uint32_t a, uint32_t b)
{
	const struct job_record order = { op, a, b };

	send(job->control, &order, sizeof(order), MSG_DONTWAIT | MSG_NOSIGNAL);
}

int job_wait(const struct job *job, unsigned *strain, struct err *e)
{
	struct job_record end;

	*strain = 0;
	fd_wait(job->control, POLLIN, -1);
	/* The record is sent in one piece, so a part of one is not waited for. */
	if (recv(job->control, &end, sizeof(end), MSG_DONTWAIT) != sizeof(end) || end.op != JOB_EXIT ||
	    end.a > 255)
		return err_msg(e, -EPIPE, "the sandbox did not say how the command ended");
	*strain = end.b;
	return (int)end.a;
}

void job_close(struct job *job)
{
	fd_drop(&job->control);
	for (size_t i = 0; i < JOB_STREAMS; i++)
		fd_drop(&job->streams[i]);
}

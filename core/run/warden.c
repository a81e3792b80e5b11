#include "run/warden.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "wire/records.h"

enum { CALLERS_MAX = 256, STOPPERS_MAX = 16, TICK_MS = 100 };

struct caller {
	int fd;
	struct message request;
};

struct warden {
	char *run_id;
	pthread_t thread;
	pthread_mutex_t lock;
	int listener, nudge, queued, stopped, cut;
	bool unlistened, closing, stopping, hurried, forced;
	const struct sandbox *sandbox;
	int64_t due;
	int64_t looked; /* when the wait was last counted, or 0 while it is not */
	int64_t waited;
	uint64_t delivered; /* before the count began */
	struct caller callers[CALLERS_MAX + STOPPERS_MAX];
	size_t count;
};

static void hang_up(struct caller *c)
{
	fd_drop(&c->fd);
	message_free(&c->request);
}

/* Those that `keep` is true for stay in the queue. */
static void sift(struct warden *w, bool (*keep)(const struct caller *c))
{
	size_t kept = 0;

	for (size_t i = 0; i < w->count; i++)
		if (keep(&w->callers[i]))
			w->callers[kept++] = w->callers[i];
		else
			hang_up(&w->callers[i]);
	w->count = kept;
}

static bool awaits_end(const struct caller *c)
{
	return message_is(&c->request, "stop");
}

static bool is_forced(const struct caller *c)
{
	return awaits_end(c) && json_get_bool(c->request.json, "force");
}

static bool is_wanted(const struct caller *c)
{
	return awaits_end(c) || fd_wait(c->fd, POLLRDHUP, 0) == 0;
}

static void admit(struct warden *w, struct caller *c)
{
	const bool stop = awaits_end(c);

	w->forced |= is_forced(c);
	w->stopping |= stop;
	if (stop)
		eventfd_write(w->stopped, 1);
	if (w->count >= CALLERS_MAX)
		sift(w, is_wanted);
	if (message_is(&c->request, "hurry")) {
		w->hurried = true;
		hang_up(c);
	} else if (w->count >= (stop ? COUNT(w->callers) : CALLERS_MAX)) {
		control_answer(c->fd, message_new("answer"),
			       &(struct err){ -EBUSY, "too many requests are waiting for it; try again" },
			       NULL, 0);
		hang_up(c);
	} else if (w->unlistened && !stop) {
		hang_up(c);
	} else {
		w->callers[w->count++] = *c;
		eventfd_write(w->queued, 1);
	}
}

static void count_wait(struct warden *w)
{
	struct link *link = w->sandbox->link;
	const uint64_t delivered = link_delivered(link);
	const int64_t now = clock_ms();
	struct err why;
	int64_t patience;

	if (!w->looked) {
		w->waited = 0;
		w->delivered = delivered;
	} else if (*link_waiters(link)) {
		w->waited += now - w->looked;
	}
	w->looked = now;
	patience =
		w->sandbox->spec.tier->boot_ms + (int64_t)((delivered - w->delivered) / RECORD_BYTES_PER_MS);
	if (w->waited < patience && w->waited < WARDEN_PATIENCE_MAX_MS)
		return;
	err_msg(&why, -ETIMEDOUT, "the sandbox held up the run's end for %s, and was given up",
		text_duration(w->waited / 1000 * 1000).s);
	link_fail(link, &why);
}

/* Returns how soon it must be called again, as poll() wants it. */
static int judge(struct warden *w)
{
	if (!w->sandbox)
		return -1;
	if (w->forced) {
		link_fail(w->sandbox->link, &(struct err){ -ECANCELED, "the run was stopped by force" });
		eventfd_write(w->cut, 1);
		return -1;
	}
	if (w->stopping || w->hurried || !clock_left(w->due)) {
		count_wait(w);
		return TICK_MS;
	}
	return clock_left(w->due);
}

static void *keep_watch(void *ctx)
{
	struct warden *w = ctx;

	pthread_mutex_lock(&w->lock);
	while (!w->closing) {
		struct pollfd p[] = { { .fd = w->nudge, .events = POLLIN },
				      { .fd = w->listener, .events = POLLIN } };
		const int wait_ms = judge(w);
		struct caller c = { .fd = -1 };
		eventfd_t count;

		pthread_mutex_unlock(&w->lock);
		poll(p, COUNT(p), wait_ms);
		if (p[0].revents)
			eventfd_read(w->nudge, &count);
		if (p[1].revents)
			c.fd = control_accept(w->listener, &c.request);
		pthread_mutex_lock(&w->lock);
		if (c.fd >= 0)
			admit(w, &c);
		else
			hang_up(&c);
	}
	pthread_mutex_unlock(&w->lock);
	return NULL;
}

static void release(struct warden *w)
{
	warden_unlisten(w);
	for (size_t i = 0; i < w->count; i++)
		hang_up(&w->callers[i]);
	fd_drop(&w->listener);
	fd_drop(&w->nudge);
	fd_drop(&w->queued);
	fd_drop(&w->stopped);
	fd_drop(&w->cut);
	free(w->run_id);
	free(w);
}

struct warden *warden_new(const char *run_id, struct err *e)
{
	struct warden *w = xalloc(sizeof(*w));
	int r;

	w->run_id = xstrdup(run_id);
	w->due = INT64_MAX;
	pthread_mutex_init(&w->lock, NULL);
	w->nudge = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	w->queued = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	w->stopped = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	w->cut = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	r = w->nudge < 0 || w->queued < 0 || w->stopped < 0 || w->cut < 0 ? -errno : 0;
	w->listener = r < 0 ? -1 : control_listen(run_id, e);
	if (w->listener >= 0)
		r = thread_start(&w->thread, keep_watch, w);
	if (w->listener >= 0 && r == 0)
		return w;
	if (r < 0)
		err_set(e, r, "listen for requests to the run");
	release(w);
	return NULL;
}

static void unlock_and_nudge(struct warden *w)
{
	pthread_mutex_unlock(&w->lock);
	eventfd_write(w->nudge, 1);
}

void warden_unlisten(struct warden *w)
{
	if (!w)
		return;
	pthread_mutex_lock(&w->lock);
	if (w->listener >= 0 && !w->unlistened)
		control_unlisten(w->run_id);
	w->unlistened = true;
	sift(w, awaits_end);
	pthread_mutex_unlock(&w->lock);
}

void warden_free(struct warden *w, const struct err *failure)
{
	if (!w)
		return;
	pthread_mutex_lock(&w->lock);
	w->closing = true;
	unlock_and_nudge(w);
	pthread_join(w->thread, NULL);
	for (size_t i = 0; i < w->count; i++)
		control_answer(w->callers[i].fd, message_new("answer"),
			       is_forced(&w->callers[i]) ? NULL : failure, NULL, 0);
	release(w);
}

void warden_watch(struct warden *w, const struct sandbox *sb)
{
	if (!w)
		return;
	pthread_mutex_lock(&w->lock);
	w->sandbox = sb;
	w->looked = 0;
	unlock_and_nudge(w);
}

void warden_expect_end(struct warden *w, int64_t due)
{
	if (!w)
		return;
	pthread_mutex_lock(&w->lock);
	if (due != w->due)
		eventfd_write(w->nudge, 1);
	w->due = due;
	if (clock_left(due) && !w->stopping) {
		w->hurried = false;
		w->looked = 0;
	}
	pthread_mutex_unlock(&w->lock);
}

int warden_fd(const struct warden *w)
{
	return w->queued;
}

int warden_take(struct warden *w, struct message *request)
{
	struct caller first = { .fd = -EAGAIN };
	eventfd_t count;
	size_t at = 0;

	pthread_mutex_lock(&w->lock);
	/* These are our own business. */
	while (at < w->count && is_forced(&w->callers[at]))
		at++;
	if (at < w->count) {
		first = w->callers[at];
		memmove(w->callers + at, w->callers + at + 1, (--w->count - at) * sizeof(first));
	}
	if (at == w->count)
		eventfd_read(w->queued, &count);
	pthread_mutex_unlock(&w->lock);
	*request = first.request;
	return first.fd;
}

int warden_stop_fd(const struct warden *w)
{
	return w->stopped;
}

int warden_force_fd(const struct warden *w)
{
	return w ? w->cut : -1;
}

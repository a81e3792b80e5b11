#include "proxy/loop.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"

struct watch {
	loop_callback *callback;
	void *ctx;
};

struct loop {
	int epoll;
	struct watch *watches; /* by descriptor */
	size_t watch_count, queued;
	TAILQ_HEAD(, task) all, queue;
	int64_t alarm; /* no task's is earlier; 0 if none has one */
};

struct chore {
	struct loop *loop;
	size_t holders; /* on the loop */
	atomic_int sides; /* of the loop and the thread, how many still use it */
	atomic_bool finished;
	int bell;
	void (*work)(void *data);
	max_align_t data[];
};

struct loop *loop_new(struct err *e)
{
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct loop *l;

	if (epoll < 0) {
		err_set(e, -errno, "create an event loop");
		return NULL;
	}
	l = xalloc(sizeof(*l));
	l->epoll = epoll;
	TAILQ_INIT(&l->all);
	TAILQ_INIT(&l->queue);
	return l;
}

void loop_free(struct loop *l)
{
	if (!l)
		return;
	close(l->epoll);
	free(l->watches);
	free(l);
}

int loop_watch(struct loop *l, int fd, uint32_t events, loop_callback *callback, void *ctx)
{
	struct epoll_event event = { .events = events, .data.fd = fd };

	if ((size_t)fd >= l->watch_count) {
		size_t count = (size_t)fd * 2 + 16;

		l->watches = xresize(l->watches, count, sizeof(*l->watches));
		memset(l->watches + l->watch_count, 0, (count - l->watch_count) * sizeof(*l->watches));
		l->watch_count = count;
	}
	if (epoll_ctl(l->epoll, EPOLL_CTL_ADD, fd, &event) < 0 &&
	    (errno != EEXIST || epoll_ctl(l->epoll, EPOLL_CTL_MOD, fd, &event) < 0))
		return -errno;
	l->watches[fd] = (struct watch){ callback, ctx };
	return 0;
}

void loop_unwatch(struct loop *l, int fd)
{
	if (fd < 0 || (size_t)fd >= l->watch_count || !l->watches[fd].callback)
		return;
	epoll_ctl(l->epoll, EPOLL_CTL_DEL, fd, NULL);
	l->watches[fd] = (struct watch){ 0 };
}

static void keep_earlier(int64_t *alarm, int64_t other)
{
	if (other && (!*alarm || other < *alarm))
		*alarm = other;
}

static void ring_alarms(struct loop *l)
{
	int64_t now = clock_ms();

	if (!l->alarm || now < l->alarm)
		return;
	l->alarm = 0;
	for (struct task *t = TAILQ_FIRST(&l->all); t; t = TAILQ_NEXT(t, all)) {
		if (t->alarm && t->alarm <= now) {
			t->alarm = 0;
			task_wake(t);
		}
		keep_earlier(&l->alarm, t->alarm);
	}
}

static void dequeue(struct task *t)
{
	if (!t->queued)
		return;
	TAILQ_REMOVE(&t->loop->queue, t, queue);
	t->loop->queued--;
	t->queued = false;
}

void loop_turn(struct loop *l)
{
	struct epoll_event events[128];
	int timeout = l->queued ? 0 : l->alarm ? clock_left(l->alarm) : -1;
	int count = epoll_wait(l->epoll, events, COUNT(events), timeout);

	for (int i = 0; i < count; i++) {
		struct watch watch = l->watches[events[i].data.fd];

		if (watch.callback)
			watch.callback(watch.ctx, events[i].data.fd, events[i].events);
	}
	ring_alarms(l);
	for (size_t due = l->queued; due && l->queued; due--) {
		struct task *t = TAILQ_FIRST(&l->queue);

		dequeue(t);
		t->run(t->ctx);
	}
}

void task_add(struct loop *l, struct task *t, void (*run)(void *ctx), void *ctx)
{
	*t = (struct task){ .loop = l, .run = run, .ctx = ctx };
	TAILQ_INSERT_TAIL(&l->all, t, all);
}

void task_remove(struct task *t)
{
	dequeue(t);
	TAILQ_REMOVE(&t->loop->all, t, all);
}

void task_wake(struct task *t)
{
	if (t->queued)
		return;
	TAILQ_INSERT_TAIL(&t->loop->queue, t, queue);
	t->loop->queued++;
	t->queued = true;
}

bool task_past(struct task *t, int64_t deadline)
{
	if (clock_ms() >= deadline)
		return true;
	keep_earlier(&t->alarm, deadline);
	keep_earlier(&t->loop->alarm, deadline);
	return false;
}

static void chore_leave(struct chore *ch)
{
	if (atomic_fetch_sub(&ch->sides, 1) > 1)
		return;
	fd_drop(&ch->bell);
	free(ch);
}

static void *chore_thread(void *arg)
{
	struct chore *ch = arg;

	ch->work(ch->data);
	atomic_store(&ch->finished, true);
	eventfd_write(ch->bell, 1);
	chore_leave(ch);
	return NULL;
}

static void on_chore_end(void *ctx, int fd, uint32_t events)
{
	struct chore *ch = ctx;

	(void)events;
	loop_unwatch(ch->loop, fd);
	for (struct task *t = TAILQ_FIRST(&ch->loop->all); t; t = TAILQ_NEXT(t, all)) {
		if (t->awaited == ch) {
			t->awaited = NULL;
			task_wake(t);
		}
	}
}

struct chore *chore_start(struct loop *l, void (*work)(void *data), const void *data, size_t size)
{
	struct chore *ch = xalloc(sizeof(*ch) + size);
	pthread_t thread;

	ch->loop = l;
	ch->holders = 1;
	ch->work = work;
	atomic_init(&ch->sides, 2);
	memcpy(ch->data, data, size);
	ch->bell = eventfd(0, EFD_CLOEXEC);
	if (ch->bell < 0 || loop_watch(l, ch->bell, EPOLLIN, on_chore_end, ch) < 0 ||
	    pthread_create(&thread, NULL, chore_thread, ch)) {
		loop_unwatch(l, ch->bell);
		fd_drop(&ch->bell);
		free(ch);
		return NULL;
	}
	pthread_detach(thread);
	return ch;
}

const void *chore_result(struct chore *ch, struct task *waiter)
{
	if (atomic_load(&ch->finished))
		return ch->data;
	if (waiter)
		waiter->awaited = ch;
	return NULL;
}

void chore_wait(struct chore *ch)
{
	fd_wait(ch->bell, POLLIN, -1);
}

struct chore *chore_hold(struct chore *ch)
{
	ch->holders++;
	return ch;
}

void chore_release(struct chore **ch)
{
	struct chore *chore = TAKE(*ch);

	if (!chore || --chore->holders)
		return;
	loop_unwatch(chore->loop, chore->bell);
	chore_leave(chore);
}

/* loop.h: the proxy's event loop. A descriptor's callback only takes note and wakes a task; tasks do the
 * work, in turn, so none is entered twice or freed under its caller. For one thread only. */
#pragma once

#include <sys/epoll.h>
#include <sys/queue.h>

#include "base/mem.h"

struct loop;
struct chore;

struct task {
	struct loop *loop;
	void (*run)(void *ctx);
	void *ctx;
	int64_t alarm; /* by clock_ms(), or 0 */
	const struct chore *awaited;
	bool queued;
	TAILQ_ENTRY(task) all, queue;
};

struct loop *loop_new(struct err *e);
void loop_free(struct loop *l);
/* Waits until something happens, then runs each task that is due once. */
void loop_turn(struct loop *l);

typedef void loop_callback(void *ctx, int fd, uint32_t events);
/* Starts or changes a watch. Returns 0 or a negative errno. */
int loop_watch(struct loop *l, int fd, uint32_t events, loop_callback *callback, void *ctx);
void loop_unwatch(struct loop *l, int fd);

void task_add(struct loop *l, struct task *t, void (*run)(void *ctx), void *ctx);
void task_remove(struct task *t);
void task_wake(struct task *t);
/* Whether a clock_ms() deadline has passed. If not, the task is woken by then. */
bool task_past(struct task *t, int64_t deadline);

/* A chore is blocking work on a thread of its own. It works on a copy of `data`, which lives as long as any
 * reference does, so a chore that nobody waits for can be left to finish alone. NULL if it cannot start. */
struct chore *chore_start(struct loop *l, void (*work)(void *data), const void *data, size_t size);
/* The chore's data once it has finished. Until then NULL, and `waiter` (if any) is woken at the end. */
const void *chore_result(struct chore *ch, struct task *waiter);
void chore_wait(struct chore *ch); /* blocks */
struct chore *chore_hold(struct chore *ch);
void chore_release(struct chore **ch);

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "daemon/state.h"

enum {
	BUILDS_IN_VAIN = 3,
	YIELD_MS_MAX = 500,
	STARTING_MS = 10 * 60 * 1000,
	LEAVING_MS = 20000,
};

static bool serves(const struct worker *w, const struct variant *v)
{
	return w->pid && (!v || w->variant == v);
}

unsigned workers_count(const struct daemon *d, const struct variant *v, enum worker_state state)
{
	unsigned count = 0;

	EACH (w, d->workers)
		count += serves(w, v) && w->state == state;
	return count;
}

bool workers_exist(const struct daemon *d)
{
	EACH (w, d->workers)
		if (w->pid)
			return true;
	return false;
}

uint64_t workers_cost(const struct daemon *d, const struct variant *v, const char *what)
{
	uint64_t sum = 0;

	EACH (w, d->workers)
		if (serves(w, v) && w->state == WORKER_READY)
			sum += (uint64_t)json_get_int(w->ready, what);
	return sum;
}

static void release(struct worker *w)
{
	fd_drop(&w->sock);
	json_object_put(w->ready);
	json_object_put(w->step);
	*w = (struct worker){ .sock = -1 };
}

static int spawn(struct worker *w, struct variant *v, bool awaited, struct err *e)
{
	pid_t pid;
	const int sock = supervisor_start(&pid, e);
	struct json_object *order;

	if (sock < 0)
		return sock;
	*w = (struct worker){ .variant = v,
			      .state = v->unbuilt ? WORKER_BUILDING : WORKER_STARTING,
			      .pid = pid,
			      .sock = sock,
			      .since = clock_ms() };
	order = run_request_to_json(&v->request);
	json_set_text(order, "op", v->unbuilt ? "build" : "warm");
	json_set_bool(order, "awaited", awaited);
	message_send(w->sock, order, NULL, 0);
	return 0;
}

void worker_start(struct daemon *d, struct variant *v)
{
	struct err e;

	EACH (w, d->workers) {
		if (w->pid)
			continue;
		if (spawn(w, v, callers_wait_for(d, v), &e) < 0)
			variant_fail(d, v, e.msg);
		return;
	}
}

/* A client may have claimed it this moment. Then it says so and goes on, which is why we still listen. */
void worker_dismiss(struct worker *w)
{
	if (w->state == WORKER_LEAVING)
		return;
	shutdown(w->sock, SHUT_WR);
	w->variant = NULL;
	w->state = WORKER_LEAVING;
	w->since = clock_ms();
}

void workers_dismiss(struct daemon *d, const struct variant *v)
{
	EACH (w, d->workers)
		if (serves(w, v))
			worker_dismiss(w);
}

void workers_trim(struct daemon *d, const struct variant *v, unsigned keep)
{
	unsigned count = workers_count(d, v, WORKER_STARTING) + workers_count(d, v, WORKER_READY);

	for (enum worker_state state = WORKER_STARTING; state <= WORKER_READY; state++)
		EACH (w, d->workers)
			if (count > keep && serves(w, v) && w->state == state) {
				worker_dismiss(w);
				count--;
			}
}

void workers_sync(struct daemon *d, const struct variant *v)
{
	EACH (w, d->workers)
		if (serves(w, v) && w->state == WORKER_READY && !w->syncing) {
			message_send(w->sock, message_new("sync"), NULL, 0);
			w->syncing = true;
		}
}

static void take_ready(struct daemon *d, struct worker *w, struct message *m)
{
	struct variant *v = w->variant;

	json_object_put(w->ready);
	w->ready = TAKE(m->json);
	w->syncing = false;
	if (w->state != WORKER_READY) {
		v->start_ms = clock_ms() - w->since;
		w->state = WORKER_READY;
		w->since = clock_ms();
		v->builds = v->failures = 0;
		free(TAKE(v->error));
	}
	v->cost = workers_cost(d, v, "memory") / workers_count(d, v, WORKER_READY);
}

static void take_end(struct daemon *d, struct worker *w, const char *error)
{
	struct variant *v = w->variant;

	if (w->state == WORKER_BUILDING && !error) {
		v->unbuilt = false;
		v->builds++;
	}
	/* Whoever waits is better served by a new sandbox than by the news that an old one broke. */
	if (error && !(w->state == WORKER_READY && w->syncing))
		variant_fail(d, v, error);
	worker_dismiss(w);
}

static void take_news(struct daemon *d, struct worker *w, struct message *m)
{
	if (message_is(m, "ready")) {
		take_ready(d, w, m);
	} else if (message_is(m, "step")) {
		callers_tell(d, w->variant, m->json);
		json_object_put(w->step);
		w->step = TAKE(m->json);
	} else if (message_is(m, "note") || message_is(m, "alert")) {
		json_set_text(m->json, "op", "note");
		callers_tell(d, w->variant, m->json);
	} else if (message_is(m, "unbuilt")) {
		w->variant->unbuilt = true;
		take_end(d, w,
			 w->variant->builds < BUILDS_IN_VAIN ? NULL
							     : "each new template is out of date or "
							       "unusable; 'wks run -- true' shows why");
	} else if (message_is(m, "stale")) {
		/* Its successor finds out whether the template that is now wanted has to be built. */
		worker_dismiss(w);
	} else if (message_is(m, "done")) {
		take_end(d, w, json_get_text(m->json, "error"));
	}
}

/* A short run is over in a fraction of the time that the refill takes, and should have the processors until
 * then. Further runs do not prolong the wait. */
static void yield_to_run(struct variant *v)
{
	if (!clock_left(v->start_at))
		v->start_at = clock_ms() + (v->start_ms / 4 < YIELD_MS_MAX ? v->start_ms / 4 : YIELD_MS_MAX);
}

void worker_hear(struct daemon *d, struct worker *w)
{
	while (w->sock >= 0 && fd_wait(w->sock, POLLIN, 0) > 0) {
		AUTO_MESSAGE struct message m = { 0 };

		if (message_receive(w->sock, &m) < 0) {
			if (w->variant)
				take_end(d, w, "a supervisor died");
			fd_drop(&w->sock);
		} else if (message_is(&m, "claimed")) {
			if (w->variant)
				yield_to_run(w->variant);
			release(w);
		} else if (w->variant) {
			take_news(d, w, &m);
		}
	}
}

/* One that was killed leaves its name in the slot. */
static void clear_slot(const struct worker *w)
{
	const char *slot = json_get_text(w->ready, "slot");
	AUTO_FREE char *pool = place_path(PLACE_STATE, "pool"), *path = NULL;

	if (!slot)
		return;
	path = xformat("%s/%s/%d", pool, slot, w->pid);
	unlink(path);
}

void workers_reap(struct daemon *d)
{
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
		EACH (w, d->workers)
			if (w->pid == pid) {
				worker_hear(d, w);
				clear_slot(w);
				release(w);
			}
}

void workers_end_late(struct daemon *d)
{
	EACH (w, d->workers) {
		if (!w->pid)
			continue;
		if (w->state == WORKER_STARTING && clock_ms() - w->since > STARTING_MS)
			take_end(d, w, "a sandbox did not get ready in ten minutes");
		if (w->state != WORKER_LEAVING || clock_ms() - w->since <= LEAVING_MS)
			continue;
		worker_hear(d, w);
		if (w->pid)
			kill(w->pid, SIGKILL);
	}
}

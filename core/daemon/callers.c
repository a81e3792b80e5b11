#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/text.h"
#include "daemon/state.h"

enum { SPEAK_MS = 5000, WHOLE_TRIES = 20, WHOLE_RETRY_MS = 5, ANSWER_ROOM = 1 << 20, SPARE_FD = 16 };

static void hang_up(struct caller *c)
{
	fd_drop(&c->sock);
	*c = (struct caller){ .sock = -1 };
}

/* Takes over json. A caller that does not read goes without. */
static void offer(const struct caller *c, struct json_object *json)
{
	if (fd_wait(c->sock, POLLOUT, 0) > 0)
		message_send(c->sock, json, NULL, 0);
	else
		json_object_put(json);
}

static void answer(struct caller *c, const char *error)
{
	struct json_object *json = message_new("answer");

	json_set_text(json, "error", error);
	message_send(c->sock, json, NULL, 0); /* offer() has left room for it */
	hang_up(c);
}

static void answer_status(const struct daemon *d, struct caller *c)
{
	struct json_object *json = message_new("answer");

	setsockopt(c->sock, SOL_SOCKET, SO_SNDBUF, &(int){ ANSWER_ROOM }, sizeof(int));
	json_set(json, "pool", status_report(d));
	offer(c, json);
	hang_up(c);
}

void callers_tell(struct daemon *d, const struct variant *v, struct json_object *json)
{
	EACH (c, d->callers)
		if (c->wait != WAITS_TO_SPEAK && (!v || c->variant == v))
			offer(c, json_object_get(json));
}

void callers_fail(struct daemon *d, const struct variant *v, const char *error)
{
	EACH (c, d->callers)
		if (c->wait == WAITS_FOR_SANDBOX && (!v || c->variant == v))
			answer(c, error);
}

bool callers_wait_for(const struct daemon *d, const struct variant *v)
{
	EACH (c, d->callers)
		if (c->variant == v)
			return true;
	return false;
}

/* The caller has just read the settings, so sandboxes in any other slot are from older ones. */
static struct variant *note_use(struct daemon *d, struct json_object *request, struct err *e)
{
	struct variant *v = variant_note(d, request, e);

	if (!v)
		return NULL;
	EACH (w, d->workers)
		if (w->variant == v && w->ready &&
		    !text_is(json_get_text(w->ready, "slot"), json_get_text(request, "slot")))
			worker_dismiss(w);
	d->active = v->used = wall_ms();
	v->drained = false;
	if (v->error)
		v->start_at = 0;
	variants_changed(d);
	return v;
}

static void take_run(struct daemon *d, struct json_object *request)
{
	const int64_t start = json_get_int(request, "start");
	struct err ignored;
	struct variant *v = start >= 0 && start < STARTS ? note_use(d, request, &ignored) : NULL;

	if (!v)
		return;
	d->starts[start]++;
	v->asked = v->unbuilt = false;
	predict_run(d->model, v->request.root, v->used);
}

static void take_warm(struct daemon *d, struct caller *c, struct json_object *request)
{
	struct err e;
	struct variant *v = note_use(d, request, &e);

	if (!v || d->stopping) {
		answer(c, v ? "the daemon is stopping; try again" : e.msg);
		return;
	}
	v->asked = true;
	v->start_at = 0;
	c->wait = WAITS_FOR_SANDBOX;
	c->variant = v;
	workers_sync(d, v);
	EACH (w, d->workers)
		if (w->variant == v && w->state != WORKER_READY && w->step)
			offer(c, json_object_get(w->step));
}

static void take_drain(struct daemon *d, struct caller *c, bool stop)
{
	callers_fail(d, NULL, stop ? "the daemon was stopped" : "the pool was drained");
	workers_dismiss(d, NULL);
	for (size_t i = 0; !stop && i < d->variant_count; i++)
		d->variants[i]->drained = true;
	variants_changed(d);
	d->stopping |= stop;
	c->wait = stop ? WAITS_FOR_EXIT : WAITS_FOR_EMPTY;
}

/* Our sandboxes are of no use to another program, so the one that was installed last should keep the pool.
 * So should one that the user tells to. */
static bool is_successor(const struct daemon *d, const struct message *request)
{
	struct stat theirs, ours;

	if (!request->fd_count || fstat(request->fds[0], &theirs) < 0 || !theirs.st_nlink ||
	    (theirs.st_dev == d->program.st_dev && theirs.st_ino == d->program.st_ino))
		return false;
	if (d->stopping || message_is(request, "stop") || message_is(request, "drain"))
		return false;
	return message_is(request, "warm") || timespec_ns(theirs.st_ctim) > timespec_ns(d->program.st_ctim) ||
	       (stat("/proc/self/exe", &ours) == 0 && !ours.st_nlink);
}

static bool hand_over(struct daemon *d, struct caller *c, struct message *request)
{
	AUTO_FD int program = fcntl(request->fds[0], F_DUPFD_CLOEXEC, SPARE_FD);
	AUTO_FREE char *path = xformat("/proc/self/fd/%d", program);
	struct err ignored;

	variants_save(d);
	demand_close(d);
	d->replaced = daemon_spawn(path, json_object_get(request->json),
				   (const int[]){ d->lock, d->listener, c->sock }, 3, &ignored) == 0;
	if (!d->replaced)
		demand_open(d);
	return d->replaced;
}

void caller_serve(struct daemon *d, struct caller *c, struct message *request)
{
	if (is_successor(d, request) && hand_over(d, c, request)) {
		hang_up(c);
	} else if (message_is(request, "stop") || message_is(request, "drain")) {
		take_drain(d, c, message_is(request, "stop"));
	} else if (json_get_int(request->json, "version") != DAEMON_VERSION) {
		answer(c, "the daemon is from another version of wks; 'wks daemon stop' ends it");
	} else if (message_is(request, "ran")) {
		take_run(d, request->json);
		hang_up(c);
	} else if (message_is(request, "wake")) {
		d->active = wall_ms();
		hang_up(c);
	} else if (message_is(request, "warm")) {
		take_warm(d, c, request->json);
	} else if (message_is(request, "status")) {
		c->wait = WAITS_FOR_STATUS;
	} else {
		answer(c, "the daemon does not know this request; 'wks daemon stop' ends it");
	}
}

/* Whether message_receive() would return at once. A request comes in one write, so the wait is rare. */
static bool is_whole(int sock)
{
	for (int tries = 0; tries < WHOLE_TRIES; tries++) {
		uint32_t len = 0;
		int waiting = 0;

		if (recv(sock, &len, sizeof(len), MSG_PEEK | MSG_DONTWAIT) <= 0 || len > DAEMON_REQUEST_MAX ||
		    ioctl(sock, FIONREAD, &waiting) < 0)
			return false;
		if ((size_t)waiting >= sizeof(len) + len)
			return true;
		poll(NULL, 0, WHOLE_RETRY_MS);
	}
	return false;
}

void caller_hear(struct daemon *d, struct caller *c)
{
	AUTO_MESSAGE struct message request = { 0 };

	if (c->sock < 0 || d->replaced || fd_wait(c->sock, POLLIN, 0) <= 0)
		return;
	if (c->wait == WAITS_TO_SPEAK && is_whole(c->sock) && message_receive(c->sock, &request) == 0)
		caller_serve(d, c, &request);
	else
		hang_up(c);
}

/* Each is heard before the next is let in, so that a run's report counts before what the user types next. */
void callers_accept(struct daemon *d)
{
	EACH (c, d->callers) {
		if (c->sock >= 0 || d->replaced)
			continue;
		c->sock = sock_accept(d->listener);
		if (c->sock < 0) {
			hang_up(c);
			return;
		}
		c->since = clock_ms();
		caller_hear(d, c);
	}
}

static void settle_warm(struct daemon *d, struct caller *c)
{
	const struct variant *v = c->variant;
	struct err e;

	if (!v->share.granted) {
		if (!d->limits.size)
			err_msg(&e, -EPERM, "the pool is off, since the setting pool.size is 0");
		else if (v->cost > d->limits.memory)
			err_msg(&e, -ENOMEM, "a warm sandbox takes %s, and the setting pool.memory allows %s",
				text_size(v->cost).s, text_size(d->limits.memory).s);
		else
			err_msg(&e, -ENOMEM, "there is no room for a warm sandbox now; 'wks pool' shows why");
		answer(c, e.msg);
		return;
	}
	EACH (w, d->workers)
		if (w->variant == v && w->state == WORKER_READY && !w->syncing) {
			answer(c, NULL);
			return;
		}
}

size_t callers_settle(struct daemon *d)
{
	size_t left = 0;

	EACH (c, d->callers) {
		if (c->sock < 0)
			continue;
		if (c->wait == WAITS_TO_SPEAK && clock_ms() - c->since > SPEAK_MS)
			hang_up(c);
		else if (c->wait == WAITS_FOR_STATUS)
			answer_status(d, c);
		else if (c->wait == WAITS_FOR_SANDBOX)
			settle_warm(d, c);
		else if (c->wait == WAITS_FOR_EMPTY && !workers_count(d, NULL, WORKER_LEAVING))
			answer(c, NULL);
		left += c->sock >= 0;
	}
	return left;
}

void callers_leave(struct daemon *d)
{
	EACH (c, d->callers)
		if (c->wait == WAITS_FOR_EXIT)
			answer(c, NULL);
		else
			hang_up(c);
}

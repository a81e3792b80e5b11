#include "run/peer.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/digest.h"

enum { EARLY_EVENTS_MAX = 20000, EARLY_BYTES_MAX = 256 << 20 };

void peer_send(struct peer *p, struct json_object *json, const int *fds, size_t count)
{
	pthread_mutex_lock(&p->sending);
	message_send(p->sock, json, fds, count);
	pthread_mutex_unlock(&p->sending);
}

static void send_step(void *ctx, const char *step, uint64_t done, uint64_t total)
{
	struct json_object *json = message_new("step");

	json_set_text(json, "text", step);
	json_set_int(json, "done", (int64_t)done);
	json_set_int(json, "total", (int64_t)total);
	peer_send(ctx, json, NULL, 0);
}

void peer_record(struct peer *p, enum event_kind kind, struct json_object *fields)
{
	if (p->recorder) {
		recorder_event(p->recorder, kind, SOURCE_HOST, fields);
		return;
	}
	pthread_mutex_lock(&p->sending);
	if (kind == EVENT_NET && !p->early)
		p->early = json_object_new_array();
	if (kind == EVENT_NET && json_object_array_length(p->early) < EARLY_EVENTS_MAX) {
		json_set(fields, "at", json_seconds(clock_now()));
		json_object_array_add(p->early, TAKE(fields));
	}
	pthread_mutex_unlock(&p->sending);
	json_object_put(fields);
}

static char *early_path(const char *root)
{
	AUTO_FREE char *name = xformat("builds/%.24s", digest_of(root, strlen(root)).hex);

	return place_path(PLACE_STATE, name);
}

/* Adds those that an earlier process left, and removes them. */
static void take_left_events(struct peer *p, const char *root)
{
	AUTO_FREE char *path = early_path(root);
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct json_object *left;
	struct err ignored;

	if (file_read(AT_FDCWD, path, EARLY_BYTES_MAX, &text, &ignored) < 0 || unlink(path) < 0)
		return;
	json = json_read_own(buf_str(&text), text.len);
	left = json_get(json, "events");
	if (!json_object_is_type(left, json_type_array))
		return;
	for (size_t i = 0; p->early && i < json_object_array_length(p->early) &&
			   json_object_array_length(left) < EARLY_EVENTS_MAX;
	     i++)
		json_object_array_add(left, json_object_get(json_object_array_get_idx(p->early, i)));
	json_object_put(p->early);
	p->early = json_object_get(left);
}

void peer_leave_early_events(struct peer *p, const char *root)
{
	AUTO_FREE char *dir = NULL, *path = NULL;
	AUTO_JSON struct json_object *json = NULL;
	struct err ignored;
	const char *text;

	if (!p->early || !root)
		return;
	take_left_events(p, root);
	json = json_object_new_object();
	json_set(json, "events", TAKE(p->early));
	text = json_text(json);
	dir = place_dir(PLACE_STATE, "builds", &ignored);
	path = early_path(root);
	if (dir)
		file_replace(AT_FDCWD, path, text, strlen(text), 0600, &ignored);
}

void peer_record_early_events(struct peer *p, const char *root)
{
	take_left_events(p, root);
	for (size_t i = 0; p->early && i < json_object_array_length(p->early); i++) {
		struct json_object *copy = NULL;

		/* The recorder's thread frees it, and json-c's counts are not atomic. */
		if (json_object_deep_copy(json_object_array_get_idx(p->early, i), &copy, NULL) == 0)
			peer_record(p, EVENT_NET, copy);
	}
	json_object_put(TAKE(p->early));
}

static void tell(struct peer *p, const char *op, const char *text)
{
	struct json_object *message = message_new(op), *event = json_object_new_object();

	json_set_text(message, "text", text);
	peer_send(p, message, NULL, 0);
	json_set_text(event, "event", "note");
	json_set_text(event, "text", text);
	peer_record(p, EVENT_RUN, event);
}

static void send_note(void *ctx, const char *text)
{
	tell(ctx, "note", text);
}

void peer_alert(struct peer *p, const char *text)
{
	tell(p, "alert", text);
}

void peer_init(struct peer *p, int sock)
{
	*p = (struct peer){
		.sock = sock,
		.terminal = -1,
		.progress = { .step = send_step, .note = send_note, .ctx = p },
		.guard_stop = -1,
	};
	pthread_mutex_init(&p->sending, NULL);
}

static void *guard(void *ctx)
{
	const struct peer *p = ctx;
	struct pollfd fds[] = { { .fd = p->guard_stop, .events = POLLIN },
				{ .fd = p->sock, .events = POLLRDHUP } };

	while (poll(fds, COUNT(fds), -1) < 0)
		;
	if (fds[0].revents)
		return NULL;
	/* The exec ends the other threads, their children and their locks. The new supervisor finds no
	 * client, and only sweeps up. */
	execl("/proc/self/exe", "wks", "supervise", NULL);
	_exit(1);
}

void peer_guard(struct peer *p)
{
	p->guard_stop = eventfd(0, EFD_CLOEXEC);
	if (p->guard_stop >= 0 && pthread_create(&p->guard, NULL, guard, p) != 0)
		fd_drop(&p->guard_stop);
}

void peer_unguard(struct peer *p)
{
	if (p->guard_stop < 0)
		return;
	eventfd_write(p->guard_stop, 1);
	pthread_join(p->guard, NULL);
	fd_drop(&p->guard_stop);
}

void peer_lost(struct peer *p, const struct stdio_shape *stdio)
{
	const struct termios raw = stdio_raw_modes(stdio);
	struct termios now;

	/* The user's shell may have set modes of its own by now, and those stay. */
	if (p->terminal >= 0 && tcgetattr(p->terminal, &now) == 0 && now.c_lflag == raw.c_lflag &&
	    now.c_iflag == raw.c_iflag && now.c_oflag == raw.c_oflag)
		tcsetattr(p->terminal, TCSANOW, &stdio->modes);
	peer_release(p);
}

void peer_adopt(struct peer *p, int sock, int terminal)
{
	pthread_mutex_lock(&p->sending);
	fd_drop(&p->terminal);
	fd_drop(&p->sock);
	p->sock = sock;
	p->terminal = terminal;
	pthread_mutex_unlock(&p->sending);
}

void peer_release(struct peer *p)
{
	peer_adopt(p, -1, -1);
}

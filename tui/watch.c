#include "tui/watch.h"

#include <sys/inotify.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"

/* A commit shows only after its write to the log, and a lock goes only after its file's close. Neither has
 * an event of its own, so we look again: soon, and once more for a slow disk. */
enum { ECHO_SOON_MS = 60, ECHO_LATE_MS = 1000, BLIND_MS = 1000 };
/* None of these comes of reading. */
enum { NAMES = IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MOVED_FROM | IN_ONLYDIR };

static int add_folder(const struct watch *w, const char *name, uint32_t mask)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, name);

	return inotify_add_watch(w->fd, path, mask);
}

static void add_folders(struct watch *w)
{
	AUTO_FREE char *pool = place_path(PLACE_STATE, "pool");
	AUTO_STRV struct strv slots = { 0 };

	w->state = add_folder(w, "", NAMES | IN_MODIFY);
	w->live = add_folder(w, "live", NAMES | IN_CLOSE_WRITE);
	add_folder(w, "daemon", NAMES | IN_MODIFY | IN_CLOSE_WRITE);
	add_folder(w, "pool", NAMES);
	dir_list(AT_FDCWD, pool, &slots);
	for (size_t i = 0; i < slots.n; i++) {
		AUTO_FREE char *slot = xformat("pool/%s", slots.v[i]);

		add_folder(w, slot, NAMES);
	}
}

void watch_open(struct watch *w)
{
	*w = (struct watch){ .fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC) };
	add_folders(w);
	if (w->state < 0)
		w->due = clock_ms() + BLIND_MS;
}

static unsigned stir_of(const struct watch *w, const struct inotify_event *event)
{
	if (event->mask & (IN_Q_OVERFLOW | IN_ISDIR))
		return STIR_STORE | STIR_POOL;
	if (event->wd == w->state)
		return event->len && (text_is(event->name, "wks.db-wal") || text_is(event->name, "wks.db"))
			       ? STIR_STORE
			       : 0;
	return event->wd == w->live ? STIR_STORE : STIR_POOL;
}

static unsigned read_events(struct watch *w)
{
	char events[16384] __attribute__((aligned(__alignof__(struct inotify_event))));
	const ssize_t len = read(w->fd, events, sizeof(events));
	bool new_folder = false;
	unsigned stirred = 0;

	for (ssize_t at = 0; at < len;) {
		const struct inotify_event *event = (const void *)(events + at);

		stirred |= stir_of(w, event);
		new_folder |= (event->mask & (IN_Q_OVERFLOW | IN_ISDIR)) != 0;
		at += (ssize_t)(sizeof(*event) + event->len);
	}
	if (new_folder)
		add_folders(w);
	return stirred;
}

unsigned watch_read(struct watch *w)
{
	const int64_t now = clock_ms();
	unsigned stirred = read_events(w);

	if (stirred) {
		w->echo |= stirred;
		w->last = now;
		w->due = now + ECHO_SOON_MS;
	} else if (w->due && now >= w->due && w->state < 0) {
		stirred = STIR_STORE | STIR_POOL;
		w->due = now + BLIND_MS;
	} else if (w->due && now >= w->due) {
		stirred = w->echo;
		w->due = now < w->last + ECHO_LATE_MS ? w->last + ECHO_LATE_MS : 0;
		w->echo = w->due ? w->echo : 0;
	}
	return stirred;
}

void watch_close(struct watch *w)
{
	fd_drop(&w->fd);
}

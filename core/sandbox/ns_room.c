#include "sandbox/ns_room.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "sandbox/ns_shed.h"
#include "sandbox/remains.h"

enum {
	RESERVE_MAX = 512 << 20, /* the last of the room: this, or an eighth of a small file system */
	STEP_MIN = 4 << 20, /* less than this is not worth a measure */
	BYTES_PER_MS = 4 << 20, /* how fast the room is assumed to go, at most */
	LOOK_MIN_MS = 20,
	LOOK_MAX_MS = 1000,
	NAMED_MAX = 5,
	RECHECK_MS = 5000, /* what others free can hide growth, so a limit is also checked by the clock */
	RECHECK_SHARE = 50, /* for no more than one part in this of the time */
};

struct room_guard {
	char *store;
	uint64_t limit, first_left, first_used;
	pid_t init;
	int stop;
	pthread_t thread;
	pthread_mutex_t stopping;
	bool running;
	struct err verdict;
};

struct room {
	uint64_t left, reserve;
};

static struct room look(const char *store)
{
	struct statvfs fs;

	if (statvfs(store, &fs) < 0 || !fs.f_blocks)
		return (struct room){ UINT64_MAX, 0 };
	return (struct room){ fs.f_bavail * fs.f_frsize,
			      min_size(fs.f_blocks * fs.f_frsize / 8, RESERVE_MAX) };
}

/* `gone` is what the file system lost while the sandbox grew by `grown`. */
static int judge(struct room_guard *g, uint64_t limit, uint64_t used, uint64_t grown, uint64_t gone)
{
	const struct room room = look(g->store);

	if (used > limit)
		return err_msg(&g->verdict, -EDQUOT,
			       "the sandbox wrote %s, which is past its disk limit of %s, and was ended; "
			       "give it more with --disk",
			       text_size(used).s, text_size(g->limit).s);
	if (room.left < room.reserve && grown >= STEP_MIN / 4 && grown >= gone / 8)
		return err_msg(&g->verdict, -ENOSPC,
			       "the sandbox was filling the disk that holds wks's cache (it wrote %s, and %s "
			       "is left), and was "
			       "ended; free some room, as with 'wks gc'",
			       text_size(used).s, text_size(room.left).s);
	return 0;
}

static void name_dropped(struct room_guard *g)
{
	AUTO_STRV struct strv dropped = { 0 };
	AUTO_BUF struct buf names = { 0 };

	remains_dropped(g->store, &dropped);
	for (size_t i = 0; i < dropped.n && i < NAMED_MAX; i++) {
		AUTO_FREE char *shown = text_shown(dropped.v[i]);

		buf_printf(&names, "%s%.200s", i ? ", " : "", shown);
	}
	if (dropped.n > NAMED_MAX)
		buf_printf(&names, " and %zu more", dropped.n - NAMED_MAX);
	if (dropped.n)
		err_msg(&g->verdict, g->verdict.code, "%s; its largest files had to go (%s)", g->verdict.msg,
			names.data);
}

static void end_sandbox(struct room_guard *g)
{
	AUTO_FD int ended = proc_pidfd(g->init);

	kill(g->init, SIGKILL);
	if (ended >= 0)
		fd_wait(ended, POLLIN, -1);
	/* Before the run's end is recorded, which takes room too. */
	ns_shed(g->store, look(g->store).reserve);
	name_dropped(g);
}

static int look_ms(uint64_t headroom)
{
	const uint64_t ms = min_size(headroom / BYTES_PER_MS, LOOK_MAX_MS);

	return ms < LOOK_MIN_MS ? LOOK_MIN_MS : (int)ms;
}

static void *guard(void *ctx)
{
	struct room_guard *g = ctx;
	uint64_t left = g->first_left, used = g->first_used, gone = 0;
	/* One that is back from a snapshot may start past its limit. */
	const uint64_t limit = !g->limit ? UINT64_MAX : g->limit + (used > g->limit ? used : 0);
	int64_t recheck = g->limit ? clock_ms() + RECHECK_MS : INT64_MAX;

	while (fd_wait(g->stop, POLLIN, look_ms(min_size(left, less_by(limit, used + gone)))) == 0) {
		const struct room room = look(g->store);
		const uint64_t before = used;
		const int64_t began = clock_ms();

		gone += less_by(left, room.left);
		left = room.left;
		if (clock_left(recheck) &&
		    (gone < STEP_MIN || (gone < left / 2 && gone < less_by(limit, used))))
			continue;
		used = tree_measure(g->store);
		if (judge(g, limit, used, less_by(used, before), gone) < 0) {
			end_sandbox(g);
			break;
		}
		gone = 0;
		if (g->limit)
			recheck = clock_ms() + RECHECK_MS + (clock_ms() - began) * RECHECK_SHARE;
	}
	return NULL;
}

struct room_guard *room_guard_new(const char *store, uint64_t limit, uint64_t used, pid_t init, struct err *e)
{
	struct room_guard *g = xalloc(sizeof(*g));
	int r;

	*g = (struct room_guard){ .store = xstrdup(store),
				  .limit = limit,
				  .first_left = look(store).left,
				  .first_used = used,
				  .init = init,
				  .stopping = PTHREAD_MUTEX_INITIALIZER };
	g->stop = eventfd(0, EFD_CLOEXEC);
	r = g->stop < 0 ? -errno : thread_start(&g->thread, guard, g);
	g->running = r == 0;
	if (g->running)
		return g;
	err_set(e, r, "watch the sandbox's use of the disk");
	room_guard_free(g);
	return NULL;
}

bool room_guard_stop(struct room_guard *g, struct err *e)
{
	if (!g)
		return false;
	pthread_mutex_lock(&g->stopping);
	if (g->running) {
		eventfd_write(g->stop, 1);
		pthread_join(g->thread, NULL);
	}
	g->running = false;
	pthread_mutex_unlock(&g->stopping);
	if (g->verdict.code)
		*e = g->verdict;
	return g->verdict.code;
}

void room_guard_free(struct room_guard *g)
{
	struct err ignored;

	if (!g)
		return;
	room_guard_stop(g, &ignored);
	fd_drop(&g->stop);
	free(g->store);
	free(g);
}

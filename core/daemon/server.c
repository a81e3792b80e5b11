#include "daemon/server.h"

#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "daemon/state.h"
#include "pool/upkeep.h"

enum {
	STARTING_AT_ONCE = 2,
	BEAT_MS = 1000, /* for callers that wait */
	BUSY_TICK_MS = 2000, /* how soon pressure, idleness and new settings are noticed */
	EMPTY_TICK_MS = 15000,
	FIRST_UPKEEP_MS = 30000,
	UPKEEP_MS = 20 * 60 * 1000,
};

static void divide(struct daemon *d)
{
	struct pool_share shares[VARIANTS_MAX];

	status_read_limits(d);
	demand_update(d);
	for (size_t i = 0; i < d->variant_count; i++)
		shares[i] = d->variants[i]->share;
	pool_divide(shares, d->variant_count, &d->limits, d->budget, wall_ms());
	for (size_t i = 0; i < d->variant_count; i++) {
		d->variants[i]->share = shares[i];
		workers_trim(d, d->variants[i], shares[i].granted);
	}
	if (!d->limits.size)
		workers_dismiss(d, NULL);
}

static bool can_start(const struct daemon *d, const struct variant *v)
{
	if (workers_count(d, v, WORKER_READY) >= v->share.granted || workers_count(d, v, WORKER_STARTING) ||
	    workers_count(d, v, WORKER_BUILDING))
		return false;
	return v->unbuilt ? !workers_count(d, NULL, WORKER_BUILDING)
			  : workers_count(d, NULL, WORKER_STARTING) < STARTING_AT_ONCE;
}

static bool comes_before(const struct daemon *d, const struct variant *a, const struct variant *b)
{
	const unsigned has_a = workers_count(d, a, WORKER_READY), has_b = workers_count(d, b, WORKER_READY);

	return has_a != has_b ? has_a < has_b : a->share.used > b->share.used;
}

/* Returns when it next has something to start. */
static int64_t refill(struct daemon *d)
{
	int64_t next = INT64_MAX;

	for (size_t round = 0; round <= STARTING_AT_ONCE; round++) {
		struct variant *best = NULL;

		for (size_t i = 0; i < d->variant_count; i++) {
			struct variant *v = d->variants[i];

			if (!can_start(d, v))
				continue;
			if (clock_left(v->start_at))
				next = min_time(next, v->start_at);
			else if (!best || comes_before(d, v, best))
				best = v;
		}
		if (!best)
			break;
		worker_start(d, best);
	}
	return next;
}

static void beat(struct daemon *d)
{
	AUTO_JSON struct json_object *alive = message_new("alive"), *queued = message_new("step");

	json_set_text(queued, "text", "Waiting for another template's build");
	callers_tell(d, NULL, alive);
	for (size_t i = 0; i < d->variant_count; i++)
		if (d->variants[i]->unbuilt && !workers_count(d, d->variants[i], WORKER_BUILDING))
			callers_tell(d, d->variants[i], queued);
}

static void start_upkeep(void)
{
	struct err ignored;

	if (fork() != 0)
		return;
	close_range(3, ~0U, 0);
	proc_reset_signals();
	signal(SIGPIPE, SIG_IGN);
	setpriority(PRIO_PROCESS, 0, 19);
	_exit(upkeep_apply_retention(&ignored) < 0);
}

static void take_signal(struct daemon *d, int signals)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD)
		d->stopping = true;
	workers_reap(d);
}

static void wait_for_news(struct daemon *d, int signals, int64_t deadline)
{
	enum {
		SIGNALS,
		LISTENER,
		DEMAND,
		WORKERS,
		CALLERS = WORKERS + WORKERS_MAX,
		FDS = CALLERS + CALLERS_MAX
	};
	struct pollfd p[FDS] = { [SIGNALS].fd = signals,
				 [LISTENER].fd = -1,
				 [DEMAND].fd = d->activity ? activity_fd(d->activity) : -1 };

	for (size_t i = 0; i < WORKERS_MAX; i++)
		p[WORKERS + i].fd = d->workers[i].sock;
	for (size_t i = 0; i < CALLERS_MAX; i++) {
		p[CALLERS + i].fd = d->callers[i].sock;
		if (d->callers[i].sock < 0)
			p[LISTENER].fd = d->listener;
	}
	EACH (one, p)
		one->events = POLLIN;
	if (poll(p, FDS, clock_left(deadline)) <= 0)
		return;
	for (size_t i = 0; i < WORKERS_MAX; i++)
		if (p[WORKERS + i].revents)
			worker_hear(d, &d->workers[i]);
	if (p[SIGNALS].revents)
		take_signal(d, signals);
	if (p[DEMAND].revents)
		demand_hear(d);
	for (size_t i = 0; i < CALLERS_MAX; i++)
		if (p[CALLERS + i].revents)
			caller_hear(d, &d->callers[i]);
	if (p[LISTENER].revents)
		callers_accept(d);
}

/* Whether somebody has removed the state folder, and with it the way to reach us. */
static bool is_homeless(const struct daemon *d)
{
	struct stat st;

	return fstat(d->lock, &st) < 0 || !st.st_nlink;
}

static void loop(struct daemon *d, int signals)
{
	int64_t upkeep_at = clock_ms() + FIRST_UPKEEP_MS, beat_at = 0;

	while (!d->replaced && !is_homeless(d)) {
		int64_t next;
		size_t callers;

		variants_forget_gone(d);
		workers_end_late(d);
		divide(d);
		if (d->stopping)
			workers_dismiss(d, NULL);
		next = d->stopping ? INT64_MAX : refill(d);
		callers = callers_settle(d);
		if (!workers_exist(d) &&
		    (d->stopping || (!callers && wall_ms() - d->active >= d->limits.idle)))
			return;
		status_announce(d);
		if (d->save_at && !clock_left(d->save_at))
			variants_save(d);
		if (!clock_left(beat_at)) {
			beat(d);
			beat_at = clock_ms() + BEAT_MS;
		}
		if (!clock_left(upkeep_at)) {
			start_upkeep();
			upkeep_at = clock_ms() + UPKEEP_MS;
		}
		next = min_time(next, callers ? beat_at : INT64_MAX);
		next = min_time(next, d->save_at ? d->save_at : INT64_MAX);
		next = min_time(next, clock_ms() + (workers_exist(d) ? BUSY_TICK_MS : EMPTY_TICK_MS));
		wait_for_news(d, signals, min_time(next, clock_ms() + d->limits.idle));
	}
}

static int watch_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGHUP);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

/* The lock goes before the last answers, so that whoever hears them can start a new daemon at once. */
static void leave(struct daemon *d)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/socket");

	if (!d->replaced && !is_homeless(d)) {
		unlink(path);
		variants_save(d);
	}
	demand_close(d);
	fd_drop(&d->listener);
	fd_drop(&d->lock);
	callers_leave(d);
	variants_free(d);
}

int daemon_serve(int sock, struct err *e)
{
	AUTO_FREE char *lock = place_path(PLACE_STATE, "daemon/lock"), *pid = xformat("%d\n", getpid());
	AUTO_FREE struct daemon *d = xalloc(sizeof(*d));
	AUTO_MESSAGE struct message first = { 0 };
	AUTO_FD int signals = watch_signals();
	const int r = message_receive(sock, &first);

	fd_drop(&sock);
	if (r < 0 || first.fd_count < 2)
		return err_msg(e, -EINVAL, "wks starts its daemon itself; 'wks pool warm' makes it do so");
	if (signals < 0 || stat("/proc/self/exe", &d->program) < 0)
		return err_set(e, -errno, "start the daemon");
	d->lock = fd_take(&first.fds[0]);
	d->listener = fd_take(&first.fds[1]);
	d->active = wall_ms();
	EACH (w, d->workers)
		w->sock = -1;
	EACH (c, d->callers)
		c->sock = -1;
	file_put(AT_FDCWD, lock, pid);
	variants_load(d);
	demand_open(d);
	if (first.fd_count > 2) {
		d->callers[0].sock = fd_take(&first.fds[2]);
		caller_serve(d, &d->callers[0], &(struct message){ .json = first.json });
	}
	callers_accept(d);
	loop(d, signals);
	leave(d);
	return 0;
}

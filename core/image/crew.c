#include "image/crew.h"

#include <pthread.h>

#include "base/clock.h"

enum { THREADS_MAX = 4, SHOW_EVERY_NS = 100000000 };

struct shift {
	struct crew *crew;
	atomic_size_t next;
	struct err *failure;
};

static void *work(void *ctx)
{
	struct shift *s = ctx;
	struct err e;

	for (size_t i; !s->crew->failed && (i = s->next++) < s->crew->jobs;)
		if (s->crew->job(s->crew, i, &e) < 0 && !atomic_exchange(&s->crew->failed, true))
			*s->failure = e;
	return NULL;
}

static bool ends_soon(pthread_t thread)
{
	const struct timespec until = timespec_from_ns(clock_now() + SHOW_EVERY_NS);

	return pthread_timedjoin_np(thread, NULL, &until) == 0;
}

int crew_run(struct crew *crew, const struct progress *progress, struct err *e)
{
	struct shift s = { .crew = crew, .failure = e };
	pthread_t threads[THREADS_MAX];
	size_t started = 0;

	while (started < min_size(crew->jobs, THREADS_MAX) &&
	       !pthread_create(&threads[started], NULL, work, &s))
		started++;
	if (!started)
		work(&s);
	while (started) {
		progress_step(progress, crew->step, (uint64_t)crew->done, crew->total);
		started -= ends_soon(threads[started - 1]);
	}
	return crew->failed ? e->code : 0;
}

/* crew.h: a few threads that share a list of jobs, while the caller's own shows how far they are. */
#pragma once

#include <stdatomic.h>

#include "base/mem.h"
#include "base/progress.h"

struct crew {
	int (*job)(struct crew *crew, size_t index, struct err *e);
	void *ctx;
	size_t jobs;
	const char *step;
	uint64_t total;
	_Atomic int64_t done; /* of total; the jobs add to it */
	atomic_bool failed; /* a job that sees this should give up */
};

/* Starts the jobs in order. Returns the first failure. */
int crew_run(struct crew *crew, const struct progress *progress, struct err *e);

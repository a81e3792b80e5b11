/* evict.h: how much memory the pool may take, and which repos get it. Times are milliseconds since 1970. */
#pragma once

#include "config/settings.h"

struct machine_memory {
	uint64_t total, available; /* both 0 if they are not known */
	bool stalling; /* programs are waiting for memory */
};

/* From meminfo and pressure/memory in the folder `proc`. */
struct machine_memory machine_memory_read(const char *proc);

struct pool_limits {
	unsigned size; /* for one repo */
	uint64_t memory;
	int64_t idle;
};

/* The setting `pool`, with its defaults. */
struct pool_limits pool_limits_of(const struct settings *s, const struct machine_memory *machine);

/* Keeps a budget down for a while after pressure, so that the pool does not refill what it has just freed. */
struct pool_ceiling {
	uint64_t bytes;
	int64_t until;
};

/* What the pool may take now, given that it holds `held`. Less than limits->memory under pressure. */
uint64_t pool_budget(const struct pool_limits *limits, const struct machine_memory *machine, uint64_t held,
		     int64_t now, struct pool_ceiling *ceiling);

enum pool_cut { CUT_NONE, CUT_SIZE, CUT_IDLE, CUT_MEMORY };

struct pool_share {
	const char *repo; /* several shares may name one repo, and then have its size between them */
	int64_t used;
	double rank; /* the higher is served first; among equals, the more recently used */
	unsigned wanted;
	uint64_t cost; /* of one sandbox; 0 until one has been measured */
	/* Results: how many it may have, and why that is fewer than it wants. */
	unsigned granted;
	enum pool_cut cut;
};

/* Every share gets its first sandbox before any gets a second; the last in rank go without. */
void pool_divide(struct pool_share *shares, size_t count, const struct pool_limits *limits, uint64_t budget,
		 int64_t now);

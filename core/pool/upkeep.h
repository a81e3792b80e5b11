/* upkeep.h: bounds what wks keeps on disk. upkeep.c sees to runs, and upkeep_cache.c to the cache. */
#pragma once

#include "trace/store.h"

/* Applies the user's setting `retention`, which it reads itself, unless that was done within the last hour;
 * then it costs a few system calls. Otherwise it may take seconds and runs other programs, so a loop should
 * call it in a child. It never removes unapplied changes, or what a live or paused run needs. */
int upkeep_apply_retention(struct err *e);

enum junk {
	JUNK_RUNS,
	JUNK_SNAPSHOTS,
	JUNK_TEMPLATES,
	JUNK_FOLDERS,
	JUNK_IMAGES,
	JUNK_DOWNLOADS,
	JUNK_LEFTOVERS,
	JUNKS
};

struct upkeep {
	/* The caller sets these three. */
	bool all; /* the whole cache, whatever its age and size; with force, every run too */
	bool force; /* runs that are live, paused or unapplied are not spared */
	bool dry_run;

	struct {
		uint64_t count, bytes;
	} freed[JUNKS];
	struct strv removed, unapplied, unfinished; /* runs: gone, and spared for either reason */
	struct strv problems;
	uint64_t in_use; /* parts of the cache that were due, but are needed */
	uint64_t left, size_limit; /* of the cache */
	int64_t cutoff; /* what was last used before this time is old */
};

/* What cannot be removed is listed in `problems`, and does not stop the rest. */
int upkeep_sweep(struct upkeep *u, struct err *e);
void upkeep_free(struct upkeep *u);
#define AUTO_UPKEEP __attribute__((cleanup(upkeep_free)))

/* Whether removing it could lose work. In doubt, yes. */
bool upkeep_is_unapplied(const struct run *run);
/* Ends a live run without keeping its sandbox. Its changes are saved. */
int upkeep_stop_run(const struct run *run, struct err *e);
/* Removes all that a run with no process has left, and counts it in u. upkeep_finish() must follow. */
int upkeep_remove_run(struct upkeep *u, struct store *store, const struct run *run, struct err *e);
/* `store_was` is store_size() from before the removals. */
int upkeep_finish(struct upkeep *u, struct store *store, uint64_t store_was, struct err *e);

/* For upkeep.c. */
void upkeep_cache(struct upkeep *u, struct store *store);
int upkeep_discard(const char *path, struct err *e); /* of the cache; scratch_sweep() frees the space */

/* store.h: the record of runs, in SQLite (PLACE_STATE/wks.db). One handle serves one thread at a time. */
#pragma once

#include "config/json.h"

enum run_state {
	RUN_RUNNING,
	RUN_DONE,
	RUN_INTERRUPTED,
	RUN_KEPT, /* its command has ended, and its sandbox is still there */
	RUN_PAUSED, /* its sandbox is on disk, and it has no process */
};
enum run_start { START_BUILT, START_RESTORED, START_WARM };

enum { RUN_ID_LEN = 8 /* hex digits */, RUN_NAME_MAX = 64 };

struct run {
	char id[RUN_ID_LEN + 1];
	char *name; /* or NULL */
	char *repo, *cwd; /* the working tree's root, and the starting folder within it */
	char *branch, *head; /* "" when there is none */
	struct strv command;
	char *tier;
	enum run_start start;
	enum run_state state;
	int64_t started, ended; /* nanoseconds since 1970; 0 until it has ended */
	int exit_code; /* -1 while there is none */
	/* Why it ended, if not of its own accord: "timeout", "tokens", "memory", "disk", "error"; or NULL. */
	char *reason;
	uint64_t files, insertions, deletions, commits, artifacts;
	bool applied;
};

static inline bool run_is_live(const struct run *run)
{
	return run->state == RUN_RUNNING || run->state == RUN_KEPT;
}

bool run_has_failed(const struct run *run); /* through no fault of its command */
void run_free(struct run *run);
#define AUTO_RUN __attribute__((cleanup(run_free)))
/* The words of the database and of JSON. */
const char *run_state_name(enum run_state state) NEVER_NULL;
const char *run_start_name(enum run_start start) NEVER_NULL;
/* Whether a run may be given this name. store_begin() checks it too. */
int run_name_check(const char *name, struct err *e);

struct store;
struct store *store_open(struct err *e);
/* For the process of a live run, which goes on even if a newer wks has upgraded the database meanwhile. */
struct store *store_open_again(struct err *e);
void store_close(struct store *s); /* s may be NULL */
/* Whether its file has been deleted or replaced, so that nothing new will show in it. */
bool store_is_gone(struct store *s);
bool store_exists(void);

static inline void store_drop(struct store **s)
{
	store_close(*s);
}
#define AUTO_STORE __attribute__((cleanup(store_drop)))

/* Adds a running run and fills in its id and start time. The run counts as alive while this handle is open;
 * if its process dies before store_end(), readers find it interrupted. Fails if a live run has its name. */
int store_begin(struct store *s, struct run *run, struct err *e);
/* Writes state (done, if it is still running), end time (now, if 0), exit code, reason and counts, and
 * also the start, tier, branch and head, which may not have been known at the beginning. */
int store_end(struct store *s, const struct run *run, struct err *e);
/* The same for a run that goes on, through any handle. In both, a change of the counts clears `applied`. */
int store_update(struct store *s, const struct run *run, struct err *e);
/* As store_begin(), for a run that has no process now. Reads it into *run. Only one caller can win. */
int store_resume(struct store *s, const char *id, struct run *run, struct err *e);
int store_set_applied(struct store *s, const char *id, struct err *e);
int store_clear_applied(struct store *s, const char *id, struct err *e);
/* word is an id, a unique prefix, a name, or "last" or NULL for the latest run of repo (which may be NULL).
 */
int store_find(struct store *s, const char *word, const char *repo, struct run *out, struct err *e);
/* Newest first; repo NULL means all. A negative result from fn stops the listing and is returned.
 * No transaction is open while fn runs, so it may take its time and use the store. */
int store_list(struct store *s, const char *repo, int (*fn)(void *ctx, const struct run *run), void *ctx,
	       struct err *e);
/* PLACE_STATE/runs/<id>/<name>: a run's own files, such as "artifacts". Makes nothing. */
char *run_path(const char *id, const char *name);

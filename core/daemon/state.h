/* state.h: the daemon's state, shared by the files that make it up. It has one thread, and waits for nobody.
 *   server.c     the loop, and the decision what to start and what to end
 *   callers.c    requests and their answers
 *   workers.c    warm supervisors and builds
 *   variants.c   what is remembered of each repo
 *   demand.c     how many sandboxes each repo should have
 *   status.c     the report */
#pragma once

#include "base/clock.h"
#include "base/fs.h"
#include "client/daemon.h"
#include "config/digest.h"
#include "pool/evict.h"
#include "pool/predict.h"

enum { VARIANTS_MAX = 64, WORKERS_MAX = 128, CALLERS_MAX = 64, STARTS = START_WARM + 1 };

/* One way in which the user has run wks in one repo. */
struct variant {
	struct digest_text key;
	struct run_request request; /* root, flags and user_env */
	int64_t used, seen; /* wall_ms() of its last run, and of a shell's last report from the repo */
	bool asked; /* by `wks pool warm`, and no run has come since */
	bool drained; /* and not used since */
	uint64_t cost;
	struct pool_share share;
	char *why;

	bool unbuilt;
	unsigned builds, failures; /* since a sandbox was last ready */
	int64_t start_at; /* clock_ms() before which nothing is started for it */
	int64_t start_ms; /* how long its last sandbox took to get ready */
	char *error;
};

enum worker_state { WORKER_BUILDING, WORKER_STARTING, WORKER_READY, WORKER_LEAVING };

struct worker {
	struct variant *variant; /* NULL once it is leaving */
	enum worker_state state;
	pid_t pid;
	int sock;
	int64_t since; /* clock_ms() when it came to this state */
	bool syncing; /* it was told to, and has not said that it is ready again */
	struct json_object *ready, *step; /* its latest such messages, or NULL */
};

enum caller_wait { WAITS_TO_SPEAK, WAITS_FOR_STATUS, WAITS_FOR_SANDBOX, WAITS_FOR_EMPTY, WAITS_FOR_EXIT };

struct caller {
	int sock; /* -1: the place is free */
	enum caller_wait wait;
	struct variant *variant; /* of WAITS_FOR_SANDBOX */
	int64_t since;
};

struct daemon {
	int lock, listener;
	struct stat program;
	bool stopping, replaced;
	int64_t active; /* wall_ms() of the last sign of the user */
	int64_t save_at; /* clock_ms(); 0 when nothing is unsaved */

	struct pool_limits limits;
	struct pool_ceiling ceiling;
	uint64_t budget;
	struct digest_text announced; /* see status_announce() */
	uint64_t starts[STARTS]; /* how many runs began in each way */

	struct variant *variants[VARIANTS_MAX];
	size_t variant_count;
	struct worker workers[WORKERS_MAX]; /* a pid of 0 marks a free place */
	struct caller callers[CALLERS_MAX];
	struct predictor *model; /* NULL at rest */
	struct activity *activity; /* or NULL */
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): it declares item */
#define EACH(item, array) for (__auto_type item = (array); (item) < (array) + COUNT(array); (item)++)

/* Unlike clock_ms(), it goes on while the machine sleeps. */
static inline int64_t wall_ms(void)
{
	return clock_now() / 1000000;
}

/* callers.c */
void callers_accept(struct daemon *d);
void caller_hear(struct daemon *d, struct caller *c);
void caller_serve(struct daemon *d, struct caller *c, struct message *request);
/* Passes a message on to those who wait for v, or with NULL to all who wait. It stays the caller's. */
void callers_tell(struct daemon *d, const struct variant *v, struct json_object *json);
void callers_fail(struct daemon *d, const struct variant *v, const char *error);
bool callers_wait_for(const struct daemon *d, const struct variant *v);
/* Answers those whose wait is over, and returns how many are left. */
size_t callers_settle(struct daemon *d);
void callers_leave(struct daemon *d);

/* workers.c. A NULL variant stands for all. */
unsigned workers_count(const struct daemon *d, const struct variant *v, enum worker_state state);
bool workers_exist(const struct daemon *d);
uint64_t workers_cost(const struct daemon *d, const struct variant *v, const char *what);
void worker_start(struct daemon *d, struct variant *v);
void worker_hear(struct daemon *d, struct worker *w);
void worker_dismiss(struct worker *w);
void workers_dismiss(struct daemon *d, const struct variant *v);
void workers_trim(struct daemon *d, const struct variant *v, unsigned keep);
void workers_sync(struct daemon *d, const struct variant *v);
void workers_reap(struct daemon *d);
void workers_end_late(struct daemon *d);

/* variants.c */
void variants_load(struct daemon *d);
void variants_save(struct daemon *d);
void variants_changed(struct daemon *d);
/* Finds or adds the one that json describes with "root", "flags" and "env". */
struct variant *variant_note(struct daemon *d, struct json_object *json, struct err *e);
void variant_fail(struct daemon *d, struct variant *v, const char *error);
void variants_forget_gone(struct daemon *d);
void variants_free(struct daemon *d);

/* demand.c */
void demand_open(struct daemon *d);
void demand_hear(struct daemon *d);
void demand_save(const struct daemon *d);
/* Sets each variant's `why`, and what its share asks for. */
void demand_update(struct daemon *d);
void demand_close(struct daemon *d);

/* status.c */
void status_read_limits(struct daemon *d);
struct json_object *status_report(const struct daemon *d);
/* Wakes the dashboards if the report has changed by more than the passing of time. */
void status_announce(struct daemon *d);

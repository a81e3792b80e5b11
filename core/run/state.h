/* state.h: a supervisor's state, shared by the files that make up the supervisor:
 *   supervisor.c   from the first request to the last answer
 *   warm.c         waiting in the pool
 *   record.c       the run's record and results
 *   serve.c        requests to a live run
 *   keep.c         checkpoints, pausing, and coming back
 *   rescue.c       what a sandbox leaves if it goes down, and reading that */
#pragma once

#include "client/control.h"
#include "run/cache.h"
#include "run/command.h"
#include "run/network.h"
#include "run/probes.h"
#include "run/rerun.h"
#include "run/template.h"
#include "run/warden.h"

enum { STATUS_TOKENS = 123, STATUS_TIMEOUT = 124, STATUS_WKS = 125 };

struct supervisor {
	struct peer peer; /* the client of the run's own command, if it has one now */
	struct run_request request;
	int64_t asked; /* when the client set out to make the request, by CLOCK_MONOTONIC; or 0 */
	const char *pin_to, *pin_from; /* in the first message (request.h); or NULL */
	struct plan plan;
	struct site site;
	struct cache *cache;
	struct network *network;
	struct turns *turns;
	struct probes *probes; /* NULL if processes and files are not traced */
	struct strv env; /* what the sandbox adds to each command's own */
	bool blocked;
	struct rerun *rerun; /* or NULL */

	struct store *store; /* the recorder's, while there is one */
	struct run run;
	char *remark;
	struct strv data_lines; /* what it did to its databases, for the user */

	struct command_run command;
	bool commanding; /* the run's own command has not ended */
	struct warden *warden; /* once the run has a record */
	int stopper; /* a client that waits for the run's end, or -1 */
	bool stopping; /* it ends with its command, kept or not */
	bool over; /* nothing more will run in this process */

	/* Each exec has a thread. */
	atomic_uint execs;
	int exec_ended;
	int64_t idle_since;
	bool removed; /* as --rm asks */
	bool unsaved; /* the last collect failed */
	bool wrecked; /* its sandbox leaves remains */
	bool uncollected; /* an exec has ended since the last collect */
};

/* supervisor.c */
int supervisor_plan(struct supervisor *s, bool cached_only, struct err *e); /* see plan_make() */
int supervisor_plan_saved(struct supervisor *s, struct json_object *recipe, struct err *e);
/* Gives the site its certificates and its proxy. */
int supervisor_connect(struct supervisor *s, struct err *e);
/* Ends the sandbox, once no exec uses it. */
void supervisor_close_site(struct supervisor *s);

/* warm.c: with the daemon as the peer. Returns 1 once a client has claimed the sandbox, and *claim holds its
 * request; otherwise 0 or a negative errno. */
int warm_wait(struct supervisor *s, struct message *claim, struct err *e);
int warm_build(struct supervisor *s, bool awaited, struct err *e);

/* record.c */
int record_begin(struct supervisor *s, struct err *e);
void record_startup(struct supervisor *s); /* once the command has started */
void record_note(struct supervisor *s, enum event_kind kind, const char *event, const char *text);
int record_count(struct supervisor *s, const struct change_count *count, bool is_new, struct err *e);
int record_collect(struct supervisor *s, struct err *e); /* the changes so far */
int record_results(struct supervisor *s, struct err *e); /* those, and the artifacts */
/* Adds to the artifacts at once. From then on none is dropped because its file has gone. */
int record_publish(struct supervisor *s, const char *glob, uint64_t *count, const struct progress *notes,
		   struct err *e);
void record_name_end(struct supervisor *s);
int record_update(struct supervisor *s, enum run_state state, struct err *e);
int record_end(struct supervisor *s, int result, struct err *e); /* `result` is the run's so far */
/* After record_end(), for --rm. What holds changes that were to be applied stays. */
void record_remove(struct supervisor *s);
void record_report(struct supervisor *s, const char *error); /* tells the client, and lets it go */

/* serve.c. A negative result is the run's failure, not the request's. */
int serve_control(struct supervisor *s, struct err *e);

/* keep.c */
int keep_checkpoint(struct supervisor *s, const char *name, struct err *e);
/* A failure to roll back leaves the run as it was, unless the sandbox is gone afterwards. */
int keep_rollback(struct supervisor *s, const char *name, struct err *e);
/* Starts a fork at a turn, which is kept and has run no command. */
int keep_from_turn(struct supervisor *s, struct err *e);
/* Saves a sandbox that is ready for a command to `pin_to`, and makes one from `pin_from`. */
int keep_pin(struct supervisor *s, struct err *e);
int keep_from_pin(struct supervisor *s, struct err *e);
int keep_pause(struct supervisor *s, struct err *e);
int keep_disk(struct supervisor *s, struct err *e); /* of a kept run that is ending */
/* Replaces the request by the one saved in its `origin`, with what the new client brings. */
int keep_read_request(struct supervisor *s, struct err *e);
/* The request and its recipe as run.json in a folder, without the user's variables; and back. */
int keep_write_request(const struct supervisor *s, const char *dir, struct err *e);
int keep_read_own_request(struct supervisor *s, const char *dir, struct err *e);
/* Once the run has a recorder. */
int keep_restore(struct supervisor *s, const char *dir, struct err *e);

/* rescue.c */
int rescue_prepare(struct supervisor *s, struct err *e); /* most of rescue_insure(), ahead of a run */
/* From now on the sandbox leaves remains if this process dies. Call it again when the base has moved. */
void rescue_insure(struct supervisor *s);
void rescue_waive(struct supervisor *s);
/* After the failure e, which it adds to: the sandbox leaves remains when it is closed. */
void rescue_leave_remains(struct supervisor *s, struct err *e);
void rescue_forget(const char *run_id); /* drops those of an earlier sandbox */
void rescue_serve(struct supervisor *s, const struct message *order);

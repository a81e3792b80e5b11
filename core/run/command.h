/* command.h: one command in a sandbox, from its start to its end: signals, the time limit, and recorded
 * output. */
#pragma once

#include <poll.h>
#include <stdatomic.h>

#include "run/peer.h"
#include "run/site.h"

enum command_end { END_EXITED, END_TIMEOUT, END_MEMORY, END_DISK };
enum command_stage { STAGE_RUNNING, STAGE_ASKED, STAGE_KILLED, STAGE_SILENT };

/* The caller sets the first six members, and `drained` to -1. */
struct command_run {
	struct peer *peer;
	const struct run_request *request;
	const struct strv *env; /* needed only to start */
	const struct strv *argv; /* the same; NULL for the request's */
	bool detachable; /* it goes on when its client leaves */
	bool no_input;
	bool last; /* nothing will run after it */

	const struct sandbox *sandbox; /* NULL until it has started */
	struct job job;
	struct command_tap {
		struct command_run *run;
		enum output_stream stream;
	} taps[JOB_STREAMS];
	atomic_uint open_streams;
	int drained; /* readable once no more output will come */
	enum command_end end;
	enum command_stage stage;
	int64_t limit, deadline; /* by clock_ms(): when its time runs out, and when the stage does */
	bool signalled, hurried;
};

/* Starts the command, and hands its streams to the client unless the request says to detach. */
int command_start(struct command_run *c, struct site *site, const char *run_id, struct err *e);
int command_attach(struct command_run *c, const char *run_id, struct err *e); /* the same for a new client */
/* Asks it to end, and kills it if it does not. */
void command_end(struct command_run *c, int sig);

/* For a caller's loop: what to wait for and until when; then whether it has ended; then its status. */
enum { COMMAND_FDS = 2 };
int64_t command_waiting(const struct command_run *c, struct pollfd p[COMMAND_FDS]);
bool command_step(struct command_run *c, const struct pollfd p[COMMAND_FDS]);
int command_status(struct command_run *c, struct err *e);
int command_wait(struct command_run *c, struct err *e); /* those three in a loop */

/* Waits until the client has taken the command's output, or has gone; only briefly once `stop`,
 * which may be -1, is readable. */
void command_drain(struct command_run *c, int stop);
/* Why it ended, for the user; NULL if of its own accord. */
char *command_remark(const struct command_run *c, const struct sandbox_spec *spec);
/* Before c or its sandbox is freed. */
void command_close(struct command_run *c);

/* For snapshots: what finds a running command again, getting ready for it, and whether it came back. */
struct json_object *command_to_json(const struct command_run *c);
int command_expect(struct command_run *c, struct json_object *json, struct rejoin *rejoin, struct err *e);
bool command_rejoin(struct command_run *c, struct site *site, const struct rejoin *rejoin);

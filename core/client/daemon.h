/* daemon.h: reaching the per-user daemon at PLACE_STATE/daemon/socket. It starts on demand and leaves when
 * idle. A request has "version" and comes with a descriptor of the caller's program, which takes the
 * daemon's place if it is newer. An "answer" ends it, with "error" if it failed.
 *
 *   ran      "root", "flags", "env", "slot", "start"; nothing comes back
 *   warm     "root", "flags", "env", "slot"; "step" and "note" come first, and something at least each second
 *   status   the answer has "pool", as `wks pool --json` prints it
 *   drain, stop   answered once no warm sandbox or build is left; until then as for warm
 *   wake     nothing comes back */
#pragma once

#include "client/request.h"
#include "trace/store.h"

enum { DAEMON_VERSION = 1, DAEMON_REQUEST_MAX = 64 << 10, DAEMON_PATIENCE_MS = 4000 };

/* Tells it that a run has started, and how, so that it keeps the next sandbox ready. Starts the daemon if
 * need be. Never waits for it, and never fails. Of the request it sends root, flags and slot_environment().
 */
void daemon_report_run(const struct run_request *request, enum run_start start);
/* Starts it unless it runs. Never waits for it, and never fails. */
void daemon_wake(void);

/* These return once it is so. -ETIMEDOUT if the daemon is silent for DAEMON_PATIENCE_MS. */
int daemon_warm(const struct run_request *request, const struct progress *progress, struct err *e);
/* For status, drain and stop. Starts no daemon: -ESRCH if there is none. */
int daemon_call(const char *op, struct message *answer, struct err *e);
/* Sends "status" without our program, and returns the connection, on which the answer is all that comes.
 * The daemon rewrites PLACE_STATE/daemon/news whenever it is worth asking again. */
int daemon_look(struct err *e);

/* Starts `program` as the daemon. Its descriptor 3 gets `first`, which this takes over, with fds: the lock,
 * the listener, and the caller if `first` is a request. */
int daemon_spawn(const char *program, struct json_object *first, const int *fds, size_t count, struct err *e);

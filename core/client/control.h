/* control.h: reaching a live run's supervisor, at PLACE_STATE/sockets/<run>. One request, then one answer,
 * which has "error" if it failed. Runs outlive upgrades, so a request's meaning never changes; new ones get
 * new names.
 *
 *   net            "action": allow or deny ("rule", "once"), block, unblock: "count"; waiting: "waiting"
 *   status         "waiting", "blocked", "keeps"; with "load", also "memory" (bytes) and "cpu" (milliseconds
 *                  so far). It does not count as a use of the run
 *   exec, attach   go on as a run does (request.h); exec is a struct run_request
 *   files          "workspace", with a socket to the guest's file service
 *   collect        saves the changes so far
 *   tool           records "fields" as a tool event. The exec of such a call has "for_tool", and if its
 *                  output is not for the trace, "unrecorded"
 *   artifact       keeps the files that "glob" covers: "count", "notes"
 *   sync           "sent", "conflicts"
 *   db_diff        a socket, on which a second answer brings a file with the result (data/changes.h). It
 *                  closes without one if the run ends, pauses or is rolled back meanwhile
 *   db_shell       "service", "database" (both may be null): "argv", the native client's, for an exec
 *   rest           pauses a run that rests between visits, unless it is in use
 *   hurry          the user has interrupted the run's client (run/warden.h). It has no answer
 *   stop           "discard": even if it was to be kept; "force": at once, with nothing more saved
 *   checkpoint, rollback ("name"), pause */
#pragma once

#include "client/message.h"

int control_listen(const char *run_id, struct err *e);
void control_unlisten(const char *run_id);
/* The next caller, with its request; a negative errno if it is somebody else, or says nothing in time. */
int control_accept(int listener, struct message *request);
void control_answer(int caller, struct json_object *answer, const struct err *failure, const int *fds,
		    size_t count);

/* Takes over request. -ESRCH if the run is not live. Returns the connection. */
int control_open(const char *run_id, struct json_object *request, const int *fds, size_t count,
		 struct err *e);
/* The same for an onlooker, who may come while the socket is being made, and so never clears it away. */
int control_look(const char *run_id, struct json_object *request);
int control_await(int sock, int timeout_ms, struct message *answer, struct err *e);
/* Both in one. CONTROL_SLOW is for what moves files or memory. */
enum { CONTROL_QUICK = 10000, CONTROL_SLOW = 30 * 60 * 1000 };
int control_call(const char *run_id, struct json_object *request, int timeout_ms, struct message *answer,
		 struct err *e);

/* request.h: what a client asks of a supervisor, and what comes back.
 *
 * Client to supervisor:
 *   run       a struct run_request, first; with the user's terminal, if that is put in raw mode.
 *             "asked" is when the client began to look for a supervisor, by CLOCK_MONOTONIC
 *             With "pin_to", a folder, the sandbox is saved there in place of a run,
 *             and "done" has the "memory" that it may take.
 *             With "pin_from" the run starts in a copy of such a sandbox, with no stdin
 *   signal    "number"
 *   resize    "rows", "cols"
 *   abandon   the command is to be killed, whatever it does with signals
 *   noted     the answer to "recorded"
 * Supervisor to client:
 *   detached  another client has taken over
 *   reattach  the run was rolled back: attach anew
 *   step      "text" (null: none), "done", "total"
 *   note      "text"
 *   alert     "text": a note that -q does not hide
 *   notify    "text": for a user who may be looking elsewhere
 *   started   "id", "terminals", "detachable"; with a socket for each of enum job_stream that is in use
 *   exited    the command has ended, and its changes are being saved
 *   recorded  "id": with "pin_from" and remove, the record stays until "noted" or a hang-up
 *   done      a struct run_outcome, last; it comes without "started" if the command never ran or is detached
 *
 * In place of "run", "rescue" with "id" saves the changes in that run's remains (run/rescue.h), and ends with
 * "done".
 *
 * The daemon's first message is a struct run_request too, of which root, flags and user_env count:
 *   build     builds the template at low priority unless "awaited", and ends with "done"
 *   warm      prepares a sandbox and waits in its slot (slots.h) until the daemon hangs up.
 *             The daemon may send "sync", to have it catch up with the working tree at once.
 *             It hears "step", "note", and
 *     ready     "slot", "tier", "memory", "disk"; again after each sync
 *     claimed   a client has it; the supervisor hangs up
 *     unbuilt   it takes a "build" first; stale: the same, since the repo has changed. "done" follows */
#pragma once

#include <termios.h>

#include "client/message.h"
#include "config/settings.h"

enum { REQUEST_VERSION = 1 };

/* How the user's three standard streams are connected. */
struct stdio_shape {
	unsigned terminals; /* a mask of those that are a terminal */
	bool raw; /* the command has the terminal to itself; otherwise the host keeps doing echo and Ctrl-C */
	bool merged; /* stdout and stderr are one pipe or file */
	unsigned rows, cols;
	struct termios modes; /* as the user had them */
};

enum run_purpose {
	PURPOSE_NEW,
	PURPOSE_CONTINUE, /* a new run that starts with the code as the earlier one left it */
	PURPOSE_FORK, /* a new run from the earlier one's snapshot */
	PURPOSE_RESUME, /* the earlier run itself, from its snapshot */
};

struct run_request {
	char *root, *prefix; /* struct repo */
	struct settings settings;
	struct settings flags; /* the part of them that came from the command line */
	struct json_object *recipe; /* recipe_to_json(), or NULL */
	struct strv variables; /* the names of those in user_env that shaped it */
	enum run_purpose purpose;
	char *earlier, *origin; /* a run's id, and its snapshot (kept.h); or NULL */
	bool keep, detach, cold;
	bool rests; /* with keep: the sandbox is paused when its command ends */
	char *staged; /* the index file to hold in place of the working tree, or NULL */
	bool remove; /* nothing of it is to stay */
	bool apply; /* with remove: a run with changes stays, for its client to apply and remove */
	bool refresh; /* for a build: ask registries anew, and replace the template */
	char *name; /* or NULL */
	char *rerun; /* the run whose start and model replies this one gets, with no network; or NULL */
	struct strv argv, env;
	struct strv env_given; /* the names of those in env that came from -e, and may be secrets */
	struct strv env_bare; /* of these, the ones that took their value from the caller's variables */
	struct strv user_env; /* all of the caller's variables, for secrets and tool settings; never sent
				 inside */
	struct strv login; /* an agent's own server and its credential's name: `memo` in agent/profile.h */
	struct strv publish, publish_from;
	int64_t ask_ms; /* 0: an unruled host is denied at once */
	int64_t timeout_ms; /* 0: none */
	uint64_t max_tokens; /* 0: no limit */
	unsigned turn; /* if not 0, PURPOSE_CONTINUE takes the code as it was then, and starts no command */
	struct stdio_shape stdio;
};

struct json_object *run_request_to_json(const struct run_request *r);
int run_request_from_json(struct json_object *json, struct run_request *out, struct err *e);
void run_request_free(struct run_request *r);

/* The raw form of the user's modes. */
struct termios stdio_raw_modes(const struct stdio_shape *shape);

struct run_outcome {
	int exit_code;
	bool hurried; /* it was cut short, so a stalled reader of its output is not waited for */
	const char *remark; /* why it ended, if not of its own accord; or NULL */
	const char *error; /* wks's own failure, or NULL */
	uint64_t files, insertions, deletions, commits, artifacts;
	/* The message also has "id", "state", "removed", and "denied", a list of lines for the user. */
};

struct json_object *run_outcome_to_json(const struct run_outcome *o);
struct run_outcome run_outcome_from_json(struct json_object *json); /* its strings live in json */

/* Starts a supervisor, which outlives the caller, and returns a socket to it. */
int supervisor_spawn(struct err *e);
int supervisor_start(pid_t *pid, struct err *e); /* for a caller that will wait for it */

/* mcp.h: wks mcp, with which an agent on the host works in sandboxes. Each call has a thread.
 *   cmd_mcp.c       the loop: requests, cancellation, progress, and the end
 *   mcp_tools.c     the table of tools, which also checks their arguments
 *   mcp_call.c      a call from its arguments to its result, and its events in the trace
 *   mcp_sandbox.c   the sandboxes that this server made, which are all that it reaches
 *   mcp_dotenv.c    the check that no stray .env takes a secret into one
 *   mcp_results.c   diffs and artifacts
 *   mcp_job.c       a command in a sandbox; mcp_exec.c and mcp_files.c are the tools made of it */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "cli/cli.h"
#include "cli/mcp_clip.h"
#include "client/control.h"
#include "client/request.h"

enum {
	MCP_SANDBOXES_MAX = 16, /* that are not destroyed */
	MCP_PROCESSES_MAX = 32, /* in the background of one sandbox */
	MCP_FILE_MAX = 8 << 20,
	MCP_READ_MAX = 1 << 20,
	MCP_EXEC_SECONDS = 120,
};

struct mcp_sandbox {
	struct mcp_sandbox *next;
	char id[RUN_ID_LEN + 1];
	atomic_bool destroyed;
	pthread_mutex_t life; /* held to wake, save, roll back or end it; guards the checkpoints */
	char *last_checkpoint;
	unsigned checkpoints;
	pthread_mutex_t editing;
	struct mcp_process *processes[MCP_PROCESSES_MAX]; /* mcp_exec.c has their lock */
};

struct mcp_server {
	const struct args *args; /* the user's flags, which alone shape a sandbox */
	pthread_mutex_t lock; /* guards what follows, and the step of each call */
	struct mcp_sandbox *sandboxes; /* only ever added to */
	unsigned starting;
};

struct mcp_call {
	struct mcp_server *server;
	const struct mcp_tool *tool;
	struct json_object *arguments;
	int cancel; /* readable once nobody waits for the result */
	char step[200]; /* for progress notifications */
	struct mcp_sandbox *sandbox;
	struct buf text; /* the result */
	bool failed; /* the result is that of a failure, though the tool returned 0 */
};

enum mcp_type { MCP_TEXT, MCP_BYTES /* text that may hold NUL */, MCP_INTEGER, MCP_BOOLEAN };

struct mcp_param {
	const char *name; /* NULL ends the list */
	enum mcp_type type;
	bool required;
	int64_t min, max; /* of an integer, or of a text's bytes */
	const char *description;
};

enum mcp_needs { MCP_NEEDS_NOTHING, MCP_NEEDS_RECORD, MCP_NEEDS_LIVE };
enum mcp_effect { MCP_READS, MCP_ADDS, MCP_ALTERS, MCP_REACHES_OUT };
typedef int mcp_tool_fn(struct mcp_call *c, struct err *e);

struct mcp_tool {
	const char *name, *description;
	enum mcp_needs needs; /* of a sandbox; unless nothing, it also takes "sandbox" */
	enum mcp_effect effect;
	const struct mcp_param *params;
	mcp_tool_fn *run;
};

/* mcp_tools.c */
struct json_object *mcp_tools_list(void);
const struct mcp_tool *mcp_tool_find(const char *name, struct err *e);
int mcp_tool_check(const struct mcp_tool *tool, struct json_object *arguments, struct err *e);

/* mcp_call.c */
struct json_object *mcp_call_run(struct mcp_call *c);
void mcp_step(struct mcp_call *c, const char *text);
bool mcp_cancelled(const struct mcp_call *c);
int64_t mcp_number(const struct mcp_call *c, const char *name, int64_t otherwise);
/* Adds a line in brackets to the result. */
void mcp_remark(struct mcp_call *c, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* mcp_sandbox.c */
int mcp_sandbox_find(struct mcp_call *c, struct err *e);
/* Resumes it if it is paused. -EOWNERDEAD if it has died. */
int mcp_sandbox_wake(struct mcp_call *c, struct err *e);
/* Takes over request. answer may be NULL. */
int mcp_sandbox_ask(struct mcp_call *c, struct json_object *request, struct message *answer, struct err *e);
void mcp_sandboxes_end(struct mcp_server *server); /* once no call is left */
mcp_tool_fn mcp_create, mcp_checkpoint, mcp_rollback, mcp_fork, mcp_destroy;

/* mcp_dotenv.c: fails if an untracked .env would go in with a stored secret. */
int mcp_dotenv_check(const struct run_request *request, struct err *e);

/* mcp_results.c, mcp_exec.c, mcp_files.c */
mcp_tool_fn mcp_diff, mcp_db_diff, mcp_publish;
mcp_tool_fn mcp_exec, mcp_process_output, mcp_process_stop;
mcp_tool_fn mcp_read_file, mcp_write_file, mcp_edit_file, mcp_list_files;

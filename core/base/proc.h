/* proc.h: running other programs, never through a shell. Safe in a process that has threads.
 * Every wks process ignores SIGPIPE; children start with default signals and an empty mask. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

#include "base/buf.h"

enum { PROC_INHERIT = -1 };

struct proc {
	const char *const *argv; /* argv[0] is looked up on PATH, then in the sbin folders */
	const char *program; /* if not NULL, is run in place of argv[0] */
	const char *const *env; /* NULL: ours */
	const char *cwd; /* NULL: ours */
	/* The child's 0, 1 and 2. Zero means /dev/null; PROC_INHERIT means ours. */
	int in, out, err;
	int pass; /* if not zero, becomes the child's descriptor 3 */
	bool detach; /* in a session of its own, and outlives us; otherwise it dies with this thread */
};

pid_t proc_start(const struct proc *p, struct err *e);
/* Returns the status as a shell reports it: the exit code, or 128 plus the signal. */
int proc_wait(pid_t pid);
/* Kills a child and waits for it, unless *pid is 0 or less, and leaves it 0. */
void proc_end(pid_t *pid);
int proc_status(int wait_status);

/* Runs p to its end, feeding it `input` (or p->in if NULL) and appending its stdout to `output` (or
 * writing it to p->out if NULL), up to `limit` bytes. Returns its status, or a negative errno if it could
 * not run. For a status other than 0, e holds the program's name and the end of its stderr. */
int proc_run(const struct proc *p, const struct buf *input, struct buf *output, size_t limit, struct err *e);
/* The same for a program that must succeed: returns 0 or a negative errno. */
int proc_check(const struct proc *p, const struct buf *input, struct buf *output, size_t limit,
	       struct err *e);

/* Bounds the programs that a thread runs with those two. Once `cancel` is readable, or they have taken
 * `limit_ms` together, the one that runs gets SIGTERM, no other starts, and each call gives -ECANCELED. */
struct leash {
	int cancel; /* or -1 */
	int64_t limit_ms, spent_ms;
};
void proc_leash(struct leash *leash); /* until it is called again; NULL for none */

/* The full path of a program, or NULL. Relative PATH entries are skipped, since we run inside repos. */
char *proc_which(const char *name);
/* The same by the PATH of these variables alone. */
char *proc_which_in(const struct strv *env, const char *name);
/* How others should start wks: by its name on PATH if it has one, since a link there outlasts an upgrade. */
char *proc_own_path(void) NEVER_NULL;
int proc_pidfd(pid_t pid);
/* For a child before exec: default handlers, nothing blocked. */
void proc_reset_signals(void);
/* For a child before exec: makes fds[i] its descriptor i, and every other one close-on-exec. */
int proc_place_fds(const int *fds, size_t count);

/* Starts a thread that takes no signals, whatever its caller blocks or waits for later. Returns 0 or a
 * negative errno. */
int thread_start(pthread_t *thread, void *(*run)(void *), void *ctx);

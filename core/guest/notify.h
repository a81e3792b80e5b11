/* notify.h: the source of reports in namespaces, where no privilege is to be had. A seccomp filter makes the
 * calls that start a program or change a file wait for a look at their arguments, and pidfds tell of deaths.
 *
 *   notify.c        the filter and the threads
 *   notify_calls.c  what a call is about to do. Its result is never seen, so it is judged beforehand
 *   notify_procs.c  the processes that have been reported
 *   notify_shield.c keeps signals from failing a call that waits */
#pragma once

#include <linux/seccomp.h>

#include "guest/guest.h"
#include "guest/probe.h"

/* Before lift_start(): a process can have only one listener, so traced commands descend from a thread that
 * does not have lift's. */
void notify_start(void);
extern const struct probe_source notify_source;

enum { NOTIFY_WRITE_FLAGS = O_WRONLY | O_RDWR | O_CREAT | O_TRUNC };
void notify_judge(const struct seccomp_notif *call);

struct caller {
	pid_t pid, parent, tracer;
	uid_t uid;
	gid_t groups[GROUPS_MAX + 1];
	size_t group_count;
};
bool caller_read(pid_t thread, struct caller *out);
bool caller_memory(pid_t thread, uint64_t address, void *out, size_t len);
/* Whether it is one of the filter's calls, and nothing but the filter can have made it wait. */
bool notify_never_waits(pid_t thread, long nr, uint64_t first, uint64_t second);

void shield_start(void);
int shield_judge(const struct seccomp_notif *call); /* 0, or the error that the call is to be answered with */
/* On the main thread, after each SIGCHLD. The second says whether that status was only a stop. */
void shield_serve(void);
bool shield_waited(pid_t thread, int wait_status);

/* All from any thread. */
int procs_start(void); /* returns a descriptor that is readable when procs_collect() has work */
void procs_collect(void); /* reports the deaths */
void procs_drain(void); /* those, and the changes to watched files */
pid_t procs_fork(void); /* of a command: until its exec, what it does is the init's own work */
void procs_reaped(pid_t pid, int wait_status);
void procs_exec(const struct caller *who, const struct buf *argv, bool cut);
void procs_file(const struct caller *who, enum probe_type type, const char *path, const char *to);
/* For a file that is opened to be read and written: it is reported if it changes while that process lives. */
void procs_watch(const struct caller *who, const char *path, const struct stat *now);

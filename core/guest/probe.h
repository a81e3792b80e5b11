/* probe.h: the guest's end of the channel `probe` (wire/probe.h), and the sources that feed it. */
#pragma once

#include <poll.h>
#include <sys/types.h>

#include "wire/mux.h"
#include "wire/probe.h"

typedef void probe_child_fn(void *ctx); /* does not return */

/* One for each kind of guest, listed in probe.c. All but `enter` run on the init's main thread, and any may
 * be NULL. */
struct probe_source {
	/* Once: before a template is sealed, or else when the host first asks for reports. Returns a
	 * descriptor that is readable when `drain` has work, or -1 with e->code 0 if there is none to poll.
	 */
	int (*load)(struct err *e);
	/* Calls probe_report() for all that has happened so far. */
	void (*drain)(void);
	/* The host has had all so far, and takes a further write to the same file as news. */
	void (*flushed)(void);
	/* A traced command has been forked, and waits until this returns. */
	void (*follow)(pid_t pid);
	/* After that, in the command's own process, which is still root. */
	void (*enter)(void);
	/* In place of those two: forks a traced command, which calls `child`. */
	pid_t (*spawn)(probe_child_fn *child, void *ctx);
	/* The init has reaped a process, traced or not. */
	void (*reaped)(pid_t pid, int wait_status);
};

/* From any thread. `body` has r.len bytes; `when` is by CLOCK_MONOTONIC in ns, or 0 for now, and gives
 * age_us. What finds no room is counted. */
void probe_report(struct probe_record r, const void *body, int64_t when);
void probe_lost(uint32_t count);

void probe_load(void);
void probe_open(struct mux *m, uint32_t channel);
pid_t probe_spawn(bool traced, probe_child_fn *child, void *ctx); /* forks a command */
void probe_reaped(pid_t pid, int wait_status);

/* For the init's loop. probe_waiting() returns the sooner of `wait_ms` and its own, as poll() wants it. */
enum { PROBE_FDS = 3 };
int probe_waiting(struct pollfd p[PROBE_FDS], int wait_ms);
void probe_serve(const struct pollfd p[PROBE_FDS]);

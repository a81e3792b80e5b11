/* command.h: a run's command, from its start to its end: signals, the time limit, and recorded output. */
#pragma once

#include <stdatomic.h>

#include "run/peer.h"
#include "run/site.h"

enum command_end {
	END_EXITED,
	END_TIMEOUT,
	END_MEMORY,
	END_DISK,
};

struct command_run {
	struct peer *peer;
	const struct run_request *request;
	const struct strv *env;
	/* Another descriptor to watch while the command runs, and what to do when it is readable. */
	int control;
	void (*serve_control)(void *ctx);
	void *ctx;
	const struct sandbox *sandbox;
	struct job job;
	struct command_tap {
		struct command_run *run;
		enum output_stream stream;
	} taps[JOB_STREAMS];
	atomic_uint open_streams;
	int drained; /* readable once no more output will come */
	enum command_end end;
	int64_t limit; /* when its time runs out, by clock_ms() */
	bool signalled, hurried;
};

/* Starts the command and hands its streams to the client. c must live until the sandbox is gone. */
int command_start(struct command_run *c, struct site *site, const char *run_id, struct err *e);
/* Serves the client until the command has ended, and returns its status. */
int command_wait(struct command_run *c, struct err *e);
/* Waits until the client has taken the command's output, or has gone. */
void command_drain(struct command_run *c);

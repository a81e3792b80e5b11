/* replay.h: the two halves of `wks replay`. Each returns the status to exit with, or a negative errno. */
#pragma once

#include "cli/cli.h"

#define SPEED_MIN (1.0 / 64)
#define SPEED_MAX 1024.0

struct pace {
	double speed;
	int64_t idle_limit_ms; /* the longest wait between two pieces of output, at a speed of 1 */
};

int replay_play(struct store *store, const struct run *run, struct pace pace, struct err *e);
int replay_rerun(const struct args *args, struct store *store, const struct run *run, struct err *e);

/* follow.h: the client's part in a run, from the request to the outcome. */
#pragma once

#include <signal.h>

#include "client/request.h"
#include "trace/store.h"

struct followed {
	char id[RUN_ID_LEN + 1]; /* "" if the command never started */
	struct message
		done; /* see run_outcome_from_json(); its json is NULL if the user did not wait for it */
	struct err lost_output; /* its code is 0 unless some could not be written */
	bool detached, reattach; /* it goes on without us; it asks us to come again */
	int signal; /* then, the signal with which they said so */
};

enum { TOLD_MAX = 100 };

/* Shows the supervisor's progress, relays the command's streams, and forwards signals and resizes.
 * `told`, unless NULL, gets the first TOLD_MAX notes. */
int follow_run(int sock, const struct stdio_shape *stdio, struct strv *told, struct followed *out,
	       struct err *e);

/* Those of `wanted` that we were not told to ignore, as by nohup. */
sigset_t signals_heeded(const int *wanted, size_t count);

/* rerun.h: what each run keeps so that it can be run again, and the supervisor's part in a rerun. */
#pragma once

#include "client/request.h"
#include "config/digest.h"
#include "trace/store.h"

/* A run's request, from inputs.json among its own files. It lacks the user's variables, the recipe (which
 * may quote them) and the values given with -e; its `env` has the placeholders of its secrets. */
struct kept_inputs {
	struct run_request request;
	struct digest_text recipe, image;
};

int kept_inputs_read(const char *run_id, struct kept_inputs *out, struct err *e);
void kept_inputs_free(struct kept_inputs *k);
#define AUTO_KEPT_INPUTS __attribute__((cleanup(kept_inputs_free)))

/* The rest does nothing for a run that it does not concern. */
struct supervisor;
struct rerun;
void rerun_keep_inputs(struct supervisor *s); /* once the command has started */
/* After the sync: puts the workspace back to where the recorded run began, and reads its replies. */
int rerun_prepare(struct supervisor *s, struct err *e);
void rerun_connect(struct supervisor *s); /* before the network is attached */
void rerun_free(struct rerun *r);

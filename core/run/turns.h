/* turns.h: what a supervisor does at each model turn: it saves the working tree, notes what has happened to
 * the databases, and holds the run to its limit of tokens. */
#pragma once

#include "run/state.h"

enum {
	TURNS_SAVED_MAX = 10000, /* of one run */
	TURN_BYTES_MAX = 256 << 20, /* of the changed files at one turn */
	TURN_HOLD_MS = 3000, /* how long a reply waits for the save */
};

/* Sets the hooks of the run's network, before that is attached. */
int turns_watch(struct supervisor *s, struct err *e);
void turns_free(struct turns *t); /* after the network */

/* For the supervisor's loop: turns_attend() is due when this is readable. */
int turns_fd(const struct turns *t);
void turns_attend(struct supervisor *s);

/* From any thread: what to tell the user if the run has passed --max-tokens, or else NULL. */
char *turns_overspent(const struct supervisor *s);
/* If it has, makes that the reason for the run's end. */
void turns_name_end(struct supervisor *s);

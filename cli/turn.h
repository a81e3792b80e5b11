/* turn.h: the option --turn. */
#pragma once

#include "cli/cli.h"
#include "repo/run_refs.h"

struct turn {
	unsigned number;
	struct saved_turns saved;
	unsigned taken; /* how many the run has had */
};

/* Fails, naming the turns that there are, unless the run has saved the one that --turn gives. */
int turn_find(const struct args *args, struct store *store, const struct run *run, struct turn *out,
	      struct err *e);

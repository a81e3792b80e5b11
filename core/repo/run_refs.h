/* run_refs.h: the refs that a run has in the user's repo and its submodules (repo.h has their shape). */
#pragma once

#include <stdbool.h>

#include "base/err.h"

/* Returns 1 if they hold work that was neither applied nor put on a branch, or 0. */
int run_refs_unapplied(const char *root, const char *run_id, struct err *e);
int run_refs_remove(const char *root, const char *run_id, struct err *e);

struct saved_turns {
	bool found;
	unsigned next, last; /* the first one after it, and the last of all; 0: there is none */
};
int run_refs_find_turn(const char *root, const char *run_id, unsigned turn, struct saved_turns *out,
		       struct err *e);

/* setup.h: the settings `setup` and `health`, which run once, in the template. */
#pragma once

#include "run/peer.h"
#include "run/site.h"

/* The files that the set-up's result follows, as patterns for glob_covers(): lockfiles, and files that its
 * commands name. None if there is no set-up. */
void setup_inputs(const struct plan *plan, struct strv *globs);
/* Adds the names and contents of those files, as they are now. */
int setup_digest(const struct plan *plan, struct digest *d, struct err *e);

/* Under the request's network policy, but with no secrets and no questions. */
int setup_run(const struct plan *plan, struct site *site, struct peer *peer,
	      const struct run_request *request, struct err *e);

/* apply.h: what `wks apply`, `wks run --apply` and `wks diff` share. */
#pragma once

#include "cli/cli.h"

/* Merges a run's changes into the working tree and says what happened. Returns 0, 1 when conflicts kept it
 * from doing so, or a negative errno. */
int apply_run(struct store *store, const struct run *run, struct err *e);

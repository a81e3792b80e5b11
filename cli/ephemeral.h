/* ephemeral.h: the client's part in `wks run --rm --apply`. A run with nothing to apply removes itself. */
#pragma once

#include "cli/cli.h"

/* Applies the run's changes and removes it. Returns as apply_run() does; unless that is 0, the run is kept.
 */
int ephemeral_finish(const char *id, struct err *e);

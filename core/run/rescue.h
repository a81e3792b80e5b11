/* rescue.h: getting the changes of a run whose sandbox went down. */
#pragma once

#include "base/progress.h"
#include "trace/store.h"

/* Whether the run has left remains (kept.h) that no rescue has read yet. */
bool rescue_is_due(const struct run *run);
bool rescue_has_remains(const char *run_id); /* the same, for a run that is known to have failed */
/* Has a supervisor save them as the run's result, and waits. The record may have new counts afterwards.
 * After a failure the remains stay. progress may be NULL. */
int rescue_run(const char *run_id, const struct progress *progress, struct err *e);

/* kept.h: where a run's snapshots are: PLACE_CACHE/kept/<run>/. `sandbox` is the run as it was paused or
 * stopped, and checkpoints/<name> are the others. Each has machine/ (sandbox.h), mirror/ (repo.h) and
 * run.json. `remains` is the folder of a sandbox that went down (sandbox/remains.h). */
#pragma once

#include "base/paths.h"

#define KEPT_UNDO "before-rollback"

static inline char *kept_path(const char *run_id, const char *checkpoint)
{
	AUTO_FREE char *name = checkpoint ? xformat("kept/%s/checkpoints/%s", run_id, checkpoint)
					  : xformat("kept/%s/sandbox", run_id);

	return place_path(PLACE_CACHE, name);
}

/* From PLACE_CACHE. */
static inline char *kept_remains(const char *run_id)
{
	return xformat("kept/%s/remains", run_id);
}

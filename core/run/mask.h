/* mask.h: running the user's masking script over an imported copy, where no run can see it. */
#pragma once

#include "config/settings.h"
#include "data/engine.h"

struct masking {
	const struct engine *engine;
	const struct buf *script;
	const char *from, *to; /* files on the host; `to` is made */
	const struct settings *settings;
	bool with_packages; /* the setting `packages` is meant for the default image, and may bring extensions
			     */
	const struct progress *progress;
};

/* Reads a script as people save it. */
int mask_read_script(const char *path, const struct engine *engine, struct buf *out, struct err *e);
/* Loads, masks and dumps it in a throwaway sandbox of the default image, with no network and no repo. */
int mask_copy(const struct masking *m, struct err *e);

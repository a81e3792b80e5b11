/* kit.h: writes the tars that debian.h describes, from packages that are already downloaded. */
#pragma once

#include "image/apt.h"

struct kit {
	const struct apt_plan *plan;
	const char *path;
	/* These three are for the default image, and NULL otherwise. */
	const struct strv *essential; /* the packages of the plan to configure first */
	const char *seed_path;
	const char *sources; /* the image's sources.list */
};

/* The files appear only when they are whole. A damaged package is dropped from the cache. */
int kit_write(const struct apt *apt, const struct kit *kit, struct err *e);
/* Appends the text of the file `plan` (see kit_install.sh), and returns its number of steps. */
size_t kit_plan_text(const struct kit *kit, struct buf *out);
const char *kit_script(void);

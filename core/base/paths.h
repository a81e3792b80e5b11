/* paths.h: where wks keeps its files: the XDG folders, or one tree under WKS_HOME. */
#pragma once

#include "base/mem.h"

enum place {
	PLACE_CONFIG, /* config.json; WKS_HOME itself */
	PLACE_STATE, /* the record of runs, and trust; WKS_HOME/state */
	PLACE_CACHE, /* what can be built again; WKS_HOME/cache */
};

/* The absolute path of `name` (which may be "") in a place. Makes nothing. */
char *place_path(enum place place, const char *name) NEVER_NULL;
/* The same for a folder, which is made for the user alone. NULL on failure. */
char *place_dir(enum place place, const char *name, struct err *e);
const char *home_dir(void) NEVER_NULL;

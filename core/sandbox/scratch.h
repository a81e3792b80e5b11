/* scratch.h: work folders under PLACE_CACHE/sandboxes. Each is locked by its owner, so that one left behind
 * by a killed process can be told from one in use. */
#pragma once

#include "base/mem.h"

struct scratch {
	char *path; /* NULL when there is none */
	int lock;
};

int scratch_new(struct scratch *s, struct err *e);
void scratch_free(struct scratch *s); /* removes the folder */
#define AUTO_SCRATCH __attribute__((cleanup(scratch_free)))
char *scratch_path(const struct scratch *s, const char *name) NEVER_NULL;
/* Takes a folder of the cache away at once. It is removed when the last process that has it locked is gone.
 */
int scratch_discard(const char *path, struct err *e);
/* Removes the folders whose owners are gone. */
void scratch_sweep(void);

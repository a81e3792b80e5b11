/* scratch.h: work folders under PLACE_CACHE/sandboxes. Each is locked by its owner, so that one left behind
 * by a killed process can be told from one in use. */
#pragma once

#include "base/mem.h"

struct scratch {
	char *path; /* NULL when there is none */
	int lock;
	bool has_heir;
	bool passes_on; /* scratch_free() gives it to its heir */
};

int scratch_new(struct scratch *s, struct err *e);
void scratch_free(struct scratch *s); /* removes the folder */
#define AUTO_SCRATCH __attribute__((cleanup(scratch_free)))
char *scratch_path(const struct scratch *s, const char *name) NEVER_NULL;
/* Takes a folder of the cache away at once. It is removed when the last process that has it locked is gone.
 */
int scratch_discard(const char *path, struct err *e);
/* Removes the folders whose owners are gone, except those with an heir, and the templates that they need. */
void scratch_sweep(void);

/* Names the folder's heir, a path within PLACE_CACHE. It is moved there if its owner dies. */
int scratch_leave_to(struct scratch *s, const char *heir, struct err *e);
void scratch_disown(struct scratch *s); /* takes that back */
char *scratch_heir(const char *folder); /* or NULL */
/* Whether a folder has been moved there, or is going to be. */
bool scratch_is_left_to(const char *heir);
/* Moves that folder, if there is one, once its owner is gone. -EBUSY after wait_ms. */
int scratch_inherit(const char *heir, int wait_ms, struct err *e);
void scratch_gather(void); /* moves all whose owners are gone */

/* For work that has to be on another disk. `parent` holds nothing else, and is made if need be. */
int scratch_new_in(struct scratch *s, const char *parent, struct err *e);
void scratch_sweep_in(const char *parent);

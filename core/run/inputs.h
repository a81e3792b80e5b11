/* inputs.h: the repo's files that a template's set-up follows. */
#pragma once

#include "run/plan.h"

/* Whether the template runs commands of the repo's, or services. */
bool has_setup(const struct plan *plan);
/* As patterns for glob_covers(): lockfiles, and files that the commands name. None if there is no set-up. */
void setup_inputs(const struct plan *plan, struct strv *globs);
/* The ignored files that the set-up sees. One that only a flag names does not call for a template of its own,
 * unless Compose may need it. */
void setup_includes(const struct plan *plan, struct strv *globs);
/* Adds the set-up's commands, and the names and contents of its inputs as they are now, or else in that
 * index. */
int setup_digest(const struct plan *plan, const char *index, struct digest *d, struct err *e);

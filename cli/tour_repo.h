/* tour_repo.h: the tour's sample repo, from the files in recipes/tour. */
#pragma once

#include "base/err.h"

/* Makes it in a folder that is missing or empty. In one that it made before, it only adds the files that are
 * missing. Any other folder is refused. */
int tour_repo_make(const char *path, struct err *e);

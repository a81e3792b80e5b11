/* initialize.h: a trusted recipe's initializeCommand, the one command of a repo's that runs on the host. */
#pragma once

#include "recipe/recipe.h"

/* Runs it unless it has run for this repo as it stands, or with `again` in any case. Returns 1 if it ran. It
 * is the client that runs it, so that it happens where the user sees it, and never in the background. */
int initialize_host(const char *root, const struct recipe *recipe, bool again, struct err *e);

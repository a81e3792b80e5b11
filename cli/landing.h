/* landing.h: writes files that a sandbox named into a folder of the user's. No symlink beneath that folder is
 * followed, and a file appears by rename, so that a failure leaves the old one whole. */
#pragma once

#include "base/fs.h"

/* A file in .git can make git run commands. */
bool landing_enters_git(const char *path);

struct landing {
	int parent, fd;
	char *temporary;
	const char *name;
};

/* Makes path's parents, and a file at l->fd, or a symlink if there is a `target`. Returns 0 or a negative
 * errno. */
int landing_begin(struct landing *l, int dest, const char *path, bool executable, const char *target);
/* After either result. Puts the file in place unless `result` is negative, and returns the outcome. */
int landing_end(struct landing *l, int result);

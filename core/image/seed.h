/* seed.h: merges the files of several packages into one tar, in which each path comes once, after its
 * parent, and never below a symlink. The first package to bring a path keeps it. */
#pragma once

#include "image/tar.h"

struct seed {
	struct archive *tar; /* the caller's */
	void *seen; /* NULL at first */
};

int seed_add_package(struct seed *seed, int deb, struct err *e);
void seed_free(struct seed *seed);

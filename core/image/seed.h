/* seed.h: unpacks packages into one tar, with dpkg's records of them. Each path comes once, after its
 * parent, and never below a symlink. The first package to bring a path keeps it. */
#pragma once

#include "image/dpkg_db.h"
#include "image/tar.h"

/* Starts with only `tar` set, which stays the caller's. */
struct seed {
	struct archive *tar;
	void *seen;
	struct db_files db;
};

int seed_add_package(struct seed *seed, int deb, struct err *e);
/* Adds the records, after the last package. */
int seed_finish(struct seed *seed, struct err *e);
void seed_free(struct seed *seed);

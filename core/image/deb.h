/* deb.h: reading and repacking .deb files, which may be hostile.
 * A package holds at most DEB_ENTRIES_MAX entries and DEB_BYTES_MAX bytes once unpacked. */
#pragma once

#include "image/tar.h"

enum { DEB_ENTRIES_MAX = 500000 };
#define DEB_BYTES_MAX ((int64_t)8 << 30)

struct deb_entry {
	const char *path; /* passes path_is_plain(), or is "" for the root */
	const char *link; /* the same for a hard link's target; otherwise NULL */
	mode_t type; /* such as S_IFDIR */
	struct archive *from;
	struct archive_entry *header;
};
typedef int deb_visit(void *ctx, const struct deb_entry *entry, struct err *e);

bool deb_is_package(int fd);
/* Visits the files that a package installs, until a visit fails. */
int deb_walk(int fd, deb_visit *visit, void *ctx, struct err *e);
/* The same for its control files. */
int deb_walk_control(int fd, deb_visit *visit, void *ctx, struct err *e);
/* Overwrites the file `to` with the package, uncompressed and without manuals or translations. */
int deb_repack(int from, int to, struct err *e);

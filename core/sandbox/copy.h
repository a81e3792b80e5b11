/* copy.h: exact copies for snapshots. Each file is a folder, or AT_FDCWD, and a path from there. The new one
 * must not exist yet. */
#pragma once

#include "base/mem.h"

enum { COPY_DEPTH_MAX = 2048 };

/* The content alone, by a reflink if possible, and otherwise with its holes. */
int copy_file(int from, const char *source, int to, const char *dest, struct err *e);
/* For a file that never changes: a hard link if possible, or else a copy. */
int share_file(int from, const char *source, int to, const char *dest, struct err *e);
/* A tree with its owners, modes, times, extended attributes, hard links and special files. It follows no
 * symlink. With `share`, all but the folders are hard links to the originals. */
int copy_tree(int from, int to, const char *name, bool share, struct err *e);

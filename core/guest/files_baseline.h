/* files_baseline.h: the upper layer as of the last mark. It is a file in the order of a walk, so that it is
 * compared and rewritten in one pass, with flat memory. */
#pragma once

#include <stdio.h>

#include "guest/files_request.h"

/* All zero for a whiteout, or for anything else that counts as gone. Of a folder, only mode and cover. */
struct stamp {
	uint64_t inode, size, cover;
	int64_t mtime, ctime;
	uint32_t mode;
	uint32_t racy; /* a write just after the mark may have left the times as they are */
};

struct baseline {
	FILE *in, *out;
	const char *file;
	char *new_file;
	bool damaged;
	bool more; /* whether path and stamp hold an item */
	struct stamp stamp;
	char path[PATH_MAX];
};

/* Orders paths as a walk meets them: a folder, all that is beneath it, then its next sibling. */
int walk_order(const char *a, const char *b);
/* since is CLOCK_REALTIME_COARSE from before node was looked at. */
struct stamp stamp_of(const struct node *node, uint64_t cover, int64_t since);

/* Stands on the first item. Before the first mark there is none. */
int baseline_open(struct baseline *b, const char *file, struct err *e);
void baseline_next(struct baseline *b);
/* Moves past dir and all that is beneath it. */
void baseline_skip(struct baseline *b, const char *dir);

int baseline_rewrite(struct baseline *b, struct err *e);
void baseline_put(struct baseline *b, const char *path, const struct stamp *stamp);
/* Returns result, or else a failure of the file. A rewrite takes effect only if that is 0. */
int baseline_close(struct baseline *b, int result, struct err *e);

/* mcp_clip.h: output of any length, of which the start and the end are kept. */
#pragma once

#include "base/buf.h"

enum { CLIP_DEFAULT = 30000 }; /* bytes; clients refuse results of many more tokens than these make */

struct clip {
	size_t limit; /* the caller sets it */
	struct buf head, tail;
	uint64_t total;
};

void clip_add(struct clip *c, const char *data, size_t len);
/* Appends what is kept, with a line that says how much is not, and empties c. No character is cut in two. */
void clip_take(struct clip *c, struct buf *out);
void clip_free(struct clip *c);
#define AUTO_CLIP __attribute__((cleanup(clip_free)))
/* The length of data without a character that has only begun at its end. */
size_t clip_whole(const char *data, size_t len);

/* output.h: a stream's recorded bytes as text. The bytes are hostile, and an event may end anywhere, even
 * inside a character; so each stream has a reader, which starts as { 0 } and holds back what is unfinished.
 */
#pragma once

#include "base/buf.h"

enum { OUTPUT_HELD_MAX = 64 };

struct output_reader {
	char held[OUTPUT_HELD_MAX];
	size_t held_len;
	bool mid_line, returned; /* the line has text; a carriage return has followed that */
};

/* Appends well-formed UTF-8, with U+FFFD for each byte that is not part of a character. */
void output_utf8(struct output_reader *r, const char *data, size_t len, struct buf *out);

/* Appends text that a terminal shows and does not obey. Colours and cursor movements are left out, a line
 * that is overwritten after a carriage return becomes two, and other controls become escapes like \x07. */
void output_plain(struct output_reader *r, const char *data, size_t len, struct buf *out);
/* Appends what is still held back. */
void output_plain_end(struct output_reader *r, struct buf *out);

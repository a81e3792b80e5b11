/* output_filter.h: a run's hostile bytes, cut down to what libvterm takes safely. Only whole characters and
 * whole sequences from a list come out, with few and small numbers, and none that asks for an answer. */
#pragma once

#include "trace/output.h"

enum { SEQUENCE_MAX = 96, SEQUENCE_STRING_MAX = 1 << 20 };

/* One for each stream; it starts as { 0 }. */
struct output_filter {
	struct output_reader reader;
	enum { IN_TEXT, IN_ESCAPE, IN_INTERMEDIATE, IN_CONTROL, IN_STRING } state;
	char sequence[SEQUENCE_MAX + 1];
	size_t len; /* of the sequence so far */
	char last[5]; /* the latest character, for a request to repeat it */
	bool piped; /* no terminal has turned its newlines into CR LF */
	bool ascii_only; /* other characters are dropped, until the next one of ASCII */
};

void output_filter_feed(struct output_filter *f, const char *data, size_t len, struct buf *out);

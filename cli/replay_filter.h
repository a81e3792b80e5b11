/* replay_filter.h: recorded output, made fit to be played on a terminal. Text, colours, cursor movement and
 * erasing pass. Nothing passes that makes a terminal answer, or that replay_filter_reset() does not undo. */
#pragma once

#include "cli/screen_modes.h"
#include "trace/output.h"

enum { FILTER_PARAMETERS_MAX = 64, FILTER_STRING_MAX = 1 << 20 };

/* One for each stream; it starts as { 0 }. What it gives never ends inside a sequence. */
struct replay_filter {
	struct output_reader reader;
	enum { FILTER_TEXT, FILTER_ESCAPE, FILTER_INTERMEDIATE, FILTER_CONTROL, FILTER_STRING } state;
	char parameters[FILTER_PARAMETERS_MAX + 1];
	size_t len; /* of the sequence so far */
	struct screen_modes modes;
	bool styled, has_margins;
};

void replay_filter_feed(struct replay_filter *f, const char *data, size_t len, struct buf *out);
/* Appends what puts the terminal back. */
void replay_filter_reset(struct replay_filter *f, struct buf *out);

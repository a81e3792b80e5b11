/* term.h: what a terminal can show, and text fitted to it. The text must have been cleaned. */
#pragma once

#include "base/buf.h"

struct term {
	size_t columns; /* 0 if it is no terminal */
	bool redraws; /* a terminal that is not dumb */
	bool color, unicode;
};
struct term term_of(int fd);

enum style {
	STYLE_PLAIN,
	STYLE_BOLD,
	STYLE_DIM,
	STYLE_RED,
	STYLE_GREEN,
	STYLE_YELLOW,
	STYLE_CYAN,
	STYLE_MAGENTA
};
void term_styled(struct buf *out, const struct term *t, enum style style, const char *text);

size_t term_code_width(uint32_t code);
size_t term_width(const char *text);
/* A copy of text that is no wider than `columns`, with an ellipsis if it had to be cut. */
char *term_fit(const struct term *t, const char *text, size_t columns) NEVER_NULL;
/* One line of progress, narrower than the terminal. total is 0 when it is not known. */
void term_bar(struct buf *out, const struct term *t, const char *step, uint64_t done, uint64_t total,
	      int64_t elapsed_ms);

/* output_terminal.h: a run's terminal. libvterm reads the filtered bytes and moves the cursor; the cells are
 * ours, since its own screen is slow to scroll and unsafe to resize. Its answers are thrown away. */
#pragma once

#include "trace/event.h"
#include "tui/output_grid.h"

/* No input of this many bytes keeps terminal_feed() busy for long. */
enum { TERMINAL_BITE = 64 };

struct terminal;

/* Sizes are brought within the grid's limits. NULL if libvterm cannot be loaded. */
struct terminal *terminal_new(int64_t columns, int64_t rows, struct err *e);
void terminal_free(struct terminal *t); /* t may be NULL */
void terminal_resize(struct terminal *t, int64_t columns, int64_t rows);
void terminal_feed(struct terminal *t, enum output_stream stream, const char *data, size_t len);

const struct grid *terminal_grid(const struct terminal *t) NEVER_NULL;

struct terminal_cursor {
	size_t line, column; /* line is an index for grid_cells() */
	bool visible;
};
struct terminal_cursor terminal_cursor(const struct terminal *t);

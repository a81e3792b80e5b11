/* output_grid.h: the cells of a run's terminal, and the lines that have scrolled off it. Every place that is
 * passed in may be out of range. A grid starts as { 0 }, and is then given a size. */
#pragma once

#include "tui/view.h"

enum { GRID_COLUMNS_MAX = 500, GRID_ROWS_MAX = 200, HISTORY_LINES_MAX = 10000, HISTORY_BYTES_MAX = 5 << 20 };

/* A cell, packed. Colours count from 1, so that all zeros is a blank. */
struct spot {
	uint32_t code : 21, fg : 9, wide : 1, bold : 1;
	uint32_t mark : 21, bg : 9, underline : 1, italic : 1;
	uint32_t second_mark : 21, reverse : 1;
};

struct line {
	struct spot *spots;
	size_t len; /* the rest is blank */
};

struct grid {
	int columns, rows;
	bool alternate;
	struct line screens[2][GRID_ROWS_MAX]; /* the main one, and the alternate */
	struct line history[HISTORY_LINES_MAX]; /* a ring */
	size_t oldest, kept, kept_bytes;
	size_t forgotten; /* lines that have left the history */
};

struct area {
	int top, bottom, left, right; /* the second of each is just outside */
};

/* Returns the row on which the cursor is afterwards. */
int grid_resize(struct grid *g, int columns, int rows, int cursor_row);
void grid_put(struct grid *g, int row, int column, struct spot spot);
void grid_fill(struct grid *g, struct area area, struct spot blank);
/* Moves what is in the area up and to the left; negative counts go the other way. */
void grid_scroll(struct grid *g, struct area area, int up, int left, struct spot blank);
void grid_free(struct grid *g);

/* What is shown: the history and the main screen, or the alternate screen alone. */
size_t grid_above(const struct grid *g); /* the lines before the screen's first */
size_t grid_count(const struct grid *g); /* without blank lines at the end */
void grid_cells(const struct grid *g, size_t index, size_t left, struct cell *out, size_t count);
void grid_text(const struct grid *g, size_t index, struct buf *out);

/* table.h: aligned columns on stdout. Cells must be clean for a terminal. */
#pragma once

#include "tui/term.h"

struct column {
	const char *title;
	/* On a narrow terminal the column with the highest number is left out first; 0 always stays. */
	unsigned expendable;
};

struct table_cell {
	char *text;
	enum style style;
};

/* Set the first two members and leave the rest zero. */
struct table {
	const struct column *columns;
	size_t column_count;
	struct table_cell *cells;
	size_t count, cap;
};

/* Adds the next cell, row by row, and takes over text. */
void table_add(struct table *t, enum style style, char *text);
/* Columns that are empty throughout are left out. On a terminal the last column is cut to fit. */
void table_format(const struct table *t, const struct term *term, struct buf *out);
void table_free(struct table *t);

/* cells.h: rows laid out on the terminal's grid, and matches of a search in them. */
#pragma once

#include "tui/view.h"

#define BLANK_CELL ((struct cell){ .fg = -1, .bg = -1 })

/* Fills `count` cells with the row from its column `left` on. A wide character takes two, of which the
 * second is blank; one that is cut in half leaves a blank. */
void cells_of_row(const struct row *r, size_t left, struct cell *out, size_t count);
/* Makes each match stand out. */
void cells_mark(struct cell *cells, size_t count, const char *wanted);

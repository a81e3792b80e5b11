/* row.h: one line of the dashboard, as pieces of styled text. Whatever is added is cleaned first, so views
 * pass hostile text as it is. A row starts as { 0 }. */
#pragma once

#include "tui/term.h"

struct span {
	enum style style;
	size_t end; /* in the row's text; it starts where the one before ends */
};

struct row {
	struct buf text;
	struct span *spans;
	size_t count, cap;
	size_t width; /* in columns */
};

/* Rows are UTF-8 unless this is turned off; then other characters become escapes such as \u4e2d. */
void row_set_unicode(bool unicode);
/* The first of the two where the terminal can show it. */
const char *glyph(const char *unicode, const char *ascii) NEVER_NULL;

void row_add(struct row *r, enum style style, const char *text); /* text may be NULL */
void row_addf(struct row *r, enum style style, const char *fmt, ...) PRINTF_LIKE(3, 4);
/* Adds at most `columns` of the text, with an ellipsis if it had to be cut. */
void row_fit(struct row *r, enum style style, const char *text, size_t columns);
/* The same, then spaces up to exactly `columns`; before the text, for row_number(). */
void row_cell(struct row *r, enum style style, const char *text, size_t columns);
void row_number(struct row *r, enum style style, const char *text, size_t columns);
void row_pad(struct row *r, size_t width); /* spaces, until the row is that wide */
void row_append(struct row *r, const struct row *more);
void row_cut(struct row *r, size_t columns); /* with an ellipsis, if it is wider */
/* Ends a row of `columns` with `tail` at its right edge, cutting the row to make room. */
void row_tail(struct row *r, const struct row *tail, size_t columns);
void row_free(struct row *r); /* it is empty again */
#define AUTO_ROW __attribute__((cleanup(row_free)))

/* Rows made ahead, for a view whose content is small. Starts as { 0 }. */
struct sheet {
	struct row *rows;
	size_t count, cap;
};

struct row *sheet_add(struct sheet *s) NEVER_NULL; /* valid until the next one is added */
/* Adds text line by line, with tabs as spaces, wrapped to `columns` and indented by `indent`. */
void sheet_wrap(struct sheet *s, enum style style, const char *text, size_t indent, size_t columns);
void sheet_free(struct sheet *s);

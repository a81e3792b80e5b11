#include "cli/table.h"

enum { GAP = 2, LAST_COLUMN_WANTS = 20 };

void table_add(struct table *t, enum style style, char *text)
{
	if (t->count == t->cap) {
		t->cap = t->cap ? t->cap * 2 : 64;
		t->cells = xresize(t->cells, t->cap, sizeof(*t->cells));
	}
	t->cells[t->count].text = text;
	t->cells[t->count++].style = style;
}

void table_free(struct table *t)
{
	for (size_t i = 0; i < t->count; i++)
		free(t->cells[i].text);
	free(TAKE(t->cells));
	t->count = t->cap = 0;
}

static void measure_columns(const struct table *t, size_t *widths)
{
	for (size_t c = 0; c < t->column_count; c++) {
		const size_t title = term_width(t->columns[c].title);

		for (size_t i = c; i < t->count; i += t->column_count) {
			const size_t width = term_width(t->cells[i].text);

			if (width > widths[c])
				widths[c] = width;
		}
		if (widths[c] && title > widths[c])
			widths[c] = title;
	}
}

static void fit_columns(const struct table *t, size_t *widths, size_t room)
{
	const size_t last = t->column_count - 1, wanted = min_size(widths[last], LAST_COLUMN_WANTS);

	for (;;) {
		size_t used = 0, victim = last;

		for (size_t c = 0; c < last; c++) {
			used += widths[c] ? widths[c] + GAP : 0;
			if (widths[c] && t->columns[c].expendable > t->columns[victim].expendable)
				victim = c;
		}
		if (used + wanted <= room || victim == last) {
			widths[last] = min_size(widths[last], used < room ? room - used : 0);
			return;
		}
		widths[victim] = 0;
	}
}

/* row is NULL for the titles. */
static void format_row(const struct table *t, const struct term *term, const size_t *widths,
		       const struct table_cell *row, struct buf *out)
{
	size_t padding = 0;

	for (size_t c = 0; c < t->column_count; c++) {
		AUTO_FREE char *text = term_fit(term, row ? row[c].text : t->columns[c].title, widths[c]);

		if (*text) {
			buf_printf(out, "%*s", (int)padding, "");
			term_styled(out, term, row ? row[c].style : STYLE_DIM, text);
			padding = 0;
		}
		if (widths[c])
			padding += widths[c] - term_width(text) + GAP;
	}
	buf_putc(out, '\n');
}

void table_format(const struct table *t, const struct term *term, struct buf *out)
{
	AUTO_FREE size_t *widths = xalloc(t->column_count * sizeof(*widths));

	measure_columns(t, widths);
	if (term->columns)
		fit_columns(t, widths, term->columns);
	format_row(t, term, widths, NULL, out);
	for (size_t i = 0; i + t->column_count <= t->count; i += t->column_count)
		format_row(t, term, widths, &t->cells[i], out);
}

#include "tui/cells.h"

#include "base/text.h"

static struct cell styled(enum style style)
{
	static const int16_t colours[] = {
		[STYLE_PLAIN] = -1, [STYLE_BOLD] = -1,  [STYLE_DIM] = -1, [STYLE_RED] = 1,
		[STYLE_GREEN] = 2,  [STYLE_YELLOW] = 3, [STYLE_CYAN] = 6, [STYLE_MAGENTA] = 5,
	};

	return (struct cell){
		.fg = colours[style], .bg = -1, .bold = style == STYLE_BOLD, .dim = style == STYLE_DIM
	};
}

static void add_mark(struct cell *cell, uint32_t code)
{
	for (size_t i = 1; cell && i < COUNT(cell->codes); i++)
		if (!cell->codes[i]) {
			cell->codes[i] = code;
			return;
		}
}

void cells_of_row(const struct row *r, size_t left, struct cell *out, size_t count)
{
	struct cell *last = NULL;

	for (size_t i = 0; i < count; i++)
		out[i] = BLANK_CELL;
	for (size_t at = 0, span = 0, column = 0; at < r->text.len;) {
		uint32_t code;
		size_t n = utf8_next(r->text.data + at, r->text.len - at, &code),
		       width = term_code_width(code);

		while (r->spans[span].end <= at)
			span++;
		if (column + width > left + count)
			break;
		if (!width) {
			add_mark(last, code);
		} else if (column >= left) {
			last = &out[column - left];
			*last = styled(r->spans[span].style);
			last->codes[0] = code;
			last->wide = width > 1;
		}
		column += width;
		at += n;
	}
}

void cells_mark(struct cell *cells, size_t count, const char *wanted)
{
	AUTO_FREE size_t *starts = xresize(NULL, count + 1, sizeof(*starts));
	AUTO_BUF struct buf text = { 0 };
	size_t len;

	for (size_t i = 0; i < count; i++) {
		starts[i] = text.len;
		if (!cells[i].codes[0] && !(i && cells[i - 1].wide))
			buf_putc(&text, ' ');
		for (size_t k = 0; k < COUNT(cells[i].codes) && cells[i].codes[k]; k++)
			utf8_add(&text, cells[i].codes[k]);
	}
	for (const char *at = buf_str(&text); *wanted && (at = text_find(at, wanted, &len)); at += len)
		for (size_t i = 0, from = (size_t)(at - text.data); i < count && starts[i] < from + len; i++)
			if (starts[i] >= from && !(i && cells[i - 1].wide)) {
				cells[i].reverse = !cells[i].reverse;
				cells[i].bold = cells[i].underline = true;
				cells[i].dim = false;
			}
}

/* board_move.c: scrolling and search, the same for every view. In a view without a cursor, p->cursor is
 * where a search goes on from. */
#include "tui/cells.h"
#include "tui/frame.h"

static size_t last_row(const struct pane *p)
{
	return less_by(p->view->count(p), 1);
}

static size_t last_top(const struct pane *p)
{
	return less_by(p->view->count(p), p->rows);
}

static void cursor_into_sight(struct pane *p)
{
	p->cursor = p->cursor < p->top ? p->top : min_size(p->cursor, p->top + less_by(p->rows, 1));
}

void window_settle(struct window *w)
{
	struct pane *p = &w->pane;
	const bool cursor_leads =
		p->view->has_cursor || (p->cursor != w->settled_cursor && p->top == w->settled_top);

	p->cursor = p->follow ? last_row(p) : min_size(p->cursor, last_row(p));
	p->top = p->follow ? last_top(p) : min_size(p->top, last_top(p));
	if (!cursor_leads)
		cursor_into_sight(p);
	else if (p->cursor < p->top)
		p->top = p->cursor;
	else if (p->cursor >= p->top + p->rows)
		p->top = p->cursor - less_by(p->rows, 1);
	w->settled_cursor = p->cursor;
	w->settled_top = p->top;
}

/* Moves *at, which is p's cursor or top, and lets the view fetch more rows first. */
static void step(struct pane *p, size_t *at, size_t (*last)(const struct pane *p), ptrdiff_t rows)
{
	const size_t distance = (size_t)(rows < 0 ? -rows : rows);

	if (rows < 0)
		p->follow = false;
	if (p->view->reach)
		p->view->reach(p, rows < 0 ? -1 : 1, false);
	*at = min_size(rows < 0 ? less_by(*at, distance) : *at + distance, last(p));
}

void pane_scroll(struct pane *p, ptrdiff_t rows)
{
	step(p, &p->top, last_top, rows);
	cursor_into_sight(p);
}

void pane_move(struct pane *p, ptrdiff_t rows)
{
	if (!p->view->has_cursor) {
		pane_scroll(p, rows);
		return;
	}
	step(p, &p->cursor, last_row, rows);
	if (rows < -1 || rows > 1) /* a page turns as a whole */
		p->top = rows < 0 ? less_by(p->top, (size_t)-rows) : p->top + (size_t)rows;
}

void pane_jump(struct pane *p, int direction)
{
	p->follow = direction > 0 && p->view->follows;
	if (p->view->reach)
		p->view->reach(p, direction, true);
	p->cursor = direction > 0 ? last_row(p) : 0;
	p->top = direction > 0 ? last_top(p) : 0;
}

bool pane_shift(struct pane *p, int direction)
{
	const size_t before = p->left, stride = p->columns / 4 + 1,
		     end = min_size(p->top + p->rows, p->view->count(p));
	size_t widest = 0;

	for (size_t i = p->top; direction > 0 && i < end; i++) {
		AUTO_ROW struct row row = { 0 };

		p->view->row(p, i, &row);
		widest = row.width > widest ? row.width : widest;
	}
	if (direction < 0)
		p->left = less_by(p->left, stride);
	else if (widest > p->left + p->columns)
		p->left = min_size(p->left + stride, widest - p->columns);
	return p->left != before;
}

char *search_shown(const struct board *b)
{
	AUTO_ROW struct row row = { 0 };

	row_add(&row, STYLE_PLAIN, b->search.data);
	return buf_take(&row.text);
}

/* Goes to that row if it has a match. */
static bool try_row(struct pane *p, size_t index, const char *wanted)
{
	AUTO_ROW struct row row = { 0 };
	const char *match;
	size_t column;

	p->view->row(p, index, &row);
	match = text_find(buf_str(&row.text), wanted, NULL);
	if (!match)
		return false;
	column = row.width - term_width(match);
	if (column + term_width(wanted) < p->columns || row.width <= p->columns)
		p->left = 0;
	else if (column < p->left || column + term_width(wanted) >= p->left + p->columns)
		p->left = less_by(column, p->columns / 4);
	if (index < p->top || index >= p->top + p->rows)
		p->top = less_by(index, p->rows / 2);
	p->cursor = index;
	p->follow = false;
	return true;
}

void pane_search(struct pane *p, int direction, bool from_here)
{
	AUTO_FREE char *wanted = search_shown(p->board);
	const size_t count = p->view->count(p), from = from_here && !p->view->has_cursor ? p->top : p->cursor;

	if (p->view->find) {
		p->follow = false;
		p->view->find(p, buf_str(&p->board->search), direction);
		return;
	}
	for (size_t i = !from_here; i < count + !from_here; i++)
		if (try_row(p, (direction > 0 ? from + i : from + count - i) % count, wanted))
			return;
	board_say(p->board, STYLE_YELLOW, "no match for '%s'%s", buf_str(&p->board->search),
		  p->view == &view_runs ? " among the runs; tab goes to the view" : "");
}

/* board_draw.c: where everything goes, and drawing it. From the top: a summary, the titles, the two sides,
 * a rule that tells where each side is, and a line of keys. */
#include "base/text.h"
#include "tui/cells.h"
#include "tui/frame.h"
#include "tui/runs.h"
#include "tui/screen.h"

enum { BOTH_SIDES_MIN = 70, RUNS_MIN = 27, RUNS_MAX = 84, RULE_ROWS_MIN = 10, TITLE_Y = 1, BODY_Y = 2 };

static const struct cell as_it_is, reversed = { .reverse = true, .bold = true };

static const char welcome[] =
	"No runs yet. In a git repo, type one of these in another terminal, and watch it here:\n"
	"\n"
	"  wks run -- make test\n"
	"  wks claude\n"
	"  wks shell\n"
	"\n"
	"'wks --help' lists all commands.";

void layout_sides(struct board *b)
{
	const size_t around = BODY_Y + 1 + (b->rows >= RULE_ROWS_MIN);
	const struct box body = { 0, BODY_Y, b->columns, b->rows > around ? b->rows - around : 0 };

	b->left = b->right = body;
	if (b->zoomed || b->columns < BOTH_SIDES_MIN) {
		(b->on_runs ? &b->right : &b->left)->columns = 0;
		return;
	}
	b->left.columns = min_size(RUNS_MAX, RUNS_MIN + (b->columns > 80 ? (b->columns - 80) * 2 / 5 : 0));
	b->right.x = b->left.columns + 1;
	b->right.columns -= b->right.x;
}

/* A column for the cursor's mark, which a terminal that fills the window does without. */
static size_t margin_of(const struct window *w)
{
	return !w->pane.view->cells || w->box.x ? 1 : 0;
}

void layout_window(const struct board *b, struct window *w)
{
	struct pane *p = &w->pane;
	size_t columns, rows;

	w->box = w == b->runs ? b->left : b->right;
	if (w == b->cover || !w->box.columns) {
		w->box.x = 0;
		w->box.columns = b->columns;
	}
	if (p->view->heading && w->box.rows > 1) {
		w->box.y++;
		w->box.rows--;
	}
	columns = w->box.columns > 1 ? w->box.columns - margin_of(w) : 1;
	rows = w->box.rows ? w->box.rows : 1;
	if (columns != p->columns || rows != p->rows)
		w->stirred |= STIR_SIZE;
	p->columns = columns;
	p->rows = rows;
}

static void add_looks(struct cell *cells, size_t count, struct cell over)
{
	for (size_t i = 0; i < count; i++) {
		cells[i].bold |= over.bold;
		cells[i].underline |= over.underline;
		cells[i].reverse |= over.reverse;
	}
}

void draw_row(size_t x, size_t y, size_t columns, const struct row *r, struct cell over)
{
	struct cell cells[SCREEN_SIDE_MAX];

	columns = min_size(columns, COUNT(cells));
	cells_of_row(r, 0, cells, columns);
	add_looks(cells, columns, over);
	screen_put(x, y, cells, columns);
}

/* Returns the column after it. */
static size_t draw_text(size_t x, size_t y, enum style style, const char *text, struct cell over)
{
	AUTO_ROW struct row row = { 0 };

	row_add(&row, style, text);
	draw_row(x, y, row.width, &row, over);
	return x + row.width;
}

static void draw_top(struct board *b)
{
	AUTO_ROW struct row row = { 0 }, alarm = { 0 };
	const struct waiting *waiting;
	const size_t count = runs_waiting(b, &waiting);

	if (b->store_gone)
		row_add(&alarm, STYLE_RED, " the record of these runs was deleted ");
	else if (count)
		row_addf(&alarm, STYLE_RED, " %zu request%s waiting ", count, PLURAL(count));
	row_cut(&alarm, b->columns);
	row_add(&row, STYLE_BOLD, " wks  ");
	pool_summary(b, &row);
	row_cut(&row, b->columns - alarm.width);
	draw_row(0, 0, b->columns, &row, as_it_is);
	draw_row(b->columns - alarm.width, 0, alarm.width, &alarm, reversed);
}

static size_t tabs_width(size_t gap)
{
	size_t width = 2 - gap;

	for (size_t i = 0; i < TAB_COUNT; i++)
		width += 2 + strlen(tab_views[i]->title) + gap;
	return width;
}

/* Where room is short, neighbours share a space; where it is shorter, only the one in sight is named. */
static void draw_tabs(struct board *b)
{
	const size_t gap = tabs_width(2) <= b->right.columns ? 2 : 1;
	const bool named = tabs_width(gap) <= b->right.columns;
	AUTO_FREE char *shown = xformat(" %zu %s ", b->tab + 1, tab_views[b->tab]->title);
	size_t x = b->right.x;

	for (size_t i = 0; i < TAB_COUNT; i++) {
		AUTO_ROW struct row row = { 0 };

		row_addf(&row, STYLE_CYAN, " %zu ", i + 1);
		if (named || i == b->tab)
			row_addf(&row, STYLE_PLAIN, "%s ", tab_views[i]->title);
		draw_row(x, TITLE_Y, row.width, &row, as_it_is);
		b->tab_boxes[i] = (struct box){ x, TITLE_Y, row.width + gap - 2, 1 };
		x += b->tab_boxes[i].columns;
	}
	draw_text(b->tab_boxes[b->tab].x, TITLE_Y, b->on_runs ? STYLE_PLAIN : STYLE_CYAN, shown, reversed);
}

static void draw_title(struct box box, const char *title, bool focused)
{
	AUTO_ROW struct row row = { 0 };

	row_addf(&row, focused ? STYLE_CYAN : STYLE_BOLD, " %s ", title);
	row_cut(&row, box.columns);
	draw_row(box.x, TITLE_Y, row.width, &row, focused ? reversed : as_it_is);
}

static void draw_notice(struct box box, enum style style, const char *text)
{
	struct sheet sheet = { 0 };

	sheet_wrap(&sheet, style, text, 1, box.columns > 1 ? box.columns - 1 : 1);
	if (box.rows > sheet.count) {
		box.y++;
		box.rows--;
	}
	for (size_t i = 0; i < min_size(sheet.count, box.rows); i++)
		draw_row(box.x, box.y + i, box.columns, &sheet.rows[i], as_it_is);
	sheet_free(&sheet);
}

static void fill_cells(struct pane *p, size_t index, struct cell *cells)
{
	AUTO_ROW struct row row = { 0 };

	for (size_t i = 0; i < p->columns; i++)
		cells[i] = BLANK_CELL;
	if (p->view->cells && p->view->cells(p, index, cells))
		return;
	p->view->row(p, index, &row);
	row_cut(&row, p->left + p->columns);
	cells_of_row(&row, p->left, cells, p->columns);
}

static void draw_line(struct window *w, size_t index, bool focused, const char *wanted)
{
	struct pane *p = &w->pane;
	struct cell line[SCREEN_SIDE_MAX + 1], *cells = line + margin_of(w);
	const size_t count = p->columns + margin_of(w);

	line[0] = BLANK_CELL;
	fill_cells(p, index, cells);
	if (p->view->has_cursor && index == p->cursor) {
		line[0].codes[0] = cells == line ? line[0].codes[0] : '>';
		for (size_t i = 0; focused && i < count; i++) {
			line[i].fg = -1; /* or the bar would be patched with colours */
			line[i].dim = false;
		}
		add_looks(line, count, (struct cell){ .reverse = focused, .bold = !focused });
	}
	if (focused && *wanted)
		cells_mark(cells, p->columns, wanted);
	screen_put(w->box.x, w->box.y + index - p->top, line, count);
}

static void draw_heading(struct window *w)
{
	AUTO_ROW struct row row = { 0 };

	w->pane.view->heading(&w->pane, &row);
	row_cut(&row, w->pane.columns);
	draw_row(w->box.x + margin_of(w), BODY_Y, w->pane.columns, &row, as_it_is);
}

static void draw_position(const struct board *b, const struct window *w)
{
	const struct pane *p = &w->pane;
	const size_t count = p->view->count(p);
	AUTO_ROW struct row row = { 0 };

	if (p->follow)
		row_add(&row, STYLE_GREEN, " following ");
	else if (count > p->rows && !p->view->reach)
		row_addf(&row, STYLE_DIM, " %zu/%zu ", p->view->has_cursor ? p->cursor + 1 : p->top + p->rows,
			 count);
	if (b->rows >= RULE_ROWS_MIN && row.width < w->box.columns)
		draw_row(w->box.x + w->box.columns - row.width - 1, b->rows - 2, row.width, &row, as_it_is);
}

static void draw_window(struct board *b, struct window *w)
{
	AUTO_FREE char *wanted = search_shown(b);
	struct pane *p = &w->pane;
	const size_t count = p->view->count(p);

	if (w->box.y > BODY_Y)
		draw_heading(w);
	if (!count && p->view->empty)
		draw_notice(w->box, STYLE_PLAIN, p->view->empty(p));
	for (size_t i = p->top; i < min_size(count, p->top + w->box.rows); i++)
		draw_line(w, i, w == board_focused(b), wanted);
	draw_position(b, w);
}

static void draw_rules(const struct board *b)
{
	const bool divided = !b->cover && b->left.columns && b->right.columns;
	AUTO_ROW struct row rule = { 0 };

	for (size_t y = TITLE_Y; divided && y < BODY_Y + b->left.rows; y++)
		draw_text(b->left.columns, y, STYLE_DIM, glyph("\u2502", "|"), as_it_is);
	while (b->rows >= RULE_ROWS_MIN && rule.width < b->columns)
		row_add(&rule, STYLE_DIM,
			divided && rule.width == b->left.columns ? glyph("\u2534", "+")
								 : glyph("\u2500", "-"));
	draw_row(0, b->rows - 2, rule.width, &rule, as_it_is);
}

static void draw_sides(struct board *b)
{
	if (b->left.columns) {
		draw_title(b->left, view_runs.title, b->on_runs);
		draw_window(b, b->runs);
	}
	if (!b->right.columns)
		return;
	if (b->page)
		draw_title(b->right, page_title(b->page), !b->on_runs);
	else
		draw_tabs(b);
	if (board_shown(b))
		draw_window(b, board_shown(b));
	else
		draw_notice(b->right, STYLE_PLAIN, welcome);
}

static void draw_prompt(const struct board *b)
{
	AUTO_ROW struct row row = { 0 };
	struct cell cells[SCREEN_SIDE_MAX];
	size_t left;

	row_addf(&row, STYLE_PLAIN, " /%s", buf_str(&b->search));
	left = row.width < b->columns ? 0 : row.width + 1 - b->columns;
	cells_of_row(&row, left, cells, b->columns);
	cells[row.width - left].reverse = true;
	screen_put(0, b->rows - 1, cells, b->columns);
}

static void draw_bottom(struct board *b)
{
	AUTO_ROW struct row row = { 0 };

	if (b->question)
		return;
	if (b->typing) {
		draw_prompt(b);
		return;
	}
	row_pad(&row, 1);
	if (b->remark.width)
		row_append(&row, &b->remark);
	else
		keys_hints(b, &row);
	draw_row(0, b->rows - 1, b->columns, &row, as_it_is);
}

void board_draw(struct board *b)
{
	screen_clear();
	memset(b->tab_boxes, 0, sizeof(b->tab_boxes));
	draw_rules(b);
	if (b->cover) {
		draw_title(b->cover->box, page_title(b->cover), true);
		draw_window(b, b->cover);
	} else {
		draw_sides(b);
	}
	draw_bottom(b);
	if (b->question)
		question_draw(b);
	draw_top(b);
	screen_show();
}

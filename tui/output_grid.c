#include "tui/output_grid.h"

#include <string.h>

#include "base/text.h"
#include "tui/cells.h"

static int within(int n, int low, int high)
{
	return n < low ? low : n > high ? high : n;
}

static struct area clip(const struct grid *g, struct area a)
{
	a.top = within(a.top, 0, g->rows);
	a.bottom = within(a.bottom, a.top, g->rows);
	a.left = within(a.left, 0, g->columns);
	a.right = within(a.right, a.left, g->columns);
	return a;
}

/* Makes the first `len` spots of a line on a screen valid. */
static void extend(struct line *line, size_t len)
{
	if (!line->spots)
		line->spots = xresize(NULL, GRID_COLUMNS_MAX, sizeof(struct spot));
	if (len <= line->len)
		return;
	memset(line->spots + line->len, 0, (len - line->len) * sizeof(struct spot));
	line->len = len;
}

static void forget_oldest(struct grid *g)
{
	g->kept_bytes -= g->history[g->oldest].len * sizeof(struct spot);
	free(TAKE(g->history[g->oldest].spots));
	g->oldest = (g->oldest + 1) % HISTORY_LINES_MAX;
	g->kept--;
	g->forgotten++;
}

static void remember(struct grid *g, const struct line *line)
{
	const size_t bytes = line->len * sizeof(struct spot);
	struct line copy = { .len = line->len };

	while (g->kept == HISTORY_LINES_MAX || g->kept_bytes + bytes > HISTORY_BYTES_MAX)
		forget_oldest(g);
	if (bytes)
		copy.spots = memcpy(xresize(NULL, bytes, 1), line->spots, bytes);
	g->history[(g->oldest + g->kept++) % HISTORY_LINES_MAX] = copy;
	g->kept_bytes += bytes;
}

/* Moves lines up by `count`, and puts the first ones at the end. */
static void rotate(struct line *lines, size_t len, size_t count)
{
	struct line first[GRID_ROWS_MAX];

	memcpy(first, lines, count * sizeof(*lines));
	memmove(lines, lines + count, (len - count) * sizeof(*lines));
	memcpy(lines + len - count, first, count * sizeof(*lines));
}

int grid_resize(struct grid *g, int columns, int rows, int cursor_row)
{
	struct line *main_screen = g->screens[0];
	int used = g->alternate ? g->rows : within(cursor_row + 1, 0, g->rows), excess;

	while (g->alternate && used && !main_screen[used - 1].len)
		used--;
	excess = within(used - rows, 0, used);
	for (int i = 0; i < excess; i++)
		remember(g, &main_screen[i]);
	rotate(main_screen, (size_t)g->rows, (size_t)excess);
	for (size_t screen = 0; screen < COUNT(g->screens); screen++)
		for (int i = 0; i < g->rows; i++)
			g->screens[screen][i].len =
				i < rows ? min_size(g->screens[screen][i].len, (size_t)columns) : 0;
	g->columns = columns;
	g->rows = rows;
	return within(g->alternate ? cursor_row : cursor_row - excess, 0, rows - 1);
}

void grid_put(struct grid *g, int row, int column, struct spot spot)
{
	struct line *line;

	if (row < 0 || row >= g->rows || column < 0 || column + spot.wide >= g->columns)
		return;
	line = &g->screens[g->alternate][row];
	extend(line, (size_t)column + 1 + spot.wide);
	if (column && line->spots[column - 1].wide)
		line->spots[column - 1] = (struct spot){ .bg = line->spots[column - 1].bg };
	line->spots[column] = spot;
	if (spot.wide)
		line->spots[column + 1] = (struct spot){ .bg = spot.bg };
}

void grid_fill(struct grid *g, struct area area, struct spot blank)
{
	area = clip(g, area);
	for (int row = area.top; row < area.bottom; row++) {
		struct line *line = &g->screens[g->alternate][row];

		if (!blank.bg && (size_t)area.right >= line->len) {
			line->len = min_size(line->len, (size_t)area.left);
			continue;
		}
		extend(line, (size_t)area.right);
		for (int column = area.left; column < area.right; column++)
			line->spots[column] = blank;
	}
}

static void scroll_lines(struct grid *g, struct area a, int up, struct spot blank)
{
	struct line *lines = g->screens[g->alternate] + a.top;
	const int height = a.bottom - a.top;

	up = within(up, -height, height);
	for (int i = 0; !g->alternate && !a.top && i < up; i++)
		remember(g, &lines[i]);
	rotate(lines, (size_t)height, (size_t)(up < 0 ? height + up : up));
	if (up < 0)
		a.bottom = a.top - up;
	else
		a.top = a.bottom - up;
	grid_fill(g, a, blank);
}

static void scroll_sideways(struct grid *g, struct area a, int left, struct spot blank)
{
	const int width = a.right - a.left, count = within(abs(left), 0, width);

	for (int row = a.top; row < a.bottom; row++) {
		struct line *line = &g->screens[g->alternate][row];

		extend(line, (size_t)a.right);
		memmove(line->spots + a.left + (left < 0 ? count : 0),
			line->spots + a.left + (left < 0 ? 0 : count),
			(size_t)(width - count) * sizeof(struct spot));
	}
	if (left < 0)
		a.right = a.left + count;
	else
		a.left = a.right - count;
	grid_fill(g, a, blank);
}

void grid_scroll(struct grid *g, struct area area, int up, int left, struct spot blank)
{
	area = clip(g, area);
	/* Side margins are filtered out, so lines move whole. */
	if (up)
		scroll_lines(g, area, up, blank);
	else if (left)
		scroll_sideways(g, area, left, blank);
}

void grid_free(struct grid *g)
{
	while (g->kept)
		forget_oldest(g);
	for (size_t screen = 0; screen < COUNT(g->screens); screen++)
		for (size_t i = 0; i < GRID_ROWS_MAX; i++)
			free(g->screens[screen][i].spots);
}

size_t grid_above(const struct grid *g)
{
	return g->alternate ? 0 : g->kept;
}

size_t grid_count(const struct grid *g)
{
	size_t used = (size_t)g->rows;

	while (used && !g->screens[g->alternate][used - 1].len)
		used--;
	return grid_above(g) + used;
}

static struct line line_at(const struct grid *g, size_t index)
{
	if (index < grid_above(g))
		return g->history[(g->oldest + index) % HISTORY_LINES_MAX];
	index -= grid_above(g);
	return index < (size_t)g->rows ? g->screens[g->alternate][index] : (struct line){ 0 };
}

void grid_cells(const struct grid *g, size_t index, size_t left, struct cell *out, size_t count)
{
	const struct line line = line_at(g, index);

	for (size_t i = 0; i < count; i++) {
		struct spot s = left + i < line.len ? line.spots[left + i] : (struct spot){ 0 };

		if ((s.wide && i + 1 == count) || (i && out[i - 1].wide))
			s = (struct spot){ .bg = s.bg };
		out[i] = (struct cell){ .codes = { s.code, s.mark, s.second_mark },
					.fg = (int16_t)(s.fg - 1),
					.bg = (int16_t)(s.bg - 1),
					.wide = s.wide,
					.bold = s.bold,
					.underline = s.underline,
					.italic = s.italic,
					.reverse = s.reverse };
	}
}

void grid_text(const struct grid *g, size_t index, struct buf *out)
{
	const struct line line = line_at(g, index);

	for (size_t i = 0; i < line.len; i += 1U + line.spots[i].wide) {
		const struct spot *s = &line.spots[i];

		utf8_add(out, s->code ? s->code : ' ');
		if (s->mark)
			utf8_add(out, s->mark);
		if (s->second_mark)
			utf8_add(out, s->second_mark);
	}
}

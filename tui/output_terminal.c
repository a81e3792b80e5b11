#include "tui/output_terminal.h"

#include <stdio.h>
#include <string.h>
#include <vterm.h>

#include "base/dl.h"
#include "tui/output_filter.h"

#define VTERM_CALLS(X) \
	X(vterm_new) \
	X(vterm_free) \
	X(vterm_set_utf8) \
	X(vterm_set_size) \
	X(vterm_input_write) \
	X(vterm_output_set_callback) \
	X(vterm_obtain_state) \
	X(vterm_state_set_callbacks) \
	X(vterm_state_reset) \
	X(vterm_state_get_cursorpos)
DL_DECLARE(libvterm, VTERM_CALLS);
DL_DEFINE(libvterm, VTERM_CALLS, "libvterm", "libvterm.so.0");

enum { SIDE_MIN = 2, MARKS_MAX = 1024, WRITE_MAX = 512 };

struct terminal {
	VTerm *vt;
	VTermState *state;
	struct spot pen;
	bool cursor_hidden;
	bool piling; /* marks on one character, for which libvterm would find room without end */
	struct output_filter filters[OUTPUT_STREAM_COUNT];
	struct buf filtered;
	struct grid grid;
};

static struct area area_of(VTermRect r)
{
	return (struct area){ r.start_row, r.end_row, r.start_col, r.end_col };
}

static int on_glyph(VTermGlyphInfo *info, VTermPos pos, void *ctx)
{
	struct terminal *t = ctx;
	struct spot spot = t->pen;
	size_t count = 0;

	while (count <= MARKS_MAX && info->chars[count])
		count++;
	t->piling = count > MARKS_MAX;
	if (!count || info->width < 1)
		return 1;
	spot.code = info->chars[0] & 0x1fffff;
	spot.mark = (count > 1 ? info->chars[1] : 0) & 0x1fffff;
	spot.second_mark = (count > 2 ? info->chars[2] : 0) & 0x1fffff;
	spot.wide = info->width > 1;
	grid_put(&t->grid, pos.row, pos.col, spot);
	return 1;
}

static int on_scroll(VTermRect rect, int up, int left, void *ctx)
{
	struct terminal *t = ctx;

	grid_scroll(&t->grid, area_of(rect), up, left, (struct spot){ .bg = t->pen.bg });
	return 1;
}

static int on_erase(VTermRect rect, int selective, void *ctx)
{
	struct terminal *t = ctx;

	(void)selective;
	grid_fill(&t->grid, area_of(rect), (struct spot){ .bg = t->pen.bg });
	return 1;
}

/* The nearest of the six levels in the cube of the 256 colours. */
static unsigned cube_level(unsigned value)
{
	return value < 48 ? 0 : value < 115 ? 1 : (value - 35) / 40;
}

/* As struct spot counts them. */
static unsigned color_of(const VTermColor *c)
{
	if (VTERM_COLOR_IS_DEFAULT_FG(c) || VTERM_COLOR_IS_DEFAULT_BG(c))
		return 0;
	if (VTERM_COLOR_IS_INDEXED(c))
		return 1U + c->indexed.idx;
	if (c->rgb.red == c->rgb.green && c->rgb.red == c->rgb.blue && c->rgb.red >= 8 && c->rgb.red <= 238)
		return 1 + 232 + (c->rgb.red - 3U) / 10;
	return 1 + 16 + 36 * cube_level(c->rgb.red) + 6 * cube_level(c->rgb.green) + cube_level(c->rgb.blue);
}

static int on_pen(VTermAttr attr, VTermValue *value, void *ctx)
{
	struct spot *pen = &((struct terminal *)ctx)->pen;

	if (attr == VTERM_ATTR_BOLD)
		pen->bold = value->boolean != 0;
	else if (attr == VTERM_ATTR_UNDERLINE)
		pen->underline = value->number != 0;
	else if (attr == VTERM_ATTR_ITALIC)
		pen->italic = value->boolean != 0;
	else if (attr == VTERM_ATTR_REVERSE)
		pen->reverse = value->boolean != 0;
	else if (attr == VTERM_ATTR_FOREGROUND)
		pen->fg = color_of(&value->color) & 0x1ff;
	else if (attr == VTERM_ATTR_BACKGROUND)
		pen->bg = color_of(&value->color) & 0x1ff;
	return 1;
}

static int on_property(VTermProp property, VTermValue *value, void *ctx)
{
	struct terminal *t = ctx;

	if (property == VTERM_PROP_ALTSCREEN)
		t->grid.alternate = value->boolean;
	else if (property == VTERM_PROP_CURSORVISIBLE)
		t->cursor_hidden = !value->boolean;
	return 1;
}

static void on_answer(const char *data, size_t len, void *ctx)
{
	(void)data;
	(void)len;
	(void)ctx;
}

static int side(int64_t asked, int max)
{
	return asked < SIDE_MIN ? SIDE_MIN : asked > max ? max : (int)asked;
}

struct terminal *terminal_new(int64_t columns, int64_t rows, struct err *e)
{
	static const VTermStateCallbacks callbacks = { .putglyph = on_glyph,
						       .scrollrect = on_scroll,
						       .erase = on_erase,
						       .setpenattr = on_pen,
						       .settermprop = on_property };
	struct terminal *t;

	if (libvterm_load(e) < 0)
		return NULL;
	t = xalloc(sizeof(*t));
	t->filters[OUTPUT_STDOUT].piped = t->filters[OUTPUT_STDERR].piped = true;
	grid_resize(&t->grid, side(columns, GRID_COLUMNS_MAX), side(rows, GRID_ROWS_MAX), 0);
	t->vt = libvterm.vterm_new(t->grid.rows, t->grid.columns);
	libvterm.vterm_set_utf8(t->vt, 1);
	libvterm.vterm_output_set_callback(t->vt, on_answer, NULL);
	t->state = libvterm.vterm_obtain_state(t->vt);
	libvterm.vterm_state_set_callbacks(t->state, &callbacks, t);
	libvterm.vterm_state_reset(t->state, 1);
	/* Until something is saved, restoring would give black on black. */
	libvterm.vterm_input_write(t->vt, "\033[?1048h", strlen("\033[?1048h"));
	return t;
}

void terminal_free(struct terminal *t)
{
	if (!t)
		return;
	libvterm.vterm_free(t->vt);
	grid_free(&t->grid);
	buf_free(&t->filtered);
	free(t);
}

void terminal_resize(struct terminal *t, int64_t columns, int64_t rows)
{
	const int width = side(columns, GRID_COLUMNS_MAX), height = side(rows, GRID_ROWS_MAX);
	static const char home[] = "\033[r\033[H";
	char back[32];
	VTermPos at;

	if (width == t->grid.columns && height == t->grid.rows)
		return;
	libvterm.vterm_state_get_cursorpos(t->state, &at);
	/* libvterm would keep margins that lie outside the new screen. */
	libvterm.vterm_input_write(t->vt, home, strlen(home));
	libvterm.vterm_set_size(t->vt, height, width);
	snprintf(back, sizeof(back), "\033[%d;%dH", grid_resize(&t->grid, width, height, at.row) + 1,
		 at.col + 1);
	libvterm.vterm_input_write(t->vt, back, strlen(back));
}

void terminal_feed(struct terminal *t, enum output_stream stream, const char *data, size_t len)
{
	const struct buf *text = &t->filtered;

	buf_cut(&t->filtered, 0);
	t->filters[stream].ascii_only = t->piling;
	output_filter_feed(&t->filters[stream], data, len, &t->filtered);
	/* libvterm has a fixed room for the characters of one write, and loses one that is split. */
	for (size_t at = 0, n; at < text->len; at += n) {
		n = min_size(text->len - at, WRITE_MAX);
		while ((text->data[at + n] & 0xc0) == 0x80)
			n--;
		libvterm.vterm_input_write(t->vt, text->data + at, n);
	}
}

const struct grid *terminal_grid(const struct terminal *t)
{
	return &t->grid;
}

struct terminal_cursor terminal_cursor(const struct terminal *t)
{
	VTermPos at;

	libvterm.vterm_state_get_cursorpos(t->state, &at);
	return (struct terminal_cursor){ grid_above(&t->grid) + (size_t)at.row, (size_t)at.col,
					 !t->cursor_hidden };
}

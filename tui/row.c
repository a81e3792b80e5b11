#include "tui/row.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

enum { TAB_STOP = 8, ELLIPSIS_MIN = 4 /* in fewer columns it would leave no text */ };

static bool ascii_only;

void row_set_unicode(bool unicode)
{
	ascii_only = !unicode;
}

const char *glyph(const char *unicode, const char *ascii)
{
	return ascii_only ? ascii : unicode;
}

static void clean(struct buf *out, const char *text, size_t len)
{
	AUTO_BUF struct buf utf8 = { 0 };

	text_clean(ascii_only ? &utf8 : out, text, len, TEXT_ONE_LINE);
	for (size_t at = 0; at < utf8.len;) {
		uint32_t code;

		at += utf8_next(utf8.data + at, utf8.len - at, &code);
		if (code < 0x80)
			buf_putc(out, (char)code);
		else
			buf_printf(out, code > 0xffff ? "\\U%08x" : "\\u%04x", code);
	}
}

/* How many bytes of clean text fit in *columns, which becomes their width. */
static size_t measure(const char *text, size_t len, size_t *columns)
{
	size_t at = 0, used = 0;

	while (at < len) {
		uint32_t code;
		size_t n = utf8_next(text + at, len - at, &code), width = term_code_width(code);

		if (width > *columns - used)
			break;
		used += width;
		at += n;
	}
	*columns = used;
	return at;
}

static void add_clean(struct row *r, enum style style, const char *text, size_t len)
{
	size_t width = SIZE_MAX;

	if (!len)
		return;
	measure(text, len, &width);
	r->width += width;
	buf_add(&r->text, text, len);
	if (!r->count || r->spans[r->count - 1].style != style) {
		if (r->count == r->cap) {
			r->cap = r->cap * 2 + 4;
			r->spans = xresize(r->spans, r->cap, sizeof(*r->spans));
		}
		r->count++;
	}
	r->spans[r->count - 1] = (struct span){ style, r->text.len };
}

static void add_bytes(struct row *r, enum style style, const char *text, size_t len)
{
	AUTO_BUF struct buf shown = { 0 };

	clean(&shown, text, len);
	add_clean(r, style, buf_str(&shown), shown.len);
}

void row_add(struct row *r, enum style style, const char *text)
{
	if (text)
		add_bytes(r, style, text, strlen(text));
}

void row_addf(struct row *r, enum style style, const char *fmt, ...)
{
	AUTO_FREE char *text = NULL;
	va_list ap;

	va_start(ap, fmt);
	text = xvformat(fmt, ap);
	va_end(ap);
	row_add(r, style, text);
}

void row_cut(struct row *r, size_t columns)
{
	const char *mark = columns < ELLIPSIS_MIN ? "" : glyph("\u2026", "...");
	size_t len;

	if (r->width <= columns)
		return;
	r->width = columns - term_width(mark);
	len = measure(r->text.data, r->text.len, &r->width);
	buf_cut(&r->text, len);
	while (r->count > 1 && r->spans[r->count - 2].end >= len)
		r->count--;
	r->spans[r->count - 1].end = len;
	add_clean(r, r->spans[r->count - 1].style, mark, strlen(mark));
}

void row_fit(struct row *r, enum style style, const char *text, size_t columns)
{
	AUTO_ROW struct row piece = { 0 };

	row_add(&piece, style, text);
	row_cut(&piece, columns);
	row_append(r, &piece);
}

void row_cell(struct row *r, enum style style, const char *text, size_t columns)
{
	size_t end = r->width + columns;

	row_fit(r, style, text, columns);
	row_pad(r, end);
}

void row_number(struct row *r, enum style style, const char *text, size_t columns)
{
	AUTO_ROW struct row piece = { 0 };

	row_fit(&piece, style, text, columns);
	row_tail(r, &piece, r->width + columns);
}

void row_pad(struct row *r, size_t width)
{
	static const char spaces[] = "                                ";

	while (r->width < width)
		add_clean(r, STYLE_PLAIN, spaces, min_size(width - r->width, sizeof(spaces) - 1));
}

void row_append(struct row *r, const struct row *more)
{
	for (size_t i = 0, at = 0; i < more->count; at = more->spans[i++].end)
		add_clean(r, more->spans[i].style, buf_str(&more->text) + at, more->spans[i].end - at);
}

void row_tail(struct row *r, const struct row *tail, size_t columns)
{
	size_t room = columns - min_size(columns, tail->width);

	if (r->width > room)
		row_cut(r, room && tail->width ? room - 1 : room);
	row_pad(r, room);
	row_append(r, tail);
	row_cut(r, columns);
}

void row_free(struct row *r)
{
	buf_free(&r->text);
	free(r->spans);
	*r = (struct row){ 0 };
}

struct row *sheet_add(struct sheet *s)
{
	if (s->count == s->cap) {
		s->cap = s->cap * 2 + 16;
		s->rows = xresize(s->rows, s->cap, sizeof(*s->rows));
	}
	s->rows[s->count] = (struct row){ 0 };
	return &s->rows[s->count++];
}

static void expand_tabs(struct row *out, const char *line, size_t len)
{
	for (const char *tab; (tab = memchr(line, '\t', len)); line = tab + 1) {
		add_bytes(out, STYLE_PLAIN, line, (size_t)(tab - line));
		row_pad(out, (out->width / TAB_STOP + 1) * TAB_STOP);
		len -= (size_t)(tab - line) + 1;
	}
	add_bytes(out, STYLE_PLAIN, line, len);
}

static void wrap_line(struct sheet *s, enum style style, const struct buf *line, size_t indent, size_t room)
{
	const char *text = buf_str(line);
	size_t left = line->len;

	do {
		struct row *r = sheet_add(s);
		size_t width = room, len = measure(text, left, &width), skip = 0;
		const char *space = len < left ? memrchr(text, ' ', len + 1) : NULL;

		if (space && space > text + strspn(text, " ")) {
			len = (size_t)(space - text);
			skip = 1;
		}
		row_pad(r, indent);
		add_clean(r, style, text, len);
		text += len + skip;
		left -= len + skip;
	} while (left);
}

void sheet_wrap(struct sheet *s, enum style style, const char *text, size_t indent, size_t columns)
{
	/* Two columns hold any character. */
	const size_t room = columns > indent + 2 ? columns - indent : 2;

	while (text && *text) {
		AUTO_ROW struct row line = { 0 };
		size_t len = strcspn(text, "\n");
		bool ended = text[len] == '\n';

		expand_tabs(&line, text, len - (ended && len && text[len - 1] == '\r'));
		wrap_line(s, style, &line.text, indent, room);
		text += len + ended;
	}
}

void sheet_free(struct sheet *s)
{
	for (size_t i = 0; i < s->count; i++)
		row_free(&s->rows[i]);
	free(s->rows);
	*s = (struct sheet){ 0 };
}

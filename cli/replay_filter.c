#include "cli/replay_filter.h"

#include "base/text.h"

enum { ESC = 0x1b, CANCEL = 0x18, SUBSTITUTE = 0x1a, STRING_END = 0x9c };

static bool is_among(uint32_t c, const char *set)
{
	return c && c < 0x80 && strchr(set, (int)c);
}

static bool consists_of(const char *text, const char *set)
{
	return !text[strspn(text, set)];
}

/* The cursor's visibility, wrapping and the alternate screen, each as a sequence of its own. */
static void pass_modes(struct replay_filter *f, char final, struct buf *out)
{
	static const char *const harmless[] = { "7", "25", "47", "1047", "1049" };
	AUTO_STRV struct strv asked = { 0 };
	const size_t start = out->len;

	strv_split(&asked, f->parameters + 1, f->len - 1, ';');
	for (size_t i = 0; i < COUNT(harmless); i++)
		if (strv_has(&asked, harmless[i]))
			buf_printf(out, "\033[?%s%c", harmless[i], final);
	screen_modes_watch(&f->modes, buf_str(out) + start, out->len - start);
}

static bool is_harmless(const char *parameters, char final)
{
	if (final == 'm')
		return consists_of(parameters, "0123456789;:");
	if (final == 'J') /* 3 would erase the scrollback */
		return strlen(parameters) <= 1 && consists_of(parameters, "012");
	if (strchr("su", final))
		return !*parameters;
	if (strchr("Hfr", final))
		return consists_of(parameters, "0123456789;");
	/* With more parameters, T starts mouse tracking. A large count keeps some terminals busy. */
	return strchr("@ABCDEFGKLMPSTXZ`abde", final) && strlen(parameters) <= 4 &&
	       consists_of(parameters, "0123456789");
}

static void end_control(struct replay_filter *f, char final, struct buf *out)
{
	if (f->len > FILTER_PARAMETERS_MAX)
		return;
	f->parameters[f->len] = '\0';
	if (f->parameters[0] == '?' && strchr("hl", final)) {
		pass_modes(f, final, out);
	} else if (is_harmless(f->parameters, final)) {
		buf_printf(out, "\033[%s%c", f->parameters, final);
		f->styled |= final == 'm';
		f->has_margins |= final == 'r';
	}
}

static void read_control(struct replay_filter *f, uint32_t c, struct buf *out)
{
	if (c >= 0x20 && c <= 0x3f) {
		if (f->len < FILTER_PARAMETERS_MAX)
			f->parameters[f->len] = (char)c;
		f->len++;
		return;
	}
	if (c >= 0x40 && c <= 0x7e)
		end_control(f, (char)c, out);
	f->state = FILTER_TEXT;
}

static void read_escape(struct replay_filter *f, uint32_t c, struct buf *out)
{
	f->len = 0;
	f->state = c == '['                 ? FILTER_CONTROL
		   : is_among(c, "]PX^_k")  ? FILTER_STRING
		   : c >= 0x20 && c <= 0x2f ? FILTER_INTERMEDIATE
					    : FILTER_TEXT;
	if (is_among(c, "78DEM"))
		buf_printf(out, "\033%c", (char)c);
}

static void read_character(struct replay_filter *f, uint32_t c, const char *bytes, size_t len,
			   struct buf *out)
{
	if (c == ESC || c == CANCEL || c == SUBSTITUTE) {
		f->state = c == ESC ? FILTER_ESCAPE : FILTER_TEXT;
		return;
	}
	switch (f->state) {
	case FILTER_TEXT:
		if (is_among(c, "\b\t\n\r") || !text_is_control(c))
			buf_add(out, bytes, len);
		break;
	case FILTER_ESCAPE:
		read_escape(f, c, out);
		break;
	case FILTER_INTERMEDIATE:
		if (c < 0x20 || c > 0x2f)
			f->state = FILTER_TEXT;
		break;
	case FILTER_CONTROL:
		read_control(f, c, out);
		break;
	case FILTER_STRING:
		/* One that is never closed must not hide the rest of the run. */
		if (is_among(c, "\a\n") || c == STRING_END || ++f->len > FILTER_STRING_MAX)
			f->state = FILTER_TEXT;
		if (c == '\n')
			buf_puts(out, "\r\n");
		break;
	}
}

void replay_filter_feed(struct replay_filter *f, const char *data, size_t len, struct buf *out)
{
	AUTO_BUF struct buf text = { 0 };

	output_utf8(&f->reader, data, len, &text);
	for (size_t at = 0; at < text.len;) {
		uint32_t c;
		const size_t n = utf8_next(text.data + at, text.len - at, &c);

		read_character(f, c, text.data + at, n, out);
		at += n;
	}
}

void replay_filter_reset(struct replay_filter *f, struct buf *out)
{
	/* Setting the margins moves the cursor. */
	if (f->has_margins)
		buf_puts(out, "\0337\033[r\0338");
	screen_modes_undo(&f->modes, out);
	if (f->styled)
		buf_puts(out, "\033[0m");
	f->styled = f->has_margins = false;
}

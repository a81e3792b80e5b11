#include "tui/output_filter.h"

#include "base/text.h"

enum { ESC = 0x1b, CANCEL = 0x18, SUBSTITUTE = 0x1a, STRING_END = 0x9c };
enum { NUMBERS_MAX = 32, NUMBER_MAX = 999, REPEAT_MAX = 500 };

struct numbers {
	unsigned v[NUMBERS_MAX]; /* 0 where one is left out */
	bool joined[NUMBERS_MAX]; /* to the one before, by a colon */
	size_t n;
};

static bool is_among(uint32_t c, const char *set)
{
	return c && c < 0x80 && strchr(set, (int)c);
}

static bool read_numbers(const char *text, struct numbers *out)
{
	*out = (struct numbers){ .n = 1 };
	for (; *text; text++) {
		unsigned *last = &out->v[out->n - 1];

		if (*text >= '0' && *text <= '9')
			*last = (unsigned)min_size(*last * 10 + (unsigned)(*text - '0'), UINT16_MAX);
		else if ((*text == ';' || *text == ':') && out->n < NUMBERS_MAX)
			out->joined[out->n++] = *text == ':';
		else
			return false;
	}
	return true;
}

/* Each attribute gets a sequence of its own: libvterm has room for 16 numbers, and reads past the end of a
 * colour that is cut short. */
static void pass_attributes(const struct numbers *a, struct buf *out)
{
	for (size_t i = 0, len; i < a->n; i += len) {
		const unsigned *v = a->v + i;
		const bool color = v[0] == 38 || v[0] == 48 || v[0] == 58;

		for (len = 1; i + len < a->n && a->joined[i + len];)
			len++;
		if (color && len == 1 && i + 1 < a->n)
			len = min_size(v[1] == 2 ? 5 : 3, a->n - i);
		if (!color)
			buf_printf(out, "\033[%um", v[0] == 4 && len > 1 && !v[1] ? 24 : v[0]);
		else if (v[0] != 58 && len == 3 && v[1] == 5)
			buf_printf(out, "\033[%u;5;%um", v[0], v[2] & 255);
		else if (v[0] != 58 && len >= 5 && v[1] == 2)
			buf_printf(out, "\033[%u;2;%u;%u;%um", v[0], v[len - 3] & 255, v[len - 2] & 255,
				   v[len - 1] & 255);
	}
}

/* Wrapping, the cursor's visibility and place, and the alternate screen. */
static void pass_modes(const struct numbers *a, char final, struct buf *out)
{
	for (size_t i = 0; i < a->n; i++) {
		const unsigned mode = a->v[i] == 47 ? 1047 : a->v[i];

		if (mode == 7 || mode == 25 || (mode >= 1047 && mode <= 1049)) {
			buf_printf(out, "\033[?%u%c", mode, final);
		}
	}
}

static void pass_control(const struct output_filter *f, char final, struct buf *out)
{
	const bool private = f->sequence[0] == '?';
	struct numbers a;
	unsigned first, second;

	if (!read_numbers(f->sequence + private, &a))
		return;
	first = (unsigned)min_size(a.v[0], NUMBER_MAX);
	second = (unsigned)min_size(a.v[1], NUMBER_MAX);
	if (private) {
		if (strchr("hl", final))
			pass_modes(&a, final, out);
	} else if (final == 'm') {
		pass_attributes(&a, out);
	} else if (final == 'b') { /* libvterm's own repeating may never end */
		for (size_t i = min_size(first + !first, REPEAT_MAX); i; i--)
			buf_puts(out, f->last);
	} else if (strchr("su", final) && !f->len) {
		buf_puts(out, final == 's' ? "\033[?1048h" : "\033[?1048l");
	} else if (strchr("Hf", final)) {
		buf_printf(out, "\033[%u;%uH", first + !first, second + !second);
	} else if (final == 'r') {
		buf_printf(out, "\033[%u;%ur", first + !first, second ? second : NUMBER_MAX);
	} else if (strchr("JKg", final) ? first <= 2 + (final == 'g') : strchr("hl", final) && first == 4) {
		buf_printf(out, "\033[%u%c", first, final);
	} else if (strchr("@ABCDEFGILMPSTXZ`ade", final)) {
		buf_printf(out, "\033[%u%c", first + !first, final);
	}
}

static void read_control(struct output_filter *f, uint32_t c, struct buf *out)
{
	if (c >= 0x20 && c <= 0x3f) {
		if (f->len < SEQUENCE_MAX)
			f->sequence[f->len] = (char)c;
		f->len++;
		return;
	}
	if (c >= 0x40 && c <= 0x7e && f->len <= SEQUENCE_MAX) {
		f->sequence[f->len] = '\0';
		pass_control(f, (char)c, out);
	}
	f->state = IN_TEXT;
}

static void read_escape(struct output_filter *f, uint32_t c, struct buf *out)
{
	f->len = 0;
	f->sequence[0] = (char)c;
	f->state = c == '['                 ? IN_CONTROL
		   : is_among(c, "]PX^_k")  ? IN_STRING
		   : c >= 0x20 && c <= 0x2f ? IN_INTERMEDIATE
					    : IN_TEXT;
	/* Only in this form does libvterm keep a restored cursor on a screen that has shrunk. */
	if (is_among(c, "78"))
		buf_puts(out, c == '7' ? "\033[?1048h" : "\033[?1048l");
	else if (is_among(c, "DEHM"))
		buf_printf(out, "\033%c", (char)c);
	else if (c == 'c')
		buf_puts(out, "\033[?1047l\033c");
}

static void read_text(struct output_filter *f, uint32_t c, const char *bytes, size_t len, struct buf *out)
{
	if (c == '\n' && f->piped) {
		buf_puts(out, "\r\n");
	} else if (c < 0x20) {
		if (is_among(c, "\b\t\n\v\f\r\016\017"))
			buf_putc(out, (char)c);
	} else if (c < 0x7f || (!text_is_control(c) && !f->ascii_only)) {
		buf_add(out, bytes, len);
		memcpy(f->last, bytes, len);
		f->last[len] = '\0';
		f->ascii_only = false;
	}
}

static void read_character(struct output_filter *f, uint32_t c, const char *bytes, size_t len,
			   struct buf *out)
{
	if (c == ESC || c == CANCEL || c == SUBSTITUTE) {
		f->state = c == ESC ? IN_ESCAPE : IN_TEXT;
		return;
	}
	switch (f->state) {
	case IN_TEXT:
		read_text(f, c, bytes, len, out);
		break;
	case IN_ESCAPE:
		read_escape(f, c, out);
		break;
	case IN_INTERMEDIATE:
		if (is_among(c, "0B") && strchr("()", f->sequence[0])) /* line drawing, and back */
			buf_printf(out, "\033%c%c", f->sequence[0], (char)c);
		if (c < 0x20 || c > 0x2f)
			f->state = IN_TEXT;
		break;
	case IN_CONTROL:
		read_control(f, c, out);
		break;
	case IN_STRING:
		/* One that is never closed must not hide the rest of the run. */
		if (is_among(c, "\a\n") || c == STRING_END || ++f->len > SEQUENCE_STRING_MAX)
			f->state = IN_TEXT;
		if (c == '\n')
			buf_puts(out, "\r\n");
		break;
	}
}

void output_filter_feed(struct output_filter *f, const char *data, size_t len, struct buf *out)
{
	AUTO_BUF struct buf text = { 0 };

	output_utf8(&f->reader, data, len, &text);
	for (size_t at = 0, n; at < text.len; at += n) {
		uint32_t c;

		n = utf8_next(text.data + at, text.len - at, &c);
		read_character(f, c, text.data + at, n, out);
	}
}

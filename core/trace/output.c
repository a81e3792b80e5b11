#include "trace/output.h"

#include "base/text.h"

/* Whether more bytes could make a character of these. */
static bool is_unfinished_character(const char *s, size_t len)
{
	const uint8_t lead = (uint8_t)s[0];
	const size_t need = lead > 0xf4 ? 0 : lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc2 ? 2 : 0;

	if (len >= need)
		return false;
	for (size_t i = 1; i < len; i++)
		if (((uint8_t)s[i] & 0xc0) != 0x80)
			return false;
	return true;
}

static struct buf with_held(struct output_reader *r, const char *data, size_t len)
{
	struct buf all = { 0 };

	buf_add(&all, r->held, r->held_len);
	buf_add(&all, data, len);
	r->held_len = 0;
	return all;
}

static void hold(struct output_reader *r, const char *data, size_t len)
{
	memcpy(r->held, data, len);
	r->held_len = len;
}

void output_utf8(struct output_reader *r, const char *data, size_t len, struct buf *out)
{
	AUTO_BUF struct buf all = with_held(r, data, len);

	for (size_t at = 0; at < all.len;) {
		uint32_t code;
		size_t n = utf8_next(all.data + at, all.len - at, &code);

		if (n) {
			buf_add(out, all.data + at, n);
		} else if (is_unfinished_character(all.data + at, all.len - at)) {
			hold(r, all.data + at, all.len - at);
			return;
		} else {
			buf_puts(out, "\ufffd");
		}
		at += n ? n : 1;
	}
}

enum { UNFINISHED = -1 };

/* The length of the sequence at s, if it is of a sort that carries no text; else 0 or UNFINISHED. Titles and
 * links are not among those, since leaving them out would let a run hide words from its trace. */
static int sequence_length(const char *s, size_t len)
{
	if (s[0] != '\033')
		return 0;
	if (len < 2)
		return UNFINISHED;
	if (s[1] == '(') /* a character set, as in terminfo's reset of the colours */
		return len < 3 ? UNFINISHED : s[2] == 'B' ? 3 : 0;
	if (s[1] != '[')
		return s[1] && strchr("78=>", s[1]) ? 2 : 0;
	for (int i = 2; i < OUTPUT_HELD_MAX; i++) {
		if ((size_t)i == len)
			return UNFINISHED;
		if (s[i] < 0x20 || s[i] > 0x3f)
			return s[i] >= 0x40 && s[i] <= 0x7e ? i + 1 : 0;
	}
	return 0;
}

static void add_plain(struct output_reader *r, const char *s, size_t len, struct buf *out)
{
	if (*s == '\r') {
		r->returned = r->mid_line;
		return;
	}
	if (r->returned && *s != '\n')
		buf_putc(out, '\n');
	text_clean(out, s, len, TEXT_KEEP_LINES);
	r->returned = false;
	r->mid_line = *s != '\n';
}

void output_plain(struct output_reader *r, const char *data, size_t len, struct buf *out)
{
	AUTO_BUF struct buf all = with_held(r, data, len);

	for (size_t at = 0; at < all.len;) {
		const char *s = all.data + at;
		const int sequence = sequence_length(s, all.len - at);
		uint32_t code;
		size_t n;

		if (sequence == UNFINISHED || is_unfinished_character(s, all.len - at)) {
			hold(r, s, all.len - at);
			return;
		}
		n = sequence ? (size_t)sequence : utf8_next(s, all.len - at, &code);
		n += !n;
		if (!sequence)
			add_plain(r, s, n, out);
		at += n;
	}
}

void output_plain_end(struct output_reader *r, struct buf *out)
{
	if (r->held_len)
		add_plain(r, r->held, r->held_len, out);
	r->held_len = 0;
}

#include "agent/replay_text.h"

#include <ctype.h>

#include "base/text.h"

enum { ID_MIN = 7, ID_MAX = 40, EPOCH_DIGITS = 10, SHOWN_BEFORE = 80, SHOWN_MAX = 240 };

/* In a shape, 9 is a digit, # is a number, x is a hexadecimal digit, * is a name, _ is spaces, W is a weekday
 * and M a month. The first that fits counts. */
static const char *const shapes[] = {
	"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx",
	"9999-99-99T99:99:#Z",
	"9999-99-99T99:99:#",
	"9999-99-99",
	"W_M_#_99:99:99_9999",
	"W_M_#_99:99:99_*_9999",
	"W,_#_M_9999",
	"M_#_99:99",
	"99:99:#",
	"9:99:#",
	"99:99",
	"#m#s",
	"/tmp/*",
	"tmp.*",
};
static const char *const units[] = { "ns",  "us",   "\u00b5s", "ms",      "s",
				     "sec", "secs", "second",  "seconds", "milliseconds" };
/* What follows one of these is an id or a duration, whatever it looks like. */
static const char *const labels[] = { "ID: ",
				      "ID ",
				      "PID: ",
				      "PID ",
				      "PGID: ",
				      "pid ",
				      "pid=",
				      "pid: ",
				      "duration_ms: ",
				      "duration_ms ",
				      "\"duration_seconds\":" };

static bool is_word(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

static size_t span(const char *s, const char *end, const char *set)
{
	size_t n = 0;

	while (s + n < end && s[n] && strchr(set, s[n]))
		n++;
	return n;
}

static size_t number_at(const char *s, const char *end)
{
	const size_t n = span(s, end, "0123456789");
	const size_t fraction = n && s + n < end && s[n] == '.' ? span(s + n + 1, end, "0123456789") : 0;

	return fraction ? n + 1 + fraction : n;
}

static size_t name_at(const char *s, const char *end)
{
	size_t n = 0;

	while (s + n < end && (is_word(s[n]) || s[n] == '.' || s[n] == '-'))
		n++;
	return n;
}

static size_t three_letters_at(const char *s, const char *end, const char *names)
{
	for (; end - s >= 3 && *names; names += 3)
		if (memcmp(s, names, 3) == 0)
			return 3;
	return 0;
}

static size_t part_at(const char *s, const char *end, char part)
{
	switch (part) {
	case '9':
		return isdigit((unsigned char)*s) != 0;
	case 'x':
		return isxdigit((unsigned char)*s) != 0;
	case '#':
		return number_at(s, end);
	case '*':
		return name_at(s, end);
	case '_':
		return span(s, end, " ");
	case 'W':
		return three_letters_at(s, end, "MonTueWedThuFriSatSun");
	case 'M':
		return three_letters_at(s, end, "JanFebMarAprMayJunJulAugSepOctNovDec");
	default:
		return *s == part;
	}
}

static bool ends_word(const char *s, const char *end)
{
	return s == end || !is_word(*s);
}

static size_t shape_at(const char *s, const char *end, const char *shape)
{
	const char *at = s;

	for (; *shape; shape++) {
		const size_t n = at < end ? part_at(at, end, *shape) : 0;

		if (!n)
			return 0;
		at += n;
	}
	return ends_word(at, end) ? (size_t)(at - s) : 0;
}

static size_t duration_at(const char *s, const char *end)
{
	size_t n = number_at(s, end);

	n += n && s + n < end && s[n] == ' ';
	for (size_t i = 0; n && i < COUNT(units); i++) {
		const size_t len = strlen(units[i]);

		if ((size_t)(end - s) >= n + len && memcmp(s + n, units[i], len) == 0 &&
		    ends_word(s + n + len, end))
			return n + len;
	}
	return 0;
}

/* A commit's id or the like, or a time since 1970. A longer checksum stands for content, and counts. */
static size_t id_at(const char *s, const char *end)
{
	const size_t n = span(s, end, "0123456789abcdef"), digits = span(s, end, "0123456789");

	if (!ends_word(s + n, end))
		return 0;
	if (digits == n)
		return n >= EPOCH_DIGITS && (n - EPOCH_DIGITS) % 3 == 0 && *s == '1' ? number_at(s, end) : 0;
	return n >= ID_MIN && n <= ID_MAX ? n : 0;
}

static size_t passing_at(const char *start, const char *s, const char *end)
{
	size_t n = 0;

	for (size_t i = 0; !n && i < COUNT(shapes); i++)
		n = shape_at(s, end, shapes[i]);
	n = n ? n : duration_at(s, end);
	n = n ? n : id_at(s, end);
	for (size_t i = 0; !n && i < COUNT(labels); i++) {
		const size_t len = strlen(labels[i]);

		if ((size_t)(s - start) >= len && memcmp(s - len, labels[i], len) == 0)
			n = name_at(s, end);
	}
	return n;
}

/* Appends the text with one mark for each id, date, time, duration and temporary name. Lines stay lines. */
static void replay_steady(const char *text, size_t len, struct buf *out)
{
	for (const char *s = text, *end = text + len; s < end;) {
		size_t n = is_word(*s) || *s == '/' ? passing_at(text, s, end) : 0;

		if (n) {
			buf_putc(out, '\032');
		} else {
			for (n = 1; is_word(*s) && !ends_word(s + n, end);)
				n++;
			buf_add(out, s, n);
		}
		s += n;
	}
}

static size_t line_length(const char *s, size_t len)
{
	const char *end = memchr(s, '\n', len);

	return end ? (size_t)(end - s) + 1 : len;
}

static size_t common_length(const char *a, size_t a_len, const char *b, size_t b_len)
{
	size_t n = 0;

	while (n < a_len && n < b_len && a[n] == b[n])
		n++;
	return n;
}

static char *piece_of(const char *line, size_t len, size_t around)
{
	const size_t skip = min_size(around > SHOWN_BEFORE ? around - SHOWN_BEFORE : 0, len);

	len -= len > skip && line[len - 1] == '\n';
	return xstrndup(line + skip, min_size(len - skip, SHOWN_MAX));
}

bool replay_texts_differ(const char *was, size_t was_len, const char *now, size_t now_len,
			 struct text_difference *out)
{
	for (size_t line = 1; was_len || now_len; line++) {
		const size_t a = line_length(was, was_len), b = line_length(now, now_len);
		AUTO_BUF struct buf old = { 0 }, new = { 0 };
		size_t common;

		if (a != b || memcmp(was, now, a) != 0) {
			replay_steady(was, a, &old);
			replay_steady(now, b, &new);
		}
		common = common_length(buf_str(&old), old.len, buf_str(&new), new.len);
		if (common < old.len || common < new.len) {
			*out = (struct text_difference){ line, piece_of(was, a, common),
							 piece_of(now, b, common) };
			return true;
		}
		was += a;
		was_len -= a;
		now += b;
		now_len -= b;
	}
	return false;
}

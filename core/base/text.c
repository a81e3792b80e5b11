#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <wctype.h>

bool text_ends(const char *s, const char *suffix)
{
	size_t len = strlen(s), tail = strlen(suffix);

	return len >= tail && strcmp(s + len - tail, suffix) == 0;
}

bool text_among(const char *s, const char *const *choices)
{
	while (*choices && !text_is(s, *choices))
		choices++;
	return *choices;
}

bool text_made_of(const char *s, const char *letters)
{
	return *s && !s[strspn(s, letters)];
}

size_t utf8_next(const char *s, size_t len, uint32_t *code)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const uint8_t *b = (const uint8_t *)s;
	size_t need;

	*code = len ? b[0] : 0;
	if (*code < 0x80)
		return len ? 1 : 0;
	need = b[0] >= 0xf8 ? 0 : b[0] >= 0xf0 ? 4 : b[0] >= 0xe0 ? 3 : b[0] >= 0xc0 ? 2 : 0;
	if (!need || need > len)
		return 0;
	*code &= 0x7fU >> need;
	for (size_t i = 1; i < need; i++) {
		if ((b[i] & 0xc0) != 0x80)
			return 0;
		*code = *code << 6 | (b[i] & 0x3fU);
	}
	return *code < least[need] || *code > 0x10ffff || (*code >= 0xd800 && *code < 0xe000) ? 0 : need;
}

bool utf8_valid(const char *s, size_t len)
{
	for (size_t at = 0; at < len;) {
		uint32_t code;
		size_t n = utf8_next(s + at, len - at, &code);

		if (!n)
			return false;
		at += n;
	}
	return true;
}

void utf8_add(struct buf *out, uint32_t code)
{
	static const uint32_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
	unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;

	buf_putc(out, (char)(leads[more] | code >> 6 * more));
	while (more--)
		buf_putc(out, (char)(0x80 | (code >> 6 * more & 0x3f)));
}

void utf8_from_utf16(struct buf *out, const void *data, size_t len, bool big_endian)
{
	const uint8_t *b = data;
	const size_t high = !big_endian, low = big_endian;

	for (size_t i = 0; i + 1 < len; i += 2) {
		uint32_t code = (uint32_t)b[i + high] << 8 | b[i + low];
		const uint32_t next = i + 3 < len ? (uint32_t)b[i + 2 + high] << 8 | b[i + 2 + low] : 0;

		if ((code & 0xfc00) == 0xd800 && (next & 0xfc00) == 0xdc00) {
			code = 0x10000 + ((code & 0x3ff) << 10 | (next & 0x3ff));
			i += 2;
		}
		utf8_add(out, code);
	}
}

static wint_t next_folded(const char **text)
{
	uint32_t code;
	size_t n = utf8_next(*text, strnlen(*text, 4), &code);

	*text += n ? n : 1;
	return towlower(code);
}

const char *text_find(const char *text, const char *wanted, size_t *len)
{
	size_t ascii = 0;

	while (wanted[ascii] && !(wanted[ascii] & 0x80))
		ascii++;
	if (len)
		*len = ascii;
	if (!wanted[ascii])
		return strcasestr(text, wanted);
	for (; *text; next_folded(&text)) {
		const char *t = text, *w = wanted;
		bool same = true;

		while (same && *w)
			same = *t && next_folded(&t) == next_folded(&w);
		if (same && len)
			*len = (size_t)(t - text);
		if (same)
			return text;
	}
	return NULL;
}

bool text_is_control(uint32_t c)
{
	return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
	       (c >= 0x2066 && c <= 0x2069);
}

void text_clean(struct buf *out, const char *data, size_t len, enum text_lines lines)
{
	for (size_t at = 0; at < len;) {
		uint32_t c;
		size_t n = utf8_next(data + at, len - at, &c);

		if (!n)
			buf_printf(out, "\\x%02x", (uint8_t)data[at]);
		else if (!text_is_control(c) || (lines == TEXT_KEEP_LINES && (c == '\n' || c == '\t')))
			buf_add(out, data + at, n);
		else if (c == '\n' || c == '\t' || c == '\r')
			buf_puts(out, c == '\n' ? "\\n" : c == '\t' ? "\\t" : "\\r");
		else if (c < 0x80)
			buf_printf(out, "\\x%02x", c);
		else
			buf_printf(out, "\\u%04x", c);
		at += n ? n : 1;
	}
}

char *text_shown(const char *s)
{
	struct buf out = { 0 };

	text_clean(&out, s, strlen(s), TEXT_ONE_LINE);
	return buf_take(&out);
}

char *text_command(const char *const *argv)
{
	static const char bare[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%";
	AUTO_BUF struct buf line = { 0 };

	for (size_t i = 0; argv[i]; i++) {
		const char *word = argv[i];

		if (i)
			buf_putc(&line, ' ');
		if (*word && !word[strspn(word, bare)]) {
			buf_puts(&line, word);
			continue;
		}
		buf_putc(&line, '\'');
		for (; *word; word++)
			buf_add(&line, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
		buf_putc(&line, '\'');
	}
	return text_shown(buf_str(&line));
}

void text_hex(const void *data, size_t len, char *out)
{
	const uint8_t *b = data;

	for (size_t i = 0; i < len; i++) {
		*out++ = "0123456789abcdef"[b[i] >> 4];
		*out++ = "0123456789abcdef"[b[i] & 15];
	}
	*out = '\0';
}

void random_bytes(void *data, size_t len)
{
	for (char *at = data; len;) {
		ssize_t n = getrandom(at, len, 0);

		if (n < 0 && errno != EINTR)
			abort();
		at += n > 0 ? n : 0;
		len -= n > 0 ? (size_t)n : 0;
	}
}

bool parse_count(const char *s, uint64_t max, uint64_t *out)
{
	*out = 0;
	if (!*s || s[strspn(s, "0123456789")])
		return false;
	errno = 0;
	*out = strtoull(s, NULL, 10);
	return errno == 0 && *out <= max;
}

/* Digits with an optional fraction, whatever the locale. Returns what follows, or NULL. */
static const char *read_number(const char *s, double *value)
{
	double scale = 1;

	*value = 0;
	if (!isdigit((unsigned char)*s))
		return NULL;
	for (; isdigit((unsigned char)*s); s++)
		*value = *value * 10 + (*s - '0');
	if (*s == '.' && isdigit((unsigned char)s[1]))
		for (s++; isdigit((unsigned char)*s); s++)
			*value += (*s - '0') * (scale /= 10);
	return s + (*s == ' ' && isalpha((unsigned char)s[1]));
}

bool parse_size(const char *s, uint64_t *bytes)
{
	static const char units[] = "kmgt";
	const char *unit;
	double value;

	*bytes = 0;
	s = read_number(s, &value);
	if (!s)
		return false;
	unit = *s ? strchr(units, tolower((unsigned char)*s)) : NULL;
	if (unit) {
		value *= (double)(1ULL << (10 * (unit - units + 1)));
		s += 1 + (tolower((unsigned char)s[1]) == 'i');
	}
	s += tolower((unsigned char)*s) == 'b';
	if (*s || value > 0x1p60)
		return false;
	*bytes = (uint64_t)value;
	return true;
}

bool parse_duration(const char *s, int64_t *ms)
{
	static const struct {
		const char *name;
		double ms;
	} units[] = {
		{ "ms", 1 }, { "min", 6e4 }, { "s", 1e3 }, { "m", 6e4 }, { "h", 36e5 }, { "d", 864e5 }
	};
	double total = 0;

	*ms = 0;
	for (bool first = true; first || *s; first = false) {
		double value, scale = 0;

		s = read_number(s, &value);
		if (!s)
			return false;
		if (first && !*s)
			scale = 1e3;
		for (size_t i = 0; scale == 0 && i < COUNT(units); i++)
			if (text_after(s, units[i].name)) {
				s += strlen(units[i].name);
				scale = units[i].ms;
			}
		if (scale == 0)
			return false;
		total += value * scale;
	}
	if (total > 0x1p42)
		return false;
	*ms = (int64_t)(total + 0.5);
	return true;
}

struct short_text text_size(uint64_t bytes)
{
	static const char *const units[] = { "B", "kB", "MB", "GB", "TB", "PB", "EB" };
	struct short_text out;
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1024; unit++)
		value /= 1024;
	snprintf(out.s, sizeof(out.s), "%.*f %s", value < 10 && value != (double)(int)value, value,
		 units[unit]);
	return out;
}

struct short_text text_duration(int64_t ms)
{
	struct short_text out;
	int64_t s = ms / 1000;

	if (ms < 1000)
		snprintf(out.s, sizeof(out.s), "%" PRId64 "ms", ms);
	else if (s < 60 && ms % 1000 < 100)
		snprintf(out.s, sizeof(out.s), "%" PRId64 "s", s);
	else if (s < 60)
		snprintf(out.s, sizeof(out.s), "%" PRId64 ".%" PRId64 "s", s, ms % 1000 / 100);
	else if (s < 3600)
		snprintf(out.s, sizeof(out.s), "%" PRId64 "m%02" PRId64 "s", s / 60, s % 60);
	else if (s < 86400)
		snprintf(out.s, sizeof(out.s), "%" PRId64 "h%02" PRId64 "m", s / 3600, s / 60 % 60);
	else
		snprintf(out.s, sizeof(out.s), "%" PRId64 "d%02" PRId64 "h", s / 86400, s / 3600 % 24);
	return out;
}

enum { WORD_MAX = 48 };

/* Edits between two short words, ignoring case; swapping neighbours counts as one. */
static size_t distance(const char *a, size_t n, const char *b, size_t m)
{
	size_t d[WORD_MAX + 1][WORD_MAX + 1];

	for (size_t i = 0; i <= n; i++)
		for (size_t j = 0; j <= m; j++) {
			if (!i || !j) {
				d[i][j] = i + j;
				continue;
			}
			d[i][j] = min_size(min_size(d[i - 1][j], d[i][j - 1]) + 1,
					   d[i - 1][j - 1] + (strncasecmp(a + i - 1, b + j - 1, 1) != 0));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				d[i][j] = min_size(d[i][j], d[i - 2][j - 2] + 1);
		}
	return d[n][m];
}

const char *text_nearest(const char *word, const char *const *choices)
{
	size_t len = strlen(word), best = len < 5 ? 2 : 3;
	const char *found = NULL;

	for (; len <= WORD_MAX && *choices; choices++) {
		size_t other = strlen(*choices);
		size_t d = other <= WORD_MAX ? distance(word, len, *choices, other) : best;

		if (len >= 3 && text_after(*choices, word))
			d = min_size(d, 1);
		if (d < best) {
			best = d;
			found = *choices;
		}
	}
	return found;
}

bool glob_covers(const char *pattern, const char *path)
{
	AUTO_STRV struct strv want = { 0 }, have = { 0 };
	size_t w = 0, h = 0, retry_w = 0, retry_h = 0;
	bool anchored = pattern[0] == '/' || text_after(pattern, "./"), can_retry;

	pattern += text_after(pattern, "./") ? 2 : 0;
	strv_split(&want, pattern, strlen(pattern), '/');
	strv_split(&have, path, strlen(path), '/');
	can_retry = !anchored && want.n == 1;
	while (w < want.n) {
		if (text_is(want.v[w], "**")) {
			can_retry = true;
			retry_w = ++w;
			retry_h = h;
		} else if (h < have.n && fnmatch(want.v[w], have.v[h], 0) == 0) {
			w++;
			h++;
		} else if (can_retry && retry_h < have.n) {
			w = retry_w;
			h = ++retry_h;
		} else {
			return false;
		}
	}
	return want.n > 0;
}

bool globs_cover(const struct strv *patterns, const char *path)
{
	for (size_t i = 0; i < patterns->n; i++)
		if (glob_covers(patterns->v[i], path))
			return true;
	return false;
}

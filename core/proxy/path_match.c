#include "proxy/path_match.h"

#include <ctype.h>

#include "base/text.h"

/* The byte that the escape at s stands for, or -1. */
static int escape_at(const char *s)
{
	if (s[0] != '%' || !isxdigit((unsigned char)s[1]) || !isxdigit((unsigned char)s[2]))
		return -1;
	return (int)strtol((const char[]){ s[1], s[2], '\0' }, NULL, 16);
}

/* Each step below rewrites a path in place, and never makes it longer. */

static void decode_except(char *path, const char *kept)
{
	char *to = path;

	for (const char *from = path; *from;) {
		int byte = escape_at(from);

		if (byte > 0 && !strchr(kept, byte)) {
			*to++ = (char)byte;
			from += 3;
		} else {
			*to++ = *from++;
		}
	}
	*to = '\0';
}

static void decode_all(char *path)
{
	decode_except(path, "");
}

static void decode_but_slashes(char *path)
{
	decode_except(path, "/");
}

static void decode_but_marks(char *path)
{
	decode_except(path, "/\\;%?#");
}

static void cut_at_mark(char *path)
{
	path[strcspn(path, "?#")] = '\0';
}

static void cut_at_nul(char *path)
{
	char *nul = strstr(path, "%00");

	if (nul)
		*nul = '\0';
}

static void turn_backslashes(char *path)
{
	while ((path = strchr(path, '\\')))
		*path = '/';
}

static void cut_at_parameter(char *path)
{
	path[strcspn(path, ";")] = '\0';
}

static void drop_parameters(char *path)
{
	char *to = path;

	for (const char *from = path; *from;) {
		if (*from == ';')
			from += strcspn(from, "/");
		else
			*to++ = *from++;
	}
	*to = '\0';
}

/* URL parsers that follow browsers do this. */
static void drop_line_breaks(char *path)
{
	char *to = path;

	for (const char *from = path; *from; from++)
		if (*from != '\t' && *from != '\r' && *from != '\n')
			*to++ = *from;
	*to = '\0';
}

static void merge_slashes(char *path)
{
	char *to = path;

	for (const char *from = path; *from; from++)
		if (from[0] != '/' || from[1] != '/')
			*to++ = *from;
	*to = '\0';
}

static void resolve_dots(char *path)
{
	char *to = path;

	for (const char *from = path; *from;) {
		size_t len = 1 + strcspn(from + 1, "/");
		bool up = len == 3 && text_after(from, "/.."), here = len == 2 && from[1] == '.';

		if (up) {
			char *parent = memrchr(path, '/', (size_t)(to - path));

			to = parent ? parent : path;
		} else if (!here) {
			memmove(to, from, len);
			to += len;
		}
		from += len;
		if ((up || here) && !*from)
			*to++ = '/';
	}
	*to = '\0';
}

static void (*const steps[])(char *path) = {
	decode_all,       decode_but_slashes, decode_but_marks, cut_at_mark,   cut_at_nul,   turn_backslashes,
	cut_at_parameter, drop_parameters,    drop_line_breaks, merge_slashes, resolve_dots,
};

/* The form in which paths are compared: an escape stays only where it changes the meaning, and `*` is one. */
static void add_comparable(struct buf *out, const char *path)
{
	while (*path) {
		int byte = escape_at(path);

		if (*path == '*')
			buf_puts(out, "%2A");
		else if (byte >= 0 && (!byte || strchr("/\\;%?#*", byte)))
			buf_printf(out, "%%%02X", (unsigned)byte);
		else
			buf_putc(out, (char)(byte < 0 ? *path : byte));
		path += byte < 0 ? 1 : 3;
	}
}

/* Some servers take %u002e, or UTF-8 that is longer than it need be, for a dot or a slash. */
static bool has_odd_encoding(const char *path)
{
	return strpbrk(path, "\xc0\xc1") || strstr(path, "\xe0\x80") || strstr(path, "\xf0\x80") ||
	       strcasestr(path, "%u00");
}

void readings_find(const char *sent, struct readings *out)
{
	size_t len = strcspn(sent, "?");
	AUTO_STRV struct strv found = { 0 };

	*out = (struct readings){ .unclear = len > PATH_BYTES_MAX || (len && *sent != '/') };
	if (out->unclear)
		return;
	strv_own(&found, len ? xstrndup(sent, len) : xstrdup("/"));
	for (size_t i = 0; i < found.n; i++) {
		struct buf comparable = { 0 };

		if (found.n > PATH_READINGS_MAX || has_odd_encoding(found.v[i])) {
			out->unclear = true;
			return;
		}
		for (size_t s = 0; s < COUNT(steps); s++) {
			AUTO_FREE char *next = xstrdup(found.v[i]);

			steps[s](next);
			if (!strv_has(&found, next))
				strv_own(&found, TAKE(next));
		}
		add_comparable(&comparable, found.v[i]);
		strv_own(&out->paths, buf_take(&comparable));
	}
}

void readings_free(struct readings *r)
{
	strv_free(&r->paths);
}

static void add_pattern(const char *written, bool decoded, struct strv *out)
{
	AUTO_FREE char *copy = xstrdup(written);
	AUTO_BUF struct buf pattern = { 0 };

	for (char *rest = copy, *piece; (piece = strsep(&rest, "*"));) {
		if (decoded)
			decode_all(piece);
		add_comparable(&pattern, piece);
		if (rest)
			buf_putc(&pattern, '*');
	}
	if (!strv_has(out, buf_str(&pattern)))
		strv_add(out, buf_str(&pattern));
}

/* Whoever writes %2F in a rule means that path, however the server reads it. */
void path_patterns(const char *written, struct strv *out)
{
	add_pattern(written, false, out);
	add_pattern(written, true, out);
}

bool wildcard_matches(const char *pattern, const char *text)
{
	const char *end = text + strlen(text);
	size_t len = strcspn(pattern, "*");

	if (!pattern[len])
		return text_is(pattern, text);
	if (strncmp(pattern, text, len) != 0)
		return false;
	for (;;) {
		text += len;
		pattern += len + 1;
		len = strcspn(pattern, "*");
		if (!pattern[len])
			return text_ends(text, pattern);
		text = memmem(text, (size_t)(end - text), pattern, len);
		if (!text)
			return false;
	}
}

bool path_surely_matches(const struct strv *patterns, const struct readings *r)
{
	for (size_t i = 0; i < r->paths.n; i++) {
		bool matched = false;

		for (size_t p = 0; p < patterns->n && !matched; p++)
			matched = wildcard_matches(patterns->v[p], r->paths.v[i]);
		if (!matched)
			return false;
	}
	return !r->unclear;
}

static char *lowered(const char *text, const char *suffix)
{
	char *copy = xformat("%s%s", text, suffix);

	for (char *c = copy; *c; c++)
		if (*c >= 'A' && *c <= 'Z')
			*c += 'a' - 'A';
	return copy;
}

static bool loosely_matches(const char *written, const char *reading)
{
	AUTO_FREE char *pattern = lowered(written, "");
	AUTO_FREE char *path = lowered(reading, text_ends(reading, "/") ? "" : "/");

	if (wildcard_matches(pattern, path))
		return true;
	path[strlen(path) - 1] = '\0';
	return wildcard_matches(pattern, path);
}

bool path_may_match(const struct strv *patterns, const struct readings *r)
{
	for (size_t i = 0; i < r->paths.n; i++)
		for (size_t p = 0; p < patterns->n; p++)
			if (loosely_matches(patterns->v[p], r->paths.v[i]))
				return true;
	return r->unclear;
}

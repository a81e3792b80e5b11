/* text.h: text for people and from people. */
#pragma once

#include <string.h>

#include "base/buf.h"

static inline bool text_is(const char *a, const char *b)
{
	return a && b && strcmp(a, b) == 0;
}

/* What follows prefix in s, or NULL. */
static inline const char *text_after(const char *s, const char *prefix)
{
	size_t len = strlen(prefix);

	return strncmp(s, prefix, len) == 0 ? s + len : NULL;
}

bool text_ends(const char *s, const char *suffix);
bool text_among(const char *s, const char *const *choices); /* which end with NULL */
bool text_made_of(const char *s, const char *letters); /* and not empty */
#define PLURAL(count) ((count) == 1 ? "" : "s")

/* The first match in either case, or NULL. *len, unless NULL, becomes its length. Letters beyond ASCII have
 * a case only in a process that has set a locale, as the dashboard does. */
const char *text_find(const char *text, const char *wanted, size_t *len);

/* The length of the well-formed UTF-8 character at s, or 0. */
size_t utf8_next(const char *s, size_t len, uint32_t *code);
bool utf8_valid(const char *s, size_t len);
void utf8_add(struct buf *out, uint32_t code);
/* Half a pair becomes a character of its own, and an odd last byte is dropped. */
void utf8_from_utf16(struct buf *out, const void *data, size_t len, bool big_endian);

/* Whether a terminal may obey this character, or reorder text because of it. */
bool text_is_control(uint32_t c);

enum text_lines { TEXT_ONE_LINE, TEXT_KEEP_LINES };
/* Appends hostile bytes in a form that a terminal shows and does not obey: control characters, direction
 * overrides and broken UTF-8 become escapes such as \x1b. TEXT_KEEP_LINES lets newline and tab through. */
void text_clean(struct buf *out, const char *data, size_t len, enum text_lines lines);
char *text_shown(const char *s) NEVER_NULL; /* text_clean() of one line */
/* Words as one would type them in a shell. For showing only. */
char *text_command(const char *const *argv) NEVER_NULL;

void text_hex(const void *data, size_t len, char *out); /* out holds 2 * len + 1 */
void random_bytes(void *data, size_t len);

bool parse_count(const char *s, uint64_t max, uint64_t *out); /* decimal digits alone */
/* "512M", "1.5G", "2GiB", "8gb": powers of 1024. A bare number is bytes. */
bool parse_size(const char *s, uint64_t *bytes);
/* "90s", "1.5m", "1h30m", "250ms", "2d". A bare number is seconds. */
bool parse_duration(const char *s, int64_t *ms);

struct short_text {
	char s[32];
};
struct short_text text_size(uint64_t bytes); /* "1.5 GB" */
struct short_text text_duration(int64_t ms); /* "3.1s", "2m05s" */

/* The choice (from a NULL-terminated list) that word most likely misspells, or NULL. */
const char *text_nearest(const char *word, const char *const *choices);

/* Whether a pattern in the manner of .gitignore covers a relative path: `*`, `?` and `[...]` stay within
 * one part, `**` spans parts, a pattern with no inner slash matches at any depth, and a pattern that
 * matches a folder covers all that is in it. */
bool glob_covers(const char *pattern, const char *path);
bool globs_cover(const struct strv *patterns, const char *path); /* whether any does */

/* buf.h: a growing run of bytes, and a growing list of strings. Both start as { 0 }. */
#pragma once

#include "base/mem.h"

struct buf {
	char *data; /* NULL until something is added, then always followed by a NUL */
	size_t len, cap;
};

/* Makes room for `more` bytes and returns where they go; buf_grew() then counts them. */
char *buf_room(struct buf *b, size_t more) NEVER_NULL;
void buf_grew(struct buf *b, size_t len);
void buf_add(struct buf *b, const void *data, size_t len);
void buf_puts(struct buf *b, const char *s);
void buf_putc(struct buf *b, char c);
void buf_printf(struct buf *b, const char *fmt, ...) PRINTF_LIKE(2, 3);
void buf_skip(struct buf *b, size_t len); /* removes from the front */
void buf_cut(struct buf *b, size_t len); /* keeps the first len bytes */
void buf_trim(struct buf *b); /* removes trailing white space */
const char *buf_str(const struct buf *b) NEVER_NULL;
char *buf_take(struct buf *b) NEVER_NULL; /* the caller frees; b is empty again */
void buf_free(struct buf *b);
#define AUTO_BUF __attribute__((cleanup(buf_free)))

struct strv {
	char **v; /* NULL until something is added, then NULL-terminated */
	size_t n, cap;
};

void strv_own(struct strv *s, char *item); /* takes over a malloc'd string */
void strv_add(struct strv *s, const char *item);
void strv_addf(struct strv *s, const char *fmt, ...) PRINTF_LIKE(2, 3);
void strv_add_all(struct strv *s, const char *const *items); /* NULL-terminated, or NULL */
#define STRV_ADD(s, ...) strv_add_all(s, ARGV(__VA_ARGS__))
#define ARGV(...) ((const char *const[]){ __VA_ARGS__, NULL })
const char *const *strv_items(const struct strv *s) NEVER_NULL;
bool strv_has(const struct strv *s, const char *item);
void strv_sort(struct strv *s); /* by bytes; drops repeats */
bool strv_sorted_has(const struct strv *s, const char *item); /* after strv_sort() */
char *strv_join(const struct strv *s, const char *between) NEVER_NULL;
/* Adds the non-empty pieces of text, cut at each `at` (which may be NUL). */
void strv_split(struct strv *s, const char *text, size_t len, char at);
/* Sets NAME=value in a list of variables, in place of an earlier one. */
void strv_setenv(struct strv *s, const char *name, const char *value);
void strv_default_env(struct strv *s, const char *name, const char *value); /* unless it is set */
void strv_merge_env(struct strv *s, const struct strv *over); /* strv_setenv() for each */
const char *strv_getenv(const struct strv *s, const char *name);
void strv_free(struct strv *s);
#define AUTO_STRV __attribute__((cleanup(strv_free)))

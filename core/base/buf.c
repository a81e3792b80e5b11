#include "base/buf.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

char *buf_room(struct buf *b, size_t more)
{
	if (more > SIZE_MAX / 4 || b->len > SIZE_MAX / 4)
		abort();
	if (!b->data || b->len + more >= b->cap) {
		b->cap = b->len * 2 > b->len + more + 64 ? b->len * 2 : b->len + more + 64;
		b->data = xresize(b->data, b->cap, 1);
		b->data[b->len] = '\0';
	}
	return b->data + b->len;
}

void buf_grew(struct buf *b, size_t len)
{
	b->len += len;
	b->data[b->len] = '\0';
}

void buf_add(struct buf *b, const void *data, size_t len)
{
	char *to = buf_room(b, len);

	if (len)
		memcpy(to, data, len);
	buf_grew(b, len);
}

void buf_puts(struct buf *b, const char *s)
{
	buf_add(b, s, strlen(s));
}

void buf_putc(struct buf *b, char c)
{
	buf_add(b, &c, 1);
}

void buf_printf(struct buf *b, const char *fmt, ...)
{
	va_list ap;
	char *text;

	va_start(ap, fmt);
	text = xvformat(fmt, ap);
	va_end(ap);
	buf_puts(b, text);
	free(text);
}

void buf_skip(struct buf *b, size_t len)
{
	len = min_size(len, b->len);
	if (!len)
		return;
	b->len -= len;
	memmove(b->data, b->data + len, b->len + 1);
}

void buf_cut(struct buf *b, size_t len)
{
	if (len >= b->len)
		return;
	b->len = len;
	b->data[len] = '\0';
}

void buf_trim(struct buf *b)
{
	while (b->len && isspace((unsigned char)b->data[b->len - 1]))
		buf_cut(b, b->len - 1);
}

const char *buf_str(const struct buf *b)
{
	return b->data ? b->data : "";
}

char *buf_take(struct buf *b)
{
	char *out = b->data ? b->data : xstrdup("");

	*b = (struct buf){ 0 };
	return out;
}

void buf_free(struct buf *b)
{
	free(b->data);
	*b = (struct buf){ 0 };
}

void strv_own(struct strv *s, char *item)
{
	if (!s->v || s->n + 2 > s->cap) {
		s->cap = s->cap ? s->cap * 2 : 8;
		s->v = xresize(s->v, s->cap, sizeof(*s->v));
	}
	s->v[s->n++] = item;
	s->v[s->n] = NULL;
}

void strv_add(struct strv *s, const char *item)
{
	strv_own(s, xstrdup(item));
}

void strv_addf(struct strv *s, const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	strv_own(s, xvformat(fmt, ap));
	va_end(ap);
}

void strv_add_all(struct strv *s, const char *const *items)
{
	for (; items && *items; items++)
		strv_add(s, *items);
}

const char *const *strv_items(const struct strv *s)
{
	static const char *const none[] = { NULL };

	return s->v ? (const char *const *)s->v : none;
}

bool strv_has(const struct strv *s, const char *item)
{
	for (size_t i = 0; i < s->n; i++)
		if (strcmp(s->v[i], item) == 0)
			return true;
	return false;
}

static int by_bytes(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

void strv_sort(struct strv *s)
{
	size_t kept = 0;

	if (!s->n)
		return;
	qsort(s->v, s->n, sizeof(*s->v), by_bytes);
	for (size_t i = 0; i < s->n; i++) {
		if (kept && strcmp(s->v[kept - 1], s->v[i]) == 0)
			free(s->v[i]);
		else
			s->v[kept++] = s->v[i];
	}
	s->n = kept;
	s->v[kept] = NULL;
}

bool strv_sorted_has(const struct strv *s, const char *item)
{
	return s->n && bsearch((const void *)&item, (const void *)s->v, s->n, sizeof(*s->v), by_bytes);
}

char *strv_join(const struct strv *s, const char *between)
{
	struct buf out = { 0 };

	for (size_t i = 0; i < s->n; i++) {
		if (i)
			buf_puts(&out, between);
		buf_puts(&out, s->v[i]);
	}
	return buf_take(&out);
}

void strv_split(struct strv *s, const char *text, size_t len, char at)
{
	while (len) {
		const char *end = memchr(text, at, len);
		size_t piece = end ? (size_t)(end - text) : len;

		if (piece)
			strv_own(s, xstrndup(text, piece));
		piece = min_size(piece + 1, len);
		text += piece;
		len -= piece;
	}
}

static char **find_variable(const struct strv *s, const char *name)
{
	size_t len = strlen(name);

	for (size_t i = 0; i < s->n; i++)
		if (strncmp(s->v[i], name, len) == 0 && s->v[i][len] == '=')
			return &s->v[i];
	return NULL;
}

void strv_setenv(struct strv *s, const char *name, const char *value)
{
	char **slot = find_variable(s, name);
	char *item = xformat("%s=%s", name, value);

	if (slot) {
		free(*slot);
		*slot = item;
	} else {
		strv_own(s, item);
	}
}

void strv_default_env(struct strv *s, const char *name, const char *value)
{
	if (!strv_getenv(s, name))
		strv_setenv(s, name, value);
}

void strv_merge_env(struct strv *s, const struct strv *over)
{
	for (size_t i = 0; i < over->n; i++) {
		const size_t len = strcspn(over->v[i], "=");
		AUTO_FREE char *name = xstrndup(over->v[i], len);

		if (over->v[i][len])
			strv_setenv(s, name, over->v[i] + len + 1);
	}
}

const char *strv_getenv(const struct strv *s, const char *name)
{
	char **slot = find_variable(s, name);

	return slot ? *slot + strlen(name) + 1 : NULL;
}

void strv_free(struct strv *s)
{
	for (size_t i = 0; i < s->n; i++)
		free(s->v[i]);
	free(s->v);
	*s = (struct strv){ 0 };
}

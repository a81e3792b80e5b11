#include "data/pg_script.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

/* Values are read in the forms in which pg_conn.c has them written. As a replica, the session runs no
 * triggers and checks no foreign keys, so rows may come in any order. */
static const char preamble[] =
	"SET client_encoding = 'UTF8';\n"
	"SET standard_conforming_strings = on;\n"
	"SET search_path = pg_catalog, public;\n"
	"SET DateStyle = 'ISO, YMD'; SET IntervalStyle = postgres; SET TimeZone = 'UTC';\n"
	"SET extra_float_digits = 3; SET bytea_output = hex; SET lc_monetary = 'C';\n"
	"SET xmloption = content; SET array_nulls = on; SET check_function_bodies = off;\n"
	"SET default_transaction_read_only = off; SET statement_timeout = 0;\n"
	"SET client_min_messages = warning; SET session_replication_role = replica;\n";

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static size_t word_length(const char *s)
{
	size_t n = 0;

	while (is_digit(s[n]) || s[n] == '_' || (s[n] & 0x80) ||
	       ((s[n] | 0x20) >= 'a' && (s[n] | 0x20) <= 'z'))
		n++;
	return n;
}

/* Each of these copies the token at s, and returns what follows, or NULL to refuse it. */

static const char *copy_until(struct buf *out, const char *s, size_t mark)
{
	AUTO_FREE char *closing = xstrndup(s, mark);
	const char *end = strstr(s + mark, closing);

	if (!end)
		return NULL;
	buf_add(out, s, (size_t)(end - s) + mark);
	return end + mark;
}

/* What is written ends at the same place whether or not its reader takes backslashes for escapes. */
static const char *copy_string(struct buf *out, const char *s, bool escapes)
{
	const char *end = s + 1;
	bool widen;

	for (; *end != '\'' || end[1] == '\''; end++) {
		const bool pair = *end == '\'' || (escapes && *end == '\\');

		if (!*end || (pair && *end == '\\' && (!end[1] || end[1] == '\'')))
			return NULL;
		end += pair;
	}
	widen = !escapes && memchr(s, '\\', (size_t)(end - s));
	if (widen)
		buf_puts(out, " E");
	for (; s <= end; s++) {
		if (widen && *s == '\\')
			buf_putc(out, '\\');
		buf_putc(out, *s);
	}
	return s;
}

static const char *copy_word(struct buf *out, const char *s, size_t len)
{
	buf_add(out, s, len);
	if (len == 1 && (*s | 0x20) == 'e' && s[1] == '\'')
		return copy_string(out, s + 1, true);
	return s[len] == '$' ? NULL : s + len;
}

static const char *copy_token(struct buf *out, const char *s)
{
	size_t len = word_length(s);

	if (len)
		return copy_word(out, s, len);
	if (*s == '\'')
		return copy_string(out, s, false);
	if (*s == '"')
		return copy_until(out, s, 1);
	if (*s == '$' && !is_digit(s[1])) {
		len = word_length(s + 1);
		return s[len + 1] == '$' ? copy_until(out, s, len + 2) : NULL;
	}
	/* The server writes no comments outside a function's body. */
	if (*s == '\\' || text_after(s, "--") || text_after(s, "/*"))
		return NULL;
	len = text_after(s, "::") ? 2 : 1;
	buf_add(out, s, len);
	if (*s == ':' && len == 1)
		buf_putc(out, ' ');
	return s + len;
}

bool pg_put_sql(struct buf *out, const char *sql)
{
	while (sql && *sql)
		sql = copy_token(out, sql);
	return sql != NULL;
}

void pg_put_value(struct buf *out, struct datum value)
{
	const size_t start = out->len;
	bool escapes = false;

	if (!value.data) {
		buf_puts(out, "NULL");
		return;
	}
	buf_puts(out, "E'");
	for (size_t at = 0, n; at < value.len; at += n ? n : 1) {
		const char *s = value.data + at;
		uint32_t code = 0;

		n = utf8_next(s, value.len - at, &code);
		escapes |= !n || text_is_control(code) || *s == '\\';
		if (n > 1 && text_is_control(code))
			buf_printf(out, "\\U%08x", code);
		else if (*s == '\n')
			buf_puts(out, "\\n");
		else if (!n || text_is_control(code))
			buf_printf(out, "\\x%02x", (uint8_t)*s);
		else if (*s == '\\' || *s == '\'')
			buf_add(out, (char[]){ *s, *s }, 2);
		else
			buf_add(out, s, n);
	}
	buf_putc(out, '\'');
	if (!escapes) {
		memmove(out->data + start, out->data + start + 1, out->len - start - 1);
		buf_cut(out, out->len - 1);
	}
}

void pg_put_connect(struct buf *out, const char *database)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789_";

	buf_puts(out, "\\connect ");
	if (database[strspn(database, plain)])
		buf_puts(out, "-reuse-previous=on postgresql:///");
	for (const char *at = database; *at; at++) {
		if (strchr(plain, *at))
			buf_putc(out, *at);
		else
			buf_printf(out, "%%%02x", (uint8_t)*at);
	}
	buf_putc(out, '\n');
}

bool pg_script_wanted(const struct pg_script *s)
{
	return !s->spoiled && changes_wants_script(s->out);
}

void pg_script_spoil(struct pg_script *s, const char *fmt, ...)
{
	char why[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(why, sizeof(why), fmt, args);
	va_end(args);
	if (!s->spoiled)
		s->spoiled = xstrdup(why);
	buf_free(&s->text);
}

void pg_script_expect(struct pg_script *s, size_t more)
{
	if (s->text.len + more > CHANGES_SCRIPT_MAX)
		pg_script_spoil(s, "it would be longer than %d MB", CHANGES_SCRIPT_MAX >> 20);
}

void pg_script_add(struct pg_script *s, const char *sql)
{
	pg_script_expect(s, strlen(sql));
	if (!*sql || !pg_script_wanted(s))
		return;
	if (pg_put_sql(&s->text, sql))
		buf_puts(&s->text, ";\n");
	else
		pg_script_spoil(s, "psql might misread this statement: %.200s", sql);
}

void pg_script_addf(struct pg_script *s, const char *fmt, ...)
{
	AUTO_FREE char *sql = NULL;
	va_list args;

	va_start(args, fmt);
	sql = xvformat(fmt, args);
	va_end(args);
	pg_script_add(s, sql);
}

void pg_script_submit(struct pg_script *s, const char *database)
{
	AUTO_BUF struct buf head = { 0 };

	if (s->spoiled)
		changes_spoil_script(s->out, s->spoiled);
	if (!s->text.len)
		return;
	buf_puts(&head, "\\set ON_ERROR_STOP on\n");
	if (database)
		pg_put_connect(&head, database);
	buf_puts(&head, preamble);
	changes_script(s->out, head.data, head.len);
	changes_script(s->out, s->text.data, s->text.len);
}

void pg_script_free(struct pg_script *s)
{
	buf_free(&s->text);
	free(TAKE(s->spoiled));
}

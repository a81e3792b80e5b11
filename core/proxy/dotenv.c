#include "proxy/dotenv.h"

#include <ctype.h>

#include "base/text.h"
#include "proxy/encoding.h"
#include "proxy/scan.h"
#include "proxy/secret_value.h"

struct assignment {
	const char *key, *value; /* the value is without its quotes */
	size_t key_len, value_len;
};

static const char *skip_blanks(const char *p, const char *end)
{
	while (p < end && (*p == ' ' || *p == '\t'))
		p++;
	return p;
}

static const char *line_end(const char *p, const char *end)
{
	while (p < end && *p != '\n' && *p != '\r')
		p++;
	return p;
}

static const char *closing_quote(const char *open, const char *end)
{
	for (const char *p = open + 1; p < end; p++) {
		if (*p == *open)
			return p;
		if (*p == '\\' && *open == '"' && p + 1 < end)
			p++;
	}
	return NULL;
}

/* Returns where the value ends. A quote that nothing closes is part of a value of one line. */
static const char *parse_value(const char *p, const char *end, struct assignment *out)
{
	const char *stop = p < end && (*p == '"' || *p == '\'' || *p == '`') ? closing_quote(p, end) : NULL;

	if (stop) {
		out->value = p + 1;
	} else {
		const char *last = line_end(p, end);

		out->value = stop = p;
		while (stop < last && !(*stop == '#' && isblank((unsigned char)stop[-1])))
			stop++;
		while (stop > p && isblank((unsigned char)stop[-1]))
			stop--;
	}
	out->value_len = (size_t)(stop - out->value);
	return stop;
}

/* Reads the line at p, and returns the next. out->key is NULL unless it assigns something. */
static const char *parse_line(const char *p, const char *end, struct assignment *out)
{
	const char *key;
	size_t len;

	*out = (struct assignment){ 0 };
	p = skip_blanks(p, end);
	if (text_after(p, "export ") || text_after(p, "export\t"))
		p = skip_blanks(p + strlen("export"), end);
	key = p;
	len = strspn(key, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-");
	p = skip_blanks(key + len, end);
	if (len && (*p == '=' || text_after(p, ": "))) {
		out->key = key;
		out->key_len = len;
		p = parse_value(skip_blanks(p + 1, end), end, out);
	}
	p = line_end(p, end);
	return p < end ? p + 1 : end;
}

static const char *first_line(const struct buf *text)
{
	return text_after(buf_str(text), "\xef\xbb\xbf") ?: buf_str(text);
}

static void replace_text(struct buf *text, struct buf *with)
{
	buf_free(text);
	*text = *with;
}

static char *placeholder_for(const struct dotenv_secret *s, const char *value)
{
	return s->placeholder ? xstrdup(s->placeholder) : secret_placeholder(s->name, value);
}

/* A value and what stands for it. */
struct swaps {
	struct strv values, placeholders;
};

static void swaps_add(struct swaps *swaps, const char *value, const char *placeholder)
{
	enum { FORMS_MAX = 1024 };

	if (strlen(value) >= SECRET_VALUE_MIN && strlen(value) <= SECRET_VALUE_MAX &&
	    swaps->values.n < FORMS_MAX && !strstr(value, PLACEHOLDER_MARK))
		encode_forms(&swaps->values, value);
	while (swaps->placeholders.n < swaps->values.n)
		strv_add(&swaps->placeholders, placeholder);
}

/* What such a key held is a secret too, wherever else the file has it, unless it is a mere word. */
static void replace_by_key(struct buf *text, const struct dotenv_secret *secrets, size_t count,
			   struct swaps *swaps)
{
	enum { WORD_MAX = 11 };
	const char *copied = buf_str(text), *end = copied + text->len;
	struct buf out = { 0 };
	struct assignment a;

	for (const char *p = first_line(text); p < end;) {
		p = parse_line(p, end, &a);
		for (size_t i = 0; i < count && a.value_len; i++) {
			AUTO_FREE char *value = NULL;
			AUTO_FREE char *placeholder = NULL;

			if (strlen(secrets[i].name) != a.key_len ||
			    memcmp(secrets[i].name, a.key, a.key_len) != 0)
				continue;
			value = xstrndup(a.value, a.value_len);
			placeholder = placeholder_for(&secrets[i], value);
			if (a.value_len > WORD_MAX && value[0] != '$')
				swaps_add(swaps, value, placeholder);
			buf_add(&out, copied, (size_t)(a.value - copied));
			buf_puts(&out, placeholder);
			copied = a.value + a.value_len;
			break;
		}
	}
	buf_add(&out, copied, (size_t)(end - copied));
	replace_text(text, &out);
}

/* In one pass, and the longest first, so that one value neither splits another nor is found in a placeholder.
 */
static void replace_by_value(struct buf *text, const struct swaps *swaps)
{
	const char *p = buf_str(text), *end = p + text->len;
	struct buf out = { 0 };

	while (p < end) {
		const char *with = NULL;
		size_t longest = 0;

		for (size_t i = 0; i < swaps->values.n; i++) {
			const char *value = swaps->values.v[i], *own = swaps->placeholders.v[i];

			if (*value == *p && text_after(p, value) && strlen(value) > longest) {
				longest = strlen(value);
				with = own;
			}
			if (*own == *p && text_after(p, own) && strlen(own) > longest) {
				longest = strlen(own);
				with = own;
			}
		}
		if (with)
			buf_puts(&out, with);
		else
			buf_putc(&out, *p);
		p += with ? longest : 1;
	}
	replace_text(text, &out);
}

/* A line of a key in base64 that was pasted without quotes can look like NAME=, or NAME==. */
static bool has_own_value(const struct assignment *a)
{
	return a->key && a->value_len && a->value[0] != '=' && a->key_len <= SECRET_NAME_MAX &&
	       !memmem(a->value, a->value_len, PLACEHOLDER_MARK, strlen(PLACEHOLDER_MARK));
}

static void clean_bytes(struct buf *text, const struct dotenv_secret *secrets, size_t count,
			struct strv *others)
{
	struct swaps swaps = { 0 };
	struct assignment a;

	for (size_t i = 0; i < count; i++) {
		AUTO_FREE char *placeholder =
			secrets[i].value ? placeholder_for(&secrets[i], secrets[i].value) : NULL;

		if (placeholder)
			swaps_add(&swaps, secrets[i].value, placeholder);
	}
	replace_by_key(text, secrets, count, &swaps);
	replace_by_value(text, &swaps);
	strv_free(&swaps.values);
	strv_free(&swaps.placeholders);
	for (const char *p = first_line(text), *end = buf_str(text) + text->len; p < end;) {
		p = parse_line(p, end, &a);
		if (has_own_value(&a))
			strv_own(others, xstrndup(a.key, a.key_len));
	}
	strv_sort(others);
}

static uint32_t unit_at(const char *p, bool big_endian)
{
	return (uint32_t)(unsigned char)p[!big_endian] << 8 | (unsigned char)p[big_endian];
}

/* Each unit becomes a character of its own, half a pair too, so that any text comes back as it was. */
static void narrow(const struct buf *wide, bool big_endian, struct buf *out)
{
	for (size_t at = 0; at + 2 <= wide->len; at += 2)
		utf8_add(out, unit_at(wide->data + at, big_endian));
}

static void widen(const struct buf *text, bool big_endian, struct buf *out)
{
	for (size_t at = 0; at < text->len;) {
		uint32_t unit = (unsigned char)text->data[at++];
		unsigned more = unit < 0xc0 ? 0 : unit < 0xe0 ? 1 : 2;

		if (more)
			unit &= 0x3fU >> more;
		for (; more && at < text->len; more--)
			unit = unit << 6 | ((unsigned char)text->data[at++] & 0x3fU);
		buf_putc(out, (char)(big_endian ? unit >> 8 : unit & 0xff));
		buf_putc(out, (char)(big_endian ? unit & 0xff : unit >> 8));
	}
}

void dotenv_clean(struct buf *text, const struct dotenv_secret *secrets, size_t count, struct strv *others)
{
	bool big_endian = text_after(buf_str(text), "\xfe\xff");
	AUTO_BUF struct buf narrowed = { 0 };

	if (text->len % 2 || (!big_endian && !text_after(buf_str(text), "\xff\xfe"))) {
		clean_bytes(text, secrets, count, others);
		return;
	}
	narrow(text, big_endian, &narrowed);
	clean_bytes(&narrowed, secrets, count, others);
	buf_cut(text, 0);
	widen(&narrowed, big_endian, text);
}

#include "proxy/encoding.h"

#include <ctype.h>
#include <string.h>

/* Shorter pieces of base64 turn up by chance. */
enum { PIECE_MIN = 6 };

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void encode_base64(struct buf *out, const void *data, size_t len)
{
	const unsigned char *bytes = data;

	for (size_t at = 0; at < len; at += 3) {
		size_t have = min_size(len - at, 3);
		uint32_t group = 0;

		for (size_t i = 0; i < 3; i++)
			group = group << 8 | (i < have ? bytes[at + i] : 0U);
		for (size_t i = 0; i < 4; i++)
			buf_putc(out, (char)(i <= have ? digits[group >> (18 - 6 * i) & 63] : '='));
	}
}

bool decode_base64(struct buf *out, const char *text, size_t len)
{
	uint32_t group = 0;
	unsigned bits = 0;

	while (len && text[len - 1] == '=')
		len--;
	for (size_t i = 0; i < len; i++) {
		const char *digit = strchr(digits, text[i] == '-' ? '+' : text[i] == '_' ? '/' : text[i]);

		if (!digit || !*digit)
			return false;
		group = (group & 0xff) << 6 | (uint32_t)(digit - digits);
		bits += 6;
		if (bits >= 8) {
			bits -= 8;
			buf_putc(out, (char)(group >> bits & 0xff));
		}
	}
	return bits < 6;
}

static void add_once(struct strv *forms, const char *form)
{
	if (!strv_has(forms, form))
		strv_add(forms, form);
}

/* The digits that depend on the value alone, when `offset` other bytes come before it. */
static void add_base64(struct strv *forms, const char *value, size_t offset)
{
	AUTO_BUF struct buf plain = { 0 };
	AUTO_BUF struct buf coded = { 0 };

	buf_add(&plain, "  ", offset);
	buf_puts(&plain, value);
	encode_base64(&coded, plain.data, plain.len);
	buf_cut(&coded, plain.len * 8 / 6);
	buf_skip(&coded, (offset * 8 + 5) / 6);
	if (coded.len < PIECE_MIN)
		return;
	add_once(forms, coded.data);
	for (char *p = coded.data; *p; p++)
		*p = (char)(*p == '+' ? '-' : *p == '/' ? '_' : *p);
	add_once(forms, coded.data);
}

static void add_percent(struct strv *forms, const char *value, const char *kept, bool upper, bool plus)
{
	AUTO_BUF struct buf form = { 0 };

	for (const unsigned char *p = (const unsigned char *)value; *p; p++)
		if ((*p < 128 && isalnum(*p)) || strchr(kept, *p))
			buf_putc(&form, (char)*p);
		else if (*p == ' ' && plus)
			buf_putc(&form, '+');
		else
			buf_printf(&form, upper ? "%%%02X" : "%%%02x", *p);
	add_once(forms, buf_str(&form));
}

static void add_json(struct strv *forms, const char *value, const char *slashed, const char *numbered)
{
	AUTO_BUF struct buf form = { 0 };

	for (const char *p = value; *p; p++)
		if (strchr(numbered, *p))
			buf_printf(&form, "\\u%04x", (unsigned)*p);
		else
			buf_printf(&form, "%s%c", strchr(slashed, *p) ? "\\" : "", *p);
	add_once(forms, buf_str(&form));
}

void encode_forms(struct strv *forms, const char *value)
{
	add_once(forms, value);
	for (size_t offset = 0; offset < 3; offset++)
		add_base64(forms, value, offset);
	add_percent(forms, value, "-._~", true, false);
	add_percent(forms, value, "-._~", true, true);
	add_percent(forms, value, "-._~", false, false);
	add_percent(forms, value, "-._~/", true, false);
	add_percent(forms, value, "-._~!*'()", true, false);
	add_json(forms, value, "\"\\", "");
	add_json(forms, value, "\"\\/", "");
	add_json(forms, value, "\"\\", "<>&");
}

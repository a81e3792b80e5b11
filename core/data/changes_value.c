#include "data/changes_value.h"

#include "base/text.h"
#include "proxy/encoding.h"

char *changes_name(const char *text, size_t limit)
{
	const size_t len = strnlen(text, limit + 4);
	AUTO_BUF struct buf out = { 0 };
	size_t at = 0;

	while (at < len && at < limit) {
		uint32_t code;
		const size_t n = utf8_next(text + at, len - at, &code);

		if (n)
			buf_add(&out, text + at, n);
		else
			buf_printf(&out, "\\x%02x", (uint8_t)text[at]);
		at += n ? n : 1;
	}
	if (at < len)
		buf_puts(&out, "...");
	return buf_take(&out);
}

struct json_object *changes_value(const char *data, size_t len, size_t limit)
{
	AUTO_BUF struct buf coded = { 0 };
	size_t kept = min_size(len, limit);
	struct json_object *value;
	bool is_text;

	if (!data)
		return NULL;
	for (int i = 0; i < 3 && kept < len && (data[kept] & 0xc0) == 0x80; i++)
		kept--;
	is_text = utf8_valid(data, kept);
	if (is_text && kept == len)
		return json_object_new_string_len(data, (int)len);
	value = json_object_new_object();
	if (is_text) {
		json_set(value, "text", json_object_new_string_len(data, (int)kept));
	} else {
		encode_base64(&coded, data, kept);
		json_set_text(value, "base64", buf_str(&coded));
	}
	json_set_int(value, "bytes", (int64_t)len);
	json_set_bool(value, "cut", kept < len);
	return value;
}

void changes_bytes(struct json_object *value, struct buf *out)
{
	const char *coded = json_get_text(value, "base64");
	struct json_object *text = json_get(value, "text") ? json_get(value, "text") : value;

	if (coded)
		decode_base64(out, coded, strlen(coded));
	else if (json_object_is_type(text, json_type_string))
		buf_add(out, json_object_get_string(text), (size_t)json_object_get_string_len(text));
}

enum { NAMED_MAX = 5 };

void tally_add(struct tally *t, const char *text)
{
	if (t->count++ < NAMED_MAX)
		strv_add(&t->first, text);
}

void set_tally(struct json_object *json, const char *key, const struct tally *t)
{
	struct json_object *value = json_object_new_object();

	json_set_int(value, "count", (int64_t)t->count);
	json_set_list(value, "first", &t->first);
	json_set(json, key, value);
}

#include "agent/model_json.h"

#include <json-c/json_visit.h>

#include "base/text.h"
#include "proxy/observer.h"

enum { DEPTH_MAX = 128, WEIGHT_MAX = 1 << 20 };

/* In hundreds of bytes, roughly: json-c gives every object a table, however empty it is. Quotes that json-c
 * takes and JSON does not are refused, since they could hide the rest from this count. */
static bool is_light(const char *text, size_t len)
{
	size_t weight = 0;
	bool quoted = false;

	for (size_t i = 0; i < len && weight <= WEIGHT_MAX; i++) {
		if (text[i] == '"')
			quoted = !quoted;
		else if (quoted)
			i += text[i] == '\\';
		else if (text[i] == '\'' || text[i] == '/')
			return false;
		else
			weight += text[i] == '{' ? 8U : text[i] == '[' ? 4U : text[i] == ',';
	}
	return weight <= WEIGHT_MAX;
}

struct json_object *model_parse(const char *text, size_t len)
{
	struct json_tokener *tokener =
		len <= OBSERVED_MAX && is_light(text, len) ? json_tokener_new_ex(DEPTH_MAX) : NULL;
	AUTO_JSON struct json_object *json = NULL;

	if (!tokener)
		return NULL;
	json = json_tokener_parse_ex(tokener, text, (int)len);
	json_tokener_free(tokener);
	if (!json_object_is_type(json, json_type_object) && !json_object_is_type(json, json_type_array))
		return NULL;
	return TAKE(json);
}

const char *string_of(struct json_object *value)
{
	return json_object_is_type(value, json_type_string) ? json_object_get_string(value) : NULL;
}

bool member_is(struct json_object *object, const char *key, const char *text)
{
	return text_is(json_get_text(object, key), text);
}

uint64_t member_count(struct json_object *object, const char *key)
{
	int64_t count = json_get_int(object, key);

	return count < 0 ? 0 : count > INT32_MAX ? INT32_MAX : (uint64_t)count;
}

size_t text_fitting(const char *text, size_t len, size_t max)
{
	size_t fits = max;

	if (len <= max)
		return len;
	while (fits + 3 > max && fits > 1 && (text[fits] & 0xc0) == 0x80)
		fits--;
	return fits;
}

bool scrub_bytes(struct vault *vault, struct buf *bytes)
{
	struct mask *mask = mask_new(vault);
	struct buf clean = { 0 };
	bool changed;

	mask_hold_nothing(mask);
	mask_feed(mask, buf_str(bytes), bytes->len, &clean);
	mask_end(mask, &clean);
	mask_free(mask);
	changed = clean.len != bytes->len || memcmp(buf_str(&clean), buf_str(bytes), clean.len) != 0;
	buf_free(bytes);
	*bytes = clean;
	return changed;
}

void set_capped(struct vault *vault, struct json_object *object, const char *key, const char *text,
		size_t max)
{
	AUTO_BUF struct buf clean = { 0 };

	if (!text)
		return;
	buf_puts(&clean, text);
	scrub_bytes(vault, &clean);
	buf_cut(&clean, text_fitting(buf_str(&clean), clean.len, max));
	json_set_text(object, key, buf_str(&clean));
}

struct scrubbing {
	struct vault *vault;
	bool changed;
};

/* NOLINTNEXTLINE(readability-non-const-parameter): json-c's signature */
static int scrub_one(struct json_object *value, int flags, struct json_object *parent, const char *key,
		     size_t *index, void *ctx)
{
	struct scrubbing *s = ctx;
	AUTO_BUF struct buf text = { 0 };

	(void)flags, (void)parent, (void)key, (void)index;
	if (!string_of(value))
		return JSON_C_VISIT_RETURN_CONTINUE;
	buf_add(&text, string_of(value), (size_t)json_object_get_string_len(value));
	if (scrub_bytes(s->vault, &text)) {
		json_object_set_string_len(value, buf_str(&text), (int)text.len);
		s->changed = true;
	}
	return JSON_C_VISIT_RETURN_CONTINUE;
}

bool scrub_strings(struct vault *vault, struct json_object *tree)
{
	struct scrubbing s = { .vault = vault };

	json_c_visit(tree, 0, scrub_one, &s);
	return s.changed;
}

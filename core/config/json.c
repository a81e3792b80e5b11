#include "config/json.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

struct json_object *json_read_own(const char *text, size_t len)
{
	struct json_tokener *tokener = len < INT_MAX ? json_tokener_new() : NULL;
	AUTO_JSON struct json_object *json = NULL;

	if (!tokener)
		return NULL;
	json = json_tokener_parse_ex(tokener, text, (int)len);
	json_tokener_free(tokener);
	return json_object_is_type(json, json_type_object) ? TAKE(json) : NULL;
}

const char *json_text(struct json_object *json)
{
	const char *text =
		json_object_to_json_string_ext(json, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);

	if (!text)
		abort();
	return text;
}

struct json_object *json_get(struct json_object *object, const char *key)
{
	struct json_object *value = NULL;

	json_object_object_get_ex(object, key, &value);
	return value;
}

static struct json_object *typed(struct json_object *object, const char *key, enum json_type type)
{
	struct json_object *value = json_get(object, key);

	return json_object_is_type(value, type) ? value : NULL;
}

const char *json_get_text(struct json_object *object, const char *key)
{
	return json_object_get_string(typed(object, key, json_type_string));
}

const char *json_get_str(struct json_object *object, const char *key)
{
	const char *text = json_get_text(object, key);

	return text ? text : "";
}

int64_t json_get_int(struct json_object *object, const char *key)
{
	return json_object_get_int64(typed(object, key, json_type_int));
}

bool json_get_bool(struct json_object *object, const char *key)
{
	return json_object_get_boolean(typed(object, key, json_type_boolean));
}

void json_get_list(struct json_object *object, const char *key, struct strv *out)
{
	struct json_object *list = typed(object, key, json_type_array);

	for (size_t i = 0; list && i < json_object_array_length(list); i++) {
		struct json_object *item = json_object_array_get_idx(list, i);

		if (json_object_is_type(item, json_type_string))
			strv_add(out, json_object_get_string(item));
	}
}

size_t json_length(struct json_object *list)
{
	return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}

struct json_object *json_item(struct json_object *list, size_t index)
{
	return index < json_length(list) ? json_object_array_get_idx(list, index) : NULL;
}

struct json_object *json_list_of(struct json_object *item)
{
	struct json_object *list = json_object_new_array();

	json_object_array_add(list, item);
	return list;
}

void json_set(struct json_object *object, const char *key, struct json_object *value)
{
	if (json_object_object_add(object, key, value) < 0)
		abort();
}

void json_set_text(struct json_object *object, const char *key, const char *value)
{
	json_set(object, key, value ? json_object_new_string(value) : NULL);
}

void json_set_int(struct json_object *object, const char *key, int64_t value)
{
	json_set(object, key, json_object_new_int64(value));
}

void json_set_bool(struct json_object *object, const char *key, bool value)
{
	json_set(object, key, json_object_new_boolean(value));
}

void json_set_list(struct json_object *object, const char *key, const struct strv *value)
{
	struct json_object *list = json_object_new_array();

	for (size_t i = 0; i < value->n; i++)
		json_object_array_add(list, json_object_new_string(value->v[i]));
	json_set(object, key, list);
}

struct json_object *json_seconds(int64_t ns)
{
	const int64_t us = ns > 0 ? ns / 1000 : 0;
	char text[32];

	snprintf(text, sizeof(text), "%" PRId64 ".%06" PRId64, us / 1000000, us % 1000000);
	return json_object_new_double_s((double)us / 1e6, text);
}

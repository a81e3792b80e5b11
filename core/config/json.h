/* json.h: json-c, with short forms for what we do most. */
#pragma once

#include <json-c/json.h>

#include "base/buf.h"

static inline void json_drop(struct json_object **json)
{
	json_object_put(*json);
}
#define AUTO_JSON __attribute__((cleanup(json_drop)))

/* Text that one of our own processes wrote with json_text(). NULL unless it is an object. */
struct json_object *json_read_own(const char *text, size_t len);
/* Compact text, which lives as long as json. Strings keep their bytes, UTF-8 or not. */
const char *json_text(struct json_object *json) NEVER_NULL;

/* Getters give NULL, 0 or false for a missing key, a value of another type, or a NULL object. */
struct json_object *json_get(struct json_object *object, const char *key);
const char *json_get_text(struct json_object *object, const char *key);
const char *json_get_str(struct json_object *object, const char *key) NEVER_NULL; /* "" in place of NULL */
int64_t json_get_int(struct json_object *object, const char *key);
bool json_get_bool(struct json_object *object, const char *key);
void json_get_list(struct json_object *object, const char *key, struct strv *out);
size_t json_length(struct json_object *list);
struct json_object *json_item(struct json_object *list, size_t index);

struct json_object *json_list_of(struct json_object *item); /* takes over item */
void json_set(struct json_object *object, const char *key, struct json_object *value); /* takes over value */
void json_set_text(struct json_object *object, const char *key, const char *value); /* NULL gives null */
void json_set_int(struct json_object *object, const char *key, int64_t value);
void json_set_bool(struct json_object *object, const char *key, bool value);
void json_set_list(struct json_object *object, const char *key, const struct strv *value);

/* Seconds, to the microsecond: most readers of JSON would round a count of nanoseconds. */
struct json_object *json_seconds(int64_t ns);

/* key_types.h: the kinds of value that a setting can have. */
#pragma once

#include "config/schema.h"

#define MB (UINT64_C(1) << 20)
#define GB (UINT64_C(1) << 30)
#define TB (UINT64_C(1) << 40)
#define DAY_MS UINT64_C(86400000)

extern const struct key_type isolation_type, count_type, size_type, bound_type, duration_type, string_type,
	path_type, steps_type, list_type, pairs_type, folders_type;

extern const char *const isolation_names[]; /* ends with NULL */

/* For a field that is a struct strv. */
void list_texts(const void *field, struct strv *out);
void list_release(void *field);

/* services.c: an object of objects. The text of one is NAME=OBJECT. */
enum { SERVICE_TEXT_MAX = 64 << 10 };
extern const struct key_type services_type;
/* Reads the setting's value, from jsonc_parse() of `file`. */
int services_read(const char *file, struct json_object *object, struct strv *services, struct err *e);
struct json_object *services_shape(void); /* see config/json_schema.h */

/* changes_value.h: any bytes as the names and values of a result's JSON. */
#pragma once

#include "config/json.h"

/* Valid UTF-8, from about the first `limit` bytes of text. */
char *changes_name(const char *text, size_t limit) NEVER_NULL;
/* null if data is NULL; a string; or an object for what is not UTF-8, or is longer than `limit`. */
struct json_object *changes_value(const char *data, size_t len, size_t limit);
/* Appends the bytes that were kept of such a value. */
void changes_bytes(struct json_object *value, struct buf *out);

/* A count of things, with the names of the first few. */
struct tally {
	uint64_t count;
	struct strv first;
};

void tally_add(struct tally *t, const char *text);
void set_tally(struct json_object *json, const char *key, const struct tally *t);

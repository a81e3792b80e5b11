/* model_json.h: hostile JSON, read within bounds and made fit to record. */
#pragma once

#include "config/json.h"
#include "proxy/vault.h"

enum { FIELD_TEXT_MAX = 16 << 10 };

/* NULL unless it is an object or an array whose tree takes a bounded amount of memory. */
struct json_object *model_parse(const char *text, size_t len);

/* Like json.h's getters, these take anything, NULL too. */
const char *string_of(struct json_object *value); /* NULL if it is none */
bool member_is(struct json_object *object, const char *key, const char *text);
uint64_t member_count(struct json_object *object, const char *key); /* small enough to be summed */

/* How much of the text fits in `max` bytes without cutting a character. */
size_t text_fitting(const char *text, size_t len, size_t max);
/* Sets a member to the start of the text, with no secret in it. Does nothing for NULL. */
void set_capped(struct vault *vault, struct json_object *object, const char *key, const char *text,
		size_t max);
/* Both blank the values of secrets in place, and return whether there were any. */
bool scrub_bytes(struct vault *vault, struct buf *bytes);
bool scrub_strings(struct vault *vault, struct json_object *tree);

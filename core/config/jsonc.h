/* jsonc.h: JSON as people save it: comments, trailing commas, any line ends, a byte-order mark, UTF-16.
 * The text may be hostile. */
#pragma once

#include "config/json.h"

enum { JSONC_SIZE_MAX = 1 << 20, JSONC_DEPTH_MAX = 64 };

/* Reads an object; a text with no value in it counts as an empty one. Errors start with name:line:column.
 * scope is the NULL-terminated path of keys to the part that the caller uses, or NULL for all of it. There, a
 * key given twice with different values is an error, and so is text that is not UTF-8. Elsewhere the last
 * value wins, as it does for the other programs that read the file. */
int jsonc_parse(const char *name, const char *data, size_t len, const char *const *scope,
		struct json_object **out, struct err *e);

/* Puts "name:line:column: " before e's message, for a value that jsonc_parse() made. The place of an object's
 * member is that of its key. Returns e's code. */
int jsonc_blame(const char *name, struct json_object *value, struct err *e);

/* Adds a string to the list that is the member `key` of the top object, and leaves the other bytes as they
 * are, except that UTF-16 becomes UTF-8. A missing or null member, or one string, becomes a list. */
int jsonc_append(const char *name, struct buf *text, const char *key, const char *item, struct err *e);
/* In the same way, sets the member `inner` of the object that is the member `key`. */
int jsonc_put(const char *name, struct buf *text, const char *key, const char *inner,
	      struct json_object *value, struct err *e);

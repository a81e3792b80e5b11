/* yaml.h: YAML as JSON values that remember where they came from. The text is hostile. */
#pragma once

#include "config/json.h"

enum { YAML_SIZE_MAX = 1 << 20, YAML_DEPTH_MAX = 64, YAML_BUDGET = 16 << 20 };

enum yaml_mark { MARK_NONE, MARK_RESET, MARK_OVERRIDE };

struct yaml_origin {
	const char *file;
	unsigned line, column;
	enum yaml_mark mark;
	char *written; /* a text as the file has it, if it has been changed since; or NULL */
};

/* Gives an array of the documents, with aliases and merge keys resolved. Fractions stay text. `name` must
 * outlive the values. What they take in memory, roughly, is paid from *budget, which stops alias bombs. */
int yaml_read(const char *name, const char *data, size_t len, size_t *budget, struct json_object **out,
	      struct err *e);
int yaml_copy(struct json_object *value, size_t *budget, struct json_object **out, struct err *e);
int yaml_spend(size_t *budget, size_t bytes, struct err *e);

/* NULL for null, and for values made elsewhere. */
struct yaml_origin *yaml_origin(struct json_object *value);
enum yaml_mark yaml_mark(struct json_object *value);
/* Gives `fresh` the origin of `old`, and returns it. */
struct json_object *yaml_in_place_of(struct json_object *fresh, struct json_object *old);
/* Puts "file:line:column: " before e's message, and returns its code. */
int yaml_blame(struct json_object *value, struct err *e);
#define yaml_fail(value, e, ...) (err_msg(e, -EINVAL, __VA_ARGS__), yaml_blame(value, e))

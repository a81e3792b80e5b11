/* json_schema.h: the table of settings as a JSON Schema (draft 7), for editors. It accepts all that wks does,
 * and some that wks refuses: what a regular expression cannot say, such as the range of "4G", is left out. */
#pragma once

#include "config/json.h"

enum schema_file { SCHEMA_OF_CONFIG, SCHEMA_OF_DEVCONTAINER };

struct json_object *json_schema(enum schema_file file);

/* The rest is for the settings that have members of their own. */

/* A schema from JSON text of our own, in which single quotes stand for double ones. */
struct json_object *shape_of(const char *fmt, ...) PRINTF_LIKE(1, 2);
/* An object with no members but comments and those that shape_add() gives it. */
struct json_object *shape_object(void);
/* Takes over `member`, whose "type" must be a list. Null is allowed too, since it leaves any setting unset.
 */
void shape_add(struct json_object *object, const char *name, const char *about, struct json_object *member);
/* An object whose members the user names, each of them an `item`, which it takes over. */
struct json_object *shape_map(struct json_object *item);

#define SHAPE_PLAIN_NAME "[A-Za-z0-9_][A-Za-z0-9_-]{0,62}"
#define SHAPE_NUMBER "[0-9]+([.][0-9]+)?"
#define SHAPE_DURATION "(" SHAPE_NUMBER "|(" SHAPE_NUMBER " ?(ms|min|s|m|h|d))+)"

/* changes_step.h: how one diff of a run's databases differs from the one before it. */
#pragma once

#include "data/changes.h"

/* What changes_step() needs of a result, which is small. NULL if the result is not whole. */
struct json_object *changes_outline(struct json_object *result);
/* From two outlines, of which `before` may be NULL: the fields of an event, with the difference in each count
 * and a line for each table or schema that differs. NULL if none does. */
struct json_object *changes_step(struct json_object *before, struct json_object *after);

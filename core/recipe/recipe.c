#include "recipe/recipe.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */
const char *const stage_names[STAGE_COUNT];

int recipe_load(const struct recipe_query *query, struct recipe *out, struct settings *settings,
		struct trust_request *trust, struct err *e)
{
	*out = (struct recipe){ 0 };
	return settings_load(query->root, query->flags, settings, trust, query->progress, e);
}

int recipe_merge(struct recipe *r, struct json_object *fragments, struct err *e)
{
	return 0;
}

void recipe_remote_env(const struct recipe *r, const struct strv *container, struct strv *env)
{
	strv_merge_env(env, container);
}

struct json_object *recipe_to_json(const struct recipe *r)
{
	return NULL;
}

int recipe_from_json(struct json_object *json, struct recipe *out, struct err *e)
{
	*out = (struct recipe){ 0 };
	return 0;
}

void recipe_free(struct recipe *r)
{
}

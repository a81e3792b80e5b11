/* compose_private.c: which values draw on the user's variables or on an included .env, and so must not reach
 * a build unseen. */
#include "recipe/compose_state.h"

/* A value keeps its place in the file through every copy and merge. */
static char *place_of(struct json_object *value)
{
	const struct yaml_origin *origin = yaml_origin(value);

	return origin ? xformat("%u:%u:%s", origin->line, origin->column, origin->file) : xstrdup("");
}

void compose_note_private(struct compose *c, struct json_object *value)
{
	AUTO_FREE char *place = c->drawn.n ? place_of(value) : NULL;

	for (size_t i = 0; i < c->drawn.n; i++)
		json_set_bool(compose_map(c->private_values, place), c->drawn.v[i], true);
	strv_free(&c->drawn);
}

static int guard(struct compose *c, const char *name, struct json_object *value, struct err *e)
{
	AUTO_FREE char *place = place_of(value);
	struct json_object *sources = json_get(c->private_values, place);
	AUTO_BUF struct buf line = { 0 };

	if (!sources || !json_is(value, string))
		return 0;
	json_object_object_foreach (sources, source, unused) {
		(void)unused;
		if (!strv_has(&c->r->build_variables, source))
			strv_add(&c->r->build_variables, source);
	}
	buf_printf(&line, "%s=%s", name, json_object_get_string(value));
	if (recipe_hide_secrets(c->query->root, c->query->env, &line, e) < 0)
		return e->code;
	json_object_set_string(value, strchr(line.data, '=') ? strchr(line.data, '=') + 1 : "");
	return 0;
}

int compose_guard_build(struct compose *c, struct json_object *build, struct err *e)
{
	struct json_object *args = json_get(build, "args");

	if (json_is(args, object)) {
		json_object_object_foreach (args, name, value)
			if (guard(c, name, value, e) < 0)
				return e->code;
	}
	return guard(c, "dockerfile_inline", json_get(build, "dockerfile_inline"), e);
}

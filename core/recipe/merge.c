/* merge.c: laying a recipe over what its image and its Features say. */
#include <errno.h>

#include "base/text.h"
#include "recipe/reading.h"

static int read_fragment(struct reading *in, struct json_object *fragment)
{
	const char *id = json_get_text(fragment, "id");
	AUTO_FREE char *origin = id ? xformat("the Feature %.200s", id) : xstrdup("the image");
	AUTO_JSON struct json_object *said = json_object_new_object();
	int r;

	/* Its entrypoint would start a second dockerd. */
	if (id && is_docker_feature(id)) {
		in->r->docker = true;
		return 0;
	}
	/* A Feature's containerEnv is in the image's ENV already, with $PATH and the like filled in. */
	json_object_object_foreach (fragment, name, value) {
		if (!id || !text_is(name, "containerEnv"))
			json_set(said, name, json_object_get(value));
	}
	in->origin = origin;
	r = read_properties(in, said);
	in->origin = NULL;
	return r;
}

static void put_under(struct strv *strong, struct strv *weak)
{
	for (size_t i = 0; i < strong->n; i++)
		variables_put(weak, strong->v[i]);
	strv_free(strong);
	*strong = *weak;
	*weak = (struct strv){ 0 };
}

static void put_before(struct steps *later, struct steps *earlier)
{
	if (!earlier->n)
		return;
	earlier->v = xresize(earlier->v, earlier->n + later->n, sizeof(*earlier->v));
	for (size_t i = 0; i < later->n; i++)
		earlier->v[earlier->n++] = later->v[i];
	free(later->v);
	*later = *earlier;
	*earlier = (struct steps){ 0 };
}

static void lay_over(struct recipe *r, struct recipe *weak)
{
	if (!r->container_user)
		r->container_user = TAKE(weak->container_user);
	if (!r->remote_user)
		r->remote_user = TAKE(weak->remote_user);
	if (r->probe == PROBE_UNSET)
		r->probe = weak->probe;
	put_under(&r->container_env, &weak->container_env);
	put_under(&r->remote_env, &weak->remote_env);
	for (enum stage stage = STAGE_ON_CREATE; stage < STAGE_COUNT; stage++)
		put_before(&r->steps[stage], &weak->steps[stage]);
	for (size_t i = 0; i < weak->volumes.n; i++)
		if (!recipe_has_mount(r, weak->volumes.v[i]))
			strv_add(&r->volumes, weak->volumes.v[i]);
	r->docker = r->docker || weak->docker;
	r->cpus = r->cpus > weak->cpus ? r->cpus : weak->cpus;
	r->memory = r->memory > weak->memory ? r->memory : weak->memory;
	r->disk = r->disk > weak->disk ? r->disk : weak->disk;
	strv_add_all(&r->entrypoints, strv_items(&weak->entrypoints));
	strv_add_all(&r->aside, strv_items(&weak->aside));
}

static char *copy_of(const char *text)
{
	return text ? xstrdup(text) : NULL;
}

int recipe_merge(struct recipe *r, struct json_object *fragments, struct err *e)
{
	AUTO_RECIPE struct recipe weak = { .root = copy_of(r->root),
					   .file = copy_of(r->file),
					   .folder = copy_of(r->folder) };
	struct reading in = { .r = &weak, .file = "/", .host = HOST_DENIED, .e = e };
	const size_t n = json_length(fragments);

	if (r->unusable)
		return err_msg(e, -ENOENT, "%s", r->unusable);
	for (size_t i = 0; i < n; i++) {
		struct json_object *fragment = json_object_array_get_idx(fragments, i);

		if (json_object_is_type(fragment, json_type_object) && read_fragment(&in, fragment) < 0)
			return e->code;
		if (i >= RECIPE_ITEMS_MAX ||
		    weak.container_env.n + weak.remote_env.n + weak.volumes.n > RECIPE_ITEMS_MAX)
			return err_msg(
				e, -E2BIG,
				"the image's label devcontainer.metadata and the Features have more than the "
				"limit of %d entries, or of variables and mounts",
				RECIPE_ITEMS_MAX);
	}
	lay_over(r, &weak);
	return 0;
}

void recipe_remote_env(const struct recipe *r, const struct strv *container, struct strv *env)
{
	AUTO_STRV struct strv all = { 0 };

	strv_merge_env(&all, env);
	strv_merge_env(&all, container);
	for (size_t i = 0; i < r->remote_env.n; i++) {
		const char *item = r->remote_env.v[i], *equals = strchrnul(item, '=');
		AUTO_FREE char *value = container_expand(equals, container);
		AUTO_FREE char *whole = xformat("%.*s%s", (int)(equals - item), item, value);

		variables_put(&all, whole);
	}
	strv_free(env);
	strv_merge_env(env, &all);
}

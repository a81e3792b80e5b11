#include "recipe/bake.h"

#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "recipe/docker.h"
#include "recipe/workshop.h"

/* Raise this when a change to the code or to workshop.sh alters what a step makes. */
enum { BAKE_REVISION = 1 };

void bake_push(struct bake_step **top, const struct bake_step *step, struct digest *inputs)
{
	struct bake_step *copy = xalloc(sizeof(*copy));

	digest_number(inputs, BAKE_REVISION);
	digest_text(inputs, *top ? (*top)->key.hex : NULL);
	*copy = *step;
	copy->below = *top;
	copy->key = digest_end(inputs);
	*top = copy;
}

void bake_steps_free(struct bake_step **top)
{
	while (*top) {
		AUTO_FREE struct bake_step *step = *top;

		*top = step->below;
		if (step->drop)
			step->drop(step->own);
	}
}

static int make(void *ctx, struct image_work *work, struct err *e)
{
	const struct bake_step *step = ctx;

	return step->make(step, work, e);
}

int bake_obtain(const struct bake_step *step, const struct tier *tier, struct image *out, struct err *e)
{
	struct bake_step copy = *step;
	const struct image_step request = { step->key, make, &copy, step->b->oci.progress,
					    step->b->oci.cached_only };

	return image_obtain(&request, tier, out, e);
}

static struct json_object *notes_new(const struct strv *env, const char *user)
{
	struct json_object *notes = json_object_new_object();

	json_set_list(notes, "env", env);
	json_set_text(notes, "user", user);
	json_set(notes, "fragments", json_object_new_array());
	return notes;
}

struct json_object *bake_notes(const struct bake_step *step, const struct image *image, struct err *e)
{
	struct json_object *notes =
		bake_is_apt_default(step) ? notes_new(&(struct strv){ 0 }, GUEST_USER) : image_notes(image);

	if (json_get_text(notes, "user") &&
	    json_object_is_type(json_get(notes, "fragments"), json_type_array))
		return notes;
	json_object_put(notes);
	err_msg(e, -EBADMSG, "the cache has lost the configuration of %s; remove that, and it is built again",
		image->path);
	return NULL;
}

/* The label holds one object, or an array of them. */
static void add_label(struct json_object *fragments, const char *label, const struct progress *progress)
{
	AUTO_FREE char *text = xformat(
		label[strspn(label, " \t\r\n")] == '[' ? "{\"all\":%s\n}" : "{\"all\":[%s\n]}", label);
	AUTO_JSON struct json_object *json = NULL;
	struct json_object *all;
	struct err why;

	if (jsonc_parse("label", text, strlen(text), ARGV("none"), &json, &why) < 0) {
		progress_note(progress,
			      "the image's label devcontainer.metadata is not JSON, and is left aside");
		return;
	}
	all = json_get(json, "all");
	for (size_t i = 0; json_object_is_type(all, json_type_array) && i < json_object_array_length(all);
	     i++)
		if (json_object_is_type(json_object_array_get_idx(all, i), json_type_object))
			json_object_array_add(fragments, json_object_get(json_object_array_get_idx(all, i)));
}

struct json_object *bake_notes_of_config(struct json_object *config, const struct progress *progress)
{
	const char *label = json_get_text(json_get(config, "Labels"), "devcontainer.metadata");
	const char *user = json_get_text(config, "User");
	AUTO_STRV struct strv listed = { 0 }, env = { 0 };
	struct json_object *notes;

	json_get_list(config, "Env", &listed);
	for (size_t i = 0; i < listed.n; i++)
		if (listed.v[i][0] != '=' && strchr(listed.v[i], '='))
			strv_add(&env, listed.v[i]);
	notes = notes_new(&env, user && *user ? user : "root");
	if (label)
		add_label(json_get(notes, "fragments"), label, progress);
	return notes;
}

static int make_pulled(const struct bake_step *step, struct image_work *work, struct err *e)
{
	const struct oci_image *image = step->own;

	work->id = image->id;
	work->notes = bake_notes_of_config(image->config, step->b->oci.progress);
	return oci_flatten(image, work->tar, step->b->oci.progress, e);
}

static void pulled_drop(void *own)
{
	oci_image_free(own);
	free(own);
}

int bake_push_pulled(const struct bakery *b, const char *reference, struct bake_step **top, struct err *e)
{
	AUTO_FREE struct oci_image *image = xalloc(sizeof(*image));
	struct digest d;

	if (oci_pull(&b->oci, reference, image, e) < 0)
		return e->code;
	digest_start(&d);
	digest_text(&d, "pulled");
	digest_text(&d, image->id.hex);
	bake_push(top, &(struct bake_step){ b, .make = make_pulled, .own = TAKE(image), .drop = pulled_drop },
		  &d);
	return 0;
}

static int make_layered(const struct bake_step *step, struct image_work *work, struct err *e)
{
	AUTO_STRV struct strv layers = { 0 };
	struct image below;
	struct digest d;

	if (bake_obtain(step->below, NULL, &below, e) < 0)
		return e->code;
	strv_own(&layers, below.path);
	strv_add(&layers, step->own);
	digest_start(&d);
	digest_text(&d, below.id.hex);
	digest_text(&d, step->key.hex);
	work->id = digest_end(&d);
	work->notes = bake_notes(step->below, &below, e);
	return work->notes ? layers_flatten(&layers, work->tar, step->b->oci.progress, e) : e->code;
}

static int push_docker(const struct bakery *b, struct bake_step **top, struct err *e)
{
	struct digest_text id;
	char *tar = docker_layer(b, &id, e);
	struct digest d;

	if (!tar)
		return e->code;
	digest_start(&d);
	digest_text(&d, "layer");
	digest_text(&d, id.hex);
	bake_push(top, &(struct bake_step){ b, .make = make_layered, .own = tar, .drop = free }, &d);
	return 0;
}

static int push_base(const struct bakery *b, struct bake_step **top, struct err *e)
{
	AUTO_STRV struct strv packages = { 0 };

	if (b->recipe->build.file)
		return bake_push_dockerfile(b, top, e);
	if (b->recipe->image)
		return bake_push_pulled(b, b->recipe->image, top, e);
	strv_add_all(&packages, strv_items(&b->settings->packages));
	strv_add_all(&packages, b->apt_packages ? strv_items(b->apt_packages) : NULL);
	return bake_push_default(b, &packages, top, e);
}

int bake(const struct bakery *b, struct baked *out, struct err *e)
{
	AUTO_BAKE_STEPS struct bake_step *top = NULL;
	AUTO_JSON struct json_object *notes = NULL;

	*out = (struct baked){ 0 };
	if (push_base(b, &top, e) < 0 || bake_push_features(b, &top, e) < 0)
		return e->code;
	if (b->recipe->build.file || b->recipe->image)
		bake_push_packages(b, &top);
	if ((b->recipe->docker && push_docker(b, &top, e) < 0) ||
	    bake_obtain(top, b->tier, &out->image, e) < 0)
		return e->code;
	notes = bake_notes(top, &out->image, e);
	if (!notes) {
		baked_free(out);
		return e->code;
	}
	json_get_list(notes, "env", &out->env);
	out->user = xstrdup(json_get_text(notes, "user"));
	out->fragments = json_object_get(json_get(notes, "fragments"));
	return 0;
}

void baked_free(struct baked *b)
{
	free(b->image.path);
	strv_free(&b->env);
	free(b->user);
	json_object_put(b->fragments);
	*b = (struct baked){ 0 };
}

int bake_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e)
{
	const char *archive = recipe->image ? text_after(recipe->image, "archive:") : NULL;

	if (archive)
		digest_file_stamp(d, archive);
	if (recipe->build.file && bake_dockerfile_inputs(root, recipe, d, e) < 0)
		return e->code;
	return bake_feature_inputs(root, recipe, d, e);
}

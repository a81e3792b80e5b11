/* A devcontainer.json, as the repo's file and as an image's label. The label must gain nothing of the host,
 * and the result must come back the same from its own JSON form. */
#include "config/jsonc.h"
#include "recipe/reading.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct recipe empty_recipe(void)
{
	return (struct recipe){ .root = xstrdup("/no/repo"),
				.file = xstrdup("/no/repo/f"),
				.workspace = xstrdup("/w"),
				.folder = xstrdup("/w") };
}

static void as_label(struct json_object *json)
{
	AUTO_JSON struct json_object *label = json_object_new_array();
	AUTO_RECIPE struct recipe r = empty_recipe();
	struct err e;

	json_object_array_add(label, json_object_get(json));
	recipe_merge(&r, label, &e);
	if (r.binds.n || r.ports.n || r.host_variables.n || r.steps[STAGE_INITIALIZE].n)
		abort();
}

static void as_file(struct json_object *json, enum host_values host)
{
	AUTO_RECIPE struct recipe r = empty_recipe(), copy = { 0 };
	AUTO_JSON struct json_object *first = NULL, *second = NULL;
	AUTO_STRV struct strv env = { 0 }, remote = { 0 };
	AUTO_TRUST struct trust_request trust = { 0 };
	struct err e;
	struct reading in = { .r = &r, .file = r.file, .host = host, .env = &env, .e = &e };

	strv_add(&env, "A=/no/value");
	if (read_source(&in, json) < 0 || read_properties(&in, json) < 0)
		return;
	recipe_ask(&r, &(struct settings){ 0 }, &env, &trust);
	recipe_remote_env(&r, &env, &remote);
	first = recipe_to_json(&r);
	if (recipe_from_json(first, &copy, &e) < 0)
		abort();
	second = recipe_to_json(&copy);
	if (!json_object_equal(first, second))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_JSON struct json_object *json = NULL;
	struct err e;

	if (jsonc_parse("f", (const char *)data, size, NULL, &json, &e) < 0)
		return 0;
	/* It would name files to read. Compose has a fuzzer of its own. */
	json_object_object_del(json, "dockerComposeFile");
	as_label(json);
	as_file(json, HOST_SHOWN);
	as_file(json, HOST_HIDDEN);
	return 0;
}

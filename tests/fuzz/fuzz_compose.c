/* Compose files, and after a NUL the .env beside them: a result or an error, and a model that is JSON. */
#include "recipe/compose_state.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char root[] = "/tmp/wks-fuzz-compose-XXXXXX";

static void remove_root(void)
{
	tree_remove(AT_FDCWD, root);
}

static void read_env(const char *text)
{
	AUTO_JSON struct json_object *values = json_object_new_object();
	AUTO_RECIPE struct recipe r = { 0 };
	struct compose c = { .query = &(struct compose_query){ 0 }, .r = &r, .budget = YAML_BUDGET };
	struct err e;

	compose_env_text(&c, ".env", text, false, values, &e);
	strv_free(&c.asked);
	strv_free(&c.drawn);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static bool made;
	AUTO_FREE char *text = xalloc(size + 2), *path = NULL;
	AUTO_STRV struct strv env = { 0 };
	AUTO_RECIPE struct recipe r = { 0 };
	struct compose_query query = { .root = root, .service = "a", .env = size % 2 ? &env : NULL };
	struct err e;

	if (!made && (!mkdtemp(root) || atexit(remove_root) != 0))
		abort();
	made = true;
	memcpy(text, data, size);
	read_env(text + strlen(text) + 1);
	path = xformat("%s/c.yml", root);
	unlink(path);
	if (file_put(AT_FDCWD, path, text) < 0)
		abort();
	STRV_ADD(&env, "HOME=/home/u", "V=1");
	strv_add(&query.files, path);
	if (compose_resolve(&query, &r, &e) == 0 &&
	    (!r.workspace || r.binds.n % 2 || r.aside.n % 2 ||
	     (r.compose && json_get(json_get(json_get(r.compose, "model"), "services"), "a"))))
		abort();
	strv_free(&query.files);
	return 0;
}

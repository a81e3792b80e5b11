#include "base/paths.h"
#include "base/text.h"
#include "client/slots.h"
#include "daemon/state.h"

enum {
	VARIANTS_OF_A_REPO = 3,
	FILE_VERSION = 1,
	FILE_MAX = 8 << 20,
	SAVE_MS = 5000,
	FIRST_RETRY_MS = 10000,
	DOUBLINGS_MAX = 8,
};

static void forget(struct daemon *d, size_t index)
{
	struct variant *v = d->variants[index];

	callers_fail(d, v, "the repo is gone, or others have taken its place in the pool");
	workers_dismiss(d, v);
	run_request_free(&v->request);
	free(v->why);
	free(v->error);
	free(v);
	d->variants[index] = d->variants[--d->variant_count];
	variants_changed(d);
}

/* Forgets the least recently used of a repo's variants, or with NULL of all, if there are `limit`. */
static void make_room(struct daemon *d, const char *root, size_t limit)
{
	size_t count = 0, oldest = 0;

	for (size_t i = 0; i < d->variant_count; i++)
		if ((!root || text_is(d->variants[i]->request.root, root)) &&
		    (!count++ || d->variants[i]->used < d->variants[oldest]->used))
			oldest = i;
	if (count && count >= limit)
		forget(d, oldest);
}

/* The slot that it would have if no file had any settings. */
static struct digest_text key_of(const struct run_request *r)
{
	const char *isolation = strv_getenv(&r->user_env, "WKS_ISOLATION");
	struct run_request bare = { .root = r->root, .settings = r->flags, .user_env = r->user_env };
	struct err ignored;

	if (isolation && !bare.settings.isolation_named)
		settings_set(&bare.settings, "isolation", isolation, &ignored);
	return slot_of(&bare);
}

struct variant *variant_note(struct daemon *d, struct json_object *json, struct err *e)
{
	const char *root = json_get_text(json, "root");
	struct run_request request = { 0 };
	struct variant *v = NULL;
	struct digest_text key;

	if (!root || root[0] != '/') {
		err_msg(e, -EINVAL, "the request names no repo");
		return NULL;
	}
	if (settings_from_json(json_get(json, "flags"), &request.flags, e) < 0)
		return NULL;
	request.root = xstrdup(root);
	request.prefix = xstrdup("");
	json_get_list(json, "env", &request.user_env);
	key = key_of(&request);
	for (size_t i = 0; i < d->variant_count; i++)
		if (text_is(d->variants[i]->key.hex, key.hex))
			v = d->variants[i];
	if (!v) {
		make_room(d, root, VARIANTS_OF_A_REPO);
		make_room(d, NULL, VARIANTS_MAX);
		v = d->variants[d->variant_count++] = xalloc(sizeof(*v));
	}
	run_request_free(&v->request);
	v->request = request;
	v->key = key;
	return v;
}

void variant_fail(struct daemon *d, struct variant *v, const char *error)
{
	free(v->error);
	v->error = xstrdup(error);
	v->start_at = clock_ms() + ((int64_t)FIRST_RETRY_MS << min_size(v->failures++, DOUBLINGS_MAX));
	v->builds = 0;
	callers_fail(d, v, error);
}

void variants_forget_gone(struct daemon *d)
{
	for (size_t i = d->variant_count; i-- > 0;) {
		AUTO_FREE char *git = xformat("%s/.git", d->variants[i]->request.root);

		if (access(git, F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR)) {
			if (d->model)
				predict_forget(d->model, d->variants[i]->request.root);
			forget(d, i);
		}
	}
}

void variants_changed(struct daemon *d)
{
	if (!d->save_at)
		d->save_at = clock_ms() + SAVE_MS;
}

/* The URL of a proxy or an index may hold a password or a token. */
static bool may_hold_credential(const char *variable)
{
	const char *value = strchr(variable, '=');

	return !value || (value[1] != '/' && !text_after(variable, "PATH=") && strpbrk(value, "@?"));
}

static struct json_object *variant_to_json(const struct variant *v)
{
	struct json_object *json = json_object_new_object();
	AUTO_STRV struct strv plain = { 0 }, env = { 0 };

	/* The variables that a recipe names may hold anything, so they stay in memory. */
	slot_environment(&v->request.user_env, &plain);
	for (const char *const *variable = strv_items(&plain); *variable; variable++)
		if (!may_hold_credential(*variable))
			strv_add(&env, *variable);
	json_set_text(json, "root", v->request.root);
	json_set(json, "flags", settings_to_json(&v->request.flags));
	json_set_list(json, "env", &env);
	json_set_int(json, "used", v->used);
	json_set_bool(json, "drained", v->drained);
	return json;
}

void variants_save(struct daemon *d)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/repos.json");
	AUTO_JSON struct json_object *json = json_object_new_object();
	struct json_object *list = json_object_new_array();
	struct err ignored;
	const char *text;

	json_set_int(json, "version", FILE_VERSION);
	for (enum run_start start = 0; start <= START_WARM; start++)
		json_set_int(json, run_start_name(start), (int64_t)d->starts[start]);
	for (size_t i = 0; i < d->variant_count; i++)
		json_object_array_add(list, variant_to_json(d->variants[i]));
	json_set(json, "repos", list);
	text = json_text(json);
	file_replace(AT_FDCWD, path, text, strlen(text), 0600, &ignored);
	demand_save(d);
	d->save_at = 0;
}

/* A damaged file costs only warmth: the next run in each repo makes it known again. */
void variants_load(struct daemon *d)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/repos.json");
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct json_object *list;
	struct err ignored;

	if (file_read(AT_FDCWD, path, FILE_MAX, &text, &ignored) == 0)
		json = json_read_own(buf_str(&text), text.len);
	list = json_get(json, "repos");
	if (json_get_int(json, "version") != FILE_VERSION || !json_object_is_type(list, json_type_array))
		return;
	for (enum run_start start = 0; start <= START_WARM; start++)
		d->starts[start] = (uint64_t)json_get_int(json, run_start_name(start));
	for (size_t i = 0; i < json_object_array_length(list); i++) {
		struct json_object *item = json_object_array_get_idx(list, i);
		const int64_t used = json_get_int(item, "used");
		struct variant *v = variant_note(d, item, &ignored);

		if (!v)
			continue;
		v->used = used < 0 || used > wall_ms() ? 0 : used;
		v->drained = json_get_bool(item, "drained");
	}
}

void variants_free(struct daemon *d)
{
	while (d->variant_count)
		forget(d, 0);
}

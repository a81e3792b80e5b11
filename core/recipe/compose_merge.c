/* compose_merge.c: several files, `extends` and `include`, made into one project. */
#include "base/fs.h"
#include "recipe/compose_state.h"

enum { CHAIN_MAX = 16 };

/* What makes an item of a list the same as another. */
static const char *identity(const char *key, struct json_object *item)
{
	if (text_is(key, "volumes") || text_is(key, "secrets") || text_is(key, "configs"))
		return json_get_text(item, "target") ?: json_get_text(item, "source") ?: json_text(item);
	return json_text(item);
}

static void merge_lists(const char *key, struct json_object *base, struct json_object *over)
{
	AUTO_JSON struct json_object *places = json_object_new_object();

	FOR_ITEMS (item, base)
		json_set_int(places, identity(key, item), (int64_t)item_at);
	FOR_ITEMS (item, over) {
		struct json_object *place = json_get(places, identity(key, item));

		json_object_array_put_idx(base,
					  place ? (size_t)json_object_get_int64(place) : json_length(base),
					  json_object_get(item));
	}
}

/* A value marked !reset stays until the end, since it also applies to the files before. */
static void merge(struct json_object *base, struct json_object *over)
{
	json_object_object_foreach (over, key, value) {
		struct json_object *old = json_get(base, key);
		const bool joins = yaml_mark(value) == MARK_NONE && yaml_mark(old) != MARK_RESET;

		if (joins && json_is(old, object) && json_is(value, object))
			merge(old, value);
		else if (joins && json_is(old, array) && json_is(value, array) && !text_is(key, "command") &&
			 !text_is(key, "entrypoint") && !text_is(key, "test"))
			merge_lists(key, old, value);
		else if (value || !old || text_is(key, "command") || text_is(key, "entrypoint"))
			json_set(base, key, json_object_get(value));
	}
}

static void drop_resets(struct json_object *map)
{
	if (!json_is(map, object))
		return;
	json_object_object_foreach (map, key, value)
		if (yaml_mark(value) == MARK_RESET)
			json_object_object_del(map, key);
		else
			drop_resets(value);
}

/* `dir` is what the file's relative paths start from. */
static int read_file(struct compose *c, const char *path, const char *dir, struct json_object **out,
		     struct err *e)
{
	AUTO_JSON struct json_object *documents = NULL, *whole = json_object_new_object();
	AUTO_BUF struct buf text = { 0 };

	if (compose_read(c, path, &text, e) < 0 ||
	    yaml_read(c->names.v[c->names.n - 1], buf_str(&text), text.len, &c->budget, &documents, e) < 0)
		return e->code;
	FOR_ITEMS (document, documents) {
		if (!document)
			continue;
		if (!json_is(document, object))
			return yaml_fail(document, e, "expected a mapping with the key `services`");
		if (compose_interpolate(c, document, e) < 0 || compose_lengthen(c, document, dir, e) < 0)
			return e->code;
		merge(whole, document);
	}
	*out = TAKE(whole);
	return 0;
}

static int too_long(struct json_object *at, const char *key, struct err *e)
{
	return yaml_fail(at, e, "`%s` goes in a circle, or deeper than the limit of %d", key, CHAIN_MAX);
}

static int extend(struct compose *c, struct json_object *services, const char *name, const char *dir,
		  unsigned depth, struct err *e)
{
	struct json_object *service = json_get(services, name), *others = services;
	AUTO_JSON struct json_object *extends = json_object_get(json_get(service, "extends"));
	AUTO_JSON struct json_object *file = NULL, *base = NULL;
	const char *parent = json_get_text(service, "extends") ?: json_get_text(extends, "service");
	AUTO_FREE char *path = NULL, *other_dir = NULL;

	if (!extends || yaml_mark(extends) == MARK_RESET)
		return 0;
	if (depth > CHAIN_MAX)
		return too_long(extends, "extends", e);
	if (json_get_text(extends, "file")) {
		path = path_absolute(dir, json_get_text(extends, "file"));
		other_dir = path_parent(path);
		if (read_file(c, path, other_dir, &file, e) < 0)
			return yaml_blame(extends, e);
		others = json_get(file, "services");
	}
	if (!parent || !json_is(json_get(others, parent), object) || yaml_mark(others) == MARK_RESET ||
	    yaml_mark(json_get(others, parent)) == MARK_RESET)
		return yaml_fail(extends, e, "there is no service '%.100s' to extend", parent ?: "");
	if (extend(c, others, parent, other_dir ?: dir, depth + 1, e) < 0)
		return e->code;
	if (yaml_copy(json_get(others, parent), &c->budget, &base, e) < 0)
		return yaml_blame(extends, e);
	json_object_object_del(service, "extends");
	merge(base, service);
	json_set(services, name, yaml_in_place_of(TAKE(base), service));
	return 0;
}

static int load(struct compose *c, const struct strv *files, const char *dir, unsigned depth,
		struct json_object **out, struct err *e);

static void add_paths(struct json_object *value, const char *dir, struct strv *out)
{
	if (json_is(value, string))
		strv_own(out, path_absolute(dir, json_object_get_string(value)));
	FOR_ITEMS (item, value)
		add_paths(item, dir, out);
}

/* An included project sees the variables of the one that includes it, and then its own. */
static int load_included(struct compose *c, struct json_object *item, const char *dir, unsigned depth,
			 struct json_object **out, struct err *e)
{
	AUTO_STRV struct strv files = { 0 }, env_files = { 0 };
	struct json_object *outer = c->dotenv;
	AUTO_JSON struct json_object *inner = NULL;
	AUTO_FREE char *own_dir = NULL;
	int status = 0;

	add_paths(json_get(item, "path") ?: item, dir, &files);
	if (!files.n)
		return yaml_fail(item, e, "an item of `include` needs a path");
	if (depth > CHAIN_MAX)
		return too_long(item, "include", e);
	own_dir = json_get_text(item, "project_directory")
			  ? path_absolute(dir, json_get_text(item, "project_directory"))
			  : path_parent(files.v[0]);
	add_paths(json_get(item, "env_file"), dir, &env_files);
	if (!env_files.n)
		strv_addf(&env_files, "%s/.env", own_dir);
	if (yaml_copy(outer, &c->budget, &inner, e) < 0)
		return yaml_blame(item, e);
	c->dotenv = inner;
	for (size_t i = env_files.n; i-- && status == 0;)
		status = compose_load_dotenv(c, env_files.v[i], e);
	if (status == 0)
		status = load(c, &files, own_dir, depth + 1, out, e);
	c->dotenv = outer;
	return status == -ENOENT || status == -EXDEV || status == -EPERM ? yaml_blame(item, e) : status;
}

static int add_file(struct compose *c, struct json_object *project, const char *path, const char *dir,
		    unsigned depth, struct err *e)
{
	AUTO_JSON struct json_object *file = NULL;
	struct json_object *services;

	if (read_file(c, path, dir, &file, e) < 0)
		return e->code;
	FOR_ITEMS (item, json_get(file, "include")) {
		AUTO_JSON struct json_object *included = NULL;

		if (load_included(c, item, dir, depth, &included, e) < 0)
			return e->code;
		json_object_object_del(included, "name");
		merge(project, included);
	}
	json_object_object_del(file, "include");
	services = json_get(file, "services");
	if (json_is(services, object) && yaml_mark(services) != MARK_RESET) {
		json_object_object_foreach (services, name, service)
			if (yaml_mark(service) != MARK_RESET && extend(c, services, name, dir, 0, e) < 0)
				return e->code;
	}
	merge(project, file);
	return 0;
}

static int load(struct compose *c, const struct strv *files, const char *dir, unsigned depth,
		struct json_object **out, struct err *e)
{
	AUTO_JSON struct json_object *project = json_object_new_object();

	for (size_t i = 0; i < files->n; i++) {
		AUTO_FREE char *path = path_absolute("/", files->v[i]);

		if (add_file(c, project, path, dir, depth, e) < 0)
			return e->code;
	}
	drop_resets(project);
	*out = TAKE(project);
	return 0;
}

int compose_load(struct compose *c, const struct strv *files, struct json_object **out, struct err *e)
{
	AUTO_FREE char *dir = path_absolute(files->v[0], ".."), *dotenv = path_absolute(dir, ".env");

	return compose_load_dotenv(c, dotenv, e) < 0 ? e->code : load(c, files, dir, 0, out, e);
}

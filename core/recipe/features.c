#include "recipe/features.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"

#define OFFICIAL "ghcr.io/devcontainers/features/"

enum { OPTIONS_MAX = 256, VALUE_MAX = 64 << 10, AFTER_MAX = 256 };

struct resolver {
	const char *root;
	const struct recipe *recipe;
	const struct oci_client *client;
	struct json_object *lock;
	struct features *all;
};

/* Short ids of old whose Feature has another name now, and the option that then stands for them. */
static const struct renamed {
	const char *id, *now, *option;
} renamed[] = {
	{ "golang", "go", NULL },
	{ "common", "common-utils", NULL },
	{ "gradle", "java", "INSTALLGRADLE" },
	{ "maven", "java", "INSTALLMAVEN" },
	{ "jupyterlab", "python", "INSTALLJUPYTERLAB" },
};

static const struct renamed *find_renamed(const char *id)
{
	for (size_t i = 0; i < COUNT(renamed); i++)
		if (strcasecmp(id, renamed[i].id) == 0)
			return &renamed[i];
	return NULL;
}

static bool is_local(const char *id)
{
	return text_after(id, "./") || text_after(id, "../");
}

static bool is_url(const char *id)
{
	return text_after(id, "https://") || text_after(id, "http://");
}

static char *lower(const char *text)
{
	char *copy = xstrdup(text);

	for (char *c = copy; *c; c++)
		*c = (char)tolower((unsigned char)*c);
	return copy;
}

static char *reference_of(const char *id)
{
	const struct renamed *old = find_renamed(id);
	AUTO_FREE char *small = lower(id);

	if (is_url(id))
		return xstrdup(id);
	if (strchr(id, '/'))
		return TAKE(small);
	return xformat(OFFICIAL "%s%s", old ? old->now : small, strpbrk(id, ":@") ? "" : ":1");
}

static char *name_of(const struct resolver *r, const char *id, struct err *e)
{
	AUTO_FREE char *folder = r->recipe->file ? path_parent(r->recipe->file) : xstrdup(r->root);
	AUTO_FREE char *where = is_local(id) ? xformat("%s/%s", folder, id) : reference_of(id);

	if (*id == '/') {
		err_msg(e, -EINVAL,
			"write a local Feature as ./FOLDER, from the folder of devcontainer.json");
		return NULL;
	}
	if (is_local(id))
		return context_confine(r->root, r->recipe, where, e);
	return is_url(id) ? TAKE(where) : oci_repository(where, e);
}

static bool is_docker(const char *id)
{
	static const char *const names[] = { "docker-in-docker", "docker-outside-of-docker",
					     "docker-from-docker" };
	const char *last = path_base(id);

	for (size_t i = 0; i < COUNT(names) && !is_local(id); i++)
		if (strncasecmp(last, names[i], strlen(names[i])) == 0 &&
		    strchr(":@", last[strlen(names[i])]))
			return true;
	return false;
}

char *feature_variable(const char *option)
{
	struct buf name = { 0 };

	for (const unsigned char *c = (const unsigned char *)option; *c; c++) {
		const bool leading = !name.len || text_is(name.data, "_");

		if ((*c & 0xc0) == 0x80)
			continue; /* the rest of a character */
		if (*c < 0x80 && (isalpha(*c) || (isdigit(*c) && !leading)))
			buf_putc(&name, (char)toupper(*c));
		else if (!leading || !name.len)
			buf_putc(&name, '_');
	}
	return buf_take(&name);
}

static int set_option(struct feature *f, const char *option, struct json_object *value, struct err *e)
{
	AUTO_FREE char *name = feature_variable(option);
	const char *text = value ? json_object_get_string(value) : NULL;

	if (!text || !*name)
		return 0;
	if (f->options.n == OPTIONS_MAX || strlen(name) + strlen(text) > VALUE_MAX)
		return err_msg(e, -E2BIG, "it is over the limit of %d options of 64 kB each", OPTIONS_MAX);
	strv_setenv(&f->options, name, text);
	return 0;
}

static bool is_object(struct json_object *json)
{
	return json_object_is_type(json, json_type_object);
}

/* Sets f->options from f->json and what a recipe gives: an object, a version or nothing. */
static int feature_take_options(struct feature *f, struct json_object *given, struct err *e)
{
	struct json_object *declared = json_get(f->json, "options");
	const struct renamed *old = find_renamed(f->id);
	struct json_object_iter it;

	if (is_object(declared)) {
		json_object_object_foreachC(declared,
					    it) if (set_option(f, it.key, json_get(it.val, "default"), e) <
						    0) return e->code;
	}
	if (is_object(given)) {
		json_object_object_foreachC(given, it)
			/* The version of a renamed one is not that of the Feature that took it in. */
			if (!(old && old->option && text_is(it.key, "version")) &&
			    set_option(f, it.key, it.val, e) < 0) return e->code;
	} else if (json_object_is_type(given, json_type_string) && set_option(f, "version", given, e) < 0) {
		return e->code;
	}
	if (old && old->option)
		strv_setenv(&f->options, old->option, "true");
	strv_sort(&f->options);
	return 0;
}

char *features_lock_path(const struct recipe *recipe)
{
	AUTO_FREE char *folder = recipe->file ? path_parent(recipe->file) : NULL;

	if (!folder)
		return NULL;
	return xformat("%s/%sdevcontainer-lock.json", folder, *path_base(recipe->file) == '.' ? "." : "");
}

static int read_lock(struct resolver *r, struct err *e)
{
	AUTO_FREE char *path = features_lock_path(r->recipe);
	AUTO_BUF struct buf text = { 0 };

	if (!path || !file_exists(AT_FDCWD, path))
		return 0;
	if (file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e) < 0)
		return e->code;
	return jsonc_parse(path, buf_str(&text), text.len, NULL, &r->lock, e);
}

static int fetch(const struct resolver *r, struct feature *f, struct buf *json, struct err *e)
{
	AUTO_FREE char *key = lower(f->id);
	const char *locked = json_get_text(json_get(json_get(r->lock, "features"), key), "integrity");
	AUTO_FREE char *reference =
		locked && !is_url(f->id) ? xformat("%s@%s", f->name, locked) : reference_of(f->id);
	struct oci_artifact artifact = { 0 };

	if (oci_fetch(r->client, reference, &artifact, e) < 0)
		return locked ? err_wrap(e, "as the lock file pins it") : e->code;
	f->archive = artifact.path;
	f->digest = artifact.id;
	if (locked && !text_is(text_after(locked, "sha256:"), f->digest.hex))
		return err_msg(
			e, -EBADMSG,
			"its digest is sha256:%s, not the one in the lock file; if that change is meant, "
			"update the lock file",
			f->digest.hex);
	return feature_archive_json(f->archive, &f->digest, json, e);
}

static int read_local(struct feature *f, struct buf *json, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/" FEATURE_JSON, f->name);
	AUTO_STRV struct strv everything = { 0 };
	struct digest d;

	strv_add(&everything, ".");
	digest_start(&d);
	digest_text(&d, path_base(f->name));
	if (file_read(AT_FDCWD, path, FEATURE_JSON_MAX, json, e) < 0 ||
	    context_list(f->name, &everything, NULL, &f->files, e) < 0 ||
	    context_digest(&f->files, &d, e) < 0)
		return e->code;
	f->digest = digest_end(&d);
	return strv_has(&f->files.paths, FEATURE_SCRIPT) ? 0
							 : err_msg(e, -ENOEXEC, "it has no " FEATURE_SCRIPT);
}

static void feature_free(struct feature *f)
{
	free(f->id);
	free(f->name);
	free(f->archive);
	context_free(&f->files);
	strv_free(&f->withheld);
	json_object_put(f->json);
	strv_free(&f->options);
	*f = (struct feature){ 0 };
}

static int load(const struct resolver *r, struct feature *f, struct json_object *given, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	f->name = name_of(r, f->id, e);
	if (!f->name || (is_local(f->id) ? read_local(f, &text, e) : fetch(r, f, &text, e)) < 0 ||
	    jsonc_parse(FEATURE_JSON, buf_str(&text), text.len, ARGV("dependsOn"), &f->json, e) < 0)
		return e->code;
	return feature_take_options(f, given, e);
}

static bool is_same(const struct feature *a, const struct feature *b)
{
	bool same = text_is(a->digest.hex, b->digest.hex) && a->options.n == b->options.n;

	for (size_t i = 0; same && i < a->options.n; i++)
		same = text_is(a->options.v[i], b->options.v[i]);
	return same;
}

/* Sets its bit in *places. */
static int add(struct resolver *r, const char *id, struct json_object *given, uint64_t *places, struct err *e)
{
	__attribute__((cleanup(feature_free))) struct feature f = { .id = xstrdup(id) };
	struct features *all = r->all;
	size_t at = 0;

	all->wants_docker |= is_docker(id);
	if (is_docker(id) || (!r->client && !is_local(id)) ||
	    (json_object_is_type(given, json_type_boolean) && !json_object_get_boolean(given)))
		return 0;
	if (load(r, &f, given, e) < 0)
		return err_wrap(e, "the Feature %.300s", id);
	while (at < all->n && !is_same(&all->v[at], &f))
		at++;
	if (at == FEATURES_MAX)
		return err_msg(e, -E2BIG, "the recipe is over the limit of %d Features", FEATURES_MAX);
	if (at == all->n) {
		all->v[all->n++] = f;
		f = (struct feature){ 0 };
	}
	*places |= 1ULL << at;
	return 0;
}

/* `parent` is the Feature that asks for them, or NULL for the recipe. */
static int add_all(struct resolver *r, struct json_object *wanted, struct feature *parent, struct err *e)
{
	struct json_object_iter it;
	uint64_t places = 0;

	if (!is_object(wanted))
		return 0;
	if (json_object_object_length(wanted) > FEATURES_MAX)
		return err_msg(e, -E2BIG, "the recipe is over the limit of %d Features", FEATURES_MAX);
	json_object_object_foreachC(wanted, it)
	{
		if (parent && parent->archive && is_local(it.key))
			return err_msg(e, -EPERM,
				       "the Feature %.300s is not local, and may not depend on %.300s",
				       parent->id, it.key);
		if (add(r, it.key, it.val, &places, e) < 0)
			return parent ? err_wrap(e, "a dependency of %.300s", parent->id) : e->code;
	}
	if (parent)
		parent->depends = places;
	return 0;
}

/* An id that names nothing cannot be among those that are installed. */
static void add_names(const struct resolver *r, const struct strv *ids, struct strv *names)
{
	for (size_t i = 0; i < ids->n && i < AFTER_MAX; i++) {
		struct err ignored;
		char *name = name_of(r, ids->v[i], &ignored);

		if (name)
			strv_own(names, name);
	}
}

static int put_in_order(const struct resolver *r, struct err *e)
{
	struct strv after[FEATURES_MAX] = { 0 };
	AUTO_STRV struct strv first = { 0 };
	int result;

	add_names(r, &r->recipe->feature_order, &first);
	for (size_t i = 0; i < r->all->n; i++) {
		AUTO_STRV struct strv ids = { 0 };

		json_get_list(r->all->v[i].json, "installsAfter", &ids);
		add_names(r, &ids, &after[i]);
	}
	result = features_order(r->all, after, &first, e);
	for (size_t i = 0; i < r->all->n; i++)
		strv_free(&after[i]);
	return result;
}

int features_resolve(const char *root, const struct recipe *recipe, const struct oci_client *client,
		     struct features *out, struct err *e)
{
	struct resolver r = { root, recipe, client, NULL, out };
	int result;

	memset(out, 0, sizeof(*out));
	result = client && read_lock(&r, e) < 0 ? e->code : add_all(&r, recipe->features, NULL, e);
	for (size_t i = 0; result == 0 && i < out->n; i++)
		result = add_all(&r, json_get(out->v[i].json, "dependsOn"), &out->v[i], e);
	json_object_put(r.lock);
	return result == 0 && client ? put_in_order(&r, e) : result;
}

void features_free(struct features *all)
{
	for (size_t i = 0; i < all->n; i++)
		feature_free(&all->v[i]);
	all->n = 0;
}

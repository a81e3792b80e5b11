/* settings.c: merging the places that settings come from. */
#include "config/settings.h"

#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "config/repo_file.h"
#include "config/schema.h"

void settings_merge(struct settings *s, const struct settings *over, bool trusted)
{
	for (const struct key *key = keys; key->name; key++)
		if (trusted || key->reach == KEY_HARMLESS)
			key->type->merge(key_field(key, s), key_field(key, over));
}

int settings_load_user(struct settings *out, struct err *e)
{
	AUTO_FREE char *path = place_path(PLACE_CONFIG, "config.json");
	const char *isolation = getenv("WKS_ISOLATION");
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	int r = file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e);

	if (r != -ENOENT && (r < 0 || jsonc_parse(path, text.data, text.len, NULL, &json, e) < 0 ||
			     settings_read(path, json, false, out, e) < 0))
		return e->code;
	if (isolation && *isolation && settings_set(out, "isolation", isolation, e) < 0)
		return err_wrap(e, "the variable WKS_ISOLATION");
	return 0;
}

static int strength(enum isolation isolation)
{
	return isolation == ISOLATION_KVM ? 2 : isolation == ISOLATION_VM || isolation == ISOLATION_EMULATED;
}

/* Takes from the repo's wish whatever would not raise the user's isolation. */
static void only_raise(struct settings *repo, enum isolation user)
{
	/* Where auto would have had KVM, "emulated" would be a step down. */
	if (repo->isolation == ISOLATION_EMULATED)
		repo->isolation = ISOLATION_VM;
	if (strength(repo->isolation) <= strength(user)) {
		repo->isolation = ISOLATION_AUTO;
		repo->isolation_named = false;
	}
}

int settings_load_repo(const struct repo_file *file, enum isolation isolation, struct settings *out,
		       struct trust_request *trust, struct err *e)
{
	if (file->settings && settings_read(file->path, file->settings, true, out, e) < 0)
		return e->code;
	only_raise(out, isolation);
	trust->file = file->path ? xstrdup(file->path) : NULL;
	for (const struct key *key = keys; key->name; key++) {
		AUTO_STRV struct strv texts = { 0 };

		if (key->reach == KEY_NEEDS_TRUST)
			key->type->texts(key_field(key, out), &texts);
		trust_ask(trust, key->name, key->request ? key->request : key->name, &texts);
	}
	return 0;
}

static int load_repo(const char *root, const char *choice, struct settings *out, struct trust_request *trust,
		     const struct progress *progress, struct err *e)
{
	AUTO_SETTINGS struct settings repo = { 0 };
	AUTO_REPO_FILE struct repo_file file = { 0 };

	if (repo_file_find(root, choice, &file, progress, e) < 0 ||
	    settings_load_repo(&file, out->isolation, &repo, trust, e) < 0)
		return e->code;
	trust_decide(root, trust);
	settings_merge(out, &repo, trust->granted);
	return 0;
}

int settings_load(const char *repo_root, const struct settings *flags, struct settings *out,
		  struct trust_request *trust, const struct progress *progress, struct err *e)
{
	struct trust_request request = { .granted = true };
	int r;

	*out = (struct settings){ 0 };
	r = settings_load_user(out, e);
	if (r == 0 && repo_root)
		r = load_repo(repo_root, flags && flags->recipe ? flags->recipe : out->recipe, out, &request,
			      progress, e);
	if (r < 0)
		settings_free(out);
	else if (flags)
		settings_merge(out, flags, true);
	if (trust)
		*trust = request;
	else
		trust_request_free(&request);
	return r;
}

/* Reads a user's file as settings_load_user() would, and tells whether the list has the item. */
static int list_has(const char *path, const struct buf *text, const struct key *key, const char *item,
		    struct err *e)
{
	AUTO_JSON struct json_object *json = NULL;
	struct settings s = { 0 };
	int r = jsonc_parse(path, text->data, text->len, NULL, &json, e);

	if (r == 0)
		r = settings_read(path, json, false, &s, e);
	if (r == 0)
		r = strv_has(key_field(key, &s), item);
	settings_free(&s);
	return r;
}

static int append_to_file(const char *path, const struct key *key, const char *item, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	struct stat st = { .st_mode = 0600 };
	int r = file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e);

	if (r < 0 && r != -ENOENT)
		return r;
	if (r == 0 && (stat(path, &st) < 0 || access(path, W_OK) < 0))
		return err_set(e, -errno, "cannot change %s", path);
	r = list_has(path, &text, key, item, e);
	if (r != 0)
		return r < 0 ? r : 0;
	if (jsonc_append(path, &text, key->name, item, e) < 0 || list_has(path, &text, key, item, e) < 0)
		return e->code;
	return file_replace(AT_FDCWD, path, text.data, text.len, st.st_mode & 0777, e);
}

int settings_append(const char *key, const char *item, struct err *e)
{
	AUTO_FREE char *folder = NULL, *path = place_path(PLACE_CONFIG, "config.json");
	AUTO_FREE char *linked = realpath(path, NULL);
	const struct key *found = key_find(key, e);
	struct settings checked = { 0 };
	AUTO_FD int lock = -1;

	if (!found)
		return e->code;
	if (!found->type->is_list)
		return err_msg(e, -EINVAL, "the setting '%s' is not a list", key);
	if (settings_set(&checked, key, item, e) < 0)
		return e->code;
	settings_free(&checked);
	folder = place_dir(PLACE_CONFIG, "", e);
	if (!folder)
		return e->code;
	lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (lock < 0 || flock(lock, LOCK_EX) < 0)
		return err_set(e, -errno, "lock %s", folder);
	return append_to_file(linked ? linked : path, found, item, e);
}

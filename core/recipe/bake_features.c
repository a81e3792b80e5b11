/* Each Feature's install.sh runs as root in one builder, which is the image itself. */
#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "recipe/features.h"
#include "recipe/workshop.h"

#define USUAL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum { VARIABLES_MAX = 1000, SCRIPT_MAX = 16 << 20 };

/* What the recipe says, else the last of the image's fragments that says it. NULL if none does. */
static const char *said(const char *own, struct json_object *notes, const char *key)
{
	struct json_object *fragments = json_get(notes, "fragments");

	for (size_t i = json_object_array_length(fragments); !own && i-- > 0;)
		own = json_get_text(json_object_array_get_idx(fragments, i), key);
	return own && *own ? own : NULL;
}

static void add_users(const struct recipe *recipe, struct json_object *notes, struct strv *env)
{
	const char *container = said(recipe->container_user, notes, "containerUser");
	const char *remote = said(recipe->remote_user, notes, "remoteUser");

	container = container ? container : json_get_text(notes, "user");
	remote = remote ? remote : container;
	strv_addf(env, "_CONTAINER_USER=%.*s", (int)strcspn(container, ":"), container);
	strv_addf(env, "_REMOTE_USER=%.*s", (int)strcspn(remote, ":"), remote);
}

/* As with ENV in a Dockerfile, a value may draw on those before it. */
static int add_variables(const struct feature *f, struct json_object *notes, struct err *e)
{
	struct json_object *added = json_get(f->json, "containerEnv");
	AUTO_STRV struct strv env = { 0 };
	struct json_object_iter it;

	if (!json_object_is_type(added, json_type_object))
		return 0;
	json_get_list(notes, "env", &env);
	if (!strv_getenv(&env, "PATH"))
		strv_setenv(&env, "PATH", USUAL_PATH);
	json_object_object_foreachC(added, it)
	{
		AUTO_BUF struct buf value = { 0 };

		if (!*it.key || strchr(it.key, '=') || env.n > VARIABLES_MAX)
			return err_msg(e, -EINVAL, "containerEnv has the bad name '%.100s', or more than %d",
				       it.key, VARIABLES_MAX);
		dockerfile_expand(it.val ? json_object_get_string(it.val) : "", &env, &value);
		strv_setenv(&env, it.key, buf_str(&value));
	}
	json_set_list(notes, "env", &env);
	return 0;
}

/* containerEnv is not among these, since it is in the image's own variables. */
static void add_fragment(const struct feature *f, struct json_object *notes)
{
	static const char *const keys[] = {
		"init",
		"privileged",
		"capAdd",
		"securityOpt",
		"entrypoint",
		"mounts",
		"customizations",
		"onCreateCommand",
		"updateContentCommand",
		"postCreateCommand",
		"postStartCommand",
		"postAttachCommand",
	};
	struct json_object *fragment = json_object_new_object();

	json_set_text(fragment, "id", f->id);
	for (size_t i = 0; i < COUNT(keys); i++)
		if (json_get(f->json, keys[i]))
			json_set(fragment, keys[i], json_object_get(json_get(f->json, keys[i])));
	json_object_array_add(json_get(notes, "fragments"), fragment);
}

/* For the scripts that read their options from this file. */
static int send_options(struct workshop *w, const struct feature *f, const char *folder, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/devcontainer-features.env", folder);
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < f->options.n; i++) {
		const char *value = strchr(f->options.v[i], '=') + 1;

		buf_add(&text, f->options.v[i], (size_t)(value - f->options.v[i]));
		buf_putc(&text, '\'');
		for (; *value; value++)
			buf_add(&text, *value == '\'' ? "'\\''" : value, *value == '\'' ? 4 : 1);
		buf_puts(&text, "'\n");
	}
	return workshop_store_text(w, path, buf_str(&text), e);
}

/* Its script is sent again: executable, and as a shell reads it even if an editor on Windows saved it. */
static int send_local(struct workshop *w, const struct feature *f, const char *folder, struct err *e)
{
	AUTO_FREE char *source = xformat("%s/" FEATURE_SCRIPT, f->name),
		       *path = xformat("%s/" FEATURE_SCRIPT, folder);
	AUTO_FD int fd = open(source, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	AUTO_BUF struct buf text = { 0 }, plain = { 0 };
	const char *line_end;
	bool crlf;
	int r;

	if (context_send(&f->files, w->files, folder, e) < 0)
		return e->code;
	if (fd < 0 && errno == ELOOP)
		return 0;
	r = fd < 0 ? -errno : fd_slurp(fd, SCRIPT_MAX, &text);
	if (r < 0)
		return err_set(e, r, "read %s", source);
	line_end = strchr(buf_str(&text), '\n');
	crlf = line_end && line_end > text.data && line_end[-1] == '\r';
	for (size_t i = text_after(buf_str(&text), "\xef\xbb\xbf") ? 3 : 0; i < text.len; i++)
		if (!crlf || !text_after(text.data + i, "\r\n"))
			buf_putc(&plain, text.data[i]);
	return files_store_data(w->files, &(struct entry){ ENTRY_FILE, 0755, clock_now(), plain.len, path },
				buf_str(&plain), plain.len, e);
}

static int install(struct workshop *w, const struct feature *f, size_t place, struct err *e)
{
	AUTO_FREE char *folder = xformat("feature-%zu", place), *shown = text_shown(path_base(f->id));
	AUTO_FREE char *title = xformat("Installing %s", shown);
	AUTO_STRV struct strv env = { 0 };

	context_tell_withheld(&f->withheld, NULL, w->b->oci.progress);
	if (files_store_begin(w->files, GUEST_BUILD, e) < 0 ||
	    (f->archive ? feature_archive_send(f->archive, w->files, folder, e)
			: send_local(w, f, folder, e)) < 0 ||
	    send_options(w, f, folder, e) < 0 || files_store_end(w->files, e) < 0 ||
	    add_variables(f, w->notes, e) < 0)
		return e->code;
	add_users(w->b->recipe, w->notes, &env);
	strv_merge_env(&env, &f->options);
	add_fragment(f, w->notes);
	return workshop_run(w, title, ARGV("feature", folder), &env, e);
}

static int make(const struct bake_step *step, struct image_work *work, struct err *e)
{
	const struct features *all = step->own;
	AUTO_WORKSHOP struct workshop w = { 0 };

	if (workshop_open(&w, step->below, false, e) < 0)
		return e->code;
	progress_note(step->b->oci.progress, "installing Features; this is done once");
	if (all->wants_docker) {
		struct json_object *fragment = json_object_new_object();

		json_set_text(fragment, "id", "docker-in-docker");
		json_object_array_add(json_get(w.notes, "fragments"), fragment);
	}
	for (size_t i = 0; i < all->n; i++) {
		const struct feature *f = &all->v[all->order[i]];

		if (install(&w, f, i, e) < 0)
			return err_wrap(e, "cannot install the Feature %.300s", f->id);
	}
	return workshop_export(&w, work, e);
}

static void features_drop(void *own)
{
	features_free(own);
	free(own);
}

static int prepare(const struct bakery *b, struct features *all, struct digest *d, struct err *e)
{
	const struct oci_client client = bake_client(&b->oci, b->recipe);

	if (features_resolve(b->root, b->recipe, &client, all, e) < 0)
		return e->code;
	digest_text(d, b->recipe->container_user);
	digest_text(d, b->recipe->remote_user);
	digest_number(d, all->wants_docker);
	for (size_t i = 0; i < all->n; i++) {
		struct feature *f = &all->v[all->order[i]];

		if (!f->archive && context_withhold(&f->files, b->root, b->settings, &f->withheld, e) < 0)
			return e->code;
		digest_text(d, f->id);
		digest_text(d, f->digest.hex);
		digest_list(d, &f->options);
		digest_list(d, &f->withheld);
	}
	return 0;
}

int bake_push_features(const struct bakery *b, struct bake_step **top, struct err *e)
{
	struct features *all = b->recipe->features ? xalloc(sizeof(*all)) : NULL;
	struct digest d;
	int r;

	if (!all)
		return 0;
	digest_start(&d);
	digest_text(&d, "Features");
	r = prepare(b, all, &d, e);
	if (r == 0 && all->n)
		bake_push(top, &(struct bake_step){ b, .make = make, .own = all, .drop = features_drop }, &d);
	else
		features_drop(all);
	return r;
}

int bake_feature_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e)
{
	AUTO_FREE char *lock = features_lock_path(recipe);
	struct features local;
	int r;

	if (!recipe->features)
		return 0;
	digest_file_stamp(d, lock);
	r = features_resolve(root, recipe, NULL, &local, e);
	for (size_t i = 0; i < local.n; i++)
		digest_text(d, local.v[i].digest.hex);
	features_free(&local);
	return r;
}

/* cmd_init.c: writes a built-in recipe into the repo, for editing. */
#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "recipe/builtin.h"
#include "repo/repo.h"

#define FOLDER ".devcontainer"

static int refuse_existing(const char *root, struct err *e)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, root, e);
	AUTO_STRV struct strv folders = { 0 }, files = { 0 };

	if (dir < 0)
		return dir;
	STRV_ADD(&files, BUILTIN_WRITTEN, ".devcontainer.json");
	dir_list(dir, FOLDER, &folders);
	for (size_t i = 0; i < folders.n; i++)
		strv_addf(&files, FOLDER "/%s/devcontainer.json", folders.v[i]);
	for (size_t i = 0; i < files.n; i++)
		if (file_exists(dir, files.v[i]))
			return err_msg(e, -EEXIST, "this repo has a recipe already; edit %s", files.v[i]);
	return 0;
}

static int write_new(const char *root, const char *text, struct err *e)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, root, e), fd = -1;
	int r;

	if (dir < 0 || dir_make(dir, FOLDER, 0777, e) < 0)
		return e->code;
	fd = open_beneath(dir, BUILTIN_WRITTEN, O_WRONLY | O_CREAT | O_EXCL, 0666);
	if (fd < 0)
		return err_set(e, fd, "create " BUILTIN_WRITTEN);
	r = fd_write_all(fd, text, strlen(text));
	if (r == 0)
		return 0;
	unlinkat(dir, BUILTIN_WRITTEN, 0);
	return err_set(e, r, "write " BUILTIN_WRITTEN);
}

/* The file asks for what the built-in recipe had without asking. */
static int trust_written(const char *root, const struct strv *env, struct err *e)
{
	struct settings flags = { 0 }, settings;
	struct trust_request request = { 0 };
	AUTO_RECIPE struct recipe recipe = { 0 };
	AUTO_FREE char *path = xformat("%s/" BUILTIN_WRITTEN, root);
	int r;

	flags.recipe = path;
	if (recipe_load(&(struct recipe_query){ root, &flags, env, NULL }, &recipe, &settings, &request, e) <
	    0)
		return e->code;
	settings_free(&settings);
	r = request.granted ? 0 : trust_grant(root, &request, e);
	trust_request_free(&request);
	return r;
}

/* The user's setting, if it names a built-in one; or else the choice by the repo's files. */
static int choose(const char *root, const char **name, const char **reason, struct err *e)
{
	struct settings own;

	if (settings_load(NULL, NULL, &own, NULL, NULL, e) < 0)
		return e->code;
	for (const char *const *known = builtin_names; *known; known++)
		if (text_is(*known, own.recipe))
			*name = *known;
	settings_free(&own);
	if (!*name)
		*name = builtin_choose(root, reason);
	return 0;
}

static int init(const char *root, const char *name, bool as_json, struct err *e)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	AUTO_FREE char *path = xformat("%s/" BUILTIN_WRITTEN, root);
	const char *reason = NULL;

	if (refuse_existing(root, e) < 0 || (!name && choose(root, &name, &reason, e) < 0) ||
	    write_new(root, builtin_text(name), e) < 0 || trust_written(root, &(struct strv){ 0 }, e) < 0)
		return e->code;
	json_set_text(json, "file", path);
	json_set_text(json, "recipe", name);
	json_set_text(json, "reason", reason);
	if (as_json)
		print_json(json);
	else
		say("wrote the %s recipe%s%s to " BUILTIN_WRITTEN, name, reason ? ", chosen for " : "",
		    reason ?: "");
	return 0;
}

static int run_init(const struct args *args, struct err *e)
{
	const char *name = args_value(args, "recipe");
	struct repo repo;
	int r;

	if (name && !builtin_text(name)) {
		AUTO_STRV struct strv names = { 0 };
		AUTO_FREE char *all = NULL;

		strv_add_all(&names, builtin_names);
		all = strv_join(&names, ", ");
		return args_refuse(args, "there is no built-in recipe '%s'; choose among %s", name, all);
	}
	if (repo_find(".", &repo, e) < 0)
		return e->code;
	r = init(repo.root, name, args_has(args, "json"), e);
	repo_free(&repo);
	return r;
}

const struct command cmd_init = {
	.name = "init",
	.usage = "",
	.summary = "Write the built-in recipe for this repo out for editing",
	.flags = (const struct flag[]){ { "recipe", 0, "NAME", "Write this one instead" },
					{ "json", 0, NULL, "Print what was written as JSON" },
					{ 0 } },
	.run = run_init,
};

/* recipe.c: finding a recipe's layers, and putting them together. */
#include "recipe/recipe.h"

#include <errno.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/schema.h"
#include "recipe/builtin.h"
#include "recipe/reading.h"
#include "recipe/secrets.h"

struct layers {
	const struct recipe_query *query;
	struct repo_file file, builtin; /* either may be empty */
	const char *builtin_name, *reason;
	struct settings weakest, user, repo;
};

static void layers_free(struct layers *l)
{
	repo_file_free(&l->file);
	repo_file_free(&l->builtin);
	settings_free(&l->weakest);
	settings_free(&l->user);
	settings_free(&l->repo);
}

static int refuse_choice(const char *root, const char *choice, struct err *e)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *listed = NULL;
	const char *near;

	if (repo_file_choices(root, &names, e) < 0)
		return e->code;
	strv_add_all(&names, builtin_names);
	near = text_nearest(choice, strv_items(&names));
	if (near)
		return err_msg(e, -ENOENT, "there is no recipe '%.200s'; did you mean '%s'?", choice, near);
	listed = strv_join(&names, ", ");
	return err_msg(e, -ENOENT, "there is no recipe '%.200s'; give a path, or one of: %.1500s", choice,
		       listed);
}

static int load_builtin(struct layers *l, struct err *e)
{
	AUTO_FREE char *name = xformat("the built-in recipe %s", l->builtin_name);
	const char *text = builtin_text(l->builtin_name);

	if (repo_file_parse(name, text, strlen(text), &l->builtin, e) < 0)
		return e->code;
	return l->builtin.settings ? settings_read(name, l->builtin.settings, true, &l->weakest, e) : 0;
}

static int load_layers(struct layers *l, struct trust_request *trust, struct err *e)
{
	const struct recipe_query *q = l->query;
	const char *choice;

	if (settings_load_user(&l->user, e) < 0)
		return e->code;
	choice = q->flags && q->flags->recipe ? q->flags->recipe : l->user.recipe;
	if (repo_file_find(q->root, choice, &l->file, q->progress, e) < 0 ||
	    settings_load_repo(&l->file, l->user.isolation, &l->repo, trust, e) < 0)
		return e->code;
	if (names_an_image(l->file.json))
		return 0;
	if (choice && !l->file.path && !builtin_text(choice))
		return refuse_choice(q->root, choice, e);
	l->builtin_name = choice && !l->file.path ? choice : builtin_choose(q->root, &l->reason);
	return load_builtin(l, e);
}

/* Unlike a step of the repo's own, this one leaves the built-in recipe's set-up in force. */
static void add_pre_commit(const struct layers *l, struct settings *s)
{
	AUTO_FREE char *config = xformat("%s/.pre-commit-config.yaml", l->query->root);

	if (!text_is(s->pre_commit, "true") || !file_exists(AT_FDCWD, config))
		return;
	if (l->builtin_name && !strv_has(&s->packages, "pre-commit"))
		strv_add(&s->packages, "pre-commit");
	strv_add(&s->setup, "pre-commit install-hooks");
}

static void merge_settings(const struct layers *l, bool trusted, struct settings *out)
{
	settings_merge(out, &l->weakest, true);
	settings_merge(out, &l->user, true);
	settings_merge(out, &l->repo, trusted);
	if (l->query->flags)
		settings_merge(out, l->query->flags, true);
	add_pre_commit(l, out);
}

static bool sets_itself_up(const struct layers *l)
{
	for (enum stage stage = STAGE_ON_CREATE; stage <= STAGE_POST_CREATE; stage++)
		if (json_get(l->file.json, stage_names[stage]))
			return true;
	return l->user.setup.n || l->repo.setup.n || (l->query->flags && l->query->flags->setup.n);
}

static void start_recipe(const struct layers *l, struct recipe *r)
{
	const char *name = path_base(l->query->root);

	r->root = xstrdup(l->query->root);
	r->file = l->file.path ? xstrdup(l->file.path) : NULL;
	r->builtin = l->builtin_name ? xstrdup(l->builtin_name) : NULL;
	r->reason = l->reason ? xstrdup(l->reason) : NULL;
	r->workspace = xformat("/workspaces/%s", *name ? name : "repo");
	r->folder = xstrdup(r->workspace);
}

/* Lists the user's variables in a text as the file has it, and returns whether there are any. */
static bool note_given(struct recipe *r, const char *written)
{
	bool any = false;

	for (const char *at = written; (at = strstr(at, "${")); at += 2) {
		const char *start = text_after(at, "${localEnv:") ?: text_after(at, "${env:");
		AUTO_FREE char *name = start ? xstrndup(start, strcspn(start, ":}")) : NULL;

		if (!name || !strv_has(&r->host_variables, name))
			continue;
		any = true;
		if (!strv_has(&r->build_variables, name))
			strv_add(&r->build_variables, name);
	}
	return any;
}

/* Those of a Compose file are guarded as it is read. */
static int guard_arguments(const struct layers *l, enum host_values host, struct recipe *r, struct err *e)
{
	struct json_object *written = json_get(json_get(l->file.json, "build"), "args");

	for (size_t i = 0; !r->compose_files.n && i < r->build.args.n; i++) {
		char **argument = &r->build.args.v[i];
		AUTO_FREE char *name = xstrndup(*argument, strcspn(*argument, "="));
		AUTO_BUF struct buf line = { 0 };

		if (!note_given(r, json_get_str(written, name)) || host != HOST_SHOWN)
			continue;
		buf_puts(&line, *argument);
		if (recipe_hide_secrets(r->root, l->query->env, &line, e) < 0)
			return e->code;
		text_replace(argument, buf_take(&line));
	}
	return 0;
}

static int resolve(const struct layers *l, const struct settings *settings, enum host_values host,
		   struct recipe *r, struct err *e)
{
	struct reading file = {
		.r = r,
		.file = l->file.path,
		.host = host,
		.env = l->query->env,
		.include = &settings->include,
		.e = e,
	};
	struct reading builtin = {
		.r = r,
		.file = l->builtin.path,
		.host = HOST_DENIED,
		.without_commands = sets_itself_up(l),
		.e = e,
	};

	start_recipe(l, r);
	if ((l->file.json && read_source(&file, l->file.json) < 0) ||
	    (l->builtin.json && read_properties(&builtin, l->builtin.json) < 0) ||
	    (l->file.json && read_properties(&file, l->file.json) < 0))
		return e->code;
	if (l->file.json && !json_get(l->file.json, "name"))
		text_replace(&r->name, NULL);
	if (strv_getenv(&settings->services, "docker"))
		r->docker = true;
	return guard_arguments(l, host, r, e);
}

/* Puts in r's place a recipe that holds no value of the user's variables, or of files that only the repo's
 * own `include` lets in. */
static void hide_values(const struct layers *l, const struct settings *settings, struct recipe *r)
{
	AUTO_RECIPE struct recipe with_values = *r;
	struct err why;

	*r = (struct recipe){ 0 };
	if (resolve(l, settings, HOST_HIDDEN, r, &why) == 0)
		return;
	recipe_free(r);
	start_recipe(l, r);
	strv_add_all(&r->host_variables, strv_items(&with_values.host_variables));
	strv_addf(&r->warnings,
		  "the rest depends on your variables or ignored files, and is shown after `wks trust`: %s",
		  why.msg);
}

/* The path of the file at fault stays whole, for an editor to follow. */
static int mask_error(const struct recipe *r, const struct strv *env, struct err *e)
{
	const char *rest = text_after(e->msg, r->root);
	AUTO_FREE char *masked = recipe_mask(r, env, rest ? rest : e->msg);

	return err_msg(e, e->code, "%s%s", rest ? r->root : "", masked);
}

static int load(struct layers *l, struct recipe *r, struct settings *settings, struct trust_request *trust,
		struct err *e)
{
	if (load_layers(l, trust, e) < 0)
		return e->code;
	merge_settings(l, true, settings);
	if (resolve(l, settings, HOST_SHOWN, r, e) < 0)
		return mask_error(r, l->query->env, e);
	recipe_pin_binds(r);
	recipe_ask(r, settings, l->query->env, trust);
	trust_decide(l->query->root, trust);
	if (trust->granted)
		return 0;
	settings_free(settings);
	merge_settings(l, false, settings);
	if (r->host_variables.n || (r->compose_files.n && l->repo.include.n))
		hide_values(l, settings, r);
	return 0;
}

int recipe_load(const struct recipe_query *query, struct recipe *out, struct settings *settings,
		struct trust_request *trust, struct err *e)
{
	__attribute__((cleanup(layers_free))) struct layers layers = { .query = query };
	struct trust_request request = { 0 };
	int r;

	*out = (struct recipe){ 0 };
	if (!query->root)
		return settings_load(NULL, query->flags, settings, trust, query->progress, e);
	*settings = (struct settings){ 0 };
	r = load(&layers, out, settings, &request, e);
	if (r < 0) {
		recipe_free(out);
		settings_free(settings);
	}
	if (r < 0 || !trust)
		trust_request_free(&request);
	if (trust)
		*trust = request;
	return r;
}

/* cmd_recipe.c: `wks recipe show`. */
#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/trust.h"
#include "data/service.h"
#include "repo/repo.h"

enum { LABEL_WIDTH = 22 };

struct page {
	struct buf text;
	const char *label; /* of the last row, which its followers do not repeat */
};

/* Takes over text. NULL adds no row. */
static void row_own(struct page *p, const char *label, char *text)
{
	if (!text)
		return;
	buf_printf(&p->text, "%-*s", LABEL_WIDTH, text_is(p->label, label) ? "" : label);
	text_clean(&p->text, text, strlen(text), TEXT_ONE_LINE);
	buf_putc(&p->text, '\n');
	p->label = label;
	free(text);
}

static void row(struct page *p, const char *label, const char *text)
{
	row_own(p, label, text ? xstrdup(text) : NULL);
}

static void rows(struct page *p, const char *label, const struct strv *list)
{
	for (size_t i = 0; i < list->n; i++)
		row(p, label, list->v[i]);
}

static void pair_rows(struct page *p, const char *label, const struct strv *pairs, const char *between)
{
	for (size_t i = 0; i + 1 < pairs->n; i += 2)
		row_own(p, label, xformat("%s%s%s", pairs->v[i], between, pairs->v[i + 1]));
}

static void add_source(struct page *p, const struct recipe *r, const struct settings *s)
{
	row(p, "name", r->name);
	row(p, "file", r->file);
	if (r->builtin)
		row_own(p, "built-in",
			xformat("%s%s%s", r->builtin, r->reason ? ", because of " : "",
				r->reason ? r->reason : ""));
	rows(p, "compose", &r->compose_files);
	row(p, "image", r->image);
	row(p, "dockerfile", r->build.file);
	row(p, "context", r->build.context);
	row(p, "target", r->build.target);
	rows(p, "build arguments", &r->build.args);
	if (r->features) {
		json_object_object_foreach (r->features, id, options) {
			row_own(p, "features",
				json_object_object_length(options) ? xformat("%s %s", id, json_text(options))
								   : xstrdup(id));
		}
	}
	row_own(p, "packages", s->packages.n ? strv_join(&s->packages, " ") : NULL);
	rows(p, "tools", &s->tools);
}

static void add_commands(struct page *p, const char *label, const struct step *step)
{
	for (size_t i = 0; i < step->names.n; i++) {
		const struct strv *argv = &step->argv[i];
		const bool is_line =
			argv->n == 3 && text_is(argv->v[0], "/bin/sh") && text_is(argv->v[1], "-c");
		AUTO_FREE char *command = is_line ? xstrdup(argv->v[2]) : text_command(strv_items(argv));

		row_own(p, label,
			xformat("%s%s%s", step->names.v[i], *step->names.v[i] ? ": " : "", command));
	}
}

static void add_inside(struct page *p, const struct recipe *r, const struct settings *s)
{
	row(p, "repo inside", r->workspace);
	row(p, "commands start in", text_is(r->folder, r->workspace) ? NULL : r->folder);
	rows(p, "further repos", &s->repos);
	row(p, "containerUser", r->container_user);
	row(p, "remoteUser", r->remote_user);
	rows(p, "containerEnv", &r->container_env);
	for (size_t i = 0; i < r->remote_env.n; i++)
		row_own(p, "remoteEnv",
			xformat("%s%s", r->remote_env.v[i],
				strchr(r->remote_env.v[i], '=') ? "" : " (unset)"));
	row(p, "userEnvProbe", probe_names[r->probe]);
	for (size_t stage = 0; stage < STAGE_COUNT; stage++)
		for (size_t i = 0; i < r->steps[stage].n; i++)
			add_commands(p, stage_names[stage], &r->steps[stage].v[i]);
	rows(p, "setup", &s->setup);
	rows(p, "health", &s->health);
	row_own(p, "ports", r->ports.n ? strv_join(&r->ports, ", ") : NULL);
	rows(p, "volumes, as folders", &r->volumes);
	pair_rows(p, "binds, as copies", &r->binds, " to ");
	row_own(p, "needs", r->cpus ? xformat("%u CPU%s", r->cpus, r->cpus > 1 ? "s" : "") : NULL);
	row_own(p, "needs", r->memory ? xformat("%s of memory", text_size(r->memory).s) : NULL);
	row_own(p, "needs", r->disk ? xformat("%s of disk", text_size(r->disk).s) : NULL);
	row_own(p, "may reach", s->allow.n ? strv_join(&s->allow, ", ") : NULL);
}

static void add_databases(struct page *p, const struct recipe *r, const struct settings *settings)
{
	AUTO_SERVICES struct services all = { 0 };
	struct err why;

	if (services_resolve(r->root, settings, r, &all, &why) < 0)
		row(p, "services", why.msg);
	for (size_t i = 0; i < all.n; i++)
		row_own(p, "services", service_summary(&all.v[i]));
}

static void add_services(struct page *p, const struct recipe *r)
{
	struct json_object *services = json_get(json_get(r->compose, "model"), "services");

	row(p, "services", r->docker ? "docker (needs a VM)" : NULL);
	if (!services)
		return;
	json_object_object_foreach (services, name, service) {
		const char *image = json_get(service, "build") ? NULL : json_get_text(service, "image");

		row_own(p, "services", xformat("%s (%s)", name, image ? image : "built"));
	}
}

static void print_as_text(const struct recipe *r, const struct settings *s, const struct trust_request *trust)
{
	struct page p = { 0 };

	add_source(&p, r, s);
	add_inside(&p, r, s);
	add_databases(&p, r, s);
	add_services(&p, r);
	rows(&p, trust->granted ? "is trusted to" : "asks your trust to", &trust->lines);
	pair_rows(&p, "left aside", &r->aside, ": ");
	row(&p, "cannot run", r->unusable);
	rows(&p, "warnings", &r->warnings);
	print_buf(&p.text);
	buf_free(&p.text);
}

static void print_as_json(const struct recipe *r, struct settings *s, const struct trust_request *trust)
{
	AUTO_JSON struct json_object *json = recipe_to_json(r);

	/* It is not about the recipe, and may hold a password. */
	free(TAKE(s->mirror));
	json_set(json, "settings", settings_to_json(s));
	json_set_list(json, "requests", &trust->lines);
	json_set_bool(json, "granted", trust->granted);
	print_json(json);
}

/* The repo around a folder. Without one, the folder itself, or the one that holds its .devcontainer. */
static char *root_around(const char *folder)
{
	const char *inner = strstr(folder, "/.devcontainer");
	struct err ignored;
	struct repo repo;
	char *root;

	if (repo_find(folder, &repo, &ignored) < 0)
		return inner && inner > folder ? xstrndup(folder, (size_t)(inner - folder)) : xstrdup(folder);
	root = xstrdup(repo.root);
	repo_free(&repo);
	return root;
}

/* Returns the repo's root. A path that holds a recipe of its own is also the choice of it. */
static char *read_path(const char *path, struct settings *flags, struct err *e)
{
	AUTO_FREE char *real = realpath(path, NULL), *folder = NULL, *root = NULL;
	struct stat st;
	bool is_choice;

	if (!real || stat(real, &st) < 0) {
		err_set(e, -errno, "cannot read %s", path);
		return NULL;
	}
	folder = S_ISDIR(st.st_mode) ? xstrdup(real) : path_parent(real);
	root = root_around(folder);
	is_choice = !S_ISDIR(st.st_mode);
	for (const char *const *name = ARGV("devcontainer.json", ".devcontainer", ".devcontainer.json");
	     *name; name++) {
		AUTO_FREE char *inner = xformat("%s/%s", real, *name);

		if (file_exists(AT_FDCWD, inner) && (**name != '.' || !text_is(real, root)))
			is_choice = true;
	}
	return is_choice && settings_set(flags, "recipe", real, e) < 0 ? NULL : TAKE(root);
}

static int run_recipe_show(const struct args *args, struct err *e)
{
	AUTO_SETTINGS struct settings flags = { 0 }, settings = { 0 };
	AUTO_TRUST struct trust_request trust = { 0 };
	AUTO_RECIPE struct recipe recipe = { 0 };
	const char *choice = args_value(args, "recipe");
	AUTO_FREE char *here = realpath(".", NULL), *root = NULL;

	if (!args->words.n && !here)
		return err_set(e, -errno, "find the current folder");
	root = args->words.n ? read_path(args->words.v[0], &flags, e) : root_around(here);
	if (!root)
		return e->code;
	if (choice && settings_set(&flags, "recipe", choice, e) < 0)
		return args_refuse(args, "%s", e->msg);
	if (recipe_load_here(root, &flags, &recipe, &settings, &trust, e) < 0)
		return e->code;
	if (args_has(args, "json"))
		print_as_json(&recipe, &settings, &trust);
	else
		print_as_text(&recipe, &settings, &trust);
	return 0;
}

const struct command cmd_recipe_show = {
	.name = "recipe show",
	.usage = "[PATH]",
	.summary = "Print the resolved recipe, and what wks leaves aside",
	.flags = (const struct flag[]){ { "recipe", 0, "NAME|PATH",
					  "Show this recipe rather than the default one" },
					{ "json", 0, NULL, "Print it as JSON" },
					{ 0 } },
	.max_words = 1,
	.run = run_recipe_show,
};

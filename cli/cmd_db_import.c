/* cmd_db_import.c: `wks db import`. */
#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "cli/trust.h"
#include "config/services.h"
#include "data/import.h"
#include "run/mask.h"

struct repo_view {
	char *root;
	struct settings settings;
	struct recipe recipe;
	struct services services;
};

static void view_free(struct repo_view *v)
{
	services_free(&v->services);
	recipe_free(&v->recipe);
	settings_free(&v->settings);
	free(v->root);
}

static int view_load(struct repo_view *v, struct err *e)
{
	v->root = current_repo();
	if (!v->root)
		return err_msg(e, -ENOENT,
			       "this is no git repo; go to the one whose runs are to have the data");
	if (recipe_load_here(v->root, NULL, &v->recipe, &v->settings, NULL, e) < 0)
		return e->code;
	return services_resolve(v->root, &v->settings, &v->recipe, &v->services, e);
}

static int remove_imports(const struct args *args, const struct repo_view *v, struct err *e)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	AUTO_STRV struct strv removed = { 0 };
	AUTO_FREE char *names = NULL;

	if (import_remove(v->root, &v->services, args_value(args, "service"), args_value(args, "database"),
			  &removed, e) < 0)
		return e->code;
	json_set_list(json, "removed", &removed);
	names = strv_join(&removed, ", ");
	if (args_has(args, "json"))
		print_json(json);
	else if (removed.n)
		say("removed the import of %s; templates and kept runs hold the data until they go", names);
	else
		say("this repo has no such import");
	return 0;
}

struct source {
	const char *path; /* NULL for a URL */
	struct import_url url;
	enum import_format format;
	const struct engine *engine;
};

static void source_free(struct source *s)
{
	import_url_free(&s->url);
}

static int source_read(const char *text, struct source *out, struct err *e)
{
	const bool exists = file_exists(AT_FDCWD, text);

	/* What is no file may be a mistyped login, so no message repeats it. */
	if (!exists && strpbrk(text, ":@=")) {
		const int r = import_url_parse(text, &out->url, e);

		out->engine = out->url.engine;
		return r;
	}
	out->path = text;
	return import_identify(text, &out->format, &out->engine, e);
}

static void tell(const struct args *args, const struct repo_view *v, const struct source *source,
		 const char *service, int64_t size)
{
	AUTO_FREE char *real = source->path ? realpath(source->path, NULL) : NULL;
	AUTO_JSON struct json_object *json = json_object_new_object();
	const char *inside = real ? text_after(real, v->root) : NULL;
	const bool masked = args_has(args, "mask");

	json_set_text(json, "service", service);
	json_set_text(json, "engine", engine_name(source->engine));
	json_set_text(json, "database", args_value(args, "database"));
	json_set_int(json, "bytes", size);
	json_set_bool(json, "masked", masked);
	if (masked && inside && *inside == '/')
		say("the unmasked %s is in the repo, where runs see it unless git ignores it", inside + 1);
	if (args_has(args, "json"))
		print_json(json);
	else
		say("imported %s%s as the reference of %s; new runs start from it",
		    text_size((uint64_t)size).s, masked ? ", masked," : "", service);
}

static int import(const struct args *args, const struct repo_view *v, struct err *e)
{
	const char *database = args_value(args, "database") ?: "", *mask = args_value(args, "mask");
	__attribute__((cleanup(source_free))) struct source source = { 0 };
	AUTO_FREE char *service = NULL, *copy = NULL, *masked = NULL;
	AUTO_SCRATCH struct scratch dir = { 0 };
	AUTO_BUF struct buf script = { 0 };
	int64_t size;

	if (source_read(args->words.v[0], &source, e) < 0 ||
	    import_choose(&v->services, args_value(args, "service"), &source.engine, &service, e) < 0 ||
	    (mask && mask_read_script(mask, source.engine, &script, e) < 0) || scratch_new(&dir, e) < 0)
		return e->code;
	if (*database && source.engine != &engine_postgres)
		return args_refuse(args, "--database is for postgres; %s is imported whole",
				   engine_name(source.engine));
	if (!mask && !args_has(args, "no-mask") && import_is_masked(&v->services, service, database))
		return err_msg(e, -EINVAL,
			       "the reference of %s is masked; give --mask FILE again, or --no-mask to let "
			       "runs see this copy as it is",
			       service);
	copy = scratch_path(&dir, "copy");
	masked = scratch_path(&dir, "masked");
	progress_step(cli_progress(), "Copying the database", 0, 0);
	if ((source.path ? import_copy_file(source.path, source.format, copy, e)
			 : import_copy_server(&source.url, copy, e)) < 0)
		return e->code;
	if (mask && mask_copy(&(struct masking){ source.engine, &script, copy, masked, &v->settings,
						 !v->recipe.image && !v->recipe.build.file, cli_progress() },
			      e) < 0)
		return err_wrap(e, "nothing was imported, since the masking failed");
	size = import_store(v->root, &v->services, service, source.engine, database, mask ? masked : copy,
			    mask != NULL, e);
	if (size < 0)
		return e->code;
	progress_step(cli_progress(), NULL, 0, 0);
	tell(args, v, &source, service, size);
	return 0;
}

static int run_db_import(const struct args *args, struct err *e)
{
	__attribute__((cleanup(view_free))) struct repo_view view = { 0 };
	const bool removes = args_has(args, "remove");

	if (removes && (args->words.n || args_has(args, "mask") || args_has(args, "no-mask")))
		return args_refuse(args, "--remove takes no SOURCE, --mask or --no-mask");
	if (args_has(args, "mask") && args_has(args, "no-mask"))
		return args_refuse(args, "give --mask or --no-mask, not both");
	if (!removes && !args->words.n)
		return args_refuse(args, "give a SOURCE: a postgres:// or redis:// URL, or a file");
	for (const char *const *flag = ARGV("service", "database"); *flag; flag++)
		if (args_has(args, *flag) && !service_name_is_plain(args_value(args, *flag)))
			return args_refuse(args, "--%s takes up to %d letters, digits, _ and -", *flag,
					   SERVICE_NAME_MAX);
	if (view_load(&view, e) < 0)
		return e->code;
	return removes ? remove_imports(args, &view, e) : import(args, &view, e);
}

const struct command cmd_db_import = {
	.name = "db import",
	.usage = "[SOURCE]",
	.summary = "Take a copy of your database as what runs start from",
	.flags =
		(const struct flag[]){
			{ "service", 0, "NAME", "The service that it is for" },
			{ "database", 0, "NAME", "Which of that service's databases it replaces" },
			{ "mask", 0, "FILE", "Run this script over the copy before any run sees it" },
			{ "no-mask", 0, NULL, "Replace a masked copy with one that is not masked" },
			{ "remove", 0, NULL, "Remove the copy instead" },
			{ "json", 0, NULL, "Print the result as JSON" },
			{ 0 } },
	.max_words = 1,
	.run = run_db_import,
};

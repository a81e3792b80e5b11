#include "data/service.h"

#include <ctype.h>

#include "base/fs.h"
#include "base/text.h"
#include "config/services.h"
#include "sandbox/task.h"

enum { TASK_LIMIT_MS = 60000, VERSION_TEXT_MAX = 200 };

static const struct kind {
	const struct engine *engine;
	const char *name;
	int port; /* 0: it is no server */
	const char *database; /* where the settings name none */
} kinds[] = {
	{ &engine_postgres, "postgres", 5432, "app" },
	{ &engine_redis, "redis", 6379, "0" },
	{ &engine_sqlite, "sqlite", 0, "main" },
	{ &engine_duckdb, "duckdb", 0, "main" },
};

const struct engine *engine_named(const char *name)
{
	for (size_t i = 0; i < COUNT(kinds); i++)
		if (text_is(kinds[i].name, name))
			return kinds[i].engine;
	return NULL;
}

static const struct kind *kind_of(const struct engine *engine)
{
	size_t i = 0;

	while (i + 1 < COUNT(kinds) && kinds[i].engine != engine)
		i++;
	return &kinds[i];
}

const char *engine_name(const struct engine *engine)
{
	return kind_of(engine)->name;
}

char *import_name(const char *service, const struct engine *engine, const char *database)
{
	return xformat("%s@%s%s%s", service, kind_of(engine)->name, *database ? "@" : "", database);
}

static struct service *find(const struct services *all, const char *name)
{
	for (size_t i = 0; i < all->n; i++)
		if (text_is(all->v[i].name, name))
			return &all->v[i];
	return NULL;
}

static struct service *add(struct services *all, const char *name, const struct engine *engine)
{
	all->v = xresize(all->v, all->n + 1, sizeof(*all->v));
	all->v[all->n] = (struct service){ .engine = engine,
					   .name = xstrdup(name),
					   .options = json_object_new_object() };
	return &all->v[all->n++];
}

static void take_options(struct service *s, struct json_object *options)
{
	json_object_object_foreach (options, name, value)
		json_set(s->options, name, json_object_get(value));
}

static void add_composed(struct services *all, struct json_object *databases)
{
	if (!json_object_is_type(databases, json_type_object))
		return;
	json_object_object_foreach (databases, name, options) {
		const struct engine *engine = engine_named(json_get_text(options, "engine"));

		if (engine)
			take_options(add(all, name, engine), options);
	}
}

/* A setting adds to the Compose service of its name; or, if it has its engine's name, of its engine. */
static int add_setting(struct services *all, size_t composed, const char *text, struct err *e)
{
	const char *equals = strchrnul(text, '=');
	AUTO_FREE char *name = xstrndup(text, (size_t)(equals - text));
	AUTO_JSON struct json_object *options =
		*equals ? json_read_own(equals + 1, strlen(equals + 1)) : NULL;
	const struct engine *engine = engine_named(json_get_text(options, "engine") ?: name);
	struct service *s = find(all, name);

	if (!engine || !options)
		return 0;
	for (size_t i = 0; !s && engine_named(name) && i < composed; i++)
		if (all->v[i].engine == engine)
			s = &all->v[i];
	if (s && s->engine != engine)
		return err_msg(e, -EINVAL,
			       "the service %s is %s in the Compose file; give this one another name", name,
			       kind_of(s->engine)->name);
	take_options(s ? s : add(all, name, engine), options);
	return 0;
}

/* An import under its engine's name follows the first service of that engine, whatever it is called later. */
static void add_import(struct services *all, const char *folder, const char *file)
{
	AUTO_STRV struct strv parts = { 0 };
	const struct engine *engine;
	struct service *s;

	strv_split(&parts, file, strlen(file), '@');
	engine = parts.n == 2 || parts.n == 3 ? engine_named(parts.v[1]) : NULL;
	if (!engine || !service_name_is_plain(parts.v[0]) ||
	    (parts.n == 3 && !service_name_is_plain(parts.v[2])))
		return;
	s = find(all, parts.v[0]);
	for (size_t i = 0; !s && engine_named(parts.v[0]) && i < all->n; i++)
		if (all->v[i].engine == engine)
			s = &all->v[i];
	if (!s)
		s = add(all, parts.v[0], engine);
	if (s->engine != engine)
		return;
	strv_add(&s->imports, parts.n == 3 ? parts.v[2] : "");
	strv_addf(&s->imports, "%s/%s", folder, file);
}

static const struct service *port_holder(const struct services *all, int64_t port)
{
	for (size_t i = 0; i < all->n; i++)
		if (json_get_int(all->v[i].options, "port") == port)
			return &all->v[i];
	return NULL;
}

static int settle_places(const struct services *all, struct err *e)
{
	for (struct service *s = all->v; s && s < all->v + all->n; s++) {
		const char *path = json_get_text(s->options, "path");
		int64_t port = json_get_int(s->options, "port");

		if (port && port_holder(all, port) != s)
			return err_msg(e, -EINVAL, "the services %s and %s both have the port %d; change one",
				       port_holder(all, port)->name, s->name, (int)port);
		for (const struct service *other = all->v; other < s; other++)
			if (text_is(json_get_text(other->options, "path"), path))
				return err_msg(e, -EINVAL,
					       "the services %s and %s both have the path %s; change one",
					       other->name, s->name, path);
		if (port || !kind_of(s->engine)->port)
			continue;
		for (port = kind_of(s->engine)->port; port_holder(all, port);)
			port++;
		json_set_int(s->options, "port", port);
	}
	return 0;
}

int services_resolve(const char *root, const struct settings *settings, const struct recipe *recipe,
		     struct services *out, struct err *e)
{
	AUTO_FREE char *folder = root ? imports_folder(root) : NULL;
	AUTO_STRV struct strv files = { 0 };
	int r = 0;

	*out = (struct services){ 0 };
	add_composed(out, recipe ? recipe->databases : NULL);
	for (size_t i = 0, composed = out->n; r == 0 && i < settings->services.n; i++)
		r = add_setting(out, composed, settings->services.v[i], e);
	if (folder)
		dir_list(AT_FDCWD, folder, &files);
	for (size_t i = 0; i < files.n; i++)
		add_import(out, folder, files.v[i]);
	if (r == 0)
		r = settle_places(out, e);
	if (r < 0)
		services_free(out);
	return r;
}

void services_release(const struct services *all)
{
	for (size_t i = 0; i < all->n; i++) {
		if (all->v[i].own && all->v[i].engine->release)
			all->v[i].engine->release(&all->v[i]);
		all->v[i].own = NULL;
	}
}

void services_free(struct services *all)
{
	services_release(all);
	for (size_t i = 0; i < all->n; i++) {
		free(all->v[i].name);
		json_object_put(all->v[i].options);
		strv_free(&all->v[i].imports);
	}
	free(all->v);
	*all = (struct services){ 0 };
}

void services_digest(const struct services *all, struct digest *d)
{
	for (size_t i = 0; i < all->n; i++) {
		const struct service *s = &all->v[i];

		digest_text(d, s->name);
		digest_text(d, kind_of(s->engine)->name);
		digest_text(d, json_text(s->options));
		digest_list(d, &s->imports);
		for (size_t k = 1; k < s->imports.n; k += 2)
			digest_file_stamp(d, s->imports.v[k]);
	}
}

/* A member that is one text, or a list of them. */
static void get_texts(struct json_object *object, const char *key, struct strv *out)
{
	if (json_get_text(object, key))
		strv_add(out, json_get_text(object, key));
	else
		json_get_list(object, key, out);
}

void services_inputs(const struct services *all, struct strv *globs)
{
	for (size_t i = 0; i < all->n; i++) {
		AUTO_STRV struct strv databases = { 0 }, paths = { 0 };

		service_databases(&all->v[i], &databases);
		for (size_t k = 0; k < databases.n; k++)
			service_seeds(&all->v[i], databases.v[k], &paths);
		get_texts(all->v[i].options, "inputs", &paths);
		if (all->v[i].engine->inputs)
			all->v[i].engine->inputs(&all->v[i], globs);
		for (size_t k = 0; k < paths.n; k++)
			strv_addf(globs, "%s%s",
				  strchr(paths.v[k], '/') || !strpbrk(paths.v[k], "*?[") ? "/" : "",
				  paths.v[k]);
	}
}

static bool is_announced(const struct service *s)
{
	return !json_get(s->options, "env") || json_get_bool(s->options, "env");
}

static char *own_variable(const struct service *s, const char *name)
{
	char *text = xformat("%s%s_%s", isdigit((unsigned char)*s->name) ? "_" : "", s->name, name);

	for (char *c = text; *c; c++)
		*c = *c == '-' ? '_' : (char)toupper((unsigned char)*c);
	return text;
}

void services_variables(const struct services *all, const char *workspace, struct strv *env)
{
	AUTO_STRV struct strv taken = { 0 };

	for (size_t i = 0; i < all->n; i++) {
		const struct service *s = &all->v[i];
		AUTO_STRV struct strv own = { 0 };
		bool second = false; /* of its engine: then none of its variables may mix with the first's */

		if (!is_announced(s) || !s->engine->variables)
			continue;
		for (size_t k = 0; k < i; k++)
			second |= all->v[k].engine == s->engine && is_announced(&all->v[k]);
		s->engine->variables(s, workspace, &own);
		for (size_t k = 0; k < own.n; k++) {
			const size_t len = strcspn(own.v[k], "=");
			AUTO_FREE char *name = xstrndup(own.v[k], len), *longer = own_variable(s, name);

			strv_setenv(&taken, second || strv_getenv(&taken, name) ? longer : name,
				    own.v[k] + len + 1);
		}
	}
	strv_merge_env(env, &taken);
}

int services_name(const struct services *all, const struct data_site *d, struct err *e)
{
	static const char script[] =
		"line=\"127.0.0.1 $* # databases\"\n"
		"while read -r old; do [ \"$old\" != \"$line\" ] || exit 0; done </etc/hosts\n"
		"echo \"$line\" >>/etc/hosts";
	AUTO_STRV struct strv names = { 0 }, argv = { 0 };

	for (size_t i = 0; i < all->n; i++)
		get_texts(all->v[i].options, "hosts", &names);
	if (!names.n)
		return 0;
	STRV_ADD(&argv, "/bin/sh", "-c", script, "sh");
	strv_add_all(&argv, strv_items(&names));
	if (task_run(d->sandbox,
		     &(struct task){ .argv = strv_items(&argv), .input = -1, .limit_ms = TASK_LIMIT_MS },
		     e) < 0)
		return err_wrap(e, "cannot add the services' names to /etc/hosts");
	return 0;
}

static int keep_start(void *ctx, const char *data, size_t len, struct err *e)
{
	struct buf *text = ctx;

	(void)e;
	buf_add(text, data, min_size(len, VERSION_TEXT_MAX - text->len));
	return 0;
}

void services_compare_versions(const struct services *all, const struct data_site *d)
{
	for (size_t i = 0; i < all->n; i++) {
		const struct service *s = &all->v[i];
		const long wanted = (long)json_get_int(s->options, "version");
		AUTO_BUF struct buf said = { 0 }, text = { 0 };
		const struct task task = {
			.argv = ARGV(s->engine == &engine_redis ? "redis-server" : "psql", "--version"),
			.env = d->env ? strv_items(d->env) : NULL,
			.input = -1,
			.limit_ms = TASK_LIMIT_MS,
			.output = keep_start,
			.ctx = &said,
		};
		struct err ignored;
		long found;

		if (!wanted || task_run(d->sandbox, &task, &ignored) < 0)
			continue;
		found = strtol(buf_str(&said) + strcspn(buf_str(&said), "0123456789"), NULL, 10);
		buf_printf(&text,
			   "the Compose service %s asks for %s %ld, and gets %ld, which the image's "
			   "distribution has",
			   s->name, kind_of(s->engine)->name, wanted, found);
		if (found && found != wanted)
			progress_note(d->progress, text.data);
	}
}

char *service_summary(const struct service *s)
{
	AUTO_STRV struct strv databases = { 0 };
	struct buf text = { 0 };

	buf_printf(&text, "%s (%s", s->name, kind_of(s->engine)->name);
	if (json_get(s->options, "port"))
		buf_printf(&text, " on port %d", (int)json_get_int(s->options, "port"));
	if (json_get_text(s->options, "path"))
		buf_printf(&text, " in %s", json_get_text(s->options, "path"));
	service_databases(s, &databases);
	for (size_t i = 0; i < databases.n; i++) {
		AUTO_STRV struct strv seeds = { 0 };
		AUTO_FREE char *listed = NULL;

		service_seeds(s, databases.v[i], &seeds);
		if (service_import(s, databases.v[i]))
			strv_add(&seeds, "your import");
		listed = strv_join(&seeds, ", ");
		if (s->engine == &engine_postgres)
			buf_printf(&text, "; %s", databases.v[i]);
		if (seeds.n)
			buf_printf(&text, " from %s", listed);
	}
	buf_putc(&text, ')');
	return buf_take(&text);
}

void service_databases(const struct service *s, struct strv *names)
{
	struct json_object *databases = json_get(s->options, "databases");
	AUTO_STRV struct strv own = { 0 };

	json_get_list(s->options, "databases", &own);
	if (json_object_is_type(databases, json_type_object)) {
		json_object_object_foreach (databases, name, options) {
			(void)options;
			if (!text_after(name, "//"))
				strv_add(&own, name);
		}
	}
	if (!own.n && (!s->imports.n || !*s->imports.v[0] || json_get(s->options, "seed")))
		strv_add(&own, kind_of(s->engine)->database);
	for (size_t i = 0; i < s->imports.n; i += 2)
		if (*s->imports.v[i] && !strv_has(&own, s->imports.v[i]))
			strv_add(&own, s->imports.v[i]);
	strv_add_all(names, strv_items(&own));
}

void service_seeds(const struct service *s, const char *database, struct strv *paths)
{
	AUTO_STRV struct strv names = { 0 };

	service_databases(s, &names);
	database = database && *database ? database : names.v[0];
	if (service_import(s, database))
		return;
	if (text_is(database, names.v[0]))
		get_texts(s->options, "seed", paths);
	get_texts(json_get(json_get(s->options, "databases"), database), "seed", paths);
}

const char *service_import(const struct service *s, const char *database)
{
	AUTO_STRV struct strv names = { 0 };

	service_databases(s, &names);
	database = database && *database ? database : names.v[0];
	for (size_t i = 0; i < s->imports.n; i += 2)
		if (text_is(*s->imports.v[i] ? s->imports.v[i] : names.v[0], database))
			return s->imports.v[i + 1];
	return NULL;
}

/* compose_databases.c: Postgres and Redis services that the sandbox can run itself, without a container. One
 * that asks for anything which a native server would not honour stays in Docker. */
#include "base/fs.h"
#include "config/services.h"
#include "recipe/compose_state.h"
#include "recipe/docker_services.h"

#define INITDB "/docker-entrypoint-initdb.d"

enum { PORT_MIN = 1024, PORT_MAX = 65535, VERSION_MAX = 1000 };

struct candidate {
	struct compose *c;
	const char *name, *engine;
	struct json_object *service, *env, *options;
};

/* NULL unless it is one of the two official images. */
static const char *engine_of(const char *image, const char **tag)
{
	for (const char *const *prefix = ARGV("docker.io/", "index.docker.io/", "library/"); *prefix;
	     prefix++)
		image = text_after(image, *prefix) ?: image;
	for (const char *const *engine = ARGV("postgres", "redis"); *engine; engine++) {
		const char *rest = text_after(image, *engine);

		if (rest && (!*rest || *rest == '@' || (*rest == ':' && !strchr(rest, '/')))) {
			*tag = *rest == ':' ? rest + 1 : "";
			return *engine;
		}
	}
	return NULL;
}

static const char *variable(const struct candidate *d, const char *name)
{
	const char *value = json_object_get_string(json_get(d->env, name));

	return value && *value ? value : NULL;
}

static bool take_port(const struct candidate *d, const char *text)
{
	uint64_t port;

	if (!parse_count(text, PORT_MAX, &port) || port < PORT_MIN)
		return false;
	json_set_int(d->options, "port", (int64_t)port);
	return true;
}

static bool take_password(const struct candidate *d, const char *password)
{
	if (password && *password)
		json_set_text(d->options, "password", password);
	return !password || !*password || service_password_is_plain(password);
}

/* False if it is more than words and plain quotes. */
static bool command_words(struct json_object *command, struct strv *words)
{
	const char *at = json_is(command, string) ? json_object_get_string(command) : "";

	FOR_ITEMS (word, command)
		strv_add(words, json_object_get_string(word) ?: "");
	if (strchr(at, '\\'))
		return false;
	while (*(at += strspn(at, " \t\n"))) {
		const bool quoted = *at == '"' || *at == '\'';
		const char *end = quoted ? strchr(at + 1, *at) : at + strcspn(at, " \t\n\"'");

		if (!end || !strchr(" \t\n", end[quoted]))
			return false;
		strv_own(words, xstrndup(at + quoted, (size_t)(end - at) - quoted));
		at = end + quoted;
	}
	return true;
}

static const char *take_postgres(const struct candidate *d, const struct strv *words)
{
	const char *user = variable(d, "POSTGRES_USER") ?: "postgres",
		   *database = variable(d, "POSTGRES_DB") ?: user;
	AUTO_STRV struct strv databases = { 0 };

	if (words->n > 1 || (words->n && !text_is(words->v[0], "postgres")))
		return "command";
	json_object_object_foreach (d->env, name, value)
		if (value && text_after(name, "POSTGRES_") &&
		    (text_ends(name, "_FILE") || text_ends(name, "_ARGS")))
			return name;
	if (!service_name_is_plain(user))
		return "POSTGRES_USER";
	if (!service_name_is_plain(database) || text_after(database, "template"))
		return "POSTGRES_DB";
	if (!take_password(d, variable(d, "POSTGRES_PASSWORD")))
		return "POSTGRES_PASSWORD";
	strv_add(&databases, database);
	json_set_text(d->options, "user", user);
	json_set_list(d->options, "databases", &databases);
	return take_port(d, variable(d, "PGPORT") ?: "5432") ? NULL : "PGPORT";
}

/* These say how it keeps its files and whom it listens to, which is for wks to decide. */
static bool is_housekeeping(const char *option)
{
	for (const char *const *name = ARGV("--save", "--appendonly", "--appendfsync", "--loglevel", "--bind",
					    "--protected-mode", "--dir");
	     *name; name++)
		if (text_is(option, *name))
			return true;
	return false;
}

static const char *take_redis(const struct candidate *d, const struct strv *words)
{
	const char *option = NULL;

	take_port(d, "6379");
	for (size_t i = words->n && text_is(words->v[0], "redis-server"); i < words->n; i++) {
		const char *word = words->v[i];

		if (text_is(word, "--requirepass") || text_is(word, "--port")) {
			option = NULL;
			if (++i == words->n || !(text_is(word, "--port") ? take_port(d, words->v[i])
									 : take_password(d, words->v[i])))
				return "command";
			continue;
		}
		option = text_after(word, "--") ? word : option;
		if (!is_housekeeping(option))
			return "command";
	}
	return NULL;
}

/* `found` gets "NAME/PATH": what the image would call the script, which gives its turn, and its host's path.
 */
static void list_scripts(const char *source, const char *below, struct strv *found)
{
	AUTO_STRV struct strv names = { 0 };

	if (*below && !strchr(below + 1, '/'))
		strv_addf(found, "%s%s", below + 1, source);
	else if (!*below)
		dir_list(AT_FDCWD, source, &names);
	for (size_t i = 0; i < names.n; i++)
		if (*names.v[i] != '.')
			strv_addf(found, "%s%s/%s", names.v[i], source, names.v[i]);
}

static const char *take_seeds(const struct candidate *d, struct strv *found)
{
	AUTO_STRV struct strv seeds = { 0 };

	strv_sort(found);
	for (size_t i = 0; i < found->n; i++) {
		const char *path = strchr(found->v[i], '/'), *seed = path_below(path, d->c->query->root);
		AUTO_FREE char *name = xstrndup(found->v[i], (size_t)(path - found->v[i]));

		if (text_ends(name, ".sh") || strstr(name, ".sql."))
			return "scripts in " INITDB ", which are not all plain SQL";
		if (!text_ends(name, ".sql"))
			continue;
		if (!seed || !*seed || !service_path_is_plain(seed + 1) || seeds.n == SERVICE_LIST_MAX)
			return "scripts in " INITDB;
		strv_add(&seeds, seed + 1);
	}
	if (seeds.n)
		json_set_list(d->options, "seed", &seeds);
	return NULL;
}

static bool holds_data(const struct candidate *d, const char *target)
{
	const char *data = text_is(d->engine, "redis") ? "/data" : variable(d, "PGDATA") ?: "/var/lib/postgresql";

	return path_below(target, "/var/lib/postgresql") || path_below(data, target);
}

static const char *take_mounts(const struct candidate *d)
{
	AUTO_STRV struct strv found = { 0 };

	FOR_ITEMS (mount, json_get(d->service, "volumes")) {
		const char *target = json_get_str(mount, "target"), *source = json_get_text(mount, "source");
		const char *below = path_below(target, INITDB), *type = json_get_text(mount, "type");

		if (!below && (holds_data(d, target) || text_is(type, "tmpfs") || compose_is_system(target)))
			continue;
		if (!below || !text_is(d->engine, "postgres") || !text_is(type, "bind") || !source ||
		    (yaml_origin(mount) && yaml_origin(mount)->written) ||
		    !path_below(source, d->c->query->root))
			return "volumes";
		list_scripts(source, text_is(below, "/") ? "" : below, &found);
	}
	return take_seeds(d, &found);
}

static void add_host(struct strv *hosts, const char *name)
{
	if (name && service_host_is_plain(name) && !strv_has(hosts, name) && hosts->n < SERVICE_LIST_MAX)
		strv_add(hosts, name);
}

static void take_hosts(const struct candidate *d)
{
	struct json_object *networks = json_get(d->service, "networks");
	AUTO_STRV struct strv hosts = { 0 };

	add_host(&hosts, d->name);
	add_host(&hosts, json_get_text(d->service, "container_name"));
	add_host(&hosts, json_get_text(d->service, "hostname"));
	if (json_is(networks, object)) {
		json_object_object_foreach (networks, name, network) {
			(void)name;
			FOR_ITEMS (alias, json_get(network, "aliases"))
				add_host(&hosts, json_object_get_string(alias));
		}
	}
	json_set_list(d->options, "hosts", &hosts);
}

static bool port_is_taken(const struct candidate *d)
{
	if (!d->c->r->databases)
		return false;
	json_object_object_foreach (d->c->r->databases, name, other) {
		(void)name;
		if (json_get_int(other, "port") == json_get_int(d->options, "port"))
			return true;
	}
	return json_object_object_length(d->c->r->databases) >= SERVICE_COUNT_MAX;
}

/* Returns what keeps it in Docker, or NULL. */
static const char *take(const struct candidate *d)
{
	AUTO_STRV struct strv words = { 0 };
	const char *why;

	if (!service_name_is_plain(d->name))
		return "name";
	for (const char *const *key = ARGV("entrypoint", "configs", "secrets", "volumes_from"); *key; key++)
		if (json_get(d->service, *key))
			return *key;
	if (!command_words(json_get(d->service, "command"), &words))
		return "command";
	why = (text_is(d->engine, "redis") ? take_redis(d, &words) : take_postgres(d, &words))
		      ?: take_mounts(d);
	take_hosts(d);
	return why ?: port_is_taken(d) ? "port, which another database has" : NULL;
}

static void adopt(const struct candidate *d, const char *tag, struct err *e)
{
	AUTO_FREE char *major = xstrndup(tag, strspn(tag, "0123456789"));
	struct recipe *r = d->c->r;
	uint64_t version;

	if (parse_count(major, VERSION_MAX, &version))
		json_set_int(d->options, "version", (int64_t)version);
	FOR_ITEMS (seed, json_get(d->options, "seed")) {
		AUTO_FREE char *path = xformat("%s/%s", d->c->query->root, json_object_get_string(seed));

		compose_need(d->c, path, d->service, e);
	}
	r->databases = r->databases ?: json_object_new_object();
	json_set(r->databases, d->name, json_object_get(d->options));
}

int compose_database(struct compose *c, const char *name, struct json_object *service, struct err *e)
{
	AUTO_JSON struct json_object *options = json_object_new_object(), *read = json_object_new_object();
	struct candidate d = { .c = c, .name = name, .service = service, .options = options };
	const char *tag, *why;

	d.engine = engine_of(json_get_str(service, "image"), &tag);
	if (!d.engine || json_get(service, "build"))
		return 0;
	/* Apart, since a container's variables are read in another way. */
	json_set(read, "environment", json_object_get(json_get(service, "environment")));
	json_set(read, "env_file", json_object_get(json_get(service, "env_file")));
	if (compose_environment(c, read, false, e) < 0)
		return e->code;
	d.env = json_get(read, "environment");
	json_set_text(options, "engine", d.engine);
	why = take(&d);
	if (why) {
		compose_warn(c,
			     "the service %.100s runs in Docker because of its %.100s, so `wks db` does not "
			     "see it",
			     name, why);
		return 0;
	}
	adopt(&d, tag, e);
	return 1;
}

static void name_host(struct json_object *service, const char *host)
{
	struct json_object *hosts = json_get(service, "extra_hosts");
	AUTO_FREE char *line = xformat("%s:" WORKSPACE_ADDRESS, host);

	if (json_is(hosts, array))
		json_object_array_add(hosts, json_object_new_string(line));
	else
		json_set_text(compose_map(service, "extra_hosts"), host, WORKSPACE_ADDRESS);
}

void compose_reach_databases(const struct compose *c, struct json_object *service)
{
	const char *mode = json_get_str(service, "network_mode");

	if (!c->r->databases)
		return;
	json_object_object_foreach (c->r->databases, name, options) {
		json_object_object_del(compose_map(service, "depends_on"), name);
		/* These have the sandbox's /etc/hosts, or another container's. */
		if (text_is(mode, "host") || strchr(mode, ':'))
			continue;
		FOR_ITEMS (host, json_get(options, "hosts"))
			name_host(service, json_object_get_string(host));
	}
}

/* services.c: the setting `services`. A new kind of service is a row of `known`. */
#include "config/services.h"

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/json_schema.h"
#include "config/jsonc.h"
#include "config/key_types.h"

#define ALNUM "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define PLAIN_NAME "use up to 63 letters, digits, _ and -"

enum { MEMBERS_MAX = 16, HOST_MAX = 253, PASSWORD_MAX = 256, PORT_MAX = 65535, PORT_MIN = 1024 };

static bool is_made_of(const char *text, const char *letters, size_t max)
{
	return *text != '-' && strlen(text) <= max && text_made_of(text, letters);
}

bool service_name_is_plain(const char *name)
{
	return is_made_of(name, ALNUM "_-", SERVICE_NAME_MAX);
}

bool service_host_is_plain(const char *name)
{
	return is_made_of(name, ALNUM "_-.", HOST_MAX);
}

static bool is_one_line(const char *text)
{
	for (; *text; text++)
		if ((unsigned char)*text < ' ' || *text == 0x7f)
			return false;
	return true;
}

bool service_password_is_plain(const char *password)
{
	return *password && strlen(password) <= PASSWORD_MAX && is_one_line(password);
}

bool service_path_is_plain(const char *path)
{
	return path_is_plain(path) && is_one_line(path) && !strpbrk(path, "*?[\\");
}

char *imports_folder(const char *root)
{
	AUTO_FREE char *name = xformat("imports/%s", digest_of(root, strlen(root)).hex);

	return place_path(PLACE_STATE, name);
}

struct check {
	struct json_object *blamed; /* after a failure, the value at fault */
	struct err *e;
};

static int check_text(struct check *c, struct json_object *value, const char *wanted)
{
	c->blamed = value ?: c->blamed;
	if (!json_object_is_type(value, json_type_string) || !json_object_get_string_len(value) ||
	    strlen(json_object_get_string(value)) != (size_t)json_object_get_string_len(value))
		return err_msg(c->e, -EINVAL, "expected %s", wanted);
	return 0;
}

/* One item may stand for a list of one. */
static int check_each(struct check *c, struct json_object *value, size_t max,
		      int (*check)(struct check *c, struct json_object *item))
{
	if (!json_object_is_type(value, json_type_array))
		return check(c, value);
	if (json_object_array_length(value) > max)
		return err_msg(c->e, -E2BIG, "more than the limit of %zu items", max);
	for (size_t i = 0; i < json_object_array_length(value); i++)
		if (check(c, json_object_array_get_idx(value, i)) < 0)
			return c->e->code;
	return 0;
}

static int refuse_name(struct check *c, const char *name)
{
	return err_msg(c->e, -EINVAL, "'%.100s' is no plain name; " PLAIN_NAME, name);
}

static int check_name(struct check *c, struct json_object *value)
{
	if (check_text(c, value, "a name") < 0)
		return c->e->code;
	return service_name_is_plain(json_object_get_string(value))
		       ? 0
		       : refuse_name(c, json_object_get_string(value));
}

/* Drops a leading "./" and a trailing slash. */
static const char *tidy_path(struct json_object *value)
{
	const char *text = json_object_get_string(value), *start = text_after(text, "./") ?: text;
	AUTO_FREE char *path = xstrndup(start, strlen(start) - text_ends(start, "/"));

	if (*path)
		json_object_set_string(value, path);
	return json_object_get_string(value);
}

static int check_path(struct check *c, struct json_object *value)
{
	if (check_text(c, value, "a path from the top of the repo") < 0)
		return c->e->code;
	if (!service_path_is_plain(tidy_path(value)))
		return err_msg(c->e, -EINVAL,
			       "'%.200s' is no plain path; give one from the top of the repo, without .. or "
			       "wildcards",
			       json_object_get_string(value));
	return 0;
}

static int check_pattern(struct check *c, struct json_object *value)
{
	if (check_text(c, value, "a path or a pattern") < 0)
		return c->e->code;
	if (!path_is_plain(tidy_path(value)) || !is_one_line(json_object_get_string(value)))
		return err_msg(c->e, -EINVAL,
			       "'%.200s' is not in the repo; start at its top, as in db/migrate",
			       json_object_get_string(value));
	return 0;
}

static int check_host(struct check *c, struct json_object *value)
{
	if (check_text(c, value, "a host name") < 0)
		return c->e->code;
	if (!service_host_is_plain(json_object_get_string(value)))
		return err_msg(c->e, -EINVAL, "'%.100s' is no host name", json_object_get_string(value));
	return 0;
}

static int check_seed(struct check *c, struct json_object *value)
{
	return check_each(c, value, SERVICE_LIST_MAX, check_path);
}

static int check_inputs(struct check *c, struct json_object *value)
{
	return check_each(c, value, SERVICE_LIST_MAX, check_pattern);
}

static int check_hosts(struct check *c, struct json_object *value)
{
	return check_each(c, value, SERVICE_LIST_MAX, check_host);
}

static int check_migrate(struct check *c, struct json_object *value)
{
	return check_text(c, value, "a shell line");
}

static int check_switch(struct check *c, struct json_object *value)
{
	return json_object_is_type(value, json_type_boolean)
		       ? 0
		       : err_msg(c->e, -EINVAL, "expected true or false");
}

static int check_password(struct check *c, struct json_object *value)
{
	if (check_text(c, value, "a text") < 0)
		return c->e->code;
	if (!service_password_is_plain(json_object_get_string(value)))
		return err_msg(c->e, -EINVAL, "expected one line of up to %d bytes", PASSWORD_MAX);
	return 0;
}

static int check_port(struct check *c, struct json_object *value)
{
	const int64_t port = json_object_is_type(value, json_type_int) ? json_object_get_int64(value) : 0;

	if (port < PORT_MIN || port > PORT_MAX)
		return err_msg(c->e, -EINVAL, "expected a number from %d to %d", PORT_MIN, PORT_MAX);
	return 0;
}

static int check_database(struct check *c, const char *name, struct json_object *object, struct strv *seen)
{
	if (!service_name_is_plain(name))
		return refuse_name(c, name);
	if (text_is(name, "template0") || text_is(name, "template1"))
		return err_msg(c->e, -EINVAL, "%s is the server's own; choose another name", name);
	if (strv_has(seen, name))
		return err_msg(c->e, -EINVAL, "%s is named twice", name);
	if (seen->n == SERVICE_DATABASES_MAX)
		return err_msg(c->e, -E2BIG, "more than the limit of %d databases", SERVICE_DATABASES_MAX);
	strv_add(seen, name);
	if (!object)
		return 0;
	if (!json_object_is_type(object, json_type_object))
		return err_msg(c->e, -EINVAL, "%s: expected an object, as in {\"seed\": \"db/seed.sql\"}",
			       name);
	json_object_object_foreach (object, member, value) {
		if (!value || text_after(member, "//"))
			continue;
		c->blamed = value;
		if (!text_is(member, "seed"))
			return err_msg(c->e, -EINVAL, "%s has no setting '%.100s'; it has only 'seed'", name,
				       member);
		if (check_seed(c, value) < 0)
			return err_wrap(c->e, "%s.seed", name);
	}
	return 0;
}

static int check_databases(struct check *c, struct json_object *value)
{
	AUTO_STRV struct strv seen = { 0 };

	if (json_object_is_type(value, json_type_object)) {
		json_object_object_foreach (value, name, object) {
			c->blamed = object ?: value;
			if (!text_after(name, "//") && check_database(c, name, object, &seen) < 0)
				return c->e->code;
		}
	}
	for (size_t i = 0; json_object_is_type(value, json_type_array) && i < json_object_array_length(value);
	     i++) {
		struct json_object *name = json_object_array_get_idx(value, i);

		if (check_text(c, name, "a name") < 0 ||
		    check_database(c, json_object_get_string(name), NULL, &seen) < 0)
			return c->e->code;
	}
	return seen.n ? 0 : err_msg(c->e, -EINVAL, "expected names, as in [\"app\", \"app_test\"]");
}

struct member {
	const char *name;
	int (*check)(struct check *c, struct json_object *value);
	const char *shape, *about; /* see config/json_schema.h */
};

#define TEXT "{'type': ['string'], 'minLength': 1}"
#define TEXTS "{'type': ['string', 'array'], 'minLength': 1, 'items': " TEXT "}"
#define NAME "{'type': ['string'], 'pattern': '^" SHAPE_PLAIN_NAME "$'}"
#define DATABASES \
	"{'type': ['array', 'object'], 'minItems': 1, 'uniqueItems': true, 'items': " NAME "," \
	" 'minProperties': 1, 'patternProperties': {'^//': {}}, 'additionalProperties':" \
	" {'type': ['object', 'null'], 'patternProperties': {'^//': {}}, 'additionalProperties': false," \
	" 'properties': {'seed': {'description': 'Files that fill this database.'," \
	" 'anyOf': [" TEXTS ", {'type': 'null'}]}}}}"

static const struct member of_databases[] = {
	{ "engine", check_name, NAME, "The kind of database, if the service's name is not one." },
	{ "seed", check_seed, TEXTS, "Files that fill it, from the top of the repo." },
	{ "migrate", check_migrate, TEXT, "A shell line that brings it up to date." },
	{ "inputs", check_inputs, TEXTS, "Patterns of the files that migrate depends on." },
	{ "env", check_switch, "{'type': ['boolean']}", "Whether variables tell the command where it is." },
	{ 0 },
};
static const struct member of_servers[] = {
	{ "user", check_name, NAME, "The user to log in as." },
	{ "password", check_password, TEXT, "That user's password, inside the sandbox." },
	{ "port", check_port, "{'type': ['integer'], 'minimum': 1024, 'maximum': 65535}",
	  "Its port inside." },
	{ "hosts", check_hosts, TEXTS, "Host names that lead to it inside." },
	{ 0 },
};
static const struct member of_postgres[] = {
	{ "databases", check_databases, DATABASES,
	  "The databases: a list of names, or an object with their seeds." },
	{ 0 },
};
static const struct member of_files[] = {
	{ "path", check_path, TEXT, "The database's file, from the top of the repo." },
	{ 0 },
};

static const struct kind {
	const char *name;
	const struct member *members[4];
} known[] = {
	{ .name = "docker" },
	{ "postgres", { of_databases, of_servers, of_postgres } },
	{ "redis", { of_databases, of_servers } },
	{ "sqlite", { of_databases, of_files } },
	{ "duckdb", { of_databases, of_files } },
};

static struct json_object *kind_shape(const struct kind *kind)
{
	struct json_object *shape = shape_object();

	for (const struct member *const *group = kind->members; *group; group++)
		for (const struct member *m = *group; m->name; m++)
			shape_add(shape, m->name, m->about,
				  text_is(m->name, "engine")
					  ? shape_of("{'type': ['string'], 'enum': ['%s', null]}", kind->name)
					  : shape_of("%s", m->shape));
	return shape;
}

struct json_object *services_shape(void)
{
	struct json_object *named =
		shape_of("{'type': ['object'], 'required': ['engine'], 'anyOf': [{'type': 'null'}]}");
	struct json_object *services = shape_map(named);

	json_set(named, "not", shape_of("{'type': 'object', 'properties': {'engine': {'type': 'null'}}}"));
	for (const struct kind *kind = known; kind < known + COUNT(known); kind++) {
		AUTO_FREE char *about = xformat("Runs %s beside the command.", kind->name);

		shape_add(services, kind->name, about, kind_shape(kind));
		if (kind->members[0])
			json_object_array_add(json_get(named, "anyOf"), kind_shape(kind));
	}
	return services;
}

/* `word` is "service" or "engine". Docker is no engine. */
static const struct kind *kind_named(const char *name, const char *word, struct err *e)
{
	const bool is_engine = text_is(word, "engine");
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *listed = NULL;
	const char *near;

	for (size_t i = is_engine; i < COUNT(known); i++) {
		if (text_is(known[i].name, name))
			return &known[i];
		strv_add(&names, known[i].name);
	}
	near = text_nearest(name, strv_items(&names));
	listed = strv_join(&names, ", ");
	if (near)
		err_msg(e, -EINVAL, "unknown %s '%.100s'; did you mean '%s'?", word, name, near);
	else
		err_msg(e, -EINVAL, "unknown %s '%.100s'; this version of wks has: %s%s", word, name, listed,
			is_engine ? "" : ". A database of another name needs \"engine\"");
	return NULL;
}

static const struct kind *kind_of(struct check *c, const char *name, struct json_object *object)
{
	struct json_object *engine = json_get(object, "engine");
	const struct kind *own = kind_named(name, "service", c->e), *kind;

	if (!engine)
		return own;
	if (!service_name_is_plain(name)) {
		refuse_name(c, name);
		return NULL;
	}
	if (check_text(c, engine, "an engine's name, such as \"postgres\"") < 0)
		return NULL;
	kind = kind_named(json_object_get_string(engine), "engine", c->e);
	if (!kind || !own || own == kind)
		return kind;
	err_msg(c->e, -EINVAL, "%s cannot have the engine %s; give it another name", name, kind->name);
	return NULL;
}

static int check_member(struct check *c, const struct kind *kind, const char *service, const char *name,
			struct json_object *value)
{
	const char *names[MEMBERS_MAX + 1] = { 0 }, *near;
	size_t count = 0;

	c->blamed = value;
	for (const struct member *const *group = kind->members; *group; group++)
		for (const struct member *m = *group; m->name; m++) {
			if (text_is(m->name, name))
				return m->check(c, value) < 0 ? err_wrap(c->e, "%s.%s", service, name) : 0;
			names[count++] = m->name;
		}
	near = text_nearest(name, names);
	if (near)
		return err_msg(c->e, -EINVAL, "%s has no setting '%.100s'; did you mean '%s'?", service, name,
			       near);
	return err_msg(c->e, -EINVAL, "%s has no setting '%.100s'; remove it", service, name);
}

static int put_service(struct check *c, struct strv *services, const char *name, struct json_object *object)
{
	AUTO_JSON struct json_object *kept = json_object_new_object();
	const struct kind *kind;

	c->blamed = object;
	kind = kind_of(c, name, object);
	if (!kind)
		return c->e->code;
	if (!json_object_is_type(object, json_type_object))
		return err_msg(c->e, -EINVAL, "%s: expected an object, as in \"%s\": {}", name, name);
	json_object_object_foreach (object, member, value) {
		if (!value || text_after(member, "//"))
			continue;
		if (check_member(c, kind, name, member, value) < 0)
			return c->e->code;
		json_set(kept, member, json_object_get(value));
	}
	c->blamed = object;
	if (strlen(json_text(kept)) > SERVICE_TEXT_MAX)
		return err_msg(c->e, -E2BIG, "%s: larger than the limit of %s", name,
			       text_size(SERVICE_TEXT_MAX).s);
	if (services->n >= SERVICE_COUNT_MAX && !strv_getenv(services, name))
		return err_msg(c->e, -E2BIG, "more than the limit of %d services", SERVICE_COUNT_MAX);
	strv_setenv(services, name, json_text(kept));
	return 0;
}

int services_read(const char *file, struct json_object *object, struct strv *services, struct err *e)
{
	struct check c = { .e = e };

	if (!json_object_is_type(object, json_type_object)) {
		err_msg(e, -EINVAL, "services: expected an object, as in {\"postgres\": {}}");
		return jsonc_blame(file, object, e);
	}
	json_object_object_foreach (object, name, value) {
		if (value && !text_after(name, "//") && put_service(&c, services, name, value) < 0) {
			err_wrap(e, "services");
			return jsonc_blame(file, c.blamed, e);
		}
	}
	return 0;
}

static int services_set(const struct key *key, void *field, const char *text, struct err *e)
{
	const char *equals = strchrnul(text, '=');
	AUTO_FREE char *name = xstrndup(text, (size_t)(equals - text));
	AUTO_JSON struct json_object *object = *equals ? json_read_own(equals + 1, strlen(equals + 1)) : NULL;

	(void)key;
	return put_service(&(struct check){ .e = e }, field, name, object);
}

static void services_merge(void *field, const void *from)
{
	strv_merge_env(field, from);
}

const struct key_type services_type = { true, services_set, services_merge, list_texts, list_release };

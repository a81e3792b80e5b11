/* compose_state.h: what the parts of compose_resolve() share. */
#pragma once

#include "base/fs.h"
#include "base/text.h"
#include "recipe/compose.h"
#include "recipe/secrets.h"
#include "recipe/yaml.h"

struct compose {
	const struct compose_query *query;
	struct recipe *r;
	struct json_object *dotenv; /* the variables of the project's .env */
	char *unread_dotenv; /* a .env that git ignores, until the user has been told of it */
	struct strv names; /* of the files read, for the origins of their values */
	struct strv asked; /* the user's variables that were looked up */
	struct strv bound; /* the sources of binds, as the trust question has them */
	struct strv drawn; /* the private variables that the value at hand has looked up */
	struct json_object
		*private_names; /* of dotenv: those from an included file, or made of private ones */
	struct json_object *private_values; /* from a place in a file to the private variables used there */
	size_t lookups; /* of the user's variables, repeats included */
	size_t budget;
};

enum { COMPOSE_ITEMS_MAX = 1000 }; /* in one list or mapping of a service */

#define json_is(value, type) json_object_is_type(value, json_type_##type)
#define FOR_ITEMS(item, list) \
	for (size_t item##_at = 0; item##_at < json_length(list); item##_at++) \
		for (struct json_object * (item) = json_object_array_get_idx(list, item##_at), \
					  **once = &(item); \
		     once; once = NULL)

static inline bool compose_is_crowded(struct json_object *value)
{
	return (json_is(value, object) ? (size_t)json_object_object_length(value) : json_length(value)) >
	       COMPOSE_ITEMS_MAX;
}

/* compose_files.c */
enum { FILE_TRACKED, FILE_INCLUDED };
/* From the repo's top, for people. */
const char *compose_shown(const struct compose *c, const char *path) NEVER_NULL;
/* Reads a file of the repo's. One that git ignores gives -EPERM unless the setting `include`
 * covers it, and then has placeholders for secrets. Returns FILE_TRACKED or FILE_INCLUDED. */
int compose_read(struct compose *c, const char *path, struct buf *out, struct err *e);
/* For a file that is read inside: defers an error if git ignores it and `include` does not cover it. */
void compose_need(struct compose *c, const char *path, struct json_object *at, struct err *e);
/* Keeps e's message, with the place of `at`, as the reason why the recipe cannot be built. */
void compose_defer(struct compose *c, struct json_object *at, struct err *e);
void compose_warn(struct compose *c, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* compose_variables.c */
/* From .env, or else the user's; NULL if it is unset. */
const char *compose_variable(struct compose *c, const char *name);
int compose_interpolate(struct compose *c, struct json_object *value, struct err *e);
/* Sets the members of `into` from the text of an env file. */
int compose_env_text(struct compose *c, const char *name, const char *text, bool raw,
		     struct json_object *into, struct err *e);
int compose_load_dotenv(struct compose *c, const char *path, struct err *e);

/* compose_private.c */
/* Moves c->drawn to the value's account. */
void compose_note_private(struct compose *c, struct json_object *value);
/* Lists the private variables that a build (which may be NULL) gets, and takes stored secrets out. */
int compose_guard_build(struct compose *c, struct json_object *build, struct err *e);

/* compose_syntax.c: to the long syntax, with the paths made absolute from dir. */
int compose_lengthen(struct compose *c, struct json_object *document, const char *dir, struct err *e);
/* The driver_opts of a volume whose `device` is a folder to bind; or NULL. */
struct json_object *compose_bound_device(struct json_object *volume);
/* A member that is an object, made if it is missing. */
struct json_object *compose_map(struct json_object *parent, const char *key);

/* compose_merge.c: the files as one project, with `extends` and `include` resolved. */
int compose_load(struct compose *c, const struct strv *files, struct json_object **out, struct err *e);

/* compose_workspace.c */
void compose_aside(struct compose *c, const char *service, const char *key, const char *why);
bool compose_is_docker_socket(const char *path);
/* Whether the path is part of the running system, of which the sandbox has its own. */
bool compose_is_system(const char *path);
/* Whether only the user's variables, which are not known yet, can tell what it mounts. */
bool compose_is_open(const struct compose *c, struct json_object *mount);
/* Asks for a copy of a bind's source, unless there is one for a service to share. Returns where it lies. */
const char *compose_bind(struct compose *c, struct json_object *mount, const char *target);
/* Lays `environment` over the env files. With `inside`, included ones are left for Compose to read there. */
int compose_environment(struct compose *c, struct json_object *service, bool inside, struct err *e);
int compose_workspace(struct compose *c, struct json_object *service, struct err *e);

/* compose_databases.c */
/* Returns 1 if the service needs no container, and is in r->databases now. */
int compose_database(struct compose *c, const char *name, struct json_object *service, struct err *e);
/* Lets a container find those by their names, and not wait for them. */
void compose_reach_databases(const struct compose *c, struct json_object *service);

/* compose_model.c: makes r->compose out of the project, which it changes. */
int compose_model(struct compose *c, struct json_object *project, struct err *e);

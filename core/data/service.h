/* service.h: a repo's database services, from its settings, its Compose recipe and the user's imports. */
#pragma once

#include "config/digest.h"
#include "data/engine.h"
#include "recipe/recipe.h"

struct services {
	struct service *v;
	size_t n;
};

const struct engine *engine_named(const char *name); /* or NULL */
const char *engine_name(const struct engine *engine) NEVER_NULL;

/* On the hot path: starts no process. A server's options always have "port". */
int services_resolve(const char *root, const struct settings *settings, const struct recipe *recipe,
		     struct services *out, struct err *e);
void services_release(const struct services *all); /* frees what their engines keep of one sandbox */
void services_free(struct services *all);
#define AUTO_SERVICES __attribute__((cleanup(services_free)))

/* Adds their options and which imports they have. */
void services_digest(const struct services *all, struct digest *d);
/* The repo's files that their data follows, as patterns for glob_covers(): seeds and `inputs`. */
void services_inputs(const struct services *all, struct strv *globs);
/* The variables of those that have not turned them off. Where an earlier service has taken a name, the later
 * one's has the service's name before it: CACHE_REDIS_URL. */
void services_variables(const struct services *all, const char *workspace, struct strv *env);
/* Makes the names that Compose gave them lead to the sandbox itself. */
int services_name(const struct services *all, const struct data_site *d, struct err *e);

/* Tells the user where the image has another major version than the Compose file asks for. */
void services_compare_versions(const struct services *all, const struct data_site *d);
char *service_summary(const struct service *s) NEVER_NULL; /* one line, for people */

/* The name of a copy in imports_folder(). */
char *import_name(const char *service, const struct engine *engine, const char *database) NEVER_NULL;

/* For the last two, a database of NULL or "" is the first. One that has an import has no seeds.
 * A service's databases, the first being the one that the variables name; and the seeds of one, in order, as
 * paths from the repo's top. They are read inside the sandbox, so an ignored one needs the setting `include`.
 */
void service_databases(const struct service *s, struct strv *names);
void service_seeds(const struct service *s, const char *database, struct strv *paths);
const char *service_import(const struct service *s, const char *database); /* the host's file, or NULL */

/* compose.h: reading Compose files, with no Docker at hand. The text is hostile. */
#pragma once

#include "recipe/recipe.h"

struct compose_query {
	const char *root; /* the repo's */
	struct strv files; /* absolute */
	const char *service;
	struct strv run_services; /* none: all */
	const struct strv
		*env; /* the user's variables; NULL while the repo is not trusted, so all are unset */
	const struct strv *include; /* the setting: which ignored files may be read */
};

/* Interpolates and merges the files, and fills in from the workspace's service r's image or build, workspace,
 * container_user, container_env, volumes and binds. Adds to its host_variables (those that the files name and
 * do not give a value themselves), aside and warnings. What a missing file or variable
 * spoils goes to r->unusable, and is no error here. While query->env is NULL, a bind that depends on a
 * variable has its text from the file as its source. It asks git whether it ignores each file.
 *
 * r->databases gets the Postgres and Redis services that need no container, with the tag's major "version".
 * r->compose gets what a dockerd inside is to run, or stays NULL if no other service is to start:
 *   project     its name
 *   service     the workspace's name, by which the others reach it
 *   model       a whole Compose file as JSON, in the long syntax, with no variable, env_file, extends or
 *               profile left, and nothing of the workspace's service. Paths in the repo have become paths
 *               inside the sandbox. A service that shares the workspace's network has network_mode "host".
 *               Each dollar sign is doubled. An env_file stays, as a list of paths inside, if git ignores it
 *               and `include` covers it. */
int compose_resolve(const struct compose_query *query, struct recipe *r, struct err *e);

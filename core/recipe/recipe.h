/* recipe.h: a devcontainer.json, or a built-in one, resolved to a plain struct. All of its text is hostile.
 *
 * It is resolved in two steps. recipe_load() reads local files only, and is on the hot path of every run.
 * Once the image is known, recipe_merge() lays the result over what the image and the Features say. */
#pragma once

#include "config/json.h"
#include "config/settings.h"

enum stage {
	STAGE_INITIALIZE, /* on the host */
	STAGE_ON_CREATE,
	STAGE_UPDATE_CONTENT,
	STAGE_POST_CREATE,
	STAGE_POST_START,
	STAGE_POST_ATTACH,
	STAGE_COUNT,
};
extern const char *const stage_names[STAGE_COUNT]; /* "onCreateCommand" and so on */

/* One lifecycle property: commands that run side by side. A string has become /bin/sh -c STRING. */
struct step {
	char *origin; /* for people: "postCreateCommand", "onCreateCommand of the Feature X" */
	struct strv *argv;
	struct strv names; /* one for each argv: its key in the object form, or "" */
};
struct steps {
	struct step *v;
	size_t n;
};

enum env_probe { PROBE_UNSET, PROBE_NONE, PROBE_LOGIN, PROBE_INTERACTIVE, PROBE_LOGIN_INTERACTIVE };
extern const char *const probe_names[PROBE_LOGIN_INTERACTIVE + 1]; /* as userEnvProbe spells them */

struct dockerfile {
	char *file, *context; /* absolute; file is NULL if there is nothing to build */
	char *target; /* or NULL */
	struct strv args; /* NAME=value */
};

struct recipe {
	char *name; /* or NULL */
	char *root; /* the repo's, on the host */
	char *file; /* absolute; NULL for a built-in one on its own */
	char *builtin; /* the built-in one that supplies the image, or NULL */
	char *reason; /* why that one, for people: "package.json" */

	/* With neither of these two, the image is the default one. In a Compose recipe they are the
	 * service's. */
	char *image; /* a registry's reference, or "archive:" and the absolute path of an OCI or docker-save
			tar */
	struct dockerfile build;
	struct json_object *features; /* from id to an object of options; or NULL */
	struct strv feature_order;
	struct strv compose_files; /* absolute; none unless it is a Compose recipe */
	struct json_object *compose; /* the other services (compose.h), or NULL if there are none */
	struct json_object *databases; /* those of its services that need no container, in the form of the
 setting `services`; or NULL */
	bool docker; /* a dockerd runs inside */

	char *workspace; /* where the repo's top lies inside */
	char *folder; /* where commands start when the user stands at the top */
	char *container_user, *remote_user; /* NULL: not said. A name or an id, perhaps with ":group" */
	struct strv container_env; /* NAME=value */
	struct strv remote_env; /* the same with ${containerEnv:...} left in; a bare NAME unsets */
	enum env_probe probe;
	struct steps steps[STAGE_COUNT];
	struct strv entrypoints; /* shell lines of Features, run at each start */
	struct strv ports; /* forwardPorts: "PORT" or "HOST:PORT" */
	struct strv volumes; /* folders to make inside */
	struct strv binds; /* pairs: an absolute path on the host, then where its copy goes */
	unsigned cpus; /* hostRequirements; 0 if not said */
	uint64_t memory, disk;

	struct strv host_variables; /* the names of the user's variables that shaped it */
	struct strv build_variables; /* those of them, and of an included .env, that a build gets */
	struct strv registries; /* the servers that its trust requests name: HOST[:PORT] */
	struct strv aside; /* pairs: a property that wks does not honour, then why */
	char *unusable; /* why it can only be shown, and not run; or NULL */
	struct strv warnings; /* for the user, on each run */
};

struct recipe_query {
	const char *root; /* NULL outside a repo: only the settings are loaded */
	const struct settings *flags; /* or NULL; its `recipe` is --recipe */
	const struct strv *env; /* the user's variables */
	const struct progress *progress; /* or NULL */
};

/* Finds the repo's recipe, and merges the settings as settings_load() does, with those of a built-in recipe
 * as the weakest. trust (which may be NULL) covers both the settings and the recipe. Unless it is granted,
 * the recipe is good for showing only, and holds no value of the user's variables. Starts no process. After a
 * failure there is nothing to free. */
int recipe_load(const struct recipe_query *query, struct recipe *out, struct settings *settings,
		struct trust_request *trust, struct err *e);

/* `fragments` is an array: the image's label devcontainer.metadata, then one for each Feature in install
 * order (with "id"). They are weaker than the file, and nothing in them reaches the host: what would is set
 * aside. It may set `docker`. Fails for a recipe that is `unusable`. */
int recipe_merge(struct recipe *r, struct json_object *fragments, struct err *e);
/* The container's variables (NAME=value) with the recipe's remote_env laid over them. */
void recipe_remote_env(const struct recipe *r, const struct strv *container, struct strv *env);

/* What `wks recipe show --json` prints, and what requests carry. NULL gives a recipe that says nothing. */
struct json_object *recipe_to_json(const struct recipe *r);
int recipe_from_json(struct json_object *json, struct recipe *out, struct err *e);
void recipe_free(struct recipe *r);
#define AUTO_RECIPE __attribute__((cleanup(recipe_free)))

/* reading.h: what the files that read a devcontainer.json share.
 *
 *   recipe.c       finds the layers and puts them together
 *   values.c       typed values, with their variables replaced
 *   properties.c   the table of properties, and those that an image's label may carry too
 *   source.c       image, build, Features, Compose
 *   mounts.c       the workspace and other mounts
 *   merge.c        the image's label and the Features' fragments
 *   requests.c     what needs the user's trust
 *   recipe_json.c  the JSON form */
#pragma once

#include "recipe/recipe.h"

enum { RECIPE_ITEMS_MAX = 1000, RECIPE_TEXT_MAX = 4 << 20 };

enum host_values {
	HOST_SHOWN, /* from `env` */
	HOST_HIDDEN, /* ${localEnv:...} stays as it is written */
	HOST_DENIED, /* all are unset, and nothing else of the host may be asked for: a fragment */
};

/* One JSON object that is being read into a recipe. */
struct reading {
	struct recipe *r;
	const char *file; /* for errors; relative paths start at its folder */
	const char *origin; /* of a fragment: "the image", "the Feature X"; otherwise NULL */
	const char *property; /* the one at hand */
	enum host_values host;
	const struct strv *env;
	const struct strv *include; /* the setting */
	bool without_commands;
	size_t produced; /* bytes of text so far */
	struct err *e;
};

/* values.c. Those that return a text return NULL after a failure, and the caller frees it. */

/* "file:line:column: property: ...". Returns -EINVAL. */
int reading_refuse(struct reading *in, struct json_object *value, const char *fmt, ...) PRINTF_LIKE(3, 4);
/* Lists the property at hand as left aside. `detail` (which may be NULL) says which part of it. */
void reading_aside(struct reading *in, const char *detail, const char *why);
/* Checks that value is an array or an object, within the limit of items. */
int reading_expect(struct reading *in, struct json_object *value, enum json_type type, const char *example);
char *reading_expand(struct reading *in, struct json_object *blamed, const char *text);
char *reading_text(struct reading *in, struct json_object *value);
char *reading_shell_line(struct reading *in, struct json_object *value);
char *reading_scalar(struct reading *in, struct json_object *value); /* also a number, true or false */
char *reading_host_path(struct reading *in, struct json_object *value); /* absolute */
int reading_list(struct reading *in, struct json_object *value, struct strv *out); /* or one text */
/* From an object. null gives a bare NAME if `may_unset`, and nothing otherwise. */
int reading_variables(struct reading *in, struct json_object *value, bool may_unset, struct strv *out);
/* Whether a text cannot be judged, since a variable in it is hidden. */
bool reading_is_hidden(const struct reading *in, const char *text);
char *reading_resolve(const struct reading *in, const char *host_path) NEVER_NULL;

/* An absolute path without ".", ".." or repeated slashes. It does not look at the disk. */
char *path_tidy(const char *path) NEVER_NULL;
/* What follows `top` in path: "" or "/...". NULL if it lies outside. */
const char *path_under(const char *path, const char *top);
/* Puts NAME=value, or a bare NAME, in the place of an earlier one. */
void variables_put(struct strv *list, const char *item);
void text_replace(char **field, char *text); /* takes over text */
/* Replaces ${containerEnv:...}. */
char *container_expand(const char *text, const struct strv *container) NEVER_NULL;

/* properties.c. A fragment's faults are set aside, and fail nothing. */
int read_properties(struct reading *in, struct json_object *json);

/* source.c */
bool names_an_image(struct json_object *json);
int read_source(struct reading *in, struct json_object *json); /* with the workspace; before all else */
bool is_docker_feature(const char *id);
int read_features(struct reading *in, struct json_object *value);

/* mounts.c */
int read_workspace(struct reading *in, struct json_object *json);
int settle_compose_workspace(struct reading *in, struct json_object *json);
int read_mounts(struct reading *in, struct json_object *value);
int read_run_args(struct reading *in, struct json_object *value);
bool recipe_has_mount(const struct recipe *r, const char *target);

/* requests.c */
/* Follows the symlinks in their sources, so that what is copied later is what was trusted. */
void recipe_pin_binds(struct recipe *r);
/* It also sets r->registries. */
void recipe_ask(struct recipe *r, const struct settings *settings, const struct strv *env,
		struct trust_request *trust);
/* A copy in which the values of the recipe's host variables have become ${NAME}. */
char *recipe_mask(const struct recipe *r, const struct strv *env, const char *text) NEVER_NULL;

/* recipe_json.c */
struct step *steps_add(struct steps *steps, const char *origin) NEVER_NULL;
void step_add(struct step *step, const char *name, struct strv *argv); /* takes over argv's items */

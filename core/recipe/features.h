/* features.h: a recipe's Features, fetched and put in order. All that they hold is hostile. */
#pragma once

#include "image/oci.h"
#include "recipe/context.h"

enum { FEATURES_MAX = 64, FEATURE_JSON_MAX = 1 << 20 };

#define FEATURE_JSON "devcontainer-feature.json"
#define FEATURE_SCRIPT "install.sh"

struct feature {
	char *id; /* as written */
	char *name; /* without its version: a repository, a URL or a real path */
	char *archive; /* in the cache, or NULL for a local one */
	struct context files; /* of a local one */
	struct strv withheld; /* from those files */
	struct digest_text digest;
	struct json_object *json;
	struct strv options; /* NAME=value, sorted, with the defaults */
	uint64_t depends; /* bits: the places of others in the list as it was resolved */
};

struct features {
	struct feature v[FEATURES_MAX];
	size_t n;
	size_t order[FEATURES_MAX]; /* places in v, first to last */
	bool wants_docker; /* one of them is left to the sandbox's own Docker */
};

/* With a NULL client it takes only the local ones, and sets no order. From the cache it loads no library. */
int features_resolve(const char *root, const struct recipe *recipe, const struct oci_client *client,
		     struct features *out, struct err *e);
void features_free(struct features *all);
/* The path of the recipe's lock file, which may be missing; or NULL. */
char *features_lock_path(const struct recipe *recipe);

/* The variable that stands for an option. */
char *feature_variable(const char *option) NEVER_NULL;

/* features_order.c: `first` holds names. after[i] holds those that v[i] follows if they are there. */
int features_order(struct features *all, const struct strv *after, const struct strv *first, struct err *e);

/* features_archive.c */
int feature_archive_json(const char *archive, const struct digest_text *id, struct buf *out, struct err *e);
/* Between files_store_begin() and files_store_end(). */
int feature_archive_send(const char *archive, struct files *guest, const char *prefix, struct err *e);

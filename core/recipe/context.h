/* context.h: the files of a folder in the repo that a build gets. No symlink is followed on the host, and
 * .git is never among them. */
#pragma once

#include "config/digest.h"
#include "recipe/dockerfile.h"
#include "wire/files.h"

struct context {
	char *folder; /* absolute, with no symlink in it */
	struct strv paths; /* relative to it and sorted: files, folders and symlinks */
};

/* The real path of something that a recipe names, which must lie in the repo or in the recipe's own folder.
 * The caller frees. */
char *context_confine(const char *root, const struct recipe *recipe, const char *path, struct err *e);

/* What `sources` (as in dockerfile.h) cover, less what the text `ignore` (of a .dockerignore, or NULL) does.
 */
int context_list(const char *folder, const struct strv *sources, const char *ignore, struct context *out,
		 struct err *e);
/* The same for a build's context and its .dockerignore, once both it and the Dockerfile are confined. */
int context_of_build(const char *root, const struct recipe *recipe, const struct dockerfile *build,
		     const struct strv *sources, struct context *out, struct err *e);
/* Takes out what a run would not get: the files that git ignores or `exclude` names, unless `include` covers
 * them. Their paths are added to `withheld`. */
int context_withhold(struct context *c, const char *root, const struct settings *settings,
		     struct strv *withheld, struct err *e);
/* Tells of them, and by name of one that `sources` (which may be NULL) names. */
void context_tell_withheld(const struct strv *withheld, const struct strv *sources,
			   const struct progress *progress);

int context_digest(const struct context *c, struct digest *d, struct err *e);
/* Between files_store_begin() and files_store_end(): stores all beneath `prefix`. */
int context_send(const struct context *c, struct files *guest, const char *prefix, struct err *e);
void context_free(struct context *c);
#define AUTO_CONTEXT __attribute__((cleanup(context_free)))

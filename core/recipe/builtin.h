/* builtin.h: the recipes in recipes/, which are embedded, and the choice among them. */
#pragma once

#include "config/digest.h"
#include "recipe/recipe.h"

#define BUILTIN_WRITTEN ".devcontainer/devcontainer.json" /* where `wks init` writes */

extern const char *const builtin_names[]; /* ends with NULL */
/* Its devcontainer.json, or NULL if there is none of that name. */
const char *builtin_text(const char *name);

/* The one that suits the repo's files; "base" at the least. *reason names the file that decided, or is NULL.
 * On the hot path: it starts no process and walks no tree. */
const char *builtin_choose(const char *root, const char **reason);

/* The versions that the repo pins. Where the host has a match that the image lacks, it joins `tools`; each
 * difference gets a line in `notes`. Not on the hot path. builtin_pins_digest() adds what this depends on in
 * the repo and in the version managers' folders, and is cheap. */
void builtin_pins(const char *name, const char *root, const struct strv *user_env, struct strv *tools,
		  struct strv *notes);
void builtin_pins_digest(const char *name, const char *root, const struct strv *user_env, struct digest *d);

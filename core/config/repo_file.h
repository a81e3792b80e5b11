/* repo_file.h: finding a repo's devcontainer.json. Its settings for wks are customizations.wks in it. */
#pragma once

#include "base/progress.h"
#include "config/json.h"

struct repo_file {
	char *path; /* absolute; NULL when there is none */
	struct json_object *json; /* from jsonc_parse() */
	struct json_object *settings; /* an object within json, or NULL */
};

/* Whether the setting `recipe` is a path rather than a name. */
bool recipe_is_path(const char *choice);

/* `choice` is NULL for the repo's default, the name of a folder under .devcontainer, or a path (from the top
 * of the repo) to a file or its folder. A name that the repo lacks gives no file, and a path that is missing
 * an error. Unless the user named a path outside, it reads only regular files that lie inside the repo. */
int repo_file_find(const char *repo_root, const char *choice, struct repo_file *out,
		   const struct progress *progress, struct err *e);
/* Adds the names of the folders under .devcontainer that hold a devcontainer.json. */
int repo_file_choices(const char *repo_root, struct strv *names, struct err *e);
/* For a text from elsewhere. `name` becomes the path. */
int repo_file_parse(const char *name, const char *text, size_t len, struct repo_file *out, struct err *e);
/* Whether an absolute path leaves the repo by a symlink in it, which any commit can point elsewhere. */
bool repo_links_out(const char *repo_root, const char *path);
void repo_file_free(struct repo_file *file);
#define AUTO_REPO_FILE __attribute__((cleanup(repo_file_free)))

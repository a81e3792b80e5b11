/* repo_file.h: finding a repo's settings, which are customizations.wks in a devcontainer.json. */
#pragma once

#include "base/progress.h"
#include "config/json.h"

struct repo_file {
	char *path; /* absolute; NULL when no file has settings for wks */
	struct json_object *settings; /* an object from jsonc_parse() */
};

/* Reads only regular files that lie inside the repo. */
int repo_file_find(const char *repo_root, struct repo_file *out, const struct progress *progress,
		   struct err *e);
void repo_file_free(struct repo_file *file);

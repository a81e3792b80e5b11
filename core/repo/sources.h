/* sources.h: a read-only view of the working files that a mirror has sent, as of its last sync. */
#pragma once

#include "repo/oid.h"
#include "repo/repo.h"

struct source {
	const char *path; /* lives until the next sync */
	int64_t mtime; /* on the host */
	uint64_t version; /* differs after any change to the host's file; 0 if that cannot be told yet */
	bool resent; /* the last sync may have written it */
};

/* In the order of strcmp(). sources_get() is false for an index that is no file or symlink of the workspace.
 */
size_t sources_count(const struct mirror *m);
bool sources_get(const struct mirror *m, size_t index, struct source *out);
/* The content that was sent, as git would name it. Of length 0 if that is not known. */
struct oid sources_id(const struct mirror *m, size_t index);
struct oid sources_id_of(const struct mirror *m, const void *data, size_t len);

/* Whether the mirror owns path, or anything beneath it. */
bool sources_reach(const struct mirror *m, const char *path);
/* Whether putting a file or folder at path would replace something that the mirror owns. */
bool sources_clash(const struct mirror *m, const char *path, bool is_folder);

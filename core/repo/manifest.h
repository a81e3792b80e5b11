/* manifest.h: what a workspace holds, sorted by path. Paths start at the top of the workspace. */
#pragma once

#include <sys/stat.h>

#include "repo/oid.h"

enum item_kind {
	ITEM_CLEAN, /* the blob `id` is its content */
	ITEM_DIRTY, /* the snapshot, or a link's body, is its content; `id` is the index's, if it is tracked
		     */
	ITEM_EXTRA, /* sent on request, and no part of the base or the result */
	ITEM_ABSENT, /* in the base as `id`, but not in the workspace: outside the sparse cone */
	ITEM_GITLINK, /* a submodule's folder, at the commit `id` */
	ITEM_DROPPED, /* it vanished while being sent */
	ITEM_GIT_FILE, /* a generated file of a .git, whose digest is `id` */
	ITEM_GIT_DIR,
};

struct signature {
	int64_t mtime, ctime;
	uint64_t size, inode, mode;
};

struct item {
	char *path;
	char *body; /* a link's target or a generated file, of seen.size bytes; not saved */
	struct signature seen;
	uint64_t snapshot; /* names a private copy; 0: there is none */
	enum item_kind kind;
	uint32_t mode; /* as git records it */
	uint32_t clone; /* which of the mirror's repositories it belongs to */
	struct oid id;
	bool doubtful; /* the workspace may differ from the host's file even if `seen` still holds */
	bool unsent;
};

struct manifest {
	struct item *v;
	size_t n, cap;
};

struct signature signature_of(const struct stat *st);
bool signature_same(const struct signature *a, const struct signature *b);

void manifest_add(struct manifest *m, const struct item *item); /* takes over path and body */
void manifest_sort(struct manifest *m);
/* Moves the items of `from` into m, in place of those with the same path. Both are sorted. */
void manifest_merge(struct manifest *m, struct manifest *from);
struct item *manifest_find(const struct manifest *m, const char *path);
/* The items beneath a folder are v[*first] up to, but not including, v[*end]. */
void manifest_beneath(const struct manifest *m, const char *dir, size_t *first, size_t *end);
void manifest_free(struct manifest *m);

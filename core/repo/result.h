/* result.h: reading a run's result (repo.h has its shape) and merging what is in it.
 * Every path and byte in a result is the guest's. An id of "" means none. */
#pragma once

#include "base/fs.h"
#include "repo/git.h"
#include "repo/index.h"

enum { SUBMODULE_DEPTH_MAX = 16, MERGE_BYTES_MAX = 256 << 20 };

struct result {
	struct oid_text id, base;
	struct oid_text head; /* the user's HEAD at the start; "" when it was unborn */
	struct oid_text tip; /* the sandbox's HEAD at the end */
	struct strv submodules; /* those with a result of their own; each is checked out beneath root */
};

char *result_ref(const char *run_id) NEVER_NULL;
/* Adds those that the trailers in message name. dir is the working tree that the result is of. */
int result_submodules(const char *dir, const char *message, struct strv *out, struct err *e);
/* Fails with -ENOENT when there is no result. prefix is "" or a submodule's path with a closing slash. */
int result_read(const char *root, const char *prefix, const char *run_id, struct result *out, struct err *e);
void result_free(struct result *r);
#define AUTO_RESULT __attribute__((cleanup(result_free)))

/* out is "" when name means nothing. */
int result_resolve(const struct git *g, const char *name, struct oid_text *out, struct err *e);
/* The real path that `git rev-parse option` names, such as "--git-dir", or NULL. */
char *result_git_path(const struct git *g, const char *option, struct err *e);

struct version {
	unsigned mode; /* 0: there is no such file */
	struct oid_text id;
};

struct change {
	char *path;
	struct version from, to;
};

struct changes {
	struct change *v; /* sorted by path */
	size_t n;
};

bool version_same(const struct version *a, const struct version *b);
/* How two trees differ, file by file. "" is the empty tree. */
int changes_read(const struct git *g, const char *from, const char *to, struct changes *out, struct err *e);
/* Refuses a path that leaves the tree, enters a .git, or is both a file and a folder. */
int changes_check(const struct changes *c, struct err *e);
struct change *changes_find(const struct changes *c, const char *path);
void changes_free(struct changes *c);
#define AUTO_CHANGES __attribute__((cleanup(changes_free)))

/* Whether one of paths (from the root; "" is everything) is path, a folder above it, or a glob for it. */
bool paths_select(const struct strv *paths, const char *path);

/* Runs git with the file `index` in place of the user's own. Returns 0 or a negative errno. */
int index_git(const struct git *g, const char *index, const char *const *args, const struct buf *input,
	      struct buf *output, struct err *e);
/* Adds to a list of edits. A version with no mode removes the path, and still needs an id of the right
 * length. */
void index_edit(struct buf *edits, const char *path, const struct version *v);
/* Makes `index` hold tree ("" for none) with the edits. */
int index_load(const struct git *g, const char *index, const char *tree, const struct buf *edits,
	       struct err *e);
int index_tree(const struct git *g, const char *index, struct oid_text *out, struct err *e);

enum merged {
	MERGED_CLEAN,
	MERGED_MARKED, /* out has git's conflict markers */
	MERGED_NOT, /* the two cannot share a file, and out is theirs */
};

struct merge {
	const struct git *git;
	const char *scratch;
	const char *label; /* what the markers call their side */
	const struct changes *files; /* all that may be merged */
	uint8_t *styles; /* in step with files, once the first text is merged */
};

void merge_free(struct merge *m);
#define AUTO_MERGE __attribute__((cleanup(merge_free)))

/* Merges one of the files three ways. Returns an enum merged, or a negative errno. */
int merge_versions(struct merge *m, const char *path, const struct version *base, const struct version *ours,
		   const struct version *theirs, struct version *out, struct err *e);

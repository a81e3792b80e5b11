/* index.h: the entries of a git index, in git's order: by path, then by stage. */
#pragma once

#include <time.h>

#include "repo/oid.h"

enum { MODE_FILE = 0100644, MODE_PROGRAM = 0100755, MODE_LINK = 0120000, MODE_GITLINK = 0160000 };

struct index_entry {
	char *path;
	struct oid id;
	uint32_t mode, stage;
	bool assume_unchanged, skip_worktree, intent_to_add;
	struct timespec ctime, mtime;
	uint32_t inode, size; /* their low 32 bits */
};

struct index {
	struct index_entry *v;
	size_t n, cap;
};

void index_add(struct index *x, const struct index_entry *entry); /* copies the path */
const struct index_entry *index_find(const struct index *x, const char *path); /* at any stage */
size_t index_first_from(const struct index *x, const char *path); /* where path is or would be */
void index_free(struct index *x);
#define AUTO_INDEX __attribute__((cleanup(index_free)))

/* Reads the output of `git ls-files -z --stage --debug`. */
bool index_parse_listing(const struct buf *listing, struct index *out);
/* Reads a hostile index file of version 2 to 4, without its times and its extensions. */
bool index_parse(const void *data, size_t len, size_t id_len, struct index *out);
/* Appends a plain index file, which holds of each file's status only its mtime and size. */
void index_write(const struct index *x, size_t id_len, struct buf *out);

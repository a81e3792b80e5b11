/* layer_tree.h: the names in a stack of layers, in memory. Every path is resolved within it, so none can lead
 * out. The content of files stays where it is. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

struct layer_file {
	mode_t mode;
	uint32_t uid, gid, mtime;
	uint32_t major, minor;
	int fd; /* the content is `size` bytes of this, from `offset` */
	uint32_t names; /* how many nodes share it */
	int64_t offset, size;
	char *target; /* of a symlink */
	char *xattrs; /* as pax records */
	size_t xattrs_len;
	const struct layer_node *written_as; /* for layer_write() */
};

struct layer_node {
	const char *name;
	struct layer_node *parent;
	void *children; /* for tsearch() */
	struct layer_file *file;
	uint32_t layer; /* the last that made it, or anything in it */
	uint32_t path_len;
};

struct layer_tree {
	struct layer_node root;
	uint32_t layer; /* the one that is being added; the caller counts it up */
	size_t spent; /* memory, with what was freed again */
};

/* Adds a copy of `file`, or applies the whiteout that `path` names. */
int layer_tree_add(struct layer_tree *t, const char *path, const struct layer_file *file, struct err *e);
int layer_tree_link(struct layer_tree *t, const char *path, const char *target, struct err *e);
/* Calls `visit` for each child, in the order of their names. */
void layer_node_each(const struct layer_node *dir, void (*visit)(struct layer_node *node, void *ctx),
		     void *ctx);
char *layer_node_path(const struct layer_node *node) NEVER_NULL;
void layer_tree_free(struct layer_tree *t);
#define AUTO_LAYER_TREE __attribute__((cleanup(layer_tree_free)))

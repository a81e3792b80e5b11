#include "image/layer_tree.h"

#include <limits.h>
#include <search.h>

#include "base/fs.h"
#include "base/text.h"

enum { MEMORY_MAX = 768 << 20, MALLOC_OVERHEAD = 64, SYMLINKS_MAX = 40 };

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct layer_node *)a)->name, ((const struct layer_node *)b)->name);
}

static void file_release(struct layer_file *file)
{
	if (!file || --file->names)
		return;
	free(file->target);
	free(file->xattrs);
	free(file);
}

static void node_free(void *item)
{
	struct layer_node *node = item;

	tdestroy(node->children, node_free);
	file_release(node->file);
	free(node);
}

void layer_tree_free(struct layer_tree *t)
{
	tdestroy(TAKE(t->root.children), node_free);
}

static struct layer_node *child(struct layer_node *dir, const char *name)
{
	struct layer_node **found = tfind(&(struct layer_node){ .name = name }, &dir->children, by_name);

	return found ? *found : NULL;
}

struct visitor {
	void (*visit)(struct layer_node *node, void *ctx);
	void *ctx;
};

static void visit_in_order(const void *slot, VISIT when, void *ctx)
{
	const struct visitor *v = ctx;

	if (when == postorder || when == leaf)
		v->visit(*(struct layer_node *const *)slot, v->ctx);
}

void layer_node_each(const struct layer_node *dir, void (*visit)(struct layer_node *node, void *ctx),
		     void *ctx)
{
	twalk_r(dir->children, visit_in_order, &(struct visitor){ visit, ctx });
}

char *layer_node_path(const struct layer_node *node)
{
	char *path = xalloc(node->path_len + 1);

	for (; node->parent; node = node->parent) {
		const size_t len = strlen(node->name), at = node->path_len - len;

		memcpy(path + at, node->name, len);
		if (at)
			path[at - 1] = '/';
	}
	return path;
}

static struct layer_file *file_copy(struct layer_tree *t, const struct layer_file *from)
{
	struct layer_file *file = xalloc(sizeof(*file));

	*file = *from;
	file->target = from->target ? xstrdup(from->target) : NULL;
	file->xattrs =
		from->xattrs_len ? memcpy(xalloc(from->xattrs_len), from->xattrs, from->xattrs_len) : NULL;
	t->spent += sizeof(*file) + from->xattrs_len + (from->target ? strlen(from->target) : 0);
	return file;
}

/* Gives `name` in dir to `file`, which is freed if that fails and it has no other name. */
static struct layer_node *place(struct layer_tree *t, struct layer_node *dir, const char *name,
				struct layer_file *file, struct err *e)
{
	const size_t len = strlen(name), path_len = dir->path_len + (dir->parent != NULL) + len;
	struct layer_node *node = child(dir, name);

	file->names++;
	t->spent += sizeof(*node) + len + MALLOC_OVERHEAD;
	if (t->spent > MEMORY_MAX || len > NAME_MAX || path_len >= PATH_MAX - 1) {
		file_release(file);
		if (t->spent > MEMORY_MAX)
			err_msg(e, -EFBIG, "the image has too many files; about three million fit");
		else
			err_msg(e, -ENAMETOOLONG, "the name is too long");
		return NULL;
	}
	if (!node) {
		node = xalloc(sizeof(*node) + len + 1);
		node->name = memcpy(node + 1, name, len);
		node->parent = dir;
		node->path_len = (uint32_t)path_len;
		if (!tsearch(node, &dir->children, by_name))
			abort();
	}
	if (!S_ISDIR(file->mode))
		tdestroy(TAKE(node->children), node_free);
	file_release(node->file);
	node->file = file;
	for (struct layer_node *up = node; up && up->layer != t->layer; up = up->parent)
		up->layer = t->layer;
	return node;
}

struct walk {
	struct layer_tree *tree;
	bool make; /* folders that are missing */
	unsigned symlinks;
};

/* Moves *at to the folder that `path` leads to from it, or to NULL if there is none. */
static int descend(struct walk *w, struct layer_node **at, const char *path, struct err *e)
{
	static const struct layer_file implied = { .mode = S_IFDIR | 0755, .mtime = 1 };
	AUTO_FREE char *parts = xstrdup(path);
	char *rest = NULL;

	if (*path == '/')
		*at = &w->tree->root;
	for (char *name = strtok_r(parts, "/", &rest); name && *at; name = strtok_r(NULL, "/", &rest)) {
		struct layer_node *next = child(*at, name);

		if (text_is(name, "."))
			continue;
		if (text_is(name, "..")) {
			*at = (*at)->parent ? (*at)->parent : *at;
		} else if (next && S_ISLNK(next->file->mode)) {
			if (++w->symlinks > SYMLINKS_MAX)
				return err_msg(e, -ELOOP, "its symlinks form a loop");
			if (descend(w, at, next->file->target, e) < 0)
				return e->code;
		} else if (next && S_ISDIR(next->file->mode)) {
			*at = next;
		} else if (!w->make) {
			*at = NULL;
		} else if (!(*at = place(w->tree, *at, name, file_copy(w->tree, &implied), e))) {
			return e->code;
		}
	}
	return 0;
}

/* An entry's name with "." and ".." worked out as text, as Docker does. "" is the root. */
static char *tidy(const char *path)
{
	AUTO_BUF struct buf out = { 0 };

	while (*(path += strspn(path, "/"))) {
		const size_t len = strcspn(path, "/");

		if (len == 2 && !memcmp(path, "..", 2)) {
			if (out.len)
				buf_cut(&out, (size_t)(strrchr(out.data, '/') - out.data));
		} else if (len != 1 || *path != '.') {
			buf_putc(&out, '/');
			buf_add(&out, path, len);
		}
		path += len;
	}
	return buf_take(&out);
}

static int find_parent(struct layer_tree *t, const char *tidied, bool make, struct layer_node **dir,
		       struct err *e)
{
	AUTO_FREE char *folder = xstrndup(tidied, (size_t)(path_base(tidied) - tidied));

	*dir = &t->root;
	return descend(&(struct walk){ .tree = t, .make = make }, dir, folder, e);
}

static void add_name(struct layer_node *node, void *names)
{
	strv_add(names, node->name);
}

static void hide_lower(struct layer_tree *t, struct layer_node *node);

static void hide_lower_children(struct layer_tree *t, struct layer_node *dir)
{
	AUTO_STRV struct strv names = { 0 };

	layer_node_each(dir, add_name, &names);
	/* It counts as spent, or whiteouts could make us walk the same folder without end. */
	t->spent += names.n * sizeof(char *);
	for (size_t i = 0; i < names.n; i++)
		hide_lower(t, child(dir, names.v[i]));
}

static void hide_lower(struct layer_tree *t, struct layer_node *node)
{
	if (node && node->layer == t->layer) {
		hide_lower_children(t, node);
	} else if (node) {
		tdelete(node, &node->parent->children, by_name);
		node_free(node);
	}
}

static int apply_whiteout(struct layer_tree *t, const char *tidied, struct err *e)
{
	const char *name = text_after(path_base(tidied), ".wh.");
	struct layer_node *dir;

	if (t->spent > MEMORY_MAX)
		return err_msg(e, -EFBIG, "the image has too many whiteouts");
	if (find_parent(t, tidied, false, &dir, e) < 0)
		return e->code;
	if (dir && text_is(name, ".wh..opq"))
		hide_lower_children(t, dir);
	else if (dir)
		hide_lower(t, child(dir, name));
	return 0;
}

/* Whether it names nothing to make: the root, a whiteout, or what aufs kept in a folder named like one. */
static bool is_passed_over(const char *tidied)
{
	return !*tidied || strstr(tidied, "/.wh.");
}

int layer_tree_add(struct layer_tree *t, const char *path, const struct layer_file *file, struct err *e)
{
	AUTO_FREE char *tidied = tidy(path);
	struct layer_node *dir;

	if (is_passed_over(tidied))
		return text_after(path_base(tidied), ".wh.") ? apply_whiteout(t, tidied, e) : 0;
	if (find_parent(t, tidied, true, &dir, e) < 0)
		return e->code;
	return place(t, dir, path_base(tidied), file_copy(t, file), e) ? 0 : e->code;
}

int layer_tree_link(struct layer_tree *t, const char *path, const char *target, struct err *e)
{
	AUTO_FREE char *tidied = tidy(path), *source = tidy(target);
	struct layer_node *dir, *from, *node;

	if (is_passed_over(tidied))
		return layer_tree_add(t, path, &(struct layer_file){ 0 }, e);
	if (find_parent(t, tidied, true, &dir, e) < 0 || find_parent(t, source, false, &from, e) < 0)
		return e->code;
	node = from ? child(from, path_base(source)) : NULL;
	if (!node || S_ISDIR(node->file->mode))
		return err_msg(e, -EBADMSG, "it is a hard link to %.200s, which is no file of the image",
			       target);
	return place(t, dir, path_base(tidied), node->file, e) ? 0 : e->code;
}

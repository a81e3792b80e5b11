/* From a workspace that mirrors the working tree to one that holds what is about to be committed. The
 * manifest says how the two differ, so no working file is looked at. */
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "repo/mirror.h"
#include "repo/result.h"
#include "repo/staged.h"

enum { INDEX_FILE_MAX = 1 << 30, SECOND_NS = 1000000000 };

/* How the workspace has to change. */
struct staging {
	struct workspace was, now; /* the items of `was` share their memory with the held ones */
	struct strv dropped; /* the prefixes of clones that go */
};

/* One clone on its way to an index. */
struct aim {
	struct mirror *mirror;
	struct clone *clone;
	struct staging *out;
	struct index index;
	struct strv missing; /* paths that git has to check out */
};

static bool has_shared_index(const struct clone *c)
{
	AUTO_STRV struct strv names = { 0 };

	dir_list(AT_FDCWD, c->git_dir, &names);
	for (size_t i = 0; i < names.n; i++)
		if (text_after(names.v[i], "sharedindex."))
			return true;
	return false;
}

/* False for an index that only git can read, such as a split or a sparse one. */
static bool read_plain_index(const struct clone *c, const char *file, struct index *out)
{
	AUTO_BUF struct buf data = { 0 };
	struct err ignored;
	bool plain = !has_shared_index(c) &&
		     file_read(AT_FDCWD, file, INDEX_FILE_MAX, &data, &ignored) == 0 &&
		     index_parse(buf_str(&data), data.len, c->id_len, out);

	for (size_t i = 0; plain && i < out->n; i++)
		plain = *out->v[i].path && !S_ISDIR(out->v[i].mode);
	if (!plain)
		index_free(out);
	return plain;
}

static int read_index(const struct clone *c, const char *file, struct index *out, struct err *e)
{
	AUTO_BUF struct buf listing = { 0 };

	if (read_plain_index(c, file, out))
		return 0;
	if (index_git(&(struct git){ .dir = c->top }, file, ARGV("ls-files", "-z", "--stage", "--debug"),
		      NULL, &listing, e) < 0)
		return e->code;
	return index_parse_listing(&listing, out)
		       ? 0
		       : err_msg(e, -EBADMSG,
				 "this version of git lists its index in a form that is not known");
}

/* Leaves in x what a commit would hold. */
static int keep_committed(struct index *x, struct err *e)
{
	size_t kept = 0;

	for (size_t i = 0; i < x->n; i++) {
		const char *path = x->v[i].path;

		if (x->v[i].stage)
			return err_msg(e, -EINVAL, "%s has a conflict; resolve it, and 'git add' it", path);
		if (!path_is_plain(path))
			return err_msg(e, -EBADMSG, "the index holds the path '%s', which git refuses", path);
	}
	for (size_t i = 0; i < x->n; i++)
		if (x->v[i].intent_to_add)
			free(x->v[i].path);
		else
			x->v[kept++] = x->v[i];
	x->n = kept;
	return 0;
}

static bool holds_entry(const struct mirror *m, const struct item *item, const struct index_entry *entry)
{
	AUTO_FREE char *path = NULL;
	AUTO_FD int fd = -1;

	if (item->mode != entry->mode)
		return false;
	if (item->kind != ITEM_DIRTY)
		return (item->kind == ITEM_CLEAN || item->kind == ITEM_GITLINK) &&
		       oid_same(&item->id, &entry->id);
	path = snapshot_path(m->scratch, item->snapshot);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && holds_blob(fd, item->seen.size, &entry->id);
}

static void add_item(const struct aim *a, const struct index_entry *entry, struct item item)
{
	item.path = xformat("%s%s", a->clone->prefix, entry->path);
	item.id = entry->id;
	item.mode = entry->mode;
	item.clone = a->clone->number;
	item.doubtful = true;
	manifest_add(&a->out->now.files, &item);
}

static void vouch(struct index_entry *entry, const struct signature *seen)
{
	entry->mtime = (struct timespec){ seen->mtime / SECOND_NS, seen->mtime % SECOND_NS };
	entry->size = (uint32_t)seen->size;
}

/* `item` is what the workspace has at the entry's path, or NULL. Returns whether that may stay. */
static bool place(struct aim *a, struct index_entry *entry, struct item *item)
{
	const bool there = item && item->kind != ITEM_ABSENT && item->kind != ITEM_DROPPED;

	entry->mtime = (struct timespec){ 0 };
	entry->size = 0;
	if (there && holds_entry(a->mirror, item, entry)) {
		item->kind = item->kind == ITEM_DIRTY ? ITEM_CLEAN : item->kind;
		item->id = entry->id;
		vouch(entry, &item->seen);
		return true;
	}
	if (!there && item && item->kind == ITEM_ABSENT && a->clone->number)
		entry->skip_worktree = true;
	if (!there && entry->skip_worktree) {
		if (item && item->kind == ITEM_ABSENT && item->mode == entry->mode &&
		    oid_same(&item->id, &entry->id))
			return true;
		add_item(a, entry, (struct item){ .kind = ITEM_ABSENT });
	} else if (entry->mode == MODE_GITLINK) {
		add_item(a, entry, (struct item){ .kind = ITEM_GITLINK, .unsent = true });
	} else {
		strv_add(&a->missing, entry->path);
		strv_addf(&a->mirror->checked_out, "%s%s", a->clone->prefix, entry->path);
	}
	return false;
}

static void leave_out(const struct aim *a, const struct item *item)
{
	if (item->kind != ITEM_DROPPED &&
	    !(item->kind == ITEM_EXTRA && globs_cover(&a->mirror->include, item->path)))
		manifest_add(&a->out->was.files, item);
}

/* Walks the index and the manifest in step. */
static void compare(struct aim *a)
{
	const struct manifest *held = &a->mirror->held.files;
	const size_t skip = strlen(a->clone->prefix);
	size_t at = 0;

	for (size_t i = 0; i < held->n; i++) {
		struct item *item = &held->v[i];
		int order = 1;

		if (item->clone != a->clone->number)
			continue;
		while (at < a->index.n && (order = strcmp(a->index.v[at].path, item->path + skip)) < 0)
			place(a, &a->index.v[at++], NULL);
		if (order)
			leave_out(a, item);
		else if (!place(a, &a->index.v[at++], item))
			manifest_add(&a->out->was.files, item);
	}
	while (at < a->index.n)
		place(a, &a->index.v[at++], NULL);
}

static int adopt_file(const struct aim *a, const char *dir, struct index_entry *entry, struct err *e)
{
	AUTO_FREE char *from = xformat("%s/%s", dir, entry->path), *to = NULL;
	struct item item = { .kind = ITEM_CLEAN, .unsent = true };
	char target[PATH_MAX];
	const ssize_t len = readlink(from, target, sizeof(target));
	AUTO_FD int fd = open(from, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	struct stat st;

	if (lstat(from, &st) < 0)
		return err_set(e, -errno, "git did not check out %s", entry->path);
	item.seen = signature_of(&st);
	if (len >= 0) {
		item.body = xstrndup(target, (size_t)len);
	} else {
		/* The guest's git has no filters, so it must not read a file that one has made. */
		if (config_has_filter(a->clone, NULL) && !holds_blob(fd, item.seen.size, &entry->id))
			item.seen.mtime = a->mirror->sync_time - SECOND_NS;
		random_bytes(&item.snapshot, sizeof(item.snapshot));
		item.snapshot |= 1;
		to = snapshot_path(a->mirror->scratch, item.snapshot);
		if (rename(from, to) < 0)
			return err_set(e, -errno, "rename %s", from);
	}
	vouch(entry, &item.seen);
	add_item(a, entry, item);
	return 0;
}

/* The user's git checks them out, so that line ends and filters are right. */
static int check_out(const struct aim *a, const char *file, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/outgoing", a->clone->workshop);
	int status = staged_check_out(a->clone->top, file, &a->missing, dir, e);

	for (size_t i = 0; status >= 0 && i < a->missing.n; i++)
		status = adopt_file(a, dir, &a->index.v[index_first_from(&a->index, a->missing.v[i])], e);
	tree_remove(AT_FDCWD, dir);
	return status;
}

static int reach(struct aim *a, const char *file, struct err *e);

static int reach_commit(struct aim *a, const struct oid *commit, struct err *e)
{
	struct clone *c = a->clone;
	AUTO_FREE char *file = xformat("%s/staged-index", c->workshop);

	c->is_submodule = true;
	if (index_git(&(struct git){ .dir = c->top }, file,
		      ARGV("-c", "core.splitIndex=false", "read-tree", oid_text(commit).s), NULL, NULL,
		      e) < 0)
		return err_wrap(e, "the submodule %s lacks the staged commit; run 'git submodule update'",
				c->prefix);
	if (!oid_same(&c->head, commit)) {
		meta_detach_head(&a->out->now, c, commit);
		if (history_add_tip(c, commit, e) < 0)
			return e->code;
	}
	return reach(a, file, e);
}

/* A repository that is no submodule of the commit goes whole. */
static void drop_clone(const struct aim *a, struct clone *inner)
{
	const struct workspace *held = &a->mirror->held;

	for (size_t i = 0; i < held->files.n; i++)
		if (held->files.v[i].clone >= inner->number &&
		    text_after(held->files.v[i].path, inner->prefix))
			manifest_add(&a->out->was.files, &held->files.v[i]);
	for (size_t i = 0; i < held->git_files.n; i++)
		if (text_after(held->git_files.v[i].path, inner->prefix))
			manifest_add(&a->out->was.git_files, &held->git_files.v[i]);
	strv_add(&a->out->dropped, inner->prefix);
}

static int reach_inner(const struct aim *a, struct clone *inner, struct err *e)
{
	const char *rest = inner->prefix + strlen(a->clone->prefix);
	AUTO_FREE char *path = xstrndup(rest, strlen(rest) - 1);
	const struct index_entry *entry = index_find(&a->index, path);

	if (entry && entry->mode == MODE_GITLINK)
		return reach_commit(&(struct aim){ .mirror = a->mirror, .clone = inner, .out = a->out },
				    &entry->id, e);
	drop_clone(a, inner);
	return 0;
}

static int reach(struct aim *a, const char *file, struct err *e)
{
	const struct workspace *held = &a->mirror->held;
	struct clone *c = a->clone;
	int status = read_index(c, file, &a->index, e) < 0 ? e->code : keep_committed(&a->index, e);

	if (status >= 0) {
		compare(a);
		status = check_out(a, file, e) < 0 ? e->code : history_add_blobs(c, &a->index, e);
	}
	if (status >= 0)
		meta_add_index(&a->out->now, c, &a->index);
	for (size_t i = c->number + 1; status >= 0 && i < held->count; i++)
		if (held->clones[i]->parent == c->number)
			status = reach_inner(a, held->clones[i], e);
	index_free(&a->index);
	strv_free(&a->missing);
	return status;
}

static int staged_compare(struct mirror *m, struct staging *out, struct err *e)
{
	const int status =
		reach(&(struct aim){ .mirror = m, .clone = m->held.clones[0], .out = out }, m->staged, e);

	manifest_sort(&out->now.files);
	manifest_sort(&out->now.git_files);
	return status;
}

static void forget_clones(struct workspace *w, const struct strv *prefixes)
{
	AUTO_FREE uint32_t *numbers = xalloc(w->count * sizeof(*numbers));
	uint32_t kept = 0;

	for (size_t i = 0; i < w->count; i++) {
		struct clone *c = w->clones[i];
		bool gone = false;

		for (size_t k = 0; k < prefixes->n; k++)
			gone |= text_after(c->prefix, prefixes->v[k]) != NULL;
		numbers[i] = gone ? numbers[c->parent] : kept;
		c->number = numbers[i];
		c->parent = numbers[c->parent];
		if (gone)
			clone_free(c);
		else
			w->clones[kept++] = c;
	}
	w->count = kept;
	for (size_t i = 0; i < w->files.n; i++)
		w->files.v[i].clone = numbers[w->files.v[i].clone];
}

int sync_staged(struct mirror *m, struct files *guest, struct err *e)
{
	struct staging s = { 0 };
	int status;

	m->sync_time = clock_now();
	m->held.watch = NULL;
	m->base_noted = false;
	strv_free(&m->checked_out);
	status = staged_compare(m, &s, e);
	/* For their new packs. */
	s.now.clones = m->held.clones;
	s.now.count = m->held.count;
	if (status >= 0)
		status = sync_store(m, &s.was, &s.now, guest, e);
	progress_step(m->progress, NULL, 0, 0);
	if (status >= 0) {
		for (size_t i = 0; i < s.was.git_files.n; i++)
			manifest_find(&m->held.git_files, s.was.git_files.v[i].path)->doubtful = true;
		replace_items(m, &s.was.files, &s.now);
	}
	if (status >= 0 && s.dropped.n)
		forget_clones(&m->held, &s.dropped);
	m->synced = status >= 0;
	free(s.was.files.v);
	free(s.was.git_files.v);
	manifest_free(&s.now.files);
	manifest_free(&s.now.git_files);
	strv_free(&s.dropped);
	return status < 0 ? status : 0;
}

void mirror_stage(struct mirror *m, const char *index)
{
	free(m->staged);
	m->staged = index ? xstrdup(index) : NULL;
}

const struct strv *mirror_checked_out(const struct mirror *m)
{
	return &m->checked_out;
}

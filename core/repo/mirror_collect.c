/* Sorts what the guest reports by repository, and decides what of it belongs in each result. */
#include "repo/inbox.h"
#include "repo/mirror.h"
#include "repo/result.h"

enum { LOOKS_AT_ONCE = 256 };

struct collection {
	struct mirror *mirror;
	struct harvest *harvests; /* one for each clone */
	struct strv cleared; /* paths beneath which only what is listed exists */
	struct strv folders;
	struct oid_hash stamp; /* of all that the guest listed */
};

static struct harvest *owner_of(const struct collection *all, const char *path)
{
	return &all->harvests[workspace_owner(&all->mirror->held, path)->number];
}

static int sort_entry(void *ctx, const struct entry *entry, struct err *e)
{
	struct collection *all = ctx;
	struct harvest *h = owner_of(all, entry->path);
	const char *path = entry->path + strlen(h->clone->prefix), *in_git = text_after(path, ".git/");
	bool is_file = entry->kind == ENTRY_FILE || entry->kind == ENTRY_LINK;
	const struct manifest *base = &all->mirror->held.files;
	const uint64_t seen[] = { entry->kind, entry->mode, (uint64_t)entry->mtime, entry->size };
	size_t first, end;

	(void)e;
	oid_hash_add(&all->stamp, seen, sizeof(seen));
	oid_hash_add(&all->stamp, entry->path, strlen(entry->path) + 1);
	if (in_git || text_is(path, ".git")) {
		if (entry->kind != ENTRY_DIR && !(in_git && text_after(in_git, "objects/")))
			strv_add(&h->git_changes, in_git ? in_git : "");
		return 0;
	}
	if (git_path_is_reserved(path))
		return 0;
	if (is_file)
		strv_add(&h->written, path);
	else if (entry->kind != ENTRY_GONE)
		strv_add(&all->folders, entry->path);
	manifest_beneath(base, entry->path, &first, &end);
	if (entry->kind != ENTRY_DIR && (first < end || manifest_find(base, entry->path)))
		strv_add(&all->cleared, entry->path);
	return 0;
}

/* For an item of the base that is gone unless the guest listed it. */
static void remove_unless_listed(const struct collection *all, const struct item *item)
{
	struct harvest *h = &all->harvests[item->clone];
	const char *path = item->path + strlen(h->clone->prefix);

	if (item->kind == ITEM_GITLINK ? !strv_sorted_has(&all->folders, item->path)
				       : (item->kind == ITEM_CLEAN || item->kind == ITEM_DIRTY) &&
						 !strv_sorted_has(&h->written, path))
		strv_add(&h->removed, path);
}

static void find_removals(struct collection *all)
{
	const struct workspace *held = &all->mirror->held;

	strv_sort(&all->folders);
	strv_sort(&all->cleared);
	for (size_t i = 0; i < held->count; i++) {
		strv_sort(&all->harvests[i].written);
		strv_sort(&all->harvests[i].git_changes);
	}
	for (size_t i = 0; i < all->cleared.n; i++) {
		const struct item *item = manifest_find(&held->files, all->cleared.v[i]);
		size_t first, end;

		if (item)
			remove_unless_listed(all, item);
		for (manifest_beneath(&held->files, all->cleared.v[i], &first, &end); first < end; first++)
			remove_unless_listed(all, &held->files.v[first]);
	}
	for (size_t i = 0; i < all->folders.n; i++) {
		const struct item *item = manifest_find(&held->files, all->folders.v[i]);

		if (item)
			remove_unless_listed(all, item);
	}
	for (size_t i = 0; i < held->count; i++)
		strv_sort(&all->harvests[i].removed);
}

static const struct item *base_item(const struct harvest *h, const char *path)
{
	AUTO_FREE char *full = xformat("%s%s", h->clone->prefix, path);
	const struct item *item = manifest_find(&h->mirror->held.files, full);

	return item && item->kind != ITEM_DROPPED ? item : NULL;
}

/* The path of a clone in its parent. */
static char *path_in_parent(const struct collection *all, const struct clone *c)
{
	const char *path = c->prefix + strlen(all->harvests[c->parent].clone->prefix);

	return xstrndup(path, strlen(path) - 1);
}

/* A submodule that the run removed, or emptied as `git submodule deinit` does, did not lose its files. */
static bool is_gone(const struct collection *all, const struct harvest *h)
{
	const struct harvest *parent = &all->harvests[h->clone->parent];
	AUTO_FREE char *path = path_in_parent(all, h->clone);
	AUTO_FREE char *dir = xstrndup(h->clone->prefix, strlen(h->clone->prefix) - 1);
	bool lost_git = strv_sorted_has(&h->git_changes, "") || strv_sorted_has(&all->cleared, dir);
	size_t first, end, files = 0;

	if (parent->gone || strv_sorted_has(&parent->removed, path) ||
	    strv_sorted_has(&parent->written, path))
		return true;
	if (!h->clone->is_submodule || !lost_git || h->written.n)
		return false;
	for (manifest_beneath(&all->mirror->held.files, dir, &first, &end); first < end; first++) {
		const struct item *item = &all->mirror->held.files.v[first];

		files += item->clone == h->clone->number &&
			 (item->kind == ITEM_CLEAN || item->kind == ITEM_DIRTY || item->kind == ITEM_GITLINK);
	}
	return h->removed.n == files;
}

/* Whether the guest's git keeps path out of the working tree, by itself or as part of a sparse folder. */
static bool is_sparse(const struct harvest *h, const char *path)
{
	const struct index_entry *entry = index_find(&h->index, path);

	for (const char *slash = strchr(path, '/'); slash && !entry; slash = strchr(slash + 1, '/')) {
		AUTO_FREE char *dir = xstrndup(path, (size_t)(slash - path) + 1);

		entry = index_find(&h->index, dir);
	}
	return entry && entry->skip_worktree;
}

/* Whether path lies in a submodule that only the guest has checked out. */
static bool is_in_gitlink(const struct harvest *h, const char *path)
{
	for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
		AUTO_FREE char *dir = xstrndup(path, (size_t)(slash - path));
		const struct index_entry *entry = index_find(&h->index, dir);
		const struct item *item = h->index.n ? NULL : base_item(h, dir);

		if (entry ? entry->mode == MODE_GITLINK : item && item->kind == ITEM_GITLINK)
			return true;
	}
	return false;
}

static int choose_files(struct harvest *h, struct strv *wanted, struct err *e)
{
	AUTO_STRV struct strv fresh = { 0 };
	const char *stranded = NULL;

	for (size_t i = 0; i < h->written.n; i++) {
		const char *path = h->written.v[i];
		const struct item *item = base_item(h, path);
		const struct index_entry *committed = index_find(&h->committed, path);

		if (item && item->kind == ITEM_EXTRA)
			continue;
		if (item || index_find(&h->index, path) || (committed && committed->mode))
			strv_add(wanted, path);
		else if (is_in_gitlink(h, path))
			stranded = path;
		else
			strv_add(&fresh, path);
	}
	if (stranded)
		mirror_note(h->mirror,
			    "files of submodules that are not checked out here are not saved, such as %s%s",
			    h->clone->prefix, stranded);
	if (fresh.n && stage_drop_ignored(h, &fresh, e) < 0)
		return e->code;
	strv_add_all(wanted, strv_items(&fresh));
	strv_sort(wanted);
	return 0;
}

static bool is_cloned(const struct harvest *h, const char *path)
{
	AUTO_FREE char *prefix = xformat("%s%s/", h->clone->prefix, path);

	return workspace_find(&h->mirror->held, prefix) != NULL;
}

/* The changes that no file in the workspace shows: removals, and what only git records. */
static void list_unseen(const struct harvest *h, struct buf *lines)
{
	for (size_t i = 0; i < h->removed.n; i++)
		if (!is_sparse(h, h->removed.v[i]))
			stage_line(lines, h->clone, 0, NULL, h->removed.v[i]);
	for (size_t i = 0; i < h->committed.n; i++) {
		const struct index_entry *entry = &h->committed.v[i];
		const struct item *item = base_item(h, entry->path);
		bool absent = item && item->kind == ITEM_ABSENT;

		if ((absent || is_sparse(h, entry->path)) && !git_path_is_reserved(entry->path))
			stage_line(lines, h->clone, entry->mode, &entry->id, entry->path);
	}
	for (size_t i = 0; i < h->index.n; i++) {
		const struct index_entry *entry = &h->index.v[i];
		const struct oid none = { .len = entry->id.len };
		const struct item *item;

		if (entry->mode != MODE_GITLINK || entry->stage || oid_same(&entry->id, &none) ||
		    !path_is_plain(entry->path) || git_path_is_reserved(entry->path) ||
		    is_cloned(h, entry->path))
			continue;
		item = base_item(h, entry->path);
		/* The base has no item for a gitlink whose folder the user deleted. */
		if (item ? !oid_same(&item->id, &entry->id) && !strv_sorted_has(&h->removed, entry->path)
			 : index_find(&h->committed, entry->path) ||
				    strv_sorted_has(&h->written, ".gitmodules"))
			stage_line(lines, h->clone, entry->mode, &entry->id, entry->path);
	}
}

static void list_inner(const struct collection *all, const struct harvest *h, struct buf *lines,
		       struct buf *trailers)
{
	for (size_t i = h->clone->number + 1; i < all->mirror->held.count; i++) {
		const struct harvest *inner = &all->harvests[i];
		AUTO_FREE char *path = NULL;

		if (inner->clone->parent != h->clone->number || !inner->saved)
			continue;
		path = path_in_parent(all, inner->clone);
		if (inner->clone->is_submodule && inner->head.len)
			stage_line(lines, h->clone, MODE_GITLINK, &inner->head, path);
		buf_puts(trailers, "Wks-Submodule: ");
		text_hex(path, strlen(path), buf_room(trailers, 2 * strlen(path) + 1));
		buf_grew(trailers, 2 * strlen(path));
		buf_putc(trailers, '\n');
	}
}

static int collect_clone(const struct collection *all, struct harvest *h, const char *run_id,
			 struct change_count *count, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/files", h->dir);
	AUTO_STRV struct strv wanted = { 0 };
	AUTO_BUF struct buf lines = { 0 };
	AUTO_BUF struct buf trailers = { 0 };
	const bool due = h->turn_ref ? !h->clone->number : h->clone->has_result || h->clone->has_branches;
	bool moved;

	inbox_sweep(h->clone->common_dir);
	if (h->mirror->resumed && !h->turn_ref && applied_recall(h->clone, run_id, e) < 0)
		return e->code;
	if (commits_fetch(h, e) < 0)
		return e->code;
	moved = !oid_same(&h->head, &h->clone->head);
	if ((moved || h->written.n || h->removed.n) && commits_fetch_index(h, e) < 0)
		return e->code;
	if (choose_files(h, &wanted, e) < 0)
		return e->code;
	list_unseen(h, &lines);
	list_inner(all, h, &lines, &trailers);
	if (!moved && !wanted.n && !lines.len && !trailers.len && !h->branches.n && !due)
		return 0;
	h->mirror->has_refs = true;
	progress_step(h->mirror->progress, "Saving the run's changes", 0, 0);
	if (stage_fetch(h, h->guest_top, &wanted, dir, true, e) < 0 || stage_base(h, e) < 0 ||
	    stage_lines(h, &lines, e) < 0 || stage_add(h, dir, &wanted, e) < 0)
		return e->code;
	return h->turn_ref ? harvest_publish_turn(h, run_id, &trailers, e)
			   : harvest_publish(h, run_id, &trailers, count, e);
}

static void harvest_free(struct harvest *h)
{
	tree_remove(AT_FDCWD, h->dir);
	free(h->dir);
	free(h->guest_top);
	strv_free(&h->written);
	strv_free(&h->removed);
	strv_free(&h->git_changes);
	strv_free(&h->branches);
	index_free(&h->index);
	index_free(&h->committed);
}

static void collection_free(struct collection *all)
{
	for (size_t i = 0; all->harvests && i < all->mirror->held.count; i++)
		harvest_free(&all->harvests[i]);
	free(all->harvests);
	strv_free(&all->cleared);
	strv_free(&all->folders);
}
#define AUTO_COLLECTION __attribute__((cleanup(collection_free)))

/* For a path that we asked about. A rescue must not take one that it cannot see for a change. */
static int sort_answer(void *ctx, const struct entry *entry, struct err *e)
{
	const struct collection *all = ctx;

	return all->mirror->rescued && files_hides(all->harvests->guest, entry->path)
		       ? 0
		       : sort_entry(ctx, entry, e);
}

static int sort_if_gone(void *ctx, const struct entry *entry, struct err *e)
{
	return entry->kind == ENTRY_GONE ? sort_answer(ctx, entry, e) : 0;
}

/* Only the mark would know of a file that came after the template, and that the run removed. */
static int find_vanished(struct collection *all, struct files *guest, struct err *e)
{
	const struct manifest *base = &all->mirror->held.files;

	for (size_t i = 0; i < base->n;) {
		AUTO_STRV struct strv paths = { 0 };

		for (; i < base->n && paths.n < LOOKS_AT_ONCE; i++)
			if (base->v[i].kind == ITEM_CLEAN || base->v[i].kind == ITEM_DIRTY ||
			    base->v[i].kind == ITEM_GITLINK)
				strv_add(&paths, base->v[i].path);
		if (paths.n && files_tree(guest, all->mirror->guest_root, &paths, sort_if_gone, all, e) < 0)
			return e->code;
	}
	return 0;
}

/* Each harvest starts as a copy of `like`. */
static int list_changes(struct collection *all, const struct harvest *like, struct err *e)
{
	struct mirror *m = all->mirror;
	int status;

	if (!m->synced)
		return err_msg(e, -EINVAL,
			       "the sandbox never got the working tree, so it has no changes to save");
	m->held.watch = NULL; /* it knows nothing of what the run did */
	all->harvests = xalloc(m->held.count * sizeof(*all->harvests));
	for (size_t i = 0; i < m->held.count; i++) {
		struct harvest *h = &all->harvests[i];

		*h = *like;
		h->mirror = m;
		h->clone = m->held.clones[i];
		h->dir = xformat("%s/harvest", h->clone->workshop);
		h->guest_top = xformat("%s/%s", m->guest_root, h->clone->prefix);
		h->guest_top[strlen(h->guest_top) - 1] = '\0';
	}
	oid_hash_start(&all->stamp, OID_SHA1);
	status = files_changes(like->guest, sort_entry, all, e);
	if (status >= 0 && m->rebased.n)
		status = files_fetch(like->guest, m->guest_root, &m->rebased, sort_answer, all, e);
	return status >= 0 && m->rescued ? find_vanished(all, like->guest, e) : status;
}

static int collect_clones(struct collection *all, const char *run_id, struct change_count *count,
			  struct err *e)
{
	const struct workspace *held = &all->mirror->held;
	/* A small pack can keep git busy for days. */
	struct leash leash = { .cancel = all->mirror->cancel, .limit_ms = MIRROR_GIT_MINUTES * 60000LL };
	int status = 0;

	all->mirror->lost_commits = false;
	find_removals(all);
	for (size_t i = 1; i < held->count; i++)
		held->clones[i]->removed = all->harvests[i].gone =
			!held->clones[i]->git_dir || is_gone(all, &all->harvests[i]);
	proc_leash(&leash);
	for (size_t i = held->count; status == 0 && i-- > 0;)
		if (!all->harvests[i].gone && collect_clone(all, &all->harvests[i], run_id, count, e) < 0)
			status = e->code;
	proc_leash(NULL);
	return status;
}

void mirror_cancel_on(struct mirror *m, int fd)
{
	m->cancel = fd;
}

int mirror_collect(struct mirror *m, struct files *guest, const char *run_id, uint64_t limit,
		   struct change_count *out, struct err *e)
{
	AUTO_COLLECTION struct collection all = { .mirror = m };
	uint64_t left = limit;
	int status =
		list_changes(&all, &(struct harvest){ .guest = guest, .limit = limit, .left = &left }, e);

	*out = (struct change_count){ 0 };
	status = status < 0 ? status : collect_clones(&all, run_id, out, e);
	m->resumed &= status < 0;
	progress_step(m->progress, NULL, 0, 0);
	return status;
}

/* The top comes last, so that a turn that has a ref there is whole. */
static int repeat_turn(const struct workspace *held, const char *ref, struct err *e)
{
	for (size_t i = held->count; i-- > 0;) {
		const struct clone *c = held->clones[i];

		if (c->turn_commit.len && publish_ref(c, ref, oid_text(&c->turn_commit).s, e) < 0)
			return e->code;
	}
	return 0;
}

int mirror_save_turn(struct mirror *m, struct files *guest, const char *run_id, unsigned turn, uint64_t limit,
		     struct oid_text *commit, struct err *e)
{
	AUTO_FREE char *name = xformat("%s/%u", run_id, turn), *ref = result_ref(name);
	AUTO_COLLECTION struct collection all = { .mirror = m };
	const struct progress *progress = m->progress;
	uint64_t left = limit;
	struct oid stamp;
	int status;

	if (list_changes(&all,
			 &(struct harvest){ .guest = guest, .limit = limit, .left = &left, .turn_ref = ref },
			 e) < 0)
		return e->code;
	stamp = oid_hash_end(&all.stamp);
	if (oid_same(&stamp, &m->turn_stamp)) {
		status = repeat_turn(&m->held, ref, e);
	} else {
		for (size_t i = 0; i < m->held.count; i++)
			m->held.clones[i]->turn_commit = (struct oid){ 0 };
		m->progress = NULL;
		status = collect_clones(&all, run_id, NULL, e);
		m->progress = progress;
	}
	m->turn_stamp = status < 0 ? (struct oid){ 0 } : stamp;
	*commit = oid_text(&m->held.clones[0]->turn_commit);
	return status;
}

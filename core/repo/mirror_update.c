/* Carries the user's edits into a live run. An edit is what separates the user's tree from the applied tree,
 * or from the base if nothing was applied; it is merged into the workspace and into the base alike.
 * The sandbox's .git is the run's own, so the user's new commits arrive as uncommitted edits. */
#include "base/clock.h"
#include "repo/mirror_live.h"

struct update {
	struct mirror *mirror, *host; /* host: the user's tree as it is now */
	struct files *guest;
	const char *run_id;
	struct strv *sent, *conflicts;
};

struct carried {
	struct version run, base; /* as they are to be */
	bool taken, to_send;
};

struct step {
	const struct update *update;
	struct clone *clone;
	struct workshop workshop;
	struct oid_text applied, result;
	struct changes edits;
	struct changes unapplied; /* from the applied tree back to the base */
	struct changes files; /* all of the result */
	struct carried *plan; /* in step with edits */
};

static void step_free(struct step *s)
{
	workshop_leave(&s->workshop);
	changes_free(&s->edits);
	changes_free(&s->unapplied);
	changes_free(&s->files);
	free(s->plan);
}

static int read_host(struct mirror *host, struct err *e)
{
	struct workspace next = { 0 };
	int status = 0;

	workspace_add(&next, "");
	for (size_t i = 0; status >= 0 && i < next.count; i++) {
		struct clone *c = next.clones[i];

		status = clone_locate(host, c, e);
		if (status > 0 && (meta_read_state(host, &next, c, e) < 0 ||
				   scan_clone(host, &next, c, e) < 0 || workshop_make(c, c->workshop, e) < 0))
			status = e->code;
	}
	manifest_sort(&next.files);
	host->held = next;
	return status < 0 ? err_wrap(e, "cannot read the repository at %s", host->root) : 0;
}

static int read_trees(struct step *s, struct clone *now, struct err *e)
{
	const struct update *u = s->update;
	struct clone *c = s->clone;
	const struct git *git = &s->workshop.git;
	AUTO_FREE char *from = xformat("%s/objects", now->workshop), *to = xformat("%s/objects", c->workshop);
	AUTO_FREE char *ref = xformat("refs/wks/%s", u->run_id);
	struct oid_text base;

	if (base_make(u->mirror, c, e) < 0 || base_make(u->host, now, e) < 0 ||
	    objects_share(from, to, e) < 0 || applied_read(c, u->run_id, &s->applied, e) < 0 ||
	    result_resolve(&(struct git){ .dir = c->top }, ref, &s->result, e) < 0)
		return e->code;
	base = oid_text(&c->base_tree);
	if (!*s->result.s)
		s->result = base;
	if (changes_read(git, *s->applied.s ? s->applied.s : base.s, oid_text(&now->base_tree).s, &s->edits,
			 e) < 0)
		return e->code;
	if (!s->edits.n)
		return 0;
	if (*s->applied.s && changes_read(git, s->applied.s, base.s, &s->unapplied, e) < 0)
		return e->code;
	return changes_read(git, "", s->result.s, &s->files, e);
}

/* A file that is now ignored or excluded is not one that the user deleted. */
static bool is_only_hidden(const struct clone *c, const struct change *edit)
{
	AUTO_FD int top = edit->to.mode ? -1 : open(c->top, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO_FREE char *parent = path_parent(edit->path);
	AUTO_FD int dir = top < 0 ? -1 : open_beneath(top, parent, O_PATH | O_DIRECTORY, 0);
	struct stat st;

	return dir >= 0 && fstatat(dir, path_base(edit->path), &st, AT_SYMLINK_NOFOLLOW) == 0 &&
	       !S_ISDIR(st.st_mode);
}

static bool stays_sparse(const struct step *s, const char *path)
{
	const struct item *was = clone_item(s->update->mirror, s->clone, path);
	const struct item *now = clone_item(s->update->host, s->clone, path);

	return was ? was->kind == ITEM_ABSENT && (!now || now->kind == ITEM_ABSENT)
		   : now && now->kind == ITEM_ABSENT;
}

static int merge_edit(const struct step *s, struct merge *merge, const struct change *edit,
		      struct carried *out, struct err *e)
{
	const struct change *file = changes_find(&s->files, edit->path);
	const struct change *unapplied = changes_find(&s->unapplied, edit->path);
	const struct version run = file ? file->to : (struct version){ 0 };
	int merged;

	if (edit->from.mode == MODE_GITLINK || edit->to.mode == MODE_GITLINK ||
	    is_only_hidden(s->clone, edit))
		return 0;
	merged = merge_versions(merge, edit->path, &edit->from, &run, &edit->to, &out->run, e);
	if (merged > 0)
		strv_addf(s->update->conflicts, "%s%s", s->clone->prefix, edit->path);
	if (merged != MERGED_CLEAN)
		return merged;
	out->taken = true;
	out->to_send = !version_same(&out->run, &run) &&
		       (!stays_sparse(s, edit->path) || !version_same(&run, &edit->from));
	merged = merge_versions(merge, edit->path, &edit->from, unapplied ? &unapplied->to : &edit->from,
				&edit->to, &out->base, e);
	/* The user has reworked what they applied, so it is theirs now. */
	if (merged != MERGED_CLEAN)
		out->base = edit->to;
	return merged;
}

static bool will_remain(const struct step *s, const char *path)
{
	const struct change *edit = changes_find(&s->edits, path);
	const struct carried *plan = edit ? &s->plan[edit - s->edits.v] : NULL;

	return changes_find(&s->files, path) && !(plan && plan->taken && !plan->run.mode);
}

/* Whether the run has a file where path needs a folder, or files in a folder where it needs a file. */
static bool is_obstructed(const struct step *s, const char *path)
{
	AUTO_FREE char *above = xstrdup(path), *inside = xformat("%s/", path);
	size_t low = 0, high = s->files.n;

	for (char *slash; (slash = strrchr(above, '/'));) {
		*slash = '\0';
		if (will_remain(s, above))
			return true;
	}
	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (strcmp(s->files.v[middle].path, inside) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < s->files.n && text_after(s->files.v[low].path, inside); low++)
		if (will_remain(s, s->files.v[low].path))
			return true;
	return false;
}

static int plan_edits(struct step *s, struct err *e)
{
	AUTO_MERGE struct merge merge = { &s->workshop.git, s->clone->workshop, "run", .files = &s->edits };

	s->plan = xalloc(s->edits.n * sizeof(*s->plan));
	for (size_t i = 0; i < s->edits.n; i++)
		if (merge_edit(s, &merge, &s->edits.v[i], &s->plan[i], e) < 0)
			return err_wrap(e, "cannot merge '%s'", s->edits.v[i].path);
	for (size_t i = 0; i < s->edits.n; i++)
		if (s->plan[i].taken && s->plan[i].run.mode && is_obstructed(s, s->edits.v[i].path)) {
			s->plan[i] = (struct carried){ 0 };
			strv_addf(s->update->conflicts, "%s%s", s->clone->prefix, s->edits.v[i].path);
		}
	return 0;
}

static int send_edits(const struct step *s, struct err *e)
{
	const struct update *u = s->update;
	AUTO_STRV struct strv removed = { 0 }, written = { 0 };
	AUTO_BUF struct buf edits = { 0 };
	struct oid_text tree;

	for (size_t i = 0; i < s->edits.n; i++) {
		const char *path = s->edits.v[i].path;

		if (!s->plan[i].to_send)
			continue;
		strv_add(s->plan[i].run.mode ? &written : &removed, path);
		strv_addf(u->sent, "%s%s", s->clone->prefix, path);
		index_edit(&edits, path, &s->plan[i].run);
	}
	if (!edits.len)
		return 0;
	if (tree_edit(s->clone, s->result.s, &edits, &tree, e) < 0)
		return e->code;
	return tree_send(u->mirror, s->clone, tree.s, &removed, &written, u->guest, e);
}

static int move_base(const struct step *s, struct err *e)
{
	struct mirror *m = s->update->mirror;
	struct clone *c = s->clone;
	AUTO_BUF struct buf to_base = { 0 }, to_applied = { 0 };
	struct manifest added = { 0 };
	struct oid_text base, applied;
	int status = 0;

	for (size_t i = 0; i < s->edits.n; i++)
		if (s->plan[i].taken) {
			index_edit(&to_base, s->edits.v[i].path, &s->plan[i].base);
			index_edit(&to_applied, s->edits.v[i].path, &s->edits.v[i].to);
		}
	if (!to_base.len)
		return 0;
	if (tree_edit(c, oid_text(&c->base_tree).s, &to_base, &base, e) < 0 ||
	    (*s->applied.s && (tree_edit(c, s->applied.s, &to_applied, &applied, e) < 0 ||
			       applied_write(c, s->update->run_id, &applied, e) < 0)))
		return e->code;
	oid_parse(base.s, strlen(base.s), &c->base_tree);
	c->copies_suffice = false;
	free(TAKE(m->earlier));
	m->turn_stamp = (struct oid){ 0 };
	for (size_t i = 0; status >= 0 && i < s->edits.n; i++) {
		const struct carried *plan = &s->plan[i];
		const char *path = s->edits.v[i].path;

		if (plan->taken)
			status = base_note(m, c, path, &plan->base, !plan->to_send && stays_sparse(s, path),
					   &added, e);
	}
	base_settle(m, &added);
	return status;
}

static int update_clone(const struct update *u, struct clone *now, struct err *e)
{
	__attribute__((cleanup(step_free))) struct step s = {
		.update = u, .clone = workspace_find(&u->mirror->held, now->prefix)
	};

	if (!s.clone || s.clone->removed || !now->git_dir) {
		mirror_note(u->mirror, "the run does not have the repository in %s, so that is left out",
			    now->prefix);
		return 0;
	}
	workshop_enter(&s.workshop, s.clone->workshop, NULL);
	if (read_trees(&s, now, e) < 0)
		return e->code;
	if (!s.edits.n)
		return 0;
	return plan_edits(&s, e) < 0 || send_edits(&s, e) < 0 ? e->code : move_base(&s, e);
}

static int list_file(void *ctx, const struct entry *entry, struct err *e)
{
	(void)e;
	if (entry->kind == ENTRY_FILE || entry->kind == ENTRY_LINK)
		strv_add(ctx, entry->path);
	return 0;
}

/* Included files have no base to merge with, so one is sent only if the run has left it alone. */
static int update_extra(const struct update *u, struct item *now, const struct strv *written,
			struct manifest *added, struct err *e)
{
	struct item *was = manifest_find(&u->mirror->held.files, now->path);
	AUTO_STRV struct strv path = { 0 };
	AUTO_FD int root = -1;
	const struct clone *c = workspace_find(&u->mirror->held, u->host->held.clones[now->clone]->prefix);

	if (!c || c->removed || (was && (was->kind != ITEM_EXTRA || was->seen.ctime == now->seen.ctime)))
		return 0;
	if (strv_sorted_has(written, now->path)) {
		strv_add(u->conflicts, now->path);
		return 0;
	}
	root = dir_open(AT_FDCWD, u->host->root, e);
	strv_add(&path, now->path);
	if (root < 0 || files_store_begin(u->guest, u->mirror->guest_root, e) < 0 ||
	    files_store_finish(u->guest, item_send(u->host, now, root, u->guest, e), e) < 0 ||
	    files_mark(u->guest, &path, e) < 0)
		return e->code;
	strv_add(u->sent, now->path);
	if (was)
		was->seen = now->seen;
	else
		manifest_add(added, &(struct item){ .path = xstrdup(now->path),
						    .seen = now->seen,
						    .kind = ITEM_EXTRA,
						    .clone = c->number,
						    .doubtful = true });
	return 0;
}

static int update_extras(const struct update *u, struct err *e)
{
	const struct manifest *files = &u->host->held.files;
	AUTO_STRV struct strv written = { 0 };
	struct manifest added = { 0 };
	int status = u->host->include.n ? files_changes(u->guest, list_file, &written, e) : 0;

	strv_sort(&written);
	for (size_t i = 0; status >= 0 && u->host->include.n && i < files->n; i++)
		if (files->v[i].kind == ITEM_EXTRA)
			status = update_extra(u, &files->v[i], &written, &added, e);
	base_settle(u->mirror, &added);
	return status;
}

static int update_all(struct update *u, uint64_t limit, struct err *e)
{
	struct mirror *m = u->mirror;
	struct change_count count;

	/* The guest is read last, which leaves it the least time to change a file before that is replaced. */
	u->host->sync_time = clock_now();
	if (read_host(u->host, e) < 0 || mirror_collect(m, u->guest, u->run_id, limit, &count, e) < 0)
		return e->code;
	for (size_t i = 0; i < u->host->held.count; i++)
		if (update_clone(u, u->host->held.clones[i], e) < 0)
			return e->code;
	return update_extras(u, e);
}

int mirror_update(struct mirror *m, struct files *guest, const char *run_id, uint64_t limit,
		  struct strv *sent, struct strv *conflicts, struct err *e)
{
	AUTO_FREE char *scratch = xformat("%s/update", m->scratch);
	const struct mirror_options options = { .root = m->root,
						.guest_root = m->guest_root,
						.scratch = scratch,
						.include = &m->include,
						.exclude = &m->exclude,
						.progress = m->progress,
						.clean_dotenv = m->clean_dotenv,
						.ctx = m->ctx };
	struct update u = { m, NULL, guest, run_id, sent, conflicts };
	int status;

	m->base_noted = false;
	if (dir_make(AT_FDCWD, scratch, 0700, e) == 0)
		u.host = mirror_new(&options, e);
	status = u.host ? update_all(&u, limit, e) : e->code;
	mirror_free(u.host);
	tree_remove(AT_FDCWD, scratch);
	strv_sort(sent);
	strv_sort(conflicts);
	return status < 0 ? status : 0;
}

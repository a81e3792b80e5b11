/* Turns a workspace that holds the user's tree into what an earlier run left, sending the difference. */
#include "base/clock.h"
#include "repo/mirror_live.h"

struct sequel {
	struct mirror *mirror;
	struct clone *clone;
	struct files *guest;
	struct result result;
	struct workshop workshop;
	struct changes work; /* from the earlier base to its result */
};

static void sequel_free(struct sequel *s)
{
	result_free(&s->result);
	workshop_leave(&s->workshop);
	changes_free(&s->work);
}

static bool stays_sparse(const struct sequel *s, const char *path)
{
	const struct item *item = clone_item(s->mirror, s->clone, path);

	return item && item->kind == ITEM_ABSENT && !changes_find(&s->work, path);
}

/* The run's changes there would be taken for that repository's. */
static int check_not_nested(const struct sequel *s, const char *path, struct err *e)
{
	AUTO_FREE char *full = xformat("%s%s/", s->clone->prefix, path);

	for (size_t i = s->clone->number + 1; i < s->mirror->held.count; i++) {
		const struct clone *inner = s->mirror->held.clones[i];

		if (inner->parent == s->clone->number && text_after(full, inner->prefix))
			return err_msg(e, -EEXIST,
				       "the run has files in %s, which is a repository of its own now; take "
				       "its work "
				       "with 'wks apply --branch NAME'",
				       inner->prefix);
	}
	return 0;
}

static int send_files(const struct sequel *s, struct err *e)
{
	AUTO_CHANGES struct changes wanted = { 0 };
	AUTO_STRV struct strv removed = { 0 }, written = { 0 };

	if (changes_read(&s->workshop.git, oid_text(&s->clone->base_tree).s, s->result.id.s, &wanted, e) <
		    0 ||
	    changes_check(&wanted, e) < 0)
		return e->code;
	for (const struct change *c = wanted.v; c < wanted.v + wanted.n; c++) {
		/* A submodule stays as the user has it, unless the run removed it. */
		if (c->from.mode == MODE_GITLINK &&
		    (c->to.mode ? c->to.mode == MODE_GITLINK : !changes_find(&s->work, c->path)))
			continue;
		if (stays_sparse(s, c->path))
			continue;
		if (c->to.mode && check_not_nested(s, c->path, e) < 0)
			return e->code;
		strv_add(c->to.mode && c->to.mode != MODE_GITLINK ? &written : &removed, c->path);
	}
	return tree_send(s->mirror, s->clone, s->result.id.s, &removed, &written, s->guest, e);
}

/* An index of the last commit. It vouches for the files that the sync sent and that have stayed. */
static int make_index(const struct sequel *s, struct buf *out, struct err *e)
{
	AUTO_CHANGES struct changes files = { 0 }, left = { 0 };
	AUTO_INDEX struct index index = { 0 };
	const struct git *git = &s->workshop.git;

	if (changes_read(git, "", s->result.tip.s, &files, e) < 0 || changes_check(&files, e) < 0 ||
	    changes_read(git, s->result.tip.s, s->result.id.s, &left, e) < 0)
		return e->code;
	for (const struct change *c = files.v; c < files.v + files.n; c++) {
		const struct item *item = clone_item(s->mirror, s->clone, c->path);
		struct index_entry entry = { .path = c->path,
					     .mode = c->to.mode,
					     .skip_worktree = stays_sparse(s, c->path) };

		oid_parse(c->to.id.s, strlen(c->to.id.s), &entry.id);
		if (item && item->kind == ITEM_CLEAN && item->mode == entry.mode &&
		    oid_same(&item->id, &entry.id) && !changes_find(&left, c->path)) {
			entry.mtime = (struct timespec){ item->seen.mtime / 1000000000,
							 item->seen.mtime % 1000000000 };
			entry.size = (uint32_t)item->seen.size;
		}
		index_add(&index, &entry);
	}
	index_write(&index, s->clone->id_len, out);
	return 0;
}

/* A NULL body removes the file. */
static int put_git_file(const struct sequel *s, const char *name, const struct buf *body, struct err *e)
{
	AUTO_FREE char *path = xformat("%s.git/%s", s->clone->prefix, name);
	const size_t len = body ? body->len : 0;
	/* A whole second, so that git distrusts the index for any file written within it. */
	const struct entry entry = { body ? ENTRY_FILE : ENTRY_GONE, 0644,
				     clock_now() / 1000000000 * 1000000000, len, path };

	return files_store_data(s->guest, &entry, body ? buf_str(body) : NULL, len, e);
}

static int put_git_files(const struct sequel *s, const struct buf *index, struct err *e)
{
	static const char *const under_way[] = { "MERGE_HEAD",  "MERGE_MODE",       "MERGE_MSG",
						 "SQUASH_MSG",  "CHERRY_PICK_HEAD", "REVERT_HEAD",
						 "REBASE_HEAD", "rebase-merge",     "rebase-apply",
						 "sequencer" };
	const char *ref = s->clone->head_ref, *tip = s->result.tip.s;
	AUTO_BUF struct buf id = { 0 }, head = { 0 };

	buf_printf(&id, "%s\n", tip);
	buf_printf(&head, "%s%s\n", ref ? "ref: " : "", ref ? ref : tip);
	for (size_t i = 0; i < COUNT(under_way); i++)
		if (put_git_file(s, under_way[i], NULL, e) < 0)
			return e->code;
	/* A run that ended before the first commit had no refs. */
	if (history_send(s->clone, s->guest, e) < 0 ||
	    (!*tip && put_git_file(s, "packed-refs", NULL, e) < 0) ||
	    (*tip && ref && put_git_file(s, ref, &id, e) < 0) || put_git_file(s, "HEAD", &head, e) < 0)
		return e->code;
	return put_git_file(s, "index", index, e);
}

static int pack_commits(const struct sequel *s, struct err *e)
{
	struct clone *c = s->clone;
	struct history had = c->history;
	struct oid tip;
	int status;

	c->history = (struct history){ 0 };
	for (size_t i = 0; i < had.tips.n; i++)
		oids_add(&c->history.tips, &had.tips.v[i]);
	if (c->head.len)
		oids_add(&c->history.tips, &c->head);
	if (oid_parse(s->result.tip.s, strlen(s->result.tip.s), &tip))
		oids_add(&c->history.tips, &tip);
	strv_free(&c->new_packs);
	status = history_pack(c, &had, e);
	history_free(&had);
	return status;
}

static int send_commits(const struct sequel *s, const char *branch, struct err *e)
{
	struct clone *c = s->clone;
	AUTO_BUF struct buf index = { 0 };

	c->head = (struct oid){ 0 };
	oid_parse(s->result.head.s, strlen(s->result.head.s), &c->head);
	if (*branch || *s->result.tip.s || !c->head_ref) {
		free(c->head_ref);
		c->head_ref = *branch || !*s->result.tip.s
				      ? xformat("refs/heads/%s", *branch ? branch : "main")
				      : NULL;
	}
	if (make_index(s, &index, e) < 0 || pack_commits(s, e) < 0 ||
	    files_store_begin(s->guest, s->mirror->guest_root, e) < 0)
		return e->code;
	return files_store_finish(s->guest, put_git_files(s, &index, e), e);
}

static int note_change(const struct sequel *s, const struct change *c, struct manifest *added, struct err *e)
{
	struct item *item = clone_item(s->mirror, s->clone, c->path);

	if (item && c->from.mode == MODE_GITLINK && c->to.mode == MODE_GITLINK)
		oid_parse(c->to.id.s, strlen(c->to.id.s), &item->id);
	if (c->from.mode == MODE_GITLINK || c->to.mode == MODE_GITLINK)
		return 0;
	return base_note(s->mirror, s->clone, c->path, &c->to, stays_sparse(s, c->path), added, e);
}

static int take_base(const struct sequel *s, struct err *e)
{
	AUTO_FREE char *name = xformat("%s^{tree}", s->result.base.s);
	AUTO_CHANGES struct changes moved = { 0 };
	struct clone *c = s->clone;
	struct manifest added = { 0 };
	int status = changes_read(&s->workshop.git, oid_text(&c->base_tree).s, s->result.base.s, &moved, e);

	for (size_t i = 0; status >= 0 && i < moved.n; i++)
		status = note_change(s, &moved.v[i], &added, e);
	base_settle(s->mirror, &added);
	/* What the run added stays in the result even if a rule ignores it. */
	for (size_t i = 0; status >= 0 && i < s->work.n; i++) {
		const struct change *made = &s->work.v[i];
		struct item *item = clone_item(s->mirror, c, made->path);

		if (made->to.mode && made->to.mode != MODE_GITLINK && item)
			item->kind = ITEM_CLEAN;
		else if (made->to.mode && made->to.mode != MODE_GITLINK)
			manifest_add(&added, &(struct item){ .path = xformat("%s%s", c->prefix, made->path),
							     .kind = ITEM_CLEAN,
							     .clone = c->number,
							     .doubtful = true });
	}
	base_settle(s->mirror, &added);
	return status < 0 ? status
			  : workshop_id(&s->workshop.git, ARGV("rev-parse", name), NULL, &c->base_tree, e);
}

static int continue_clone(struct mirror *m, struct files *guest, const char *prefix, const char *branch,
			  struct err *e)
{
	__attribute__((cleanup(sequel_free))) struct sequel s = { .mirror = m,
								  .clone = workspace_find(&m->held, prefix),
								  .guest = guest };

	if (!s.clone)
		return err_msg(e, -ENOENT,
			       "it changed %s, which a sandbox no longer gets; check the setting `exclude`",
			       prefix);
	workshop_enter(&s.workshop, s.clone->workshop, NULL);
	if (result_read(m->root, prefix, m->earlier, &s.result, e) < 0 || base_make(m, s.clone, e) < 0 ||
	    changes_read(&s.workshop.git, s.result.base.s, s.result.id.s, &s.work, e) < 0 ||
	    changes_check(&s.work, e) < 0 || send_files(&s, e) < 0 || send_commits(&s, branch, e) < 0 ||
	    take_base(&s, e) < 0)
		return e->code;
	for (size_t i = 0; i < s.result.submodules.n; i++) {
		AUTO_FREE char *inner = xformat("%s%s/", prefix, s.result.submodules.v[i]);

		if (continue_clone(m, guest, inner, "", e) < 0)
			return e->code;
	}
	return 0;
}

int mirror_continue(struct mirror *m, struct files *guest, const char *run_id, const char *branch,
		    struct err *e)
{
	AUTO_FREE char *ref = result_ref(run_id);
	struct oid_text result;

	if (!m->synced)
		return err_msg(e, -EINVAL, "the sandbox never got the working tree");
	if (result_resolve(&(struct git){ .dir = m->root }, ref, &result, e) < 0)
		return e->code;
	if (!*result.s)
		return strchr(run_id, '/') ? err_msg(e, -ENOENT, "%s has no %s", m->root, ref) : 0;
	free(m->earlier);
	m->earlier = xstrdup(run_id);
	m->base_noted = false;
	if (continue_clone(m, guest, "", branch ? branch : "", e) < 0)
		return err_wrap(e, "cannot continue run %s", run_id);
	m->head = oid_text(&m->held.clones[0]->head);
	return 0;
}

/* Reads a result as if the run had done nothing. Returns 1 if there is none. */
static int read_start(const struct sequel *s, const char *name, struct result *out, struct err *e)
{
	AUTO_FREE char *ref = result_ref(name);

	if (result_resolve(&(struct git){ .dir = s->clone->top }, ref, &out->id, e) < 0)
		return e->code;
	if (!*out->id.s)
		return 1;
	if (result_read(s->mirror->root, s->clone->prefix, name, out, e) < 0)
		return e->code;
	out->id = out->base;
	out->tip = out->head;
	return 0;
}

static int start_at_commit(struct sequel *s, const char *head, struct err *e)
{
	AUTO_FREE char *name = xformat("%s^{commit}", head);
	struct result *r = &s->result;

	if (*head && result_resolve(&(struct git){ .dir = s->clone->top }, name, &r->id, e) < 0)
		return e->code;
	if (!*r->id.s)
		return err_msg(e, -ENOENT, "its working tree was not saved, and the repo lacks its commit");
	r->base = r->head = r->tip = r->id;
	return 1;
}

/* The first turn has the run's own base; that of its result moves with `wks sync`. */
static int rewind_clone(struct sequel *s, const char *run_id, const char *head, const char *branch,
			struct err *e)
{
	AUTO_FREE char *first_turn = xformat("%s/1", run_id);
	int r = read_start(s, first_turn, &s->result, e);

	r = r > 0 ? read_start(s, run_id, &s->result, e) : r;
	if (r > 0 && s->clone->number)
		return 0;
	r = r > 0 ? start_at_commit(s, head, e) : r;
	workshop_enter(&s->workshop, s->clone->workshop, NULL);
	if (r < 0 || base_make(s->mirror, s->clone, e) < 0 || send_files(s, e) < 0 ||
	    send_commits(s, branch, e) < 0 || take_base(s, e) < 0)
		return e->code;
	return r;
}

int mirror_rewind(struct mirror *m, struct files *guest, const char *run_id, const char *head,
		  const char *branch, struct err *e)
{
	int guessed = 0;

	m->base_noted = false;
	for (size_t i = 0; i < m->held.count; i++) {
		__attribute__((cleanup(sequel_free))) struct sequel s = { m, m->held.clones[i],
									  .guest = guest };
		const int r = rewind_clone(&s, run_id, head, i ? "" : branch, e);

		if (r < 0)
			return r;
		guessed |= r;
	}
	m->head = oid_text(&m->held.clones[0]->head);
	return guessed;
}

#include "repo/branch.h"

#include "base/text.h"
#include "sandbox/scratch.h"

enum { NAMES_SHOWN = 5 };

struct branch {
	const struct branch_options *options;
	struct branch_report *report;
	const char *scratch, *index, *ref, *memory, *joined;
	struct strv updates; /* in pairs: a repo, and its input for update-ref */
};

/* 1 or 0, or a negative errno. */
static int contains(const struct git *g, const struct oid_text *tip, const struct oid_text *commit,
		    struct err *e)
{
	int status;

	if (!*tip->s || !*commit->s)
		return 0;
	status = git_run(g, ARGV("merge-base", "--is-ancestor", commit->s, tip->s), NULL, NULL, e);
	return status == 0 || status == 1 ? !status : e->code;
}

static int tree_of(const struct git *g, const struct oid_text *commit, struct oid_text *out, struct err *e)
{
	AUTO_FREE char *name = xformat("%s^{tree}", commit->s);

	if (!*commit->s)
		return git_id(g, ARGV("hash-object", "-t", "tree", "--stdin"), NULL, out->s, e);
	return result_resolve(g, name, out, e);
}

/* Commits parent's tree with the edits. With no second parent and no difference, out is parent. */
static int commit_edits(const struct branch *b, const struct git *g, const struct oid_text *parent,
			const struct oid_text *second, const struct buf *edits,
			const struct oid_text *reusable, struct oid_text *out, struct err *e)
{
	AUTO_STRV struct strv args = { 0 };
	AUTO_BUF struct buf message = { 0 };
	AUTO_BUF struct buf sign = { 0 };
	struct oid_text tree, other, above;

	if (index_load(g, b->index, parent->s, edits, e) < 0 || index_tree(g, b->index, &tree, e) < 0 ||
	    tree_of(g, parent, &other, e) < 0)
		return e->code;
	*out = *parent;
	if (!second && text_is(tree.s, other.s))
		return 0;
	if (reusable && *reusable->s) {
		AUTO_FREE char *name = xformat("%s^", reusable->s);

		if (tree_of(g, reusable, &other, e) < 0 || result_resolve(g, name, &above, e) < 0)
			return e->code;
		*out = *reusable;
		if (text_is(tree.s, other.s) && text_is(above.s, parent->s))
			return 0;
	}
	STRV_ADD(&args, "commit-tree", tree.s);
	if (*parent->s)
		STRV_ADD(&args, "-p", parent->s);
	if (second) {
		STRV_ADD(&args, "-p", second->s);
		buf_printf(&message, "Merge new work into %s\n", b->options->name);
	} else {
		buf_puts(&message, b->options->message);
	}
	if (git_run(g, ARGV("config", "--type=bool", "commit.gpgSign"), NULL, &sign, e) == 0 &&
	    text_after(buf_str(&sign), "true"))
		strv_add(&args, "-S");
	if (git_id(g, strv_items(&args), &message, out->s, e) < 0)
		return err_wrap(e, "cannot commit the run's changes");
	return 0;
}

static void note_files(const struct branch *b, const char *prefix, const struct strv *paths, const char *text)
{
	AUTO_BUF struct buf line = { 0 };

	if (!paths->n)
		return;
	buf_puts(&line, text);
	for (size_t i = 0; i < min_size(paths->n, NAMES_SHOWN); i++)
		buf_printf(&line, "%s %s%s", i ? "," : ":", prefix, paths->v[i]);
	if (paths->n > NAMES_SHOWN)
		buf_printf(&line, " and %zu more", paths->n - NAMES_SHOWN);
	strv_add(&b->report->notes, line.data);
}

/* The edits that turn the run's last commit into what it left, less the user's uncommitted work. */
static int leftovers(const struct branch *b, const struct git *g, const char *prefix, const struct result *r,
		     struct buf *edits, struct err *e)
{
	AUTO_CHANGES struct changes left = { 0 };
	AUTO_MERGE struct merge m = { g, b->scratch, "run", .files = &left };
	AUTO_CHANGES struct changes users = { 0 };
	AUTO_CHANGES struct changes committed = { 0 };
	AUTO_STRV struct strv tangled = { 0 };
	AUTO_STRV struct strv swept = { 0 };

	if (changes_read(g, r->tip.s, r->id.s, &left, e) < 0 ||
	    changes_read(g, r->head.s, r->base.s, &users, e) < 0 ||
	    changes_read(g, r->head.s, r->tip.s, &committed, e) < 0 || changes_check(&left, e) < 0 ||
	    changes_check(&committed, e) < 0)
		return e->code;
	for (size_t i = 0; i < users.n; i++)
		if (changes_find(&committed, users.v[i].path))
			strv_add(&swept, users.v[i].path);
	for (const struct change *c = left.v; c < left.v + left.n; c++) {
		const struct change *user = changes_find(&users, c->path);
		struct version out = c->to;

		if (user && !changes_find(&committed, c->path)) {
			int merged = merge_versions(&m, c->path, &user->to, &user->from, &c->to, &out, e);

			if (merged < 0)
				return merged;
			if (merged != MERGED_CLEAN) {
				out = c->to;
				strv_add(&tangled, c->path);
			}
		}
		if (!version_same(&out, &c->from))
			index_edit(edits, c->path, &out);
	}
	note_files(
		b, prefix, &swept,
		"the run committed files in which you had uncommitted edits, so those may be on the branch");
	note_files(b, prefix, &tangled,
		   "the run built on your uncommitted edits, so the branch has them too");
	return 0;
}

/* The state of the run's work that the branch already has, or "". */
static int find_taken(const struct branch *b, const struct git *g, const struct oid_text *now,
		      const struct oid_text *earlier, struct oid_text *out, struct err *e)
{
	AUTO_FREE char *parent = xformat("%s^", b->joined);
	struct oid_text joined;
	int found = contains(g, now, earlier, e);

	*out = found > 0 ? *earlier : (struct oid_text){ 0 };
	if (found)
		return found;
	if (result_resolve(g, parent, &joined, e) < 0)
		return e->code;
	found = contains(g, now, &joined, e);
	return found > 0 ? result_resolve(g, b->joined, out, e) : found;
}

static int remember_join(const struct branch *b, const struct git *g, const struct oid_text *work,
			 const struct oid_text *joined, struct buf *update, struct err *e)
{
	struct oid_text tree, record;

	if (tree_of(g, work, &tree, e) < 0 ||
	    git_id(g, ARGV("commit-tree", "-m", "What the parent took from the run", "-p", joined->s, tree.s),
		   NULL, record.s, e) < 0)
		return e->code;
	buf_printf(update, "update %s %s\n", b->joined, record.s);
	return 0;
}

/* Puts the run's work on top of a branch that has commits of its own. */
static int join(const struct branch *b, const struct git *g, const char *prefix, const struct result *r,
		const struct oid_text *now, const struct oid_text *earlier, const struct oid_text *work,
		struct oid_text *out, struct err *e)
{
	AUTO_CHANGES struct changes theirs = { 0 };
	AUTO_MERGE struct merge m = { g, b->scratch, "run", .files = &theirs };
	AUTO_CHANGES struct changes ours = { 0 };
	AUTO_CHANGES struct changes both = { 0 };
	AUTO_BUF struct buf edits = { 0 };
	struct oid_text base;
	int has_commits = *r->tip.s ? contains(g, now, &r->tip, e) : 1;

	if (has_commits < 0 || find_taken(b, g, now, earlier, &base, e) < 0)
		return e->code;
	if (!*base.s && has_commits)
		base = r->tip;
	else if (!*base.s && git_id(g, ARGV("merge-base", now->s, work->s), NULL, base.s, e) < 0)
		return err_msg(e, -EEXIST,
			       "the branch '%s' shares no history with the run; choose another name",
			       b->options->name);
	if (changes_read(g, base.s, work->s, &theirs, e) < 0 || changes_read(g, base.s, now->s, &ours, e) < 0)
		return e->code;
	for (const struct change *c = theirs.v; c < theirs.v + theirs.n; c++) {
		const struct change *user = changes_find(&ours, c->path);
		struct version v = c->to;
		int merged =
			user ? merge_versions(&m, c->path, &c->from, &user->to, &c->to, &v, e) : MERGED_CLEAN;

		if (merged < 0)
			return merged;
		/* The submodule's branch has been joined in the same way, so it holds both sides. */
		if (merged != MERGED_CLEAN &&
		    !(c->to.mode == MODE_GITLINK && strv_has(&r->submodules, c->path)))
			strv_addf(&b->report->conflicts, "%s%s", prefix, c->path);
		index_edit(&edits, c->path, &v);
	}
	if (b->report->conflicts.n)
		return 0;
	if (commit_edits(b, g, now, has_commits ? NULL : work, &edits, NULL, out, e) < 0 ||
	    changes_read(g, now->s, out->s, &both, e) < 0)
		return e->code;
	/* Where a file meets a folder, the index drops one of them. */
	for (const struct change *c = both.v; c < both.v + both.n; c++)
		if (!changes_find(&theirs, c->path))
			strv_addf(&b->report->conflicts, "%s%s", prefix, c->path);
	return 0;
}

static int check_not_checked_out(const struct branch *b, const struct git *g, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *line = xformat("\nbranch %s\n", b->ref);

	if (git_check(g, ARGV("worktree", "list", "--porcelain"), NULL, &text, e) < 0)
		return e->code;
	if (strstr(buf_str(&text), line))
		return err_msg(e, -EBUSY,
			       "the branch '%s' is checked out, so wks will not move it; choose another "
			       "name, or switch away from it first",
			       b->options->name);
	return 0;
}

/* Whether the branch can simply be set to work: it is behind, or is what we made before and is not pushed. */
static int can_set(const struct git *g, const struct oid_text *now, const struct oid_text *earlier,
		   const struct oid_text *work, struct err *e)
{
	AUTO_BUF struct buf pushed = { 0 };
	int behind = *now->s ? contains(g, work, now, e) : 1;

	if (behind || !text_is(now->s, earlier->s))
		return behind;
	if (git_check(g, ARGV("for-each-ref", "--count=1", "--contains", now->s, "refs/remotes"), NULL,
		      &pushed, e) < 0)
		return e->code;
	return !pushed.len;
}

static int plan(struct branch *b, const char *prefix, unsigned depth, struct oid_text *out, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", b->options->root, prefix);
	AUTO_RESULT struct result r = { 0 };
	AUTO_BUF struct buf edits = { 0 };
	AUTO_BUF struct buf update = { 0 };
	const struct git g = { .dir = dir };
	struct oid_text now, earlier, work;
	int simple;

	if (depth > SUBMODULE_DEPTH_MAX)
		return err_msg(e, -ELOOP, "submodules are nested more than %d deep", SUBMODULE_DEPTH_MAX);
	if (result_read(b->options->root, prefix, b->options->run_id, &r, e) < 0 ||
	    leftovers(b, &g, prefix, &r, &edits, e) < 0)
		return e->code;
	for (size_t i = 0; i < r.submodules.n; i++) {
		AUTO_FREE char *inner = xformat("%s%s/", prefix, r.submodules.v[i]);
		struct version link = { .mode = MODE_GITLINK };

		if (plan(b, inner, depth + 1, &link.id, e) < 0)
			return err_wrap(e, "in %s", inner);
		if (b->report->conflicts.n)
			return 0;
		index_edit(&edits, r.submodules.v[i], &link);
		strv_addf(&b->report->notes, "the submodule '%s%s' has a branch '%s' too; push that first",
			  prefix, r.submodules.v[i], b->options->name);
	}
	if (result_resolve(&g, b->ref, &now, e) < 0 || result_resolve(&g, b->memory, &earlier, e) < 0 ||
	    commit_edits(b, &g, &r.tip, NULL, &edits, &earlier, &work, e) < 0)
		return e->code;
	if (!*work.s)
		return err_msg(e, -ENODATA, "the run left nothing to commit");
	*out = work;
	simple = can_set(&g, &now, &earlier, &work, e);
	if (simple < 0 || (!simple && join(b, &g, prefix, &r, &now, &earlier, &work, out, e) < 0))
		return e->code;
	if (b->report->conflicts.n)
		return 0;
	b->report->created = !*now.s;
	b->report->moved = *now.s && !text_is(now.s, out->s);
	if (!text_is(now.s, out->s) && check_not_checked_out(b, &g, e) < 0)
		return e->code;
	if (b->report->created)
		buf_printf(&update, "create %s %s\n", b->ref, out->s);
	else if (b->report->moved)
		buf_printf(&update, "option no-deref\nupdate %s %s %s\n", b->ref, out->s, now.s);
	if (!simple && b->report->moved && remember_join(b, &g, &work, out, &update, e) < 0)
		return e->code;
	/* The user's own HEAD must never pass for a commit that we made and may replace. */
	if (!text_is(work.s, r.tip.s))
		buf_printf(&update, "update %s %s\n", b->memory, work.s);
	STRV_ADD(&b->updates, dir, buf_str(&update));
	return 0;
}

int branch_result(const struct branch_options *options, struct branch_report *out, struct err *e)
{
	AUTO_SCRATCH struct scratch work = { 0 };
	const char *scratch = scratch_new(&work, e) < 0 ? NULL : work.path;
	AUTO_FREE char *index = xformat("%s/index", scratch ? scratch : "");
	AUTO_FREE char *ref = xformat("refs/heads/%s", options->name);
	AUTO_FREE char *memory = xformat("refs/wks-branched/%s", options->run_id);
	AUTO_FREE char *joined = xformat("refs/wks-joined/%s", options->run_id);
	AUTO_FREE char *reason = xformat("wks apply %s", options->run_id);
	struct branch b = { options, out, scratch, index, ref, memory, joined, { 0 } };
	int code;

	*out = (struct branch_report){ 0 };
	if (!scratch)
		return e->code;
	code = git_run(&(struct git){ .dir = "/" }, ARGV("check-ref-format", ref), NULL, NULL, e);
	if (code < 0)
		return code;
	if (code || *options->name == '-' || text_is(options->name, "HEAD") || text_is(options->name, "@"))
		return err_msg(
			e, -EINVAL,
			"'%s' cannot be the name of a branch; 'git help check-ref-format' has the rules",
			options->name);
	code = plan(&b, "", 0, &out->tip, e);
	for (size_t i = 0; code == 0 && !out->conflicts.n && i < b.updates.n; i += 2) {
		const struct buf input = { .data = b.updates.v[i + 1], .len = strlen(b.updates.v[i + 1]) };

		code = git_check(&(struct git){ .dir = b.updates.v[i] },
				 ARGV("update-ref", "-m", reason, "--stdin"), &input, NULL, e);
	}
	if (code < 0 || out->conflicts.n) {
		strv_free(&out->notes);
		out->created = out->moved = false;
		out->tip = (struct oid_text){ 0 };
	}
	strv_free(&b.updates);
	return code;
}

void branch_report_free(struct branch_report *r)
{
	strv_free(&r->conflicts);
	strv_free(&r->notes);
}

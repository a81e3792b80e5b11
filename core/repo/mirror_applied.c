/* `wks apply` brings over what separates the applied tree from the result. So when the base moves, the
 * applied tree must move with it, or the next apply would undo or repeat the user's own edits. */
#include "repo/mirror_live.h"

int applied_read(const struct clone *c, const char *run_id, struct oid_text *tree, struct err *e)
{
	AUTO_FREE char *name = xformat("refs/wks-applied/%s^{tree}", run_id);

	return result_resolve(&(struct git){ .dir = c->top }, name, tree, e);
}

int applied_write(const struct clone *c, const char *run_id, const struct oid_text *tree, struct err *e)
{
	AUTO_FREE char *ref = xformat("refs/wks-applied/%s", run_id);
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf message = { 0 }, revs = { 0 };
	struct oid id, commit;

	workshop_enter(&w, c->workshop, NULL);
	oid_parse(tree->s, strlen(tree->s), &id);
	buf_puts(&message, "What has been applied\n");
	if (publish_commit(&w, &id, &(struct oid){ 0 }, NULL, &message, 0, &commit, e) < 0)
		return e->code;
	buf_printf(&revs, "%s\n", oid_text(&commit).s);
	return publish_objects(c, &w, &revs, e) < 0 ? e->code : publish_ref(c, ref, oid_text(&commit).s, e);
}

int applied_inherit(const struct clone *c, const char *earlier, const char *run_id, struct err *e)
{
	static const char *const kinds[] = { "applied", "branched", "joined" };
	const struct git git = { .dir = c->top };

	for (size_t i = 0; i < COUNT(kinds); i++) {
		AUTO_FREE char *from = xformat("refs/wks-%s/%s", kinds[i], earlier);
		AUTO_FREE char *to = xformat("refs/wks-%s/%s", kinds[i], run_id);
		struct oid_text theirs, ours = { 0 };

		if (result_resolve(&git, from, &theirs, e) < 0 ||
		    (*theirs.s && result_resolve(&git, to, &ours, e) < 0) ||
		    (*theirs.s && !*ours.s && publish_ref(c, to, theirs.s, e) < 0))
			return e->code;
	}
	return 0;
}

static int move_applied(const struct clone *c, const char *run_id, const struct oid_text *from,
			const struct oid_text *applied, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_CHANGES struct changes moved = { 0 }, taken = { 0 };
	AUTO_BUF struct buf edits = { 0 };
	AUTO_MERGE struct merge merge = { &w.git, c->workshop, "base", .files = &moved };
	struct oid_text tree;

	workshop_enter(&w, c->workshop, NULL);
	if (changes_read(&w.git, from->s, oid_text(&c->base_tree).s, &moved, e) < 0 ||
	    changes_read(&w.git, from->s, applied->s, &taken, e) < 0)
		return e->code;
	for (size_t i = 0; i < moved.n; i++) {
		const struct change *base = &moved.v[i], *run = changes_find(&taken, base->path);
		struct version out;
		const int merged = merge_versions(&merge, base->path, &base->from,
						  run ? &run->to : &base->from, &base->to, &out, e);

		if (merged < 0)
			return merged;
		/* A file that counts as not applied can cause a conflict, but no loss. */
		index_edit(&edits, base->path, merged == MERGED_CLEAN ? &out : &base->to);
	}
	return tree_edit(c, applied->s, &edits, &tree, e) < 0 ? e->code : applied_write(c, run_id, &tree, e);
}

int applied_recall(struct clone *c, const char *run_id, struct err *e)
{
	AUTO_FREE char *name = xformat("refs/wks/%s^^{tree}", run_id);
	struct oid_text base, applied;

	if (result_resolve(&(struct git){ .dir = c->top }, name, &base, e) < 0)
		return e->code;
	c->has_result = *base.s;
	c->has_branches = true;
	if (!c->has_result || text_is(base.s, oid_text(&c->base_tree).s))
		return 0;
	if (applied_read(c, run_id, &applied, e) < 0)
		return e->code;
	return *applied.s ? move_applied(c, run_id, &base, &applied, e) : 0;
}

#include "agent/replay_diff.h"

#include "base/text.h"
#include "repo/result.h"

enum { TEXT_MAX = 8 << 20 }; /* larger files are compared byte for byte */

struct side {
	const char *run_id; /* NULL if it changed nothing here */
	struct result result;
	struct changes changes;
};

static void side_free(struct side *s)
{
	result_free(&s->result);
	changes_free(&s->changes);
}

static int side_read(const char *root, const char *prefix, const struct git *g, struct side *s, struct err *e)
{
	if (!s->run_id)
		return 0;
	if (result_read(root, prefix, s->run_id, &s->result, e) < 0)
		return e->code;
	return changes_read(g, s->result.base.s, s->result.id.s, &s->changes, e);
}

/* Returns 1 if it is text. */
static int read_text(const struct git *g, const struct version *v, struct buf *out, struct err *e)
{
	AUTO_BUF struct buf size = { 0 };

	if (git_check(g, ARGV("cat-file", "-s", v->id.s), NULL, &size, e) < 0)
		return e->code;
	if (strtoull(buf_str(&size), NULL, 10) > TEXT_MAX)
		return 0;
	if (git_check(g, ARGV("cat-file", "blob", v->id.s), NULL, out, e) < 0)
		return e->code;
	return !memchr(buf_str(out), 0, out->len);
}

static char *describe(const struct change *c)
{
	if (!c || !c->to.mode)
		return xstrdup(c ? "deleted" : "not touched");
	return xformat("%s (mode %o, object %.12s)", c->from.mode ? "changed" : "added", c->to.mode,
		       c->to.id.s);
}

/* Returns 1 if they differ. Either may be NULL. */
static int compare_file(const struct git *g, const struct change *was, const struct change *now,
			struct text_difference *out, struct err *e)
{
	if (was && now && was->to.mode == now->to.mode) {
		AUTO_BUF struct buf old = { 0 }, new = { 0 };
		int r;

		/* A commit's id holds its time. The submodule's files are compared by themselves. */
		if (version_same(&was->to, &now->to) || was->to.mode == MODE_GITLINK)
			return 0;
		r = read_text(g, &was->to, &old, e);
		r = r > 0 ? read_text(g, &now->to, &new, e) : r;
		if (r)
			return r < 0 ? r
				     : replay_texts_differ(buf_str(&old), old.len, buf_str(&new), new.len,
							   out);
	}
	*out = (struct text_difference){ 0, describe(was), describe(now) };
	return 1;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static int compare_at(const char *root, const char *prefix, const char *was_id, const char *now_id,
		      unsigned depth, struct difference *out, struct err *e)
{
	__attribute__((cleanup(side_free))) struct side was = { .run_id = was_id },
							now = { .run_id = now_id };
	AUTO_FREE char *dir = xformat("%s/%s", root, prefix);
	AUTO_STRV struct strv paths = { 0 }, inner = { 0 };
	const struct git g = { .dir = dir };
	int r = 0;

	if (depth > SUBMODULE_DEPTH_MAX)
		return err_msg(e, -ELOOP, "submodules are nested more than %d deep", SUBMODULE_DEPTH_MAX);
	if (side_read(root, prefix, &g, &was, e) < 0 || side_read(root, prefix, &g, &now, e) < 0)
		return e->code;
	for (size_t i = 0; i < was.changes.n; i++)
		strv_add(&paths, was.changes.v[i].path);
	for (size_t i = 0; i < now.changes.n; i++)
		strv_add(&paths, now.changes.v[i].path);
	strv_sort(&paths);
	for (size_t i = 0; r == 0 && i < paths.n; i++) {
		r = compare_file(&g, changes_find(&was.changes, paths.v[i]),
				 changes_find(&now.changes, paths.v[i]), &out->text, e);
		if (r > 0) {
			out->kind = "diff";
			out->subject = xformat("%s%s", prefix, paths.v[i]);
		}
	}
	strv_add_all(&inner, strv_items(&was.result.submodules));
	strv_add_all(&inner, strv_items(&now.result.submodules));
	strv_sort(&inner);
	for (size_t i = 0; r == 0 && i < inner.n; i++) {
		AUTO_FREE char *below = xformat("%s%s/", prefix, inner.v[i]);

		r = compare_at(root, below, strv_has(&was.result.submodules, inner.v[i]) ? was_id : NULL,
			       strv_has(&now.result.submodules, inner.v[i]) ? now_id : NULL, depth + 1, out,
			       e);
	}
	return r;
}

int replay_compare_changes(const struct run *was, const struct run *now, struct difference *out,
			   struct err *e)
{
	const int r = compare_at(was->repo, "", was->files ? was->id : NULL, now->files ? now->id : NULL, 0,
				 out, e);

	return r < 0 ? r : 0;
}

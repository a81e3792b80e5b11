#include "repo/run_refs.h"

#include <limits.h>

#include "base/text.h"
#include "repo/result.h"

struct place {
	const char *root, *prefix, *run_id;
	unsigned depth;
};

static int list_refs(const struct git *g, const char *run_id, struct strv *out, struct err *e)
{
	static const char *const kinds[] = { "wks",        "wks-applied",  "wks-branched",
					     "wks-joined", "wks-branches", "wks-turns" };
	AUTO_STRV struct strv args = { 0 };
	AUTO_BUF struct buf text = { 0 };

	STRV_ADD(&args, "for-each-ref", "--format=%(refname)");
	for (size_t i = 0; i < COUNT(kinds); i++)
		strv_addf(&args, "refs/%s/%s", kinds[i], run_id);
	if (git_check(g, strv_items(&args), NULL, &text, e) < 0)
		return e->code;
	strv_split(out, buf_str(&text), text.len, '\n');
	return 0;
}

static int list_turns(const struct git *g, const char *run_id, const char *format, struct buf *out,
		      struct err *e)
{
	AUTO_FREE char *folder = xformat("refs/wks-turns/%s/", run_id);

	return git_check(g, ARGV("for-each-ref", format, folder), NULL, out, e);
}

/* Returns 1 if none of the user's branches and tags has the commit. */
static int is_loose(const struct git *g, const char *commit, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };

	if (git_check(g, ARGV("rev-list", "-1", commit, "--not", "--branches", "--tags", "--remotes", "--"),
		      NULL, &text, e) < 0)
		return e->code;
	return text.len > 0;
}

/* Returns 1 if a file that the run changed is otherwise in `commit`. A submodule is judged by itself. */
static int lacks_changes(const struct git *g, const struct result *r, const char *commit, struct err *e)
{
	AUTO_CHANGES struct changes made = { 0 };
	AUTO_CHANGES struct changes differing = { 0 };

	if (changes_read(g, r->base.s, r->id.s, &made, e) < 0 ||
	    changes_read(g, commit, r->id.s, &differing, e) < 0)
		return e->code;
	for (size_t i = 0; i < made.n; i++)
		if (changes_find(&differing, made.v[i].path) && !strv_has(&r->submodules, made.v[i].path))
			return 1;
	return 0;
}

static int result_unapplied(const struct git *g, const char *run_id, const struct result *r, struct err *e)
{
	AUTO_FREE char *applied_ref = xformat("refs/wks-applied/%s", run_id);
	AUTO_FREE char *branched_ref = xformat("refs/wks-branched/%s", run_id);
	struct oid_text applied, work;
	int status;

	if (result_resolve(g, applied_ref, &applied, e) < 0 || result_resolve(g, branched_ref, &work, e) < 0)
		return e->code;
	if (*applied.s) {
		AUTO_CHANGES struct changes rest = { 0 };

		if (changes_read(g, applied.s, r->id.s, &rest, e) < 0)
			return e->code;
		if (!rest.n)
			return 0;
	}
	if (!*work.s)
		work = r->tip;
	status = lacks_changes(g, r, work.s, e);
	return status || text_is(work.s, r->head.s) ? status : is_loose(g, work.s, e);
}

static int each_submodule(const struct place *p, const struct result *r,
			  int (*fn)(const struct place *p, struct err *e), struct err *e)
{
	int status = 0;

	if (r->submodules.n && p->depth == SUBMODULE_DEPTH_MAX)
		return err_msg(e, -ELOOP, "submodules are nested more than %d deep", SUBMODULE_DEPTH_MAX);
	for (size_t i = 0; status == 0 && i < r->submodules.n; i++) {
		AUTO_FREE char *prefix = xformat("%s%s/", p->prefix, r->submodules.v[i]);

		status = fn(&(struct place){ p->root, prefix, p->run_id, p->depth + 1 }, e);
	}
	return status;
}

static int unapplied_at(const struct place *p, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", p->root, p->prefix);
	const struct git g = { .dir = dir };
	AUTO_STRV struct strv refs = { 0 };
	AUTO_RESULT struct result r = { 0 };
	int status = list_refs(&g, p->run_id, &refs, e);

	for (size_t i = 0; status == 0 && i < refs.n; i++) {
		if (text_after(refs.v[i], "refs/wks-branches/"))
			status = is_loose(&g, refs.v[i], e);
		else if (text_after(refs.v[i], "refs/wks/"))
			status = result_read(p->root, p->prefix, p->run_id, &r, e) < 0
					 ? e->code
					 : result_unapplied(&g, p->run_id, &r, e);
	}
	return status ? status : each_submodule(p, &r, unapplied_at, e);
}

static int remove_at(const struct place *p, struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/%s", p->root, p->prefix);
	const struct git g = { .dir = dir };
	AUTO_STRV struct strv refs = { 0 };
	AUTO_RESULT struct result r = { 0 };
	AUTO_BUF struct buf orders = { 0 }, bodies = { 0 };
	struct err ignored;

	if (list_refs(&g, p->run_id, &refs, e) < 0)
		return e->code;
	if (!refs.n)
		return 0;
	/* A result that is damaged goes too. Submodules come first, since only results lead to them. */
	result_read(p->root, p->prefix, p->run_id, &r, &ignored);
	if (list_turns(&g, p->run_id, "--format=%0a%(body)", &bodies, &ignored) == 0)
		result_submodules(dir, buf_str(&bodies), &r.submodules, &ignored);
	if (each_submodule(p, &r, remove_at, e) < 0)
		return e->code;
	for (size_t i = 0; i < refs.n; i++)
		buf_printf(&orders, "option no-deref\ndelete %s\n", refs.v[i]);
	/* Every deletion takes one lock, and other runs may be ending too. */
	return git_check(&g, ARGV("-c", "core.packedRefsTimeout=30000", "update-ref", "--stdin"), &orders,
			 NULL, e);
}

int run_refs_unapplied(const char *root, const char *run_id, struct err *e)
{
	return unapplied_at(&(struct place){ root, "", run_id, 0 }, e);
}

int run_refs_remove(const char *root, const char *run_id, struct err *e)
{
	return remove_at(&(struct place){ root, "", run_id, 0 }, e);
}

int run_refs_find_turn(const char *root, const char *run_id, unsigned turn, struct saved_turns *out,
		       struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv names = { 0 };

	*out = (struct saved_turns){ 0 };
	if (!file_exists(AT_FDCWD, root))
		return err_msg(e, -ENOENT, "the repo of run %s is no longer at %s", run_id, root);
	if (list_turns(&(struct git){ .dir = root }, run_id, "--format=%(refname:lstrip=3)", &text, e) < 0)
		return e->code;
	strv_split(&names, buf_str(&text), text.len, '\n');
	for (size_t i = 0; i < names.n; i++) {
		uint64_t n;

		if (!parse_count(names.v[i], UINT_MAX, &n))
			continue;
		out->found |= n == turn;
		if (n > out->last)
			out->last = (unsigned)n;
		if (n > turn && (!out->next || n < out->next))
			out->next = (unsigned)n;
	}
	return 0;
}

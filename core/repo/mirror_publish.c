/* The result's commits, and the one place where a mirror writes to the user's repository. */
#include <endian.h>
#include <inttypes.h>

#include "base/clock.h"
#include "repo/inbox.h"
#include "repo/mirror.h"
#include "repo/result.h"

#define ENDING "ending" /* in the mirror's folder */

enum { PACK_COUNT_AT = 8, LOOSE_MAX = 100, ENDING_MAX = 256 };

int publish_commit(struct workshop *w, const struct oid *tree, const struct oid *first,
		   const struct oid *second, const struct buf *message, int64_t time, struct oid *out,
		   struct err *e)
{
	AUTO_FREE char *date = xformat("@%" PRId64 " +0000", time / 1000000000);
	AUTO_STRV struct strv args = { 0 };

	workshop_set(w, "GIT_AUTHOR_NAME", "wks");
	workshop_set(w, "GIT_AUTHOR_EMAIL", "wks@localhost");
	workshop_set(w, "GIT_AUTHOR_DATE", date);
	workshop_set(w, "GIT_COMMITTER_NAME", "wks");
	workshop_set(w, "GIT_COMMITTER_EMAIL", "wks@localhost");
	workshop_set(w, "GIT_COMMITTER_DATE", date);
	STRV_ADD(&args, "commit-tree", oid_text(tree).s);
	if (first->len)
		STRV_ADD(&args, "-p", oid_text(first).s);
	if (second && second->len)
		STRV_ADD(&args, "-p", oid_text(second).s);
	return workshop_id(&w->git, strv_items(&args), message, out, e);
}

static int count_changes(const struct harvest *h, const struct workshop *w, const struct oid *tree,
			 struct change_count *count, struct err *e)
{
	const struct oid_text from = oid_text(&h->clone->base_tree), to = oid_text(tree);
	AUTO_BUF struct buf out = { 0 };
	AUTO_BUF struct buf revs = { 0 };
	AUTO_STRV struct strv lines = { 0 };

	/* A partial clone may lack the blobs whose lines would be counted. */
	if (git_check(&w->git, ARGV("diff-tree", "-r", "-M", "--numstat", from.s, to.s), NULL, &out, e) < 0) {
		buf_cut(&out, 0);
		if (git_check(&w->git, ARGV("diff-tree", "-r", "--raw", from.s, to.s), NULL, &out, e) < 0)
			return e->code;
	}
	strv_split(&lines, buf_str(&out), out.len, '\n');
	count->files += lines.n;
	for (size_t i = 0; i < lines.n; i++) {
		char *rest;

		count->insertions += strtoull(lines.v[i], &rest, 10);
		count->deletions += strtoull(rest, NULL, 10);
	}
	if (oid_same(&h->head, &h->clone->head))
		return 0;
	buf_cut(&out, 0);
	buf_printf(&revs, "%s\n", oid_text(&h->head).s);
	if (h->clone->head.len)
		buf_printf(&revs, "^%s\n", oid_text(&h->clone->head).s);
	if (git_check(&w->git, ARGV("rev-list", "--count", "--stdin"), &revs, &out, e) < 0)
		return e->code;
	count->commits += strtoull(buf_str(&out), NULL, 10);
	return 0;
}

int publish_objects(const struct clone *c, const struct workshop *w, struct buf *revs, struct err *e)
{
	AUTO_FD int pack = -1;
	uint32_t objects = 0;
	bool few;

	if (!c->has_copies)
		oids_print(&c->history.tips, "^", revs);
	else if (git_check(&(struct git){ .dir = c->top }, ARGV("for-each-ref", "--format=^%(objectname)"),
			   NULL, revs, e) < 0)
		return e->code;
	pack = workshop_pack_new(w, c, revs, e);
	if (pack < 0)
		return pack;
	few = pread(pack, &objects, sizeof(objects), PACK_COUNT_AT) > 0 && be32toh(objects) < LOOSE_MAX &&
	      lseek(pack, 0, SEEK_END) < (1 << 20);
	lseek(pack, 0, SEEK_SET);
	return inbox_receive(&(struct git){ .dir = c->top, .in = pack }, c->common_dir,
			     ARGV(few ? "unpack-objects" : "index-pack", few ? "-q" : "--stdin"), e);
}

int publish_ref(const struct clone *c, const char *ref, const char *id, struct err *e)
{
	return git_check(&(struct git){ .dir = c->top }, ARGV("update-ref", "--no-deref", ref, id), NULL,
			 NULL, e);
}

bool harvest_must_stop(const struct err *why, struct err *e)
{
	const bool stop = why->code == -ENOSPC || why->code == -ECANCELED;

	if (stop)
		*e = *why;
	return stop;
}

static int store_branches(const struct harvest *h, const char *run_id, struct err *e)
{
	for (size_t i = 0; i < h->branches.n; i++) {
		AUTO_FREE char *id = xstrndup(h->branches.v[i], 2 * h->clone->id_len);
		const char *name = h->branches.v[i] + strlen(id) + 1;
		AUTO_FREE char *ref = xformat("refs/wks-branches/%s/%s", run_id, name);
		struct err why;

		if (publish_ref(h->clone, ref, id, &why) == 0)
			mirror_note(h->mirror, "the run also left commits on %s; they are at %s%s%s", name,
				    ref, h->clone->number ? " in " : "", h->clone->prefix);
		else if (harvest_must_stop(&why, e))
			return e->code;
		else
			mirror_note(h->mirror, "the run's branch %s is not saved: %s", name, why.msg);
	}
	return 0;
}

/* Those that the run has since merged, deleted or rolled back. */
static int drop_old_branches(const struct harvest *h, const char *run_id, struct err *e)
{
	AUTO_FREE char *folder = xformat("refs/wks-branches/%s/", run_id);
	const struct git git = { .dir = h->clone->top };
	AUTO_BUF struct buf out = { 0 }, orders = { 0 };
	AUTO_STRV struct strv refs = { 0 };

	if (git_check(&git, ARGV("for-each-ref", "--format=%(refname)", folder), NULL, &out, e) < 0)
		return e->code;
	strv_split(&refs, buf_str(&out), out.len, '\n');
	for (size_t i = 0; i < refs.n; i++) {
		bool kept = false;

		for (size_t j = 0; j < h->branches.n; j++)
			kept |= text_is(text_after(refs.v[i], folder),
					h->branches.v[j] + 2 * h->clone->id_len + 1);
		if (!kept)
			buf_printf(&orders, "delete %s\n", refs.v[i]);
	}
	return orders.len ? git_check(&git, ARGV("update-ref", "--no-deref", "--stdin"), &orders, NULL, e)
			  : 0;
}

/* Returns 1 if the result is new, and 0 if it is the commit that ref has already. */
static int commit_result(const struct harvest *h, struct workshop *w, const char *ref, const struct oid *tree,
			 const struct oid *base, const struct buf *message, struct oid *out, struct err *e)
{
	const struct oid *tip = oid_same(&h->head, &h->clone->head) ? NULL : &h->head;
	AUTO_BUF struct buf old = { 0 };

	if (h->clone->has_result &&
	    git_check(&(struct git){ .dir = h->clone->top },
		      ARGV("for-each-ref", "--format=%(committerdate:unix) %(objectname)", ref), NULL, &old,
		      e) < 0)
		return e->code;
	if (old.len) {
		const int64_t then = (int64_t)(strtoull(old.data, NULL, 10) * 1000000000);

		if (publish_commit(w, tree, base, tip, message, then, out, e) < 0)
			return e->code;
		if (strstr(old.data, oid_text(out).s))
			return 0;
	}
	return publish_commit(w, tree, base, tip, message, clock_now(), out, e) < 0 ? e->code : 1;
}

static int commit_base(const struct harvest *h, struct workshop *w, const char *run_id, struct oid *out,
		       struct err *e)
{
	AUTO_BUF struct buf message = { 0 };

	buf_printf(&message, "Working tree before run %s\n", run_id);
	return publish_commit(w, &h->clone->base_tree, &h->clone->head, NULL, &message, h->mirror->sync_time,
			      out, e);
}

/* Neither the date nor the message tells the turn, so turns with the same tree share a commit. */
int harvest_publish_turn(struct harvest *h, const char *run_id, const struct buf *trailers, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_BUF struct buf message = { 0 }, revs = { 0 };
	struct clone *c = h->clone;
	const bool moved = !oid_same(&h->head, &c->head);
	struct oid tree, base;

	workshop_enter(&w, c->workshop, NULL);
	if (stage_write_tree(h, &tree, e) < 0)
		return e->code;
	h->saved = !c->number || moved || trailers->len || !oid_same(&tree, &c->base_tree);
	if (!h->saved)
		return 0;
	buf_printf(&message, "Working tree during run %s\n%s%s", run_id, trailers->len ? "\n" : "",
		   buf_str(trailers));
	if (commit_base(h, &w, run_id, &base, e) < 0 ||
	    publish_commit(&w, &tree, &base, moved ? &h->head : NULL, &message, h->mirror->sync_time,
			   &c->turn_commit, e) < 0)
		return e->code;
	buf_printf(&revs, "%s\n", oid_text(&c->turn_commit).s);
	if (publish_objects(c, &w, &revs, e) < 0)
		return e->code;
	return publish_ref(c, h->turn_ref, oid_text(&c->turn_commit).s, e);
}

void mirror_expect_end(struct mirror *m)
{
	m->ending = true;
}

/* A failure is no reason to hold the result back. */
static void note_ending(const struct mirror *m, const struct oid *result, const struct change_count *count)
{
	AUTO_FREE char *path = xformat("%s/" ENDING, m->scratch);
	AUTO_FREE char *text = xformat("%s %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64, oid_text(result).s,
				       count->files, count->insertions, count->deletions, count->commits);
	struct err ignored;

	file_replace(AT_FDCWD, path, text, strlen(text), 0600, &ignored);
}

bool mirror_has_ended(const char *scratch, const char *root, const char *run_id, struct change_count *out)
{
	uint64_t *const counts[] = { &out->files, &out->insertions, &out->deletions, &out->commits };
	AUTO_FREE char *path = xformat("%s/" ENDING, scratch), *ref = result_ref(run_id);
	AUTO_STRV struct strv words = { 0 };
	AUTO_BUF struct buf text = { 0 };
	struct oid_text saved;
	struct err e;

	if (file_read(AT_FDCWD, path, ENDING_MAX, &text, &e) < 0)
		return false;
	strv_split(&words, buf_str(&text), text.len, ' ');
	for (size_t i = 0; i < COUNT(counts); i++)
		if (i + 1 >= words.n || !parse_count(words.v[i + 1], UINT64_MAX, counts[i]))
			return false;
	return result_resolve(&(struct git){ .dir = root }, ref, &saved, &e) == 0 &&
	       text_is(saved.s, words.v[0]);
}

int harvest_publish(struct harvest *h, const char *run_id, const struct buf *trailers,
		    struct change_count *count, struct err *e)
{
	AUTO_WORKSHOP struct workshop w = { 0 };
	AUTO_FREE char *ref = xformat("refs/wks/%s", run_id);
	AUTO_BUF struct buf message = { 0 };
	AUTO_BUF struct buf revs = { 0 };
	struct mirror *m = h->mirror;
	struct clone *c = h->clone;
	bool moved = !oid_same(&h->head, &c->head);
	struct oid tree, base, result;
	int fresh = 0;

	workshop_enter(&w, c->workshop, NULL);
	if (stage_write_tree(h, &tree, e) < 0)
		return e->code;
	/* An earlier result is replaced even by an empty one: the run has undone it. */
	h->saved = moved || trailers->len || c->has_result || !oid_same(&tree, &c->base_tree);
	if (h->saved) {
		if (commit_base(h, &w, run_id, &base, e) < 0)
			return e->code;
		buf_printf(&message, "Working tree after run %s\n%s%s", run_id, trailers->len ? "\n" : "",
			   buf_str(trailers));
		fresh = commit_result(h, &w, ref, &tree, &base, &message, &result, e);
		if (fresh < 0 || count_changes(h, &w, &tree, count, e) < 0 ||
		    (m->earlier && applied_inherit(c, m->earlier, run_id, e) < 0))
			return e->code;
	}
	if (fresh)
		buf_printf(&revs, "%s\n", oid_text(&result).s);
	for (size_t i = 0; i < h->branches.n; i++)
		buf_printf(&revs, "%.*s\n", (int)(2 * c->id_len), h->branches.v[i]);
	if (revs.len && publish_objects(c, &w, &revs, e) < 0)
		return e->code;
	if (c->has_branches && !m->lost_commits) {
		if (drop_old_branches(h, run_id, e) < 0)
			return e->code;
		c->has_branches = false;
	}
	c->has_branches |= h->branches.n > 0;
	if (store_branches(h, run_id, e) < 0)
		return e->code;
	/* The top's ref is the last of all, so a result that has it is whole. */
	if (m->ending && h->saved && !c->number)
		note_ending(m, &result, count);
	if (fresh && publish_ref(c, ref, oid_text(&result).s, e) < 0)
		return e->code;
	m->has_news |= fresh > 0;
	c->has_result = h->saved;
	return 0;
}

bool mirror_take_news(struct mirror *m)
{
	const bool news = m->has_news;

	m->has_news = false;
	return news;
}

/* files_changes.c: marks, and what changed since. Both walk the upper layer, not the working tree. */
#include "base/clock.h"
#include "base/text.h"
#include "guest/files_baseline.h"

#define COVER_UNSETTLED UINT64_MAX /* equals that of no folder */

struct walk {
	struct request *q;
	int upper;
	int64_t since;
	struct baseline base;
};

static int run_walk(struct request *q, int (*fn)(struct walk *w))
{
	AUTO_FD int upper = open(q->service->upper, O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct walk w = { .q = q, .upper = upper };

	if (upper < 0)
		return err_set(&q->e, -errno, "open %s in the sandbox", q->service->upper);
	w.since = clock_read(CLOCK_REALTIME_COARSE);
	if (baseline_open(&w.base, q->service->baseline, &q->e) < 0)
		return q->e.code;
	return baseline_close(&w.base, fn(&w), &q->e);
}

/* Reads an upper node's folder, if it is one, and stamps it. */
static int visit(struct walk *w, const char *path, const struct node *node, struct folder *folder,
		 struct stamp *stamp)
{
	int r = S_ISDIR(node->mode) ? folder_read(w->q, w->upper, path, FOLDER_WITH_COVER, folder) : 0;

	*stamp = stamp_of(node, folder->cover, w->since);
	return r;
}

static int mark_children(struct walk *w, const char *dir, const struct folder *folder)
{
	for (size_t i = 0; i < folder->n; i++) {
		AUTO_FREE char *path = child_path(dir, folder->nodes[i].name);
		AUTO_FOLDER struct folder inner = { 0 };
		struct stamp stamp;

		if (visit(w, path, &folder->nodes[i], &inner, &stamp) < 0)
			return w->q->e.code;
		baseline_put(&w->base, path, &stamp);
		if (mark_children(w, path, &inner) < 0)
			return w->q->e.code;
	}
	return 0;
}

static int mark_all(struct walk *w)
{
	AUTO_FOLDER struct folder top = { 0 };

	w->base.damaged = false; /* nothing of the old one is kept */
	if (baseline_rewrite(&w->base, &w->q->e) < 0 || folder_read(w->q, w->upper, "", FOLDER_ALL, &top) < 0)
		return w->q->e.code;
	return mark_children(w, "", &top);
}

int serve_mark_all(struct request *q)
{
	return run_walk(q, mark_all);
}

/* Copies the old items that come before path, or all of them for NULL. */
static void keep_until(struct baseline *b, const char *path)
{
	for (; b->more && (!path || walk_order(b->path, path) < 0); baseline_next(b))
		baseline_put(b, b->path, &b->stamp);
}

/* `named` is false for a folder that is marked only because a named path lies in it. */
static int mark_one(struct walk *w, const char *path, bool named)
{
	struct baseline *b = &w->base;
	AUTO_FD int dir = -1;
	struct stamp stamp;
	struct node node;

	keep_until(b, path);
	if (answer_go_on(w->q) < 0 || request_stat(w->q, w->upper, path, &node) < 0)
		return w->q->e.code;
	if (S_ISDIR(node.mode))
		dir = request_open(w->q, w->upper, path, O_RDONLY | O_DIRECTORY);
	stamp = stamp_of(&node, dir < 0 ? 0 : folder_cover(dir), w->since);
	if (dir >= 0) {
		bool known = b->more && text_is(b->path, path);

		/* A folder that was made anew stays a change, whatever becomes of it: it hides files that
		 * nobody named. */
		if (known ? !S_ISDIR(b->stamp.mode) || b->stamp.cover != stamp.cover : stamp.cover != 0)
			stamp.cover = COVER_UNSETTLED;
		else if (known && !named)
			return 0;
		if (known)
			baseline_next(b);
		baseline_put(b, path, &stamp);
	} else if (named && !S_ISDIR(node.mode)) {
		baseline_skip(b, path);
		if (node.mode)
			baseline_put(b, path, &stamp);
	}
	return 0;
}

static int by_walk_order(const void *a, const void *b)
{
	return walk_order(*(char *const *)a, *(char *const *)b);
}

static int mark_words(struct walk *w)
{
	struct strv *paths = &w->q->words;
	const char *previous = "";
	int r = baseline_rewrite(&w->base, &w->q->e);

	if (paths->n > 1)
		qsort(paths->v, paths->n, sizeof(*paths->v), by_walk_order);
	for (size_t i = 0; r == 0 && i < paths->n; previous = paths->v[i++]) {
		char *path = paths->v[i];

		for (char *slash = strchr(path, '/'); r == 0 && slash; slash = strchr(slash + 1, '/')) {
			*slash = '\0';
			if (walk_order(previous, path) < 0)
				r = mark_one(w, path, false);
			*slash = '/';
		}
		if (r == 0 && !text_is(previous, path))
			r = mark_one(w, path, true);
	}
	if (r == 0)
		keep_until(&w->base, NULL);
	return r;
}

int serve_mark(struct request *q)
{
	return run_walk(q, mark_words);
}

/* Lists all that commands see beneath dir. */
static int report_merged(struct request *q, const char *dir)
{
	AUTO_FOLDER struct folder folder = { 0 };
	int r = folder_read(q, q->root, dir, FOLDER_ALL, &folder);

	for (size_t i = 0; r == 0 && i < folder.n; i++) {
		const struct node *node = &folder.nodes[i];
		AUTO_FREE char *path = child_path(dir, node->name);

		r = answer_node(q, path, node);
		if (r == 0 && S_ISDIR(node->mode))
			r = report_merged(q, path);
	}
	return r;
}

int serve_tree(struct request *q)
{
	for (size_t i = 0; i < q->words.n; i++) {
		const char *path = q->words.v[i];
		struct node node;

		if (request_stat(q, q->root, path, &node) < 0 || answer_node(q, path, &node) < 0 ||
		    (S_ISDIR(node.mode) && report_merged(q, path) < 0))
			return q->e.code;
	}
	return 0;
}

static int report_fresh(struct request *q, const char *path, const struct node *node)
{
	return answer_entry(q, ENTRY_FRESH_DIR, path, node) < 0 ? q->e.code : report_merged(q, path);
}

/* For a path of which the upper layer does not tell enough. */
static int report_as_seen(struct request *q, const char *path, bool was_gone)
{
	struct node node;

	if (request_stat(q, q->root, path, &node) < 0)
		return q->e.code;
	if (S_ISDIR(node.mode))
		return report_fresh(q, path, &node);
	return was_gone && !node.mode ? 0 : answer_node(q, path, &node);
}

/* Reports the baseline's items that the walk has passed by: those before `until`, or for NULL all that are
 * left in dir. */
static int report_vanished(struct walk *w, const char *dir, const char *until)
{
	struct baseline *b = &w->base;

	while (b->more && (until ? walk_order(b->path, until) < 0 : !*dir || path_beneath(b->path, dir))) {
		/* After a mark of some paths, the baseline may lack the folders between dir and this item. */
		size_t dir_len = *dir ? strlen(dir) + 1 : 0, len = dir_len + strcspn(b->path + dir_len, "/");
		AUTO_FREE char *path = xstrndup(b->path, len);

		if (report_as_seen(w->q, path, !b->path[len] && !b->stamp.mode) < 0)
			return w->q->e.code;
		baseline_skip(b, path);
	}
	return 0;
}

static int compare_children(struct walk *w, const char *dir, const struct folder *folder);

static int compare_node(struct walk *w, const char *path, const struct node *node)
{
	struct baseline *b = &w->base;
	bool known = b->more && text_is(b->path, path);
	const struct stamp old = known ? b->stamp : (struct stamp){ 0 };
	AUTO_FOLDER struct folder folder = { 0 };
	struct stamp now;

	if (visit(w, path, node, &folder, &now) < 0)
		return w->q->e.code;
	if (S_ISDIR(now.mode) && now.cover == old.cover && (!known || S_ISDIR(old.mode))) {
		if (known)
			baseline_next(b);
		if (now.mode != old.mode && answer_node(w->q, path, node) < 0)
			return w->q->e.code;
		return compare_children(w, path, &folder);
	}
	baseline_skip(b, path);
	if (S_ISDIR(now.mode)) {
		folder_free(&folder);
		return report_fresh(w->q, path, node);
	}
	if (known && !old.racy && now.mode == old.mode && now.inode == old.inode && now.size == old.size &&
	    now.mtime == old.mtime && now.ctime == old.ctime)
		return 0;
	/* An empty file may be a whiteout by an extended attribute, which only the overlay can judge. */
	if (S_ISREG(now.mode) && now.size == 0)
		return report_as_seen(w->q, path, false);
	return answer_node(w->q, path, node);
}

static int compare_children(struct walk *w, const char *dir, const struct folder *folder)
{
	for (size_t i = 0; i < folder->n; i++) {
		AUTO_FREE char *path = child_path(dir, folder->nodes[i].name);

		if (report_vanished(w, dir, path) < 0 || compare_node(w, path, &folder->nodes[i]) < 0)
			return w->q->e.code;
	}
	return report_vanished(w, dir, NULL);
}

static int compare_all(struct walk *w)
{
	AUTO_FOLDER struct folder top = { 0 };

	return folder_read(w->q, w->upper, "", FOLDER_ALL, &top) < 0 ? w->q->e.code
								     : compare_children(w, "", &top);
}

int serve_changes(struct request *q)
{
	return run_walk(q, compare_all);
}

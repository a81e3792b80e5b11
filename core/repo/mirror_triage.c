/* Which folders need watching, and which noticed paths need sending. Both go down one level at a time, and
 * ask git once a level about the names that it does not track, so that an ignored folder is never read. */
#include "base/text.h"
#include "repo/gitdir.h"
#include "repo/watch.h"

enum { IGNORED_MAX = 1 << 16, INDEX_FILE_MAX = 1 << 30 };

/* Its lists have paths from the root, where a folder ends in a slash. */
struct triage {
	struct watch *watch;
	const struct mirror *mirror;
	const struct clone *clone;
	bool folders_only; /* a full sync is about to look at the files */
	struct strv found; /* at the level to be judged next */
	struct strv unknown; /* wanted unless they are ignored */
};

static const char *in_clone(const struct triage *t, const char *path)
{
	return path + strlen(t->clone->prefix);
}

static bool is_tracked(const struct triage *t, const char *path)
{
	const struct index *x = &t->clone->index;
	const char *name = in_clone(t, path);
	const size_t at = index_first_from(x, name);

	return at < x->n && (text_ends(name, "/") ? text_after(x->v[at].path, name) != NULL
						  : text_is(x->v[at].path, name));
}

static bool is_gitlink(const struct triage *t, const char *path)
{
	const char *name = in_clone(t, path);
	AUTO_FREE char *bare = xstrndup(name, strlen(name) - text_ends(name, "/"));
	const struct index *x = &t->clone->index;
	const size_t at = index_first_from(x, bare);

	return at < x->n && x->v[at].mode == MODE_GITLINK && text_is(x->v[at].path, bare);
}

static bool shapes_its_folder(const char *name)
{
	return text_is(name, ".gitignore") || git_path_is_reserved(name);
}

static void watch_closely(struct triage *t, const char *at)
{
	DIR *dir = watch_folder(t->watch, at, POST_ALARM, "");

	if (dir)
		closedir(dir);
	t->watch->lost |= !t->folders_only;
}

static void enter(struct triage *t, const char *path)
{
	AUTO_FREE char *at = xformat("%s/%s", t->mirror->root, path);
	DIR *dir;

	/* With the slash, open() would follow a symlink. */
	at[strlen(at) - 1] = '\0';
	if (*in_clone(t, path) && !is_tracked(t, path)) {
		AUTO_FREE char *git_dir = gitdir_of(at);

		/* If it turns out to be a clone, its own walk takes over. */
		if (is_gitlink(t, path) || git_dir) {
			if (!is_gitlink(t, path))
				strv_add(&t->watch->nested, path);
			watch_closely(t, at);
			return;
		}
	}
	dir = watch_folder(t->watch, *at ? at : "/", POST_TREE, path);
	if (!dir)
		return;
	for (struct dirent *d; (d = readdir(dir));) {
		bool is_dir = d->d_type == DT_DIR;
		struct stat st;

		if (text_is(d->d_name, ".") || text_is(d->d_name, ".."))
			continue;
		if (d->d_type == DT_UNKNOWN && fstatat(dirfd(dir), d->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0)
			is_dir = S_ISDIR(st.st_mode);
		t->watch->lost |= !t->folders_only && shapes_its_folder(d->d_name);
		if (!text_is(d->d_name, ".git")) {
			if (is_dir || !t->folders_only)
				strv_addf(&t->found, "%s%s%s", path, d->d_name, is_dir ? "/" : "");
		} else if (*in_clone(t, path)) {
			/* It may be on its way to being a repository. */
			AUTO_FREE char *inner = xformat("%s/.git", at);

			watch_closely(t, inner);
		}
	}
	closedir(dir);
}

static void want(struct triage *t, const char *path)
{
	if (text_ends(path, "/"))
		enter(t, path);
	else
		strv_add(&t->watch->changed, path);
}

static void sort_out(struct triage *t, const char *path)
{
	if (is_tracked(t, path) || is_gitlink(t, path))
		want(t, path);
	else if (!strv_sorted_has(&t->watch->ignored, path)) {
		AUTO_FREE char *bare = xstrndup(path, strlen(path) - text_ends(path, "/"));

		if (!globs_cover(&t->mirror->exclude, bare))
			strv_add(&t->unknown, path);
	}
}

static void ask_git(struct triage *t)
{
	/* check-ignore refuses literal pathspecs; "./" keeps a leading colon from meaning anything. */
	const struct git git = { .dir = t->clone->top,
				 .env = ARGV("GIT_LITERAL_PATHSPECS=0", "GIT_FLUSH=0") };
	AUTO_STRV struct strv asked = t->unknown;
	AUTO_BUF struct buf in = { 0 }, out = { 0 };
	struct watch *w = t->watch;
	size_t in_at = 0, out_at = 0;
	struct err why;
	int status;

	t->unknown = (struct strv){ 0 };
	for (size_t i = 0; i < asked.n; i++) {
		const char *name = in_clone(t, asked.v[i]);

		buf_printf(&in, "./%.*s", (int)strlen(name) - text_ends(name, "/"), name);
		buf_putc(&in, '\0');
	}
	status = git_run(&git, ARGV("check-ignore", "--no-index", "-z", "--stdin"), &in, &out, &why);
	if (status != 0 && status != 1) {
		w->lost = true;
		return;
	}
	if (w->ignored.n > IGNORED_MAX)
		strv_free(&w->ignored);
	for (size_t i = 0; i < asked.n; i++) {
		const char *name = buf_str(&in) + in_at;

		in_at += strlen(name) + 1;
		if (out_at < out.len && text_is(buf_str(&out) + out_at, name)) {
			out_at += strlen(name) + 1;
			strv_add(&w->ignored, asked.v[i]);
		} else {
			want(t, asked.v[i]);
		}
	}
	strv_sort(&w->ignored);
}

static void descend(struct triage *t)
{
	while ((t->found.n || t->unknown.n) && (t->folders_only || !t->watch->lost)) {
		AUTO_STRV struct strv level = t->found;

		t->found = (struct strv){ 0 };
		strv_sort(&level);
		for (size_t i = 0; i < level.n; i++)
			sort_out(t, level.v[i]);
		if (!level.n)
			ask_git(t);
	}
	strv_free(&t->found);
	strv_free(&t->unknown);
}

void watch_tree(struct watch *w, const struct mirror *m, const struct clone *c)
{
	struct triage t = { w, m, c, .folders_only = true };

	if (!w || w->fd < 0)
		return;
	enter(&t, c->prefix);
	descend(&t);
}

static void doubt_held(struct triage *t, const struct item *item)
{
	if (item->kind == ITEM_GITLINK || item->clone != t->clone->number ||
	    shapes_its_folder(path_base(item->path)))
		t->watch->lost = true;
	else if (item->kind != ITEM_EXTRA && item->kind != ITEM_DROPPED)
		strv_add(&t->watch->changed, item->path);
}

/* Anything may have happened at path and beneath it. */
static void judge_path(struct triage *t, int root, const char *path)
{
	const struct manifest *held = &t->mirror->held.files;
	const struct item *item = manifest_find(held, path);
	AUTO_FREE char *as_folder = xformat("%s/", path);
	AUTO_FD int fd = open_beneath(root, path, O_PATH | O_NOFOLLOW, 0);
	size_t first, end;
	struct stat st;

	t->watch->lost |=
		text_is(path_base(path), ".gitignore") || git_path_is_reserved(path) || is_gitlink(t, path);
	for (size_t i = 1; i < t->mirror->held.count; i++)
		t->watch->lost |= text_after(t->mirror->held.clones[i]->prefix, as_folder) != NULL;
	if (item)
		doubt_held(t, item);
	for (manifest_beneath(held, path, &first, &end); first < end; first++)
		doubt_held(t, &held->v[first]);
	if (fd < 0 || fstat(fd, &st) < 0)
		t->watch->lost |= fd != -ENOENT && fd != -ENOTDIR && fd != -ELOOP;
	else if (S_ISDIR(st.st_mode))
		strv_add(&t->found, as_folder);
	else if (!item || item->kind != ITEM_DIRTY)
		strv_add(&t->found, path);
}

static bool entry_same(const struct index_entry *was, const struct index_entry *now)
{
	/* git calls a file modified for its size alone, unless that is 0. */
	return text_is(was->path, now->path) && oid_same(&was->id, &now->id) && was->mode == now->mode &&
	       was->stage == now->stage && was->assume_unchanged == now->assume_unchanged &&
	       was->skip_worktree == now->skip_worktree && was->intent_to_add == now->intent_to_add &&
	       (was->size == now->size || !was->size);
}

/* Whether git has at most refreshed the index's times, as `git status` does. */
static bool index_is_same(const struct clone *c)
{
	AUTO_FREE char *path = xformat("%s/index", c->git_dir);
	AUTO_BUF struct buf data = { 0 };
	AUTO_INDEX struct index now = { 0 };
	struct err why;

	/* An empty one may be the front of a split index. */
	if (file_read(AT_FDCWD, path, INDEX_FILE_MAX, &data, &why) < 0 ||
	    !index_parse(buf_str(&data), data.len, c->id_len, &now) || now.n != c->index.n || !now.n)
		return false;
	for (size_t i = 0; i < now.n; i++)
		if (!entry_same(&c->index.v[i], &now.v[i]))
			return false;
	return true;
}

static void check_linked(struct watch *w, const struct mirror *m, int root)
{
	strv_sort(&w->linked);
	for (size_t i = 0; i < w->linked.n; i++) {
		const struct item *item = manifest_find(&m->held.files, w->linked.v[i]);
		struct signature now;
		struct stat st;

		if (!item || fstatat(root, item->path, &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		now = signature_of(&st);
		if (item->doubtful || !signature_same(&now, &item->seen))
			strv_add(&w->noticed, item->path);
	}
}

void watch_judge(struct watch *w, const struct mirror *m)
{
	AUTO_FD int root = open(m->root, O_PATH | O_DIRECTORY | O_CLOEXEC);

	watch_drain(w, m);
	w->lost |= root < 0 || !m->synced || m->held.watch != w;
	for (size_t i = 0;
	     w->index_touched && !m->staged && !w->lost && !w->index_changed && i < m->held.count; i++)
		w->index_changed = !index_is_same(m->held.clones[i]);
	w->index_touched = false;
	if (!w->lost)
		check_linked(w, m, root);
	strv_sort(&w->noticed);
	for (size_t i = 0; !w->lost && i < m->held.count; i++) {
		struct triage t = { w, m, m->held.clones[i], .folders_only = false };

		for (size_t j = 0; !w->lost && j < w->noticed.n; j++)
			if (workspace_owner(&m->held, w->noticed.v[j]) == t.clone)
				judge_path(&t, root, w->noticed.v[j]);
		descend(&t);
	}
	strv_free(&w->noticed);
	strv_sort(&w->changed);
}

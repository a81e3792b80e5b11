/* The inotify instance of a mirror: what it watches, and what its events mean. */
#include <linux/magic.h>
#include <sys/inotify.h>
#include <sys/statfs.h>

#include "base/paths.h"
#include "repo/watch.h"

enum {
	EVENTS = IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_CREATE | IN_DELETE | IN_MOVE | IN_MOVE_SELF |
		 IN_EXCL_UNLINK,
	NOTICED_MAX = 1 << 17,
	GIT_DEPTH_MAX = 64,
};

/* File systems that only this kernel writes, and that give a file one spelling. */
static bool is_local(int fd)
{
	static const uint32_t zfs = 0x2fc12fc1, bcachefs = 0xca451a4e;
	const uint32_t known[] = { EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,     F2FS_SUPER_MAGIC,
				   TMPFS_MAGIC,      RAMFS_MAGIC,     OVERLAYFS_SUPER_MAGIC, zfs,
				   bcachefs };
	struct statfs fs;

	if (fstatfs(fd, &fs) < 0)
		return false;
	for (size_t i = 0; i < COUNT(known); i++)
		if ((uint32_t)fs.f_type == known[i])
			return true;
	return false;
}

struct watch *watch_new(void)
{
	struct watch *w = xalloc(sizeof(*w));

	w->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	w->lost = true;
	return w;
}

/* For good, and so that the user's other programs get the watches back. */
static void give_up(struct watch *w)
{
	fd_drop(&w->fd);
	w->lost = true;
}

static void forget(struct watch *w)
{
	for (; w->stamp_count; w->stamp_count--)
		free(w->stamps[w->stamp_count - 1].path);
	strv_free(&w->noticed);
	strv_free(&w->changed);
	strv_free(&w->linked);
	strv_free(&w->nested);
	strv_free(&w->ignored);
}

void watch_free(struct watch *w)
{
	if (!w)
		return;
	give_up(w);
	forget(w);
	for (size_t i = 0; i < w->post_count; i++)
		free(w->posts[i].path);
	free(w->posts);
	free(w->stamps);
	free(w);
}

static int compare_wd(const void *wd, const void *post)
{
	return *(const int *)wd - ((const struct post *)post)->wd;
}

static struct post *post_find(const struct watch *w, int wd)
{
	return w->post_count ? bsearch(&wd, w->posts, w->post_count, sizeof(*w->posts), compare_wd) : NULL;
}

static void post_remove(const struct watch *w, struct post *post)
{
	inotify_rm_watch(w->fd, post->wd);
	free(TAKE(post->path));
}

static void posts_compact(struct watch *w)
{
	size_t kept = 0;

	for (size_t i = 0; i < w->post_count; i++)
		if (w->posts[i].path)
			w->posts[kept++] = w->posts[i];
	w->post_count = kept;
}

/* The kernel numbers watches upwards, so appending keeps the order. */
static void post_put(struct watch *w, int wd, enum post_kind kind, const char *path)
{
	struct post *post = post_find(w, wd);

	if (!post && w->post_count == w->post_cap) {
		posts_compact(w);
		w->posts = xresize(w->posts, w->post_cap = w->post_count * 2 + 64, sizeof(*w->posts));
	}
	if (!post) {
		post = &w->posts[w->post_count++];
	} else {
		/* One folder in two places: it moved just now, or is mounted twice. */
		w->lost |= post->current && post->path && post->kind == POST_TREE &&
			   (kind != POST_TREE || !text_is(post->path, path));
		free(post->path);
	}
	*post = (struct post){ wd, kind, xstrdup(path), true };
}

DIR *watch_folder(struct watch *w, const char *at, enum post_kind kind, const char *path)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC | (kind == POST_TREE ? O_NOFOLLOW : 0);
	AUTO_FD int fd = w->fd < 0 ? -1 : open(at, flags);
	AUTO_FREE char *same = xformat("/proc/self/fd/%d", fd);
	DIR *dir;
	int wd;

	if (fd < 0) {
		/* If it has gone, its parent reports that. */
		w->lost |= w->fd < 0 || (errno != ENOENT && errno != ENOTDIR && errno != ELOOP);
		return NULL;
	}
	wd = is_local(fd) ? inotify_add_watch(w->fd, same, EVENTS) : -1;
	dir = wd < 0 ? NULL : fdopendir(fd);
	if (!dir) {
		give_up(w);
		return NULL;
	}
	fd_take(&fd);
	post_put(w, wd, kind, path);
	return dir;
}

/* A run's result lands here, and no sandbox gets it. */
static bool is_result_folder(const char *name)
{
	return text_is(name, "wks") || text_after(name, "wks-");
}

static void watch_all_beneath(struct watch *w, const char *parent, const char *name, int depth)
{
	AUTO_FREE char *at = xformat("%s/%s", parent, name);
	const bool is_refs = depth == 0 && text_is(name, "refs");
	DIR *dir = watch_folder(w, at, is_refs ? POST_REFS : POST_ALARM, "");

	if (!dir)
		return;
	w->lost |= depth == GIT_DEPTH_MAX;
	for (struct dirent *d; depth < GIT_DEPTH_MAX && (d = readdir(dir));)
		if (d->d_type != DT_REG && d->d_name[0] != '.' && !(is_refs && is_result_folder(d->d_name)))
			watch_all_beneath(w, at, d->d_name, depth + 1);
	closedir(dir);
}

static void watch_git_dir(struct watch *w, const char *at)
{
	static const char *const parts[] = { "refs", "reftable", "rebase-merge", "rebase-apply",
					     "sequencer" };
	DIR *dir = watch_folder(w, at, POST_GIT_DIR, "");

	w->lost |= !dir;
	if (dir)
		closedir(dir);
	for (size_t i = 0; i < COUNT(parts); i++)
		watch_all_beneath(w, at, parts[i], 0);
}

void watch_git_dirs(struct watch *w, const struct clone *c)
{
	if (!w)
		return;
	watch_git_dir(w, c->git_dir);
	if (!text_is(c->git_dir, c->common_dir))
		watch_git_dir(w, c->common_dir);
}

static struct signature signature_at(const char *path)
{
	struct stat st;

	/* /dev/null stands for no file, and its times say nothing. */
	return stat(path, &st) == 0 && S_ISREG(st.st_mode) ? signature_of(&st) : (struct signature){ 0 };
}

/* Returns whether the file is there. */
static bool add_stamp(struct watch *w, const struct mirror *m, const char *dir, const char *name)
{
	struct stamp stamp = { name[0] == '/' ? xstrdup(name) : xformat("%s/%s", dir, name), { 0 } };
	int wd;

	stamp.seen = signature_at(stamp.path);
	/* Only to wake a waiting sandbox: the stamp is what counts. */
	wd = stamp.seen.mode ? inotify_add_watch(w->fd, stamp.path, IN_MODIFY | IN_ATTRIB | IN_MASK_ADD) : -1;
	if (wd >= 0)
		post_put(w, wd, POST_ALARM, "");
	/* It may have changed since git read it, or may change and keep its times. */
	w->lost |= is_recent(m, &stamp.seen);
	w->stamps = xresize(w->stamps, w->stamp_count + 1, sizeof(*w->stamps));
	w->stamps[w->stamp_count++] = stamp;
	return stamp.seen.mode != 0;
}

void watch_settings(struct watch *w, const struct mirror *m, const struct clone *c)
{
	const char *global = getenv("GIT_CONFIG_GLOBAL"), *system = getenv("GIT_CONFIG_SYSTEM");
	AUTO_FREE char *dir = NULL, *ignore = NULL, *attributes = NULL;

	if (!w || w->fd < 0)
		return;
	dir = config_user_dir();
	ignore = config_user_file(c, "core.excludesfile", "ignore");
	attributes = config_user_file(c, "core.attributesfile", "attributes");
	for (size_t i = 0; i < c->config_files.n; i++)
		if (!add_stamp(w, m, c->top, c->config_files.v[i]))
			w->lost = true;
	for (size_t i = 0; i < c->config_includes.n; i++)
		add_stamp(w, m, c->top, c->config_includes.v[i]);
	add_stamp(w, m, c->top, system ? system : "/etc/gitconfig");
	add_stamp(w, m, global ? c->top : home_dir(), global ? global : ".gitconfig");
	add_stamp(w, m, dir, "config");
	add_stamp(w, m, c->top, ignore);
	add_stamp(w, m, c->top, attributes);
	add_stamp(w, m, c->common_dir, "info/exclude");
	add_stamp(w, m, c->common_dir, "info/attributes");
	add_stamp(w, m, c->git_dir, "info/sparse-checkout");
	w->lost |= config_flag(c, "core.ignorecase", false);
}

static bool matters_in_git_dir(const char *name)
{
	static const char *const idle[] = { "FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "logs", "hooks",
					    "worktrees",  "gc.pid",    "gc.log",         "lfs" };

	for (size_t i = 0; i < COUNT(idle); i++)
		if (text_is(name, idle[i]))
			return false;
	return true;
}

static void take_tree_event(struct watch *w, const struct post *post, const struct inotify_event *event)
{
	char *path = xformat("%s%s", post->path, event->name);
	const size_t len = strlen(path);

	/* It may have taken rules with it. */
	if (event->mask & IN_ISDIR && event->mask & (IN_MOVE | IN_DELETE))
		strv_free(&w->ignored);
	if (event->mask & IN_ISDIR && event->mask & IN_MOVED_FROM)
		for (struct post *p = w->posts; p < w->posts + w->post_count; p++)
			if (p->path && strncmp(p->path, path, len) == 0 && p->path[len] == '/')
				post_remove(w, p);
	if (w->noticed.n && text_is(w->noticed.v[w->noticed.n - 1], path))
		free(path);
	else
		strv_own(&w->noticed, path);
	w->lost |= w->noticed.n > NOTICED_MAX;
}

static void take_event(struct watch *w, const struct inotify_event *event)
{
	struct post *post = post_find(w, event->wd);
	const char *name = event->len ? event->name : "";

	w->lost |= (event->mask & (IN_Q_OVERFLOW | IN_UNMOUNT)) != 0;
	if (!post || !post->path)
		return;
	if (event->mask & IN_IGNORED) {
		w->lost |= post->kind != POST_TREE;
		free(TAKE(post->path));
	} else if (w->lost) {
		return;
	} else if (post->kind == POST_TREE) {
		if (*name)
			take_tree_event(w, post, event);
	} else if (post->kind == POST_GIT_DIR && text_is(name, "index")) {
		w->index_touched = true;
	} else if (!text_ends(name, ".lock")) {
		w->lost = post->kind == POST_GIT_DIR ? matters_in_git_dir(name)
						     : post->kind != POST_REFS || !is_result_folder(name);
	}
}

static void read_events(struct watch *w)
{
	_Alignas(struct inotify_event) char block[16384];
	ssize_t n;

	while (w->fd >= 0 && (n = read(w->fd, block, sizeof(block))) != 0) {
		if (n < 0 && errno != EINTR) {
			w->lost |= errno != EAGAIN;
			return;
		}
		for (ssize_t at = 0; at < n;) {
			const struct inotify_event *event = (const struct inotify_event *)(block + at);

			take_event(w, event);
			at += (ssize_t)(sizeof(*event) + event->len);
		}
	}
}

void watch_drain(struct watch *w, const struct mirror *m)
{
	struct stat st;

	read_events(w);
	w->lost |= stat(m->root, &st) < 0 || st.st_dev != w->root.st_dev || st.st_ino != w->root.st_ino;
	for (size_t i = 0; !w->lost && i < w->stamp_count; i++) {
		const struct signature now = signature_at(w->stamps[i].path);

		w->lost = !signature_same(&now, &w->stamps[i].seen);
	}
}

void watch_begin(struct watch *w, const struct mirror *m)
{
	if (!w)
		return;
	w->lost = true;
	read_events(w);
	forget(w);
	for (size_t i = 0; i < w->post_count; i++)
		w->posts[i].current = false;
	w->index_touched = w->index_changed = false;
	w->lost = w->fd < 0 || stat(m->root, &w->root) < 0;
}

void watch_end(struct watch *w, const struct mirror *m)
{
	if (!w)
		return;
	for (size_t i = 0; i < w->post_count; i++)
		if (w->posts[i].path && !w->posts[i].current)
			post_remove(w, &w->posts[i]);
	posts_compact(w);
	/* git took it for a plain folder, and nothing beneath it is watched. */
	for (size_t i = 0; i < w->nested.n; i++)
		w->lost |= !workspace_find(&m->held, w->nested.v[i]);
}

int mirror_watch_fd(const struct mirror *m)
{
	return m->watch ? m->watch->fd : -1;
}

bool mirror_notice(struct mirror *m)
{
	if (!m->watch)
		return true;
	watch_judge(m->watch, m);
	return m->watch->lost || m->watch->index_changed || m->watch->changed.n;
}

/* files_store.c: writing what the host sends. */
#include "base/clock.h"
#include "base/text.h"
#include "guest/files_request.h"

struct store {
	struct request *q;
	uid_t uid;
	gid_t gid;
	bool give_away; /* what we make is not root's owner's by itself */
	/* Neighbours come in a row, so the last entry's folder stays open. */
	char *parent_path;
	int parent;
};

static int give_away(const struct store *s, int dir, const char *name)
{
	if (s->give_away && fchownat(dir, name, s->uid, s->gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) < 0)
		return -errno;
	return 0;
}

/* Leaves a folder at name, in place of anything else. Returns 1 if it was there already. */
static int make_folder(const struct store *s, int dir, const char *name, mode_t mode)
{
	struct stat st;

	if (mkdirat(dir, name, mode) == 0)
		return give_away(s, dir, name);
	if (errno != EEXIST || fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	if (S_ISDIR(st.st_mode))
		return 1;
	if (unlinkat(dir, name, 0) < 0 || mkdirat(dir, name, mode) < 0)
		return -errno;
	return give_away(s, dir, name);
}

static int open_made(const struct store *s, const char *path)
{
	AUTO_STRV struct strv parts = { 0 };
	AUTO_FD int dir = open_beneath(s->q->root, path, O_PATH | O_DIRECTORY, 0);

	if (!errno_is_absence(dir))
		return fd_take(&dir);
	strv_split(&parts, path, strlen(path), '/');
	for (size_t i = 0; i < parts.n; i++) {
		int above = i ? dir : s->q->root, r = make_folder(s, above, parts.v[i], 0755);

		if (r >= 0)
			r = open_beneath(above, parts.v[i], O_PATH | O_DIRECTORY, 0);
		if (r < 0)
			return r;
		fd_drop(&dir);
		dir = r;
	}
	return fd_take(&dir);
}

static void leave_parent(struct store *s)
{
	fd_drop(&s->parent);
	free(TAKE(s->parent_path));
}

static int enter_parent(struct store *s, const char *path, bool make)
{
	AUTO_FREE char *parent = path_parent(path);
	int fd;

	if (text_is(parent, s->parent_path))
		return 0;
	leave_parent(s);
	if (s->uid != 0 && !s->give_away)
		loan_take(s->q, parent);
	fd = make ? open_made(s, parent) : open_beneath(s->q->root, parent, O_PATH | O_DIRECTORY, 0);
	if (fd < 0)
		return fd;
	s->parent = fd;
	s->parent_path = TAKE(parent);
	return 0;
}

static int store_gone(struct store *s, const char *path)
{
	AUTO_FREE char *above = xstrdup(path);
	int r = enter_parent(s, path, false);
	char *slash;

	if (r < 0)
		return errno_is_absence(r) ? 0 : r;
	r = tree_remove(s->parent, path_base(path));
	while (r == 0 && (slash = strrchr(above, '/'))) {
		*slash = '\0';
		if (within_git(above) || within_git(s->q->root_path) ||
		    unlinkat(s->q->root, above, AT_REMOVEDIR) < 0)
			break;
		leave_parent(s);
	}
	return r;
}

static int store_folder(const struct store *s, const char *name, const struct entry *entry)
{
	mode_t mode = entry->mode | 0700;
	int r = entry->kind == ENTRY_FRESH_DIR ? tree_remove(s->parent, name) : 0;
	struct stat st;

	if (r == 0)
		r = make_folder(s, s->parent, name, mode);
	if (r <= 0)
		return r;
	if (s->q->owner && give_away(s, s->parent, name) < 0)
		return -errno;
	/* A needless chmod would copy the folder into the upper layer. */
	if (fstatat(s->parent, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && (st.st_mode & 0777) == mode)
		return 0;
	return fchmodat(s->parent, name, mode, 0) < 0 ? -errno : 0;
}

static int store_link(const struct store *s, const char *name, const struct timespec times[2])
{
	AUTO_BUF struct buf target = { 0 };
	const char *data;
	ssize_t n;
	int r;

	while ((n = records_get_piece(s->q->stream, &data)) > 0 && target.len < PATH_MAX)
		buf_add(&target, data, (size_t)n);
	if (n != 0)
		return n < 0 ? (int)n : -ENAMETOOLONG;
	r = tree_remove(s->parent, name);
	if (r < 0)
		return r;
	if (symlinkat(buf_str(&target), s->parent, name) < 0 ||
	    utimensat(s->parent, name, times, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	return give_away(s, s->parent, name);
}

static int store_file(const struct store *s, const char *name, mode_t mode, const struct timespec times[2])
{
	const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
	AUTO_FD int fd = openat(s->parent, name, flags, mode);
	const char *data;
	ssize_t n;
	int r;

	if (fd < 0 && errno == EEXIST) {
		r = tree_remove(s->parent, name);
		if (r < 0)
			return r;
		fd = openat(s->parent, name, flags, mode);
	}
	if (fd < 0)
		return -errno;
	r = give_away(s, fd, "");
	while (r == 0 && (n = records_get_piece(s->q->stream, &data)) != 0)
		r = n < 0 ? (int)n : fd_write_all(fd, data, (size_t)n);
	if (r == 0 && futimens(fd, times) < 0)
		r = -errno;
	if (r < 0)
		unlinkat(s->parent, name, 0);
	return r;
}

static int store_entry(struct store *s, const struct entry *entry)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, timespec_from_ns(entry->mtime) };
	const char *name = path_base(entry->path);
	int r;

	if (!path_is_plain(entry->path))
		return -EINVAL;
	if (entry->kind == ENTRY_GONE)
		return store_gone(s, entry->path);
	r = enter_parent(s, entry->path, true);
	if (r < 0)
		return r;
	if (entry->kind == ENTRY_FILE)
		return store_file(s, name, entry->mode, times);
	return entry->kind == ENTRY_LINK ? store_link(s, name, times) : store_folder(s, name, entry);
}

static int store_time(struct store *s, const struct entry *entry)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, timespec_from_ns(entry->mtime) };
	const char *name = path_base(entry->path);
	int r = path_is_plain(entry->path) ? enter_parent(s, entry->path, false) : -EINVAL;
	struct stat st;

	if (r == 0 && fstatat(s->parent, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		r = -errno;
	/* A needless change would copy the file into the upper layer. */
	if (r == 0 && timespec_ns(st.st_mtim) != entry->mtime &&
	    utimensat(s->parent, name, times, AT_SYMLINK_NOFOLLOW) < 0)
		r = -errno;
	return errno_is_absence(r) ? 0 : r;
}

static int explain(struct request *q, int code, const char *path)
{
	if (code == -ENOSPC || code == -EDQUOT)
		return err_msg(&q->e, -ENOSPC,
			       "the sandbox's disk is full, with no room for %.1000s; raise --disk", path);
	return err_set(&q->e, code, "store %.1000s in the sandbox", path);
}

/* Failures show when it is opened. */
static void make_root_for(const struct files_owner *owner, const char *path)
{
	AUTO_FREE char *parent = path_parent(path);

	if (!*path || file_exists(AT_FDCWD, path))
		return;
	make_root_for(owner, parent);
	if (mkdir(path, 0755) == 0 && geteuid() == 0 && chown(path, owner->uid, owner->gid) < 0)
		rmdir(path);
}

static int open_root(struct store *s)
{
	struct request *q = s->q;
	struct stat st;

	if (q->owner)
		make_root_for(q->owner, q->root_path);
	if (dir_make(AT_FDCWD, q->root_path, 0755, &q->e) < 0 && !file_exists(AT_FDCWD, q->root_path))
		return explain(q, q->e.code, q->root_path);
	q->root = open(q->root_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (q->root < 0 || fstat(q->root, &st) < 0)
		return explain(q, -errno, q->root_path);
	s->uid = q->owner ? q->owner->uid : st.st_uid;
	s->gid = q->owner ? q->owner->gid : st.st_gid;
	s->give_away = geteuid() == 0 && (s->uid != 0 || s->gid != getegid());
	return 0;
}

int serve_store(struct request *q)
{
	struct store s = { .q = q, .parent = -1 };
	mode_t old_mask = umask(0);
	int result = open_root(&s);
	bool hopeless = result < 0;
	struct record record;

	while (records_get(q->stream, &record) == 0 &&
	       (record.type == RECORD_ENTRY || record.type == RECORD_TIME)) {
		const bool is_time = record.type == RECORD_TIME;
		const char *rest;
		int r;

		q->stream->in_body = !is_time && entry_has_body(&record.entry);
		r = hopeless ? 0 : (is_time ? store_time : store_entry)(&s, &record.entry);
		/* The host knows of a body that it gave up. */
		if (r < 0 && r != -ECANCELED && result == 0)
			result = explain(q, r, record.entry.path);
		hopeless |= result == -ENOSPC;
		while (records_get_piece(q->stream, &rest) > 0)
			continue;
	}
	if (record.type != RECORD_END)
		records_break(q->stream, -EBADMSG);
	leave_parent(&s);
	umask(old_mask);
	return result;
}

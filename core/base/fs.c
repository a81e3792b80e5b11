#include "base/fs.h"

#include <limits.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/text.h"

enum { CHUNK = 64 * 1024 };

void fd_nonblock(int fd)
{
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

int fd_wait(int fd, short events, int timeout_ms)
{
	struct pollfd p = { .fd = fd, .events = events };
	int64_t deadline = timeout_ms > 0 ? clock_ms() + timeout_ms : 0;

	for (;;) {
		int n = poll(&p, 1, timeout_ms);

		if (n >= 0)
			return n;
		if (errno != EINTR)
			return -errno;
		if (deadline)
			timeout_ms = clock_left(deadline);
	}
}

ssize_t fd_read_some(int fd, void *data, size_t len)
{
	for (;;) {
		ssize_t n = read(fd, data, len);

		if (n >= 0)
			return n;
		if (errno == EAGAIN)
			fd_wait(fd, POLLIN, -1);
		else if (errno != EINTR)
			return -errno;
	}
}

int fd_read_exact(int fd, void *data, size_t len)
{
	for (char *at = data; len;) {
		ssize_t n = fd_read_some(fd, at, len);

		if (n <= 0)
			return n ? (int)n : -ENODATA;
		at += n;
		len -= (size_t)n;
	}
	return 0;
}

int fd_write_all(int fd, const void *data, size_t len)
{
	for (const char *at = data; len;) {
		ssize_t n = write(fd, at, len);

		if (n >= 0) {
			at += n;
			len -= (size_t)n;
		} else if (errno == EAGAIN) {
			fd_wait(fd, POLLOUT, -1);
		} else if (errno != EINTR) {
			return -errno;
		}
	}
	return 0;
}

int fd_slurp(int fd, size_t limit, struct buf *out)
{
	for (size_t total = 0;;) {
		size_t want = total < 4096 ? 4096 : CHUNK;
		ssize_t n = fd_read_some(fd, buf_room(out, want), want);

		if (n <= 0)
			return (int)n;
		buf_grew(out, (size_t)n);
		total += (size_t)n;
		if (total > limit)
			return -EFBIG;
	}
}

int fd_copy(int from, int to)
{
	char chunk[CHUNK];

	for (;;) {
		ssize_t n = fd_read_some(from, chunk, sizeof(chunk));
		int r;

		if (n <= 0)
			return (int)n;
		r = fd_write_all(to, chunk, (size_t)n);
		if (r < 0)
			return r;
	}
}

int file_read(int dir, const char *path, size_t limit, struct buf *out, struct err *e)
{
	AUTO_FD int fd = openat(dir, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat st;
	int r;

	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "read %s", path);
	if (!S_ISREG(st.st_mode))
		return err_msg(e, -EINVAL, "%s is not a regular file", path);
	/* Growing by steps would copy a large file several times. */
	if (st.st_size > CHUNK && (uint64_t)st.st_size <= limit)
		*buf_room(out, (size_t)st.st_size + CHUNK) = '\0';
	r = fd_slurp(fd, limit, out);
	if (r == -EFBIG)
		return err_msg(e, r, "%s is larger than the limit of %zu bytes", path, limit);
	return r < 0 ? err_set(e, r, "read %s", path) : 0;
}

int file_put(int dir, const char *path, const char *text)
{
	AUTO_FD int fd = openat(dir, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	return fd < 0 ? -errno : fd_write_all(fd, text, strlen(text));
}

int file_replace(int dir, const char *path, const void *data, size_t len, mode_t mode, struct err *e)
{
	AUTO_FREE char *tmp = xformat("%s.%d.tmp", path, gettid());
	AUTO_FD int fd = openat(dir, tmp, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, mode);
	int r = fd < 0 ? -errno : fd_write_all(fd, data, len);

	if (r == 0 && (fchmod(fd, mode) < 0 || renameat(dir, tmp, dir, path) < 0))
		r = -errno;
	if (r == 0)
		return 0;
	unlinkat(dir, tmp, 0);
	return err_set(e, r, "write %s", path);
}

bool file_exists(int dir, const char *path)
{
	return faccessat(dir, path, F_OK, 0) == 0;
}

int file_lock(int dir, const char *path, int operation, struct err *e)
{
	AUTO_FD int fd = openat(dir, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return err_set(e, -errno, "open %s", path);
	while (flock(fd, operation) < 0)
		if (errno != EINTR)
			return err_set(e, -errno, "lock %s", path);
	return fd_take(&fd);
}

static int check_is_dir(int dir, const char *path, struct err *e)
{
	struct stat st;
	int r = fstatat(dir, path, &st, 0) < 0 ? -errno : S_ISDIR(st.st_mode) ? 0 : -ENOTDIR;

	return r < 0 ? err_set(e, r, "make the folder %s", path) : 0;
}

int dir_make(int dir, const char *path, mode_t mode, struct err *e)
{
	AUTO_FREE char *part = NULL;

	if (mkdirat(dir, path, mode) == 0)
		return 0;
	if (errno == EEXIST || !*path)
		return check_is_dir(dir, path, e);
	part = xstrdup(path);
	for (char *at = strchr(part + (part[0] == '/'), '/'); at; at = strchr(at + 1, '/')) {
		*at = '\0';
		if (mkdirat(dir, part, mode) < 0 && errno != EEXIST && !file_exists(dir, part))
			return err_set(e, -errno, "make the folder %s", part);
		*at = '/';
	}
	if (mkdirat(dir, path, mode) < 0 && errno != EEXIST)
		return err_set(e, -errno, "make the folder %s", path);
	return 0;
}

int dir_open(int dir, const char *path, struct err *e)
{
	int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? err_set(e, -errno, "open the folder %s", path) : fd;
}

int dir_list(int dir, const char *path, struct strv *out)
{
	AUTO_FD int fd = openat(dir, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *d = fd < 0 ? NULL : fdopendir(fd);
	int r;

	if (!d)
		return -errno;
	fd_take(&fd);
	for (;;) {
		const struct dirent *entry;

		errno = 0;
		entry = readdir(d);
		if (!entry)
			break;
		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			strv_add(out, entry->d_name);
	}
	r = -errno;
	closedir(d);
	strv_sort(out);
	return r;
}

void dir_list_paths(const char *dir, struct strv *out)
{
	AUTO_FD int fd = open(dir, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	AUTO_STRV struct strv names = { 0 };

	if (fd >= 0)
		dir_list(fd, ".", &names);
	for (size_t i = 0; i < names.n; i++)
		strv_addf(out, "%s/%s", dir, names.v[i]);
}

void dir_drop_drafts(int dir, const char *path)
{
	AUTO_STRV struct strv names = { 0 };

	dir_list(dir, path, &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *full = xformat("%s/%s", path, names.v[i]);

		if (text_ends(full, ".tmp"))
			unlinkat(dir, full, 0);
	}
}

/* Emptying a folder, or moving it, needs these rights. If they cannot be had, that step says so. */
static void grant_rights(int dir, const char *name)
{
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(st.st_mode) &&
	    (st.st_mode & 0700) != 0700)
		(void)!fchmodat(dir, name, 0700, 0);
}

static int open_for_removal(int dir, const char *name)
{
	grant_rights(dir, name);
	return openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Empties one folder. Sub-folders move up into `top` under numbered names, so that a tree of any depth
 * costs two descriptors and no stack. */
static int hoist_children(int top, int dir, size_t *serial)
{
	AUTO_STRV struct strv names = { 0 };
	int r = dir_list(dir, ".", &names);

	for (size_t i = 0; r == 0 && i < names.n; i++) {
		char name[40];

		if (unlinkat(dir, names.v[i], 0) == 0 || errno == ENOENT ||
		    unlinkat(dir, names.v[i], AT_REMOVEDIR) == 0)
			continue;
		grant_rights(dir, names.v[i]);
		do
			snprintf(name, sizeof(name), ".gone-%zu", (*serial)++);
		while (faccessat(top, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0);
		if (renameat(dir, names.v[i], top, name) < 0)
			r = -errno;
	}
	return r;
}

enum { REMOVE_DEPTH_MAX = 64 };

static int remove_at(int top, int dir, const char *name, unsigned depth, size_t *serial)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int fd = -1;
	int r;

	if (unlinkat(dir, name, 0) == 0 || errno == ENOENT)
		return 0;
	if (errno != EISDIR && errno != EPERM && errno != EACCES)
		return -errno;
	fd = open_for_removal(dir, name);
	if (fd < 0)
		return errno == ENOENT || unlinkat(dir, name, AT_REMOVEDIR) == 0 ? 0 : -errno;
	if (depth == REMOVE_DEPTH_MAX) {
		r = hoist_children(top, fd, serial);
	} else {
		size_t before;

		do {
			before = *serial;
			strv_free(&names);
			r = dir_list(fd, ".", &names);
			for (size_t i = 0; r == 0 && i < names.n; i++)
				r = remove_at(depth ? top : fd, fd, names.v[i], depth + 1, serial);
		} while (r == 0 && depth == 0 && *serial != before);
	}
	if (r == 0 && unlinkat(dir, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
		r = -errno;
	return r;
}

int tree_remove(int dir, const char *path)
{
	size_t serial = 0;

	return remove_at(-1, dir, path, 0, &serial);
}

int open_beneath(int dir, const char *path, int flags, mode_t mode)
{
	struct open_how how = {
		.flags = (unsigned)(flags | O_CLOEXEC),
		.mode = flags & O_CREAT ? mode : 0,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};
	long fd = syscall(SYS_openat2, dir, path, &how, sizeof(how));

	return fd < 0 ? -errno : (int)fd;
}

bool path_is_plain(const char *path)
{
	if (strlen(path) >= PATH_MAX)
		return false;
	for (;;) {
		size_t len = strcspn(path, "/");

		if (len <= 2 && strspn(path, ".") >= len)
			return false;
		if (!path[len])
			return true;
		path += len + 1;
	}
}

const char *path_base(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

char *path_parent(const char *path)
{
	const char *slash = strrchr(path, '/');

	if (!slash)
		return xstrdup(".");
	return xstrndup(path, slash == path ? 1 : (size_t)(slash - path));
}

char *path_absolute(const char *dir, const char *path)
{
	AUTO_FREE char *whole = xformat("%s/%s", *path == '/' ? "" : dir, path);
	AUTO_STRV struct strv parts = { 0 };
	struct buf out = { 0 };

	strv_split(&parts, whole, strlen(whole), '/');
	for (size_t i = 0; i < parts.n; i++)
		if (text_is(parts.v[i], "..") && out.len)
			buf_cut(&out, (size_t)((char *)memrchr(out.data, '/', out.len) - out.data));
		else if (!text_is(parts.v[i], "..") && !text_is(parts.v[i], "."))
			buf_printf(&out, "/%s", parts.v[i]);
	if (!out.len)
		buf_putc(&out, '/');
	return buf_take(&out);
}

const char *path_below(const char *path, const char *folder)
{
	const char *rest = path && folder ? text_after(path, folder) : NULL;

	return rest && (!*rest || *rest == '/') ? rest : NULL;
}

const char *path_within(const char *path, const char *folder)
{
	const char *rest = path_below(path, folder);

	return rest && *rest ? rest + 1 : rest;
}

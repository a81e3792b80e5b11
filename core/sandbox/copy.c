#include "sandbox/copy.h"

#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>

#include "base/fs.h"

#define LINKED "linked"

struct copy {
	bool share;
	int linked; /* a folder with a link to each new file that has several names, named by the old inode */
	struct err *e;
	char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
};

static int copy_content(int in, int out)
{
	struct stat st;
	off_t at = 0;

	if (ioctl(out, FICLONE, in) == 0)
		return 0;
	if (fstat(in, &st) < 0 || ftruncate(out, st.st_size) < 0)
		return -errno;
	while ((at = lseek(in, at, SEEK_DATA)) >= 0) {
		const off_t end = lseek(in, at, SEEK_HOLE);

		if (end < 0 || lseek(out, at, SEEK_SET) < 0)
			return -errno;
		while (at < end) {
			const ssize_t n = sendfile(out, in, &at, (size_t)(end - at));

			if (n == 0 || (n < 0 && errno != EINTR))
				return n ? -errno : -ENODATA;
		}
	}
	return errno == ENXIO ? 0 : -errno;
}

int copy_file(int from, const char *source, int to, const char *dest, struct err *e)
{
	AUTO_FD int in = openat(from, source, O_RDONLY | O_CLOEXEC);
	AUTO_FD int out = in < 0 ? -1 : openat(to, dest, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	const int r = out < 0 ? -errno : copy_content(in, out);

	return r < 0 ? err_set(e, r, "copy %s", source) : 0;
}

int share_file(int from, const char *source, int to, const char *dest, struct err *e)
{
	return linkat(from, source, to, dest, AT_SYMLINK_FOLLOW) == 0 ? 0
								      : copy_file(from, source, to, dest, e);
}

static int copy_attributes(struct copy *c, int in, int out)
{
	const ssize_t len = flistxattr(in, c->names, sizeof(c->names));

	if (len < 0)
		return errno == ENOTSUP ? 0 : -errno;
	for (const char *name = c->names; name < c->names + len; name += strlen(name) + 1) {
		const ssize_t size = fgetxattr(in, name, c->value, sizeof(c->value));

		/* A security module's labels are the host's to give. */
		if ((size < 0 || fsetxattr(out, name, c->value, (size_t)size, 0) < 0) &&
		    (strncmp(name, "security.", strlen("security.")) != 0 || errno == ENOSPC))
			return -errno;
	}
	return 0;
}

static int copy_children(struct copy *c, int in, int out, int depth);

/* These return a bare errno, and leave a message only if the failure was further down. */
static int copy_opened(struct copy *c, int from, int to, const char *name, const struct stat *st, int depth)
{
	const int flags = O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;
	const bool folder = S_ISDIR(st->st_mode);
	AUTO_FD int in = openat(from, name, O_RDONLY | flags), out = -1;
	int r;

	if (in < 0 || (folder && mkdirat(to, name, 0700) < 0))
		return -errno;
	out = openat(to, name, flags | (folder ? O_RDONLY | O_DIRECTORY : O_WRONLY | O_CREAT | O_EXCL), 0600);
	if (out < 0)
		return -errno;
	r = folder ? copy_children(c, in, out, depth + 1) : copy_content(in, out);
	/* A change of owner clears set-id bits and capabilities, so it comes first. */
	if (r == 0 && fchown(out, st->st_uid, st->st_gid) < 0)
		return -errno;
	if (r == 0)
		r = copy_attributes(c, in, out);
	return r == 0 && fchmod(out, st->st_mode & ALLPERMS) < 0 ? -errno : r;
}

static int copy_special(struct copy *c, int from, int to, const char *name, const struct stat *st)
{
	if (S_ISLNK(st->st_mode)) {
		const ssize_t len = readlinkat(from, name, c->value, sizeof(c->value) - 1);

		if (len < 0)
			return -errno;
		c->value[len] = '\0';
	}
	if ((S_ISLNK(st->st_mode) ? symlinkat(c->value, to, name)
				  : mknodat(to, name, st->st_mode, st->st_rdev)) < 0)
		return -errno;
	return fchownat(to, name, st->st_uid, st->st_gid, AT_SYMLINK_NOFOLLOW) < 0 ? -errno : 0;
}

static int copy_node(struct copy *c, int from, int to, const char *name, int depth)
{
	AUTO_FREE char *inode = NULL;
	struct stat st;
	int r;

	if (fstatat(from, name, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return -errno;
	if (!S_ISDIR(st.st_mode) && c->share && linkat(from, name, to, name, 0) == 0)
		return 0;
	if (!S_ISDIR(st.st_mode) && st.st_nlink > 1)
		inode = xformat("%llu", (unsigned long long)st.st_ino);
	if (inode && linkat(c->linked, inode, to, name, 0) == 0)
		return 0;
	r = S_ISDIR(st.st_mode) || S_ISREG(st.st_mode) ? copy_opened(c, from, to, name, &st, depth)
						       : copy_special(c, from, to, name, &st);
	if (r < 0)
		return r;
	if (inode && linkat(to, name, c->linked, inode, 0) < 0 && errno != EEXIST)
		return -errno;
	return utimensat(to, name, (const struct timespec[]){ st.st_atim, st.st_mtim }, AT_SYMLINK_NOFOLLOW) <
			       0
		       ? -errno
		       : 0;
}

static int copy_children(struct copy *c, int in, int out, int depth)
{
	AUTO_STRV struct strv names = { 0 };
	int r = depth > COPY_DEPTH_MAX
			? err_msg(c->e, -ELOOP, "folders are nested more than %d deep; remove them",
				  COPY_DEPTH_MAX)
			: dir_list(in, ".", &names);

	for (size_t i = 0; r >= 0 && i < names.n; i++) {
		r = copy_node(c, in, out, names.v[i], depth);
		if (r < 0 && !c->e->code)
			err_set(c->e, r, "copy %s", names.v[i]);
	}
	return r < 0 ? r : 0;
}

int copy_tree(int from, int to, const char *name, bool share, struct err *e)
{
	AUTO_FD int linked = dir_make(to, LINKED, 0700, e) < 0 ? e->code : dir_open(to, LINKED, e);
	AUTO_FREE struct copy *c = xalloc(sizeof(*c));
	int r;

	if (linked < 0)
		return linked;
	c->share = share;
	c->linked = linked;
	c->e = e;
	e->code = 0;
	r = copy_node(c, from, to, name, 0);
	tree_remove(to, LINKED);
	return r < 0 && !e->code ? err_set(e, r, "copy %s", name) : r;
}

/* Writes a builder's root to stdout as a tar: GNU's format, with a pax header where a file has capabilities.
 */
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "guest/guest.h"

enum { BLOCK = 512, NAME_FIELD = 100, PIECE = 128 << 10, CAPABILITY_MAX = 64 };

#define CAPABILITY "security.capability"

struct header {
	char name[NAME_FIELD], mode[8], uid[8], gid[8], size[12], mtime[12], sum[8], type, link[NAME_FIELD];
	char magic[8], rest[247];
};
_Static_assert(sizeof(struct header) == BLOCK, "a header is one block");

struct shared_file {
	dev_t device;
	ino_t inode;
	char *path;
};

struct walk {
	dev_t device;
	void *shared; /* a tree of struct shared_file */
};

/* Each start of a sandbox writes those in /etc anew. */
static bool is_left_out(const char *path)
{
	static const char *const paths[] = { GUEST_BUILD, "/etc/machine-id", "/etc/resolv.conf", "/etc/hosts",
					     "/etc/hostname" };

	for (size_t i = 0; i < COUNT(paths); i++)
		if (text_is(path + 1, paths[i]))
			return true;
	return false;
}

static void put_number(char *field, size_t width, uint64_t value)
{
	const bool octal = value >> (3 * (width - 1)) == 0;

	for (size_t i = octal ? width - 1 : width; i-- > 0; value >>= octal ? 3 : 8)
		field[i] = (char)(octal ? '0' + (value & 7) : value & 0xff);
	if (!octal)
		field[0] = '\x80';
}

static void put_header(char type, const char *name, const char *link, const struct stat *st, uint64_t size)
{
	struct header h = { .type = type, .magic = "ustar  " };
	unsigned sum = 0;

	if (type == 'x')
		memcpy(h.magic, (const char[]){ 'u', 's', 't', 'a', 'r', 0, '0', '0' }, sizeof(h.magic));
	memcpy(h.name, name, strnlen(name, NAME_FIELD));
	memcpy(h.link, link, strnlen(link, NAME_FIELD));
	put_number(h.mode, sizeof(h.mode), st->st_mode & 07777);
	put_number(h.uid, sizeof(h.uid), st->st_uid);
	put_number(h.gid, sizeof(h.gid), st->st_gid);
	put_number(h.size, sizeof(h.size), size);
	put_number(h.mtime, sizeof(h.mtime), st->st_mtime < 0 ? 0 : (uint64_t)st->st_mtime);
	memset(h.sum, ' ', sizeof(h.sum));
	for (size_t i = 0; i < sizeof(h); i++)
		sum += ((const unsigned char *)&h)[i];
	h.sum[6] = '\0';
	put_number(h.sum, 7, sum);
	fwrite(&h, sizeof(h), 1, stdout);
}

static void pad(uint64_t size)
{
	static const char zeros[BLOCK];

	fwrite(zeros, 1, -size % BLOCK, stdout);
}

static void put_extension(char type, const char *data, size_t len)
{
	put_header(type, "././@LongLink", "", &(struct stat){ 0 }, len);
	fwrite(data, 1, len, stdout);
	pad(len);
}

static void put_entry(char type, const char *name, const char *link, const struct stat *st)
{
	if (strlen(link) >= NAME_FIELD)
		put_extension('K', link, strlen(link) + 1);
	if (strlen(name) >= NAME_FIELD)
		put_extension('L', name, strlen(name) + 1);
	put_header(type, name, link, st, type == '0' ? (uint64_t)st->st_size : 0);
}

static void put_capability(int fd)
{
	static const char key[] = " SCHILY.xattr." CAPABILITY "=";
	char value[CAPABILITY_MAX];
	const ssize_t len = fgetxattr(fd, CAPABILITY, value, sizeof(value));
	AUTO_BUF struct buf record = { 0 };

	if (len <= 0)
		return;
	/* The length counts its own two digits, and the newline. */
	buf_printf(&record, "%zu%s", 2 + strlen(key) + (size_t)len + 1, key);
	buf_add(&record, value, (size_t)len);
	buf_putc(&record, '\n');
	put_extension('x', record.data, record.len);
}

static int put_file(const char *path, const struct stat *st, struct err *e)
{
	static char piece[PIECE];
	AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return err_set(e, -errno, "open %s", path + 1);
	put_capability(fd);
	put_entry('0', path, "", st);
	for (size_t left = (size_t)st->st_size, n; left; left -= n) {
		const int r = fd_read_exact(fd, piece, n = min_size(left, PIECE));

		if (r < 0)
			return err_set(e, r, "read %s", path + 1);
		fwrite(piece, 1, n, stdout);
	}
	pad((uint64_t)st->st_size);
	return 0;
}

static int by_inode(const void *left, const void *right)
{
	const struct shared_file *a = left, *b = right;

	if (a->device != b->device)
		return a->device < b->device ? -1 : 1;
	return (a->inode > b->inode) - (a->inode < b->inode);
}

/* The path under which this file has been written already, or NULL. */
static const char *earlier_name(struct walk *w, const char *path, const struct stat *st)
{
	struct shared_file *file = xalloc(sizeof(*file)), **found;

	*file = (struct shared_file){ st->st_dev, st->st_ino, NULL };
	found = (struct shared_file **)tsearch(file, &w->shared, by_inode);
	if (!found)
		abort();
	if (*found == file) {
		file->path = xstrdup(path);
		return NULL;
	}
	free(file);
	return (*found)->path;
}

static int put_tree(struct walk *w, const char *path, struct err *e);

static int put_folder(struct walk *w, const char *path, const struct stat *st, struct err *e)
{
	AUTO_FREE char *name = xformat("%s/", path);
	AUTO_STRV struct strv names = { 0 };
	const int r = st->st_dev == w->device ? dir_list(AT_FDCWD, path, &names) : 0;

	if (r < 0)
		return err_set(e, r, "list %s", name + 1);
	put_entry('5', name, "", st);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *child = xformat("%s%s", name, names.v[i]);

		if (!is_left_out(child) && put_tree(w, child, e) < 0)
			return e->code;
	}
	return 0;
}

static int put_link(const char *path, const struct stat *st, struct err *e)
{
	AUTO_FREE char *target = xalloc(PATH_MAX + 1);

	if (readlink(path, target, PATH_MAX) < 0)
		return err_set(e, -errno, "read %s", path + 1);
	put_entry('2', path, target, st);
	return 0;
}

/* Devices, sockets and FIFOs are left out. */
static int put_tree(struct walk *w, const char *path, struct err *e)
{
	const char *earlier;
	struct stat st;

	if (lstat(path, &st) < 0)
		return err_set(e, -errno, "look at %.300s", path + 1);
	if (S_ISDIR(st.st_mode))
		return put_folder(w, path, &st, e);
	if (!S_ISREG(st.st_mode))
		return S_ISLNK(st.st_mode) ? put_link(path, &st, e) : 0;
	earlier = st.st_nlink > 1 ? earlier_name(w, path, &st) : NULL;
	if (!earlier)
		return put_file(path, &st, e);
	/* mksquashfs drops a link whose target is long and starts with "./". */
	put_entry('1', path, earlier + strlen("./"), &st);
	return 0;
}

static int export_root(struct err *e)
{
	static const char end[2 * BLOCK];
	static char buffer[PIECE];
	static struct walk w;
	struct stat st;

	kill(-1, SIGKILL); /* what the build left running would change files under us */
	if (chdir("/") < 0 || stat(".", &st) < 0)
		return err_set(e, -errno, "enter /");
	w.device = st.st_dev;
	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	if (anchors_withdraw(e) < 0 || put_tree(&w, ".", e) < 0)
		return e->code;
	fwrite(end, 1, sizeof(end), stdout);
	return fflush(stdout) != 0 || ferror(stdout) ? err_set(e, -EIO, "write the tar") : 0;
}

int export_main(const char *argument)
{
	struct err e;
	int r = err_msg(&e, -EINVAL, "unknown argument");

	if (text_is(argument, GUEST_EXPORT))
		r = export_root(&e);
	else if (text_is(argument, GUEST_BEFORE_ANCHORS) || text_is(argument, GUEST_AFTER_ANCHORS))
		r = anchors_remember(argument, &e);
	if (r < 0)
		fprintf(stderr, "%s\n", e.msg);
	return r < 0;
}

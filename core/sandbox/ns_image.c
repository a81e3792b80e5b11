#include <archive.h>
#include <archive_entry.h>
#include <locale.h>

#include "base/dl.h"
#include "base/fs.h"
#include "sandbox/ns.h"
#include "sandbox/userns.h"

/* clang-format off */
#define UNTAR_CALLS(X) \
	X(archive_read_new) X(archive_read_support_format_tar) X(archive_read_open_fd) X(archive_read_next_header) \
	X(archive_read_extract2) X(archive_write_disk_new) X(archive_write_disk_set_options) X(archive_write_close) \
	X(archive_error_string) X(archive_entry_filetype) X(archive_entry_hardlink) X(archive_errno) \
	X(archive_entry_uid) X(archive_entry_gid) X(archive_entry_set_uid) X(archive_entry_set_gid)
/* clang-format on */
DL_DECLARE(untar, UNTAR_CALLS);
DL_DEFINE(untar, UNTAR_CALLS, "libarchive13", "libarchive.so.13");

struct unpacking {
	int tar;
	const char *dest;
};

char *ns_image_suffix(void)
{
	const struct id_ranges *ranges = userns_ranges();

	return ranges->full ? xformat("ids-%u-%u", ranges->uid, ranges->gid) : xstrdup("own-id");
}

static bool is_wanted(struct archive_entry *entry)
{
	const mode_t type = untar.archive_entry_filetype(entry);

	return type == AE_IFREG || type == AE_IFDIR || type == AE_IFLNK ||
	       untar.archive_entry_hardlink(entry);
}

/* An id that the sandbox lacks would leave the file to root. */
static void fit_owner(struct archive_entry *entry)
{
	enum { NOBODY = 65534 };

	if (untar.archive_entry_uid(entry) >= USERNS_IDS)
		untar.archive_entry_set_uid(entry, NOBODY);
	if (untar.archive_entry_gid(entry) >= USERNS_IDS)
		untar.archive_entry_set_gid(entry, NOBODY);
}

/* In a process that ends afterwards, and so frees nothing. */
static int unpack(void *ctx, struct err *e)
{
	const struct unpacking *u = ctx;
	struct archive *in = untar.archive_read_new(), *out = untar.archive_write_disk_new();
	struct archive_entry *entry;
	int r;

	setlocale(LC_CTYPE, "C.UTF-8");
	if (chdir(u->dest) < 0)
		return err_set(e, -errno, "enter %s", u->dest);
	if (userns_become_root(e) < 0)
		return e->code;
	/* No link in the image can lead out of a root of its own. */
	if (mkdir("root", 0755) < 0 || chmod("root", 0755) < 0 || chroot("root") < 0 || chdir("/") < 0)
		return err_set(e, -errno, "enter the image's folder");
	untar.archive_read_support_format_tar(in);
	untar.archive_write_disk_set_options(
		out, ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SECURE_NODOTDOT |
			     (userns_ranges()->full ? ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_XATTR : 0));
	r = untar.archive_read_open_fd(in, u->tar, 1 << 20);
	while (r >= ARCHIVE_WARN && (r = untar.archive_read_next_header(in, &entry)) != ARCHIVE_EOF &&
	       r >= ARCHIVE_WARN) {
		fit_owner(entry);
		r = is_wanted(entry) ? untar.archive_read_extract2(in, entry, out) : ARCHIVE_OK;
		/* A short write is only a warning to libarchive. */
		if (r == ARCHIVE_WARN &&
		    (untar.archive_errno(in) == ENOSPC || untar.archive_errno(in) == EDQUOT))
			r = ARCHIVE_FATAL;
	}
	if (r != ARCHIVE_EOF)
		return err_msg(e, -EIO, "unpack the image: %s", untar.archive_error_string(in));
	return untar.archive_write_close(out) < ARCHIVE_WARN
		       ? err_msg(e, -EIO, "unpack the image: %s", untar.archive_error_string(out))
		       : 0;
}

int ns_import(const char *tar, const char *dest, struct err *e)
{
	AUTO_FD int fd = open(tar, O_RDONLY | O_CLOEXEC);
	struct unpacking u = { fd, dest };

	if (fd < 0)
		return err_set(e, -errno, "open %s", tar);
	/* It stays the user's, so that they can move it; its parent keeps others out. */
	if (mkdir(dest, 0700) < 0 || chmod(dest, 0777) < 0)
		return err_set(e, -errno, "make %s", dest);
	return untar_load(e) < 0 ? e->code
				 : userns_run(&(struct userns_child){ .run = unpack, .ctx = &u }, e);
}

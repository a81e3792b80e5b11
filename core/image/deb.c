#include "image/deb.h"

#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"

enum { AR_HEAD = 60, AR_SIZE_AT = 48, AR_SIZE_LEN = 10, AR_MEMBERS_MAX = 16, SCRIPT_MAX = 16 << 20 };
static const char ar_magic[] = "!<arch>\n";

struct member {
	int fd;
	off_t at, end;
	char chunk[64 << 10];
};

bool deb_is_package(int fd)
{
	static const char start[] = "!<arch>\ndebian-binary";
	char head[sizeof(start) - 1];

	return pread(fd, head, sizeof(head), 0) == sizeof(head) && memcmp(head, start, sizeof(head)) == 0;
}

static int member_find(struct member *m, const char *name, struct err *e)
{
	off_t at = sizeof(ar_magic) - 1;
	struct stat st;

	if (fstat(m->fd, &st) < 0)
		return err_set(e, -errno, "read the package");
	if (!deb_is_package(m->fd))
		return err_msg(e, -EBADMSG, "not a Debian package");
	for (int i = 0; i < AR_MEMBERS_MAX; i++) {
		char head[AR_HEAD + 1] = "", digits[AR_SIZE_LEN + 1] = "";
		uint64_t size;

		if (pread(m->fd, head, AR_HEAD, at) != AR_HEAD)
			break;
		at += AR_HEAD;
		memcpy(digits, head + AR_SIZE_AT, AR_SIZE_LEN);
		digits[strcspn(digits, " ")] = '\0';
		if (at > st.st_size || !parse_count(digits, (uint64_t)(st.st_size - at), &size))
			break;
		if (text_after(head, name)) {
			m->at = at;
			m->end = at + (off_t)size;
			return 0;
		}
		at += (off_t)(size + size % 2);
	}
	return err_msg(e, -EBADMSG, "damaged package: its %s is missing or cut short", name);
}

static ssize_t member_read(struct archive *a, void *ctx, const void **data)
{
	struct member *m = ctx;
	ssize_t got = pread(m->fd, m->chunk, min_size(sizeof(m->chunk), (size_t)(m->end - m->at)), m->at);

	(void)a;
	if (got > 0)
		m->at += got;
	*data = m->chunk;
	return got;
}

/* NULL if the name leads out of the root. */
static char *plain_path(const char *name)
{
	AUTO_FREE char *path = NULL;
	size_t len;

	if (!name)
		return NULL;
	if (text_is(name, ".") || text_is(name, "./"))
		return xstrdup("");
	if (text_after(name, "./"))
		name += 2;
	len = strlen(name);
	path = xstrndup(name, len - (len && name[len - 1] == '/'));
	return path_is_plain(path) ? TAKE(path) : NULL;
}

static int visit_entry(struct archive *a, struct archive_entry *header, deb_visit *visit, void *ctx,
		       struct err *e)
{
	const char *name = arc.archive_entry_pathname(header), *target = arc.archive_entry_hardlink(header);
	AUTO_FREE char *path = plain_path(name);
	AUTO_FREE char *link = plain_path(target);
	mode_t type = target ? S_IFREG : arc.archive_entry_filetype(header);

	if (!path || (!*path && type != S_IFDIR) || (target && (!link || !*link)))
		return err_msg(e, -EBADMSG, "the package's entry '%.200s' leads outside its root",
			       name ? name : "");
	return visit(ctx, &(struct deb_entry){ path, link, type, a, header }, e);
}

static int walk_member(int fd, const char *name, deb_visit *visit, void *ctx, struct err *e)
{
	AUTO_FREE struct member *m = xalloc(sizeof(*m));
	AUTO_READER struct archive *a = tar_reader(e);
	int64_t room = DEB_BYTES_MAX;

	m->fd = fd;
	if (!a || member_find(m, name, e) < 0)
		return e->code;
	arc.archive_read_support_format_tar(a);
	if (arc.archive_read_open(a, m, NULL, member_read, NULL) != ARCHIVE_OK)
		return tar_failure(a, e);
	for (int count = 1;; count++) {
		struct archive_entry *header;
		int status = arc.archive_read_next_header(a, &header);
		int64_t size;

		if (status == ARCHIVE_EOF)
			return 0;
		if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
			return tar_failure(a, e);
		size = arc.archive_entry_size(header);
		if (size < 0 || size > room || count > DEB_ENTRIES_MAX)
			return err_msg(e, -EFBIG, "the package is over the limit of %s or %d files",
				       text_size(DEB_BYTES_MAX).s, DEB_ENTRIES_MAX);
		room -= size;
		if (visit_entry(a, header, visit, ctx, e) < 0)
			return e->code;
	}
}

int deb_walk(int fd, deb_visit *visit, void *ctx, struct err *e)
{
	return walk_member(fd, "data.tar", visit, ctx, e);
}

int deb_walk_control(int fd, deb_visit *visit, void *ctx, struct err *e)
{
	return walk_member(fd, "control.tar", visit, ctx, e);
}

enum keep { KEEP_NEEDED, KEEP_MANUALS, KEEP_ALL };

/* Folders and links one level down stay, since install scripts count on the likes of man/man1. */
static bool is_left_out(const char *path, mode_t type, enum keep keep)
{
	static const char *const folders[] = { "usr/share/doc/", "usr/share/man/", "usr/share/info/",
					       "usr/share/locale/", "usr/share/lintian/" };

	if (keep == KEEP_ALL || (keep == KEEP_MANUALS && text_after(path, "usr/share/man/")))
		return false;
	for (size_t i = 0; i < COUNT(folders); i++) {
		const char *rest = text_after(path, folders[i]);

		if (rest)
			return type == S_IFREG || strchr(rest, '/');
	}
	return false;
}

/* update-alternatives fails, or warns at length, when a page that it is told to link is missing. */
static int look_for_manuals(void *ctx, const struct deb_entry *entry, struct err *e)
{
	AUTO_BUF struct buf script = { 0 };
	enum keep *keep = ctx;

	if (!text_is(entry->path, "postinst"))
		return 0;
	if (tar_slurp(entry->from, SCRIPT_MAX, &script, e) < 0)
		return e->code;
	if (strstr(buf_str(&script), "share/man"))
		*keep = KEEP_MANUALS;
	return 0;
}

struct repack {
	struct archive *to;
	enum keep keep;
};

static int repack_entry(void *ctx, const struct deb_entry *entry, struct err *e)
{
	const struct repack *r = ctx;

	if (is_left_out(entry->path, entry->type, r->keep))
		return 0;
	if (entry->link && is_left_out(entry->link, S_IFREG, r->keep))
		return err_msg(e, -EMLINK, "%s is a hard link to a file that was left out", entry->path);
	return tar_copy(r->to, entry->from, entry->header, e);
}

static int put_head(int fd, off_t at, const char *name, off_t size, struct err *e)
{
	AUTO_FREE char *head =
		xformat("%-16s%-12d%-6d%-6d%-8d%-10lld`\n", name, 0, 0, 0, 100644, (long long)size);
	ssize_t put = pwrite(fd, head, AR_HEAD, at);

	return put == AR_HEAD ? 0 : err_set(e, put < 0 ? -errno : -ENOSPC, "write the package");
}

/* A tar's length is even, so no padding follows it. */
static int repack_member(int from, int to, const char *name, enum keep keep, struct err *e)
{
	off_t start = lseek(to, AR_HEAD, SEEK_END);
	AUTO_WRITER struct archive *a = tar_writer(to, e);

	if (!a || walk_member(from, name, repack_entry, &(struct repack){ a, keep }, e) < 0 ||
	    tar_finish(a, e) < 0)
		return e->code;
	return put_head(to, start - AR_HEAD, name, lseek(to, 0, SEEK_CUR) - start, e);
}

static int repack(int from, int to, enum keep keep, struct err *e)
{
	const off_t first = sizeof(ar_magic) - 1;

	if (ftruncate(to, 0) < 0 || pwrite(to, ar_magic, (size_t)first, 0) < 0 ||
	    pwrite(to, "2.0\n", 4, first + AR_HEAD) < 0)
		return err_set(e, -errno, "write the package");
	if (put_head(to, first, "debian-binary", 4, e) < 0 ||
	    repack_member(from, to, "control.tar", KEEP_ALL, e) < 0)
		return e->code;
	return repack_member(from, to, "data.tar", keep, e);
}

int deb_repack(int from, int to, struct err *e)
{
	enum keep keep = KEEP_NEEDED;
	int status = deb_walk_control(from, look_for_manuals, &keep, e);

	if (status == 0)
		status = repack(from, to, keep, e);
	return status == -EMLINK ? repack(from, to, KEEP_ALL, e) : status;
}

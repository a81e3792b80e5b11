#include "image/tar.h"

#include <string.h>

#include "base/fs.h"

enum { CHUNK = 64 << 10 };

void tar_reader_drop(struct archive **a)
{
	if (*a)
		arc.archive_read_free(*a);
}

void tar_writer_drop(struct archive **a)
{
	if (*a)
		arc.archive_write_free(*a);
}

int tar_failure(struct archive *a, struct err *e)
{
	const char *text = arc.archive_error_string(a);
	int code = arc.archive_errno(a);

	if (code == ENOSPC || code == EDQUOT || code == EFBIG || code == EIO)
		return err_set(e, -code, "%s", text ? text : "archive");
	return err_msg(e, -EBADMSG, "damaged archive: %s", text ? text : "unreadable data");
}

struct archive *tar_reader(struct err *e)
{
	struct archive *a;

	if (arc_load(e) < 0)
		return NULL;
	a = arc.archive_read_new();
	if (!a)
		abort();
	arc.archive_read_support_filter_bzip2(a);
	arc.archive_read_support_filter_gzip(a);
	arc.archive_read_support_filter_xz(a);
	arc.archive_read_support_filter_zstd(a);
	return a;
}

int tar_slurp(struct archive *from, size_t limit, struct buf *out, struct err *e)
{
	char chunk[CHUNK];

	for (;;) {
		ssize_t got = arc.archive_read_data(from, chunk, sizeof(chunk));

		if (got <= 0)
			return got < 0 ? tar_failure(from, e) : 0;
		if ((size_t)got > limit)
			return err_msg(e, -EFBIG, "a file in the archive is over the size limit");
		limit -= (size_t)got;
		buf_add(out, chunk, (size_t)got);
	}
}

int tar_decompress(const struct buf *data, size_t limit, struct buf *out, struct err *e)
{
	AUTO_READER struct archive *a = tar_reader(e);
	struct archive_entry *entry;

	if (!a)
		return e->code;
	arc.archive_read_support_format_raw(a);
	if (arc.archive_read_open_memory(a, buf_str(data), data->len) != ARCHIVE_OK ||
	    arc.archive_read_next_header(a, &entry) != ARCHIVE_OK)
		return tar_failure(a, e);
	return tar_slurp(a, limit, out, e);
}

struct archive *tar_writer(int fd, struct err *e)
{
	AUTO_WRITER struct archive *a = NULL;

	if (arc_load(e) < 0)
		return NULL;
	a = arc.archive_write_new();
	if (!a)
		abort();
	/* GNU's format, since dpkg reads no pax headers. */
	arc.archive_write_set_format_gnutar(a);
	arc.archive_write_set_bytes_per_block(a, CHUNK);
	arc.archive_write_set_bytes_in_last_block(a, 512);
	if (arc.archive_write_open_fd(a, fd) != ARCHIVE_OK) {
		tar_failure(a, e);
		return NULL;
	}
	/* The tar reader makes up device and inode numbers, and the writer refuses those of its own file. */
	arc.archive_write_set_skip_file(a, -1, -1);
	return TAKE(a);
}

static int put_data(struct archive *to, const void *data, size_t len, struct err *e)
{
	return len && arc.archive_write_data(to, data, len) != (ssize_t)len ? tar_failure(to, e) : 0;
}

int tar_copy(struct archive *to, struct archive *from, struct archive_entry *entry, struct err *e)
{
	char chunk[CHUNK];

	if (arc.archive_write_header(to, entry) < ARCHIVE_WARN)
		return tar_failure(to, e);
	for (;;) {
		ssize_t got = arc.archive_read_data(from, chunk, sizeof(chunk));

		if (got <= 0)
			return got < 0 ? tar_failure(from, e) : 0;
		if (put_data(to, chunk, (size_t)got, e) < 0)
			return e->code;
	}
}

int tar_put(struct archive *to, struct archive_entry *entry, const struct buf *content, struct err *e)
{
	if (arc.archive_write_header(to, entry) < ARCHIVE_WARN)
		return tar_failure(to, e);
	return put_data(to, content->data, content->len, e);
}

static int put_header(struct archive *to, const char *path, mode_t mode, int64_t size, struct err *e)
{
	struct archive_entry *entry = arc.archive_entry_new();
	int status;

	if (!entry)
		abort();
	arc.archive_entry_set_pathname(entry, path);
	arc.archive_entry_set_mode(entry, mode);
	arc.archive_entry_set_size(entry, size);
	arc.archive_entry_set_mtime(entry, 1, 0); /* GNU tar warns about 0 */
	status = arc.archive_write_header(to, entry);
	arc.archive_entry_free(entry);
	return status < ARCHIVE_WARN ? tar_failure(to, e) : 0;
}

int tar_add_dir(struct archive *to, const char *path, mode_t mode, struct err *e)
{
	return put_header(to, path, S_IFDIR | mode, 0, e);
}

int tar_add_bytes(struct archive *to, const char *path, mode_t mode, const void *data, size_t len,
		  struct err *e)
{
	if (put_header(to, path, S_IFREG | mode, (int64_t)len, e) < 0)
		return e->code;
	return put_data(to, data, len, e);
}

int tar_add_text(struct archive *to, const char *path, mode_t mode, const char *text, struct err *e)
{
	return tar_add_bytes(to, path, mode, text, strlen(text), e);
}

int tar_add_file(struct archive *to, const char *path, int fd, struct err *e)
{
	char chunk[CHUNK];
	struct stat st;

	if (fstat(fd, &st) < 0)
		return err_set(e, -errno, "read %s", path);
	if (put_header(to, path, S_IFREG | 0644, st.st_size, e) < 0)
		return e->code;
	for (off_t at = 0; at < st.st_size;) {
		ssize_t got = pread(fd, chunk, sizeof(chunk), at);

		if (got <= 0)
			return err_set(e, got < 0 ? -errno : -ENODATA, "read %s", path);
		if (put_data(to, chunk, (size_t)got, e) < 0)
			return e->code;
		at += got;
	}
	return 0;
}

int tar_finish(struct archive *to, struct err *e)
{
	return arc.archive_write_close(to) != ARCHIVE_OK ? tar_failure(to, e) : 0;
}

#include "image/layer_write.h"

#include <inttypes.h>
#include <stdio.h>
#include <tar.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum { BLOCK = 512, BATCH = 256 << 10, SHOW_EVERY_MS = 100 };
enum { LONG_NAME = 'L', LONG_TARGET = 'K', PAX_RECORDS = 'x' };

struct header {
	char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], sum[8], type, target[100];
	char magic[8], user[32], group[32], major[8], minor[8], unused[167];
};
_Static_assert(sizeof(struct header) == BLOCK, "a header is one block");

struct writer {
	int fd, failure;
	struct buf batch;
	const struct progress *progress;
	uint64_t done, total;
	int64_t shown;
};

void layer_xattr_record(struct buf *out, const char *name, const void *value, size_t len)
{
	const size_t rest = strlen(" SCHILY.xattr.=\n") + strlen(name) + len;
	size_t digits = 1;

	/* The length counts its own digits. */
	while ((size_t)snprintf(NULL, 0, "%zu", rest + digits) > digits)
		digits++;
	buf_printf(out, "%zu SCHILY.xattr.%s=", rest + digits, name);
	buf_add(out, value, len);
	buf_putc(out, '\n');
}

/* In octal, or in GNU's base 256 if it is too large for that. */
static void put_number(char *field, size_t width, uint64_t value)
{
	const bool fits = value >> 3 * (width - 1) == 0;

	for (size_t i = fits ? width - 1 : width; i-- > 0; value >>= fits ? 3 : 8)
		field[i] = (char)(fits ? '0' + (value & 7) : value & 0xff);
	if (!fits)
		field[0] = (char)0x80;
}

static void flush(struct writer *w)
{
	if (!w->failure)
		w->failure = fd_write_all(w->fd, buf_str(&w->batch), w->batch.len);
	buf_cut(&w->batch, 0);
	if (clock_ms() - w->shown >= SHOW_EVERY_MS) {
		progress_step(w->progress, "Joining the image's layers", w->done, w->total);
		w->shown = clock_ms();
	}
}

static void pad(struct writer *w, uint64_t size)
{
	static const char zeros[BLOCK];

	buf_add(&w->batch, zeros, -size % BLOCK);
}

static void put_header(struct writer *w, char type, const char *name, const char *target,
		       const struct layer_file *f, uint64_t size)
{
	struct header h = { .type = type, .magic = "ustar  ", .sum = "        " };
	unsigned sum = 0;

	memcpy(h.name, name, strnlen(name, sizeof(h.name)));
	memcpy(h.target, target, strnlen(target, sizeof(h.target)));
	put_number(h.mode, sizeof(h.mode), f->mode & 07777);
	put_number(h.uid, sizeof(h.uid), f->uid);
	put_number(h.gid, sizeof(h.gid), f->gid);
	put_number(h.size, sizeof(h.size), size);
	put_number(h.mtime, sizeof(h.mtime), f->mtime);
	put_number(h.major, sizeof(h.major), f->major);
	put_number(h.minor, sizeof(h.minor), f->minor);
	for (size_t i = 0; i < BLOCK; i++)
		sum += ((const uint8_t *)&h)[i];
	snprintf(h.sum, sizeof(h.sum), "%06o", sum & 0777777);
	buf_add(&w->batch, &h, BLOCK);
}

static void put_extension(struct writer *w, char type, const char *data, size_t len)
{
	put_header(w, type, "././@LongLink", "", &(struct layer_file){ 0 }, len);
	buf_add(&w->batch, data, len);
	pad(w, len);
}

/* Returns how much of it went. Large pieces go within the kernel, where the file systems allow that. */
static ssize_t put_piece(struct writer *w, int from, off_t at, uint64_t left)
{
	ssize_t got;

	if (left >= BATCH) {
		flush(w);
		if ((got = copy_file_range(from, &at, w->fd, NULL, min_size(left, 64 * BATCH), 0)) > 0)
			return got;
	}
	got = pread(from, buf_room(&w->batch, BATCH), min_size(left, BATCH), at);
	buf_grew(&w->batch, got > 0 ? (size_t)got : 0);
	return got > 0 ? got : got ? -errno : -ENODATA;
}

static void put_content(struct writer *w, const struct layer_file *f)
{
	for (int64_t done = 0; done < f->size && !w->failure;) {
		const ssize_t got = put_piece(w, f->fd, f->offset + done, (uint64_t)(f->size - done));

		if (got < 0) {
			w->failure = (int)got;
			return;
		}
		done += got;
		w->done += (uint64_t)got;
	}
	pad(w, (uint64_t)f->size);
}

static char type_of(const struct layer_file *f)
{
	switch (f->mode & S_IFMT) {
	case S_IFDIR:
		return DIRTYPE;
	case S_IFLNK:
		return SYMTYPE;
	case S_IFCHR:
		return CHRTYPE;
	case S_IFBLK:
		return BLKTYPE;
	case S_IFIFO:
		return FIFOTYPE;
	default:
		return f->written_as ? LNKTYPE : REGTYPE;
	}
}

static void put_entry(struct writer *w, const struct layer_node *node)
{
	struct layer_file *f = node->file;
	const char type = type_of(f);
	AUTO_FREE char *name = layer_node_path(node);
	AUTO_FREE char *first = type == LNKTYPE ? layer_node_path(f->written_as) : NULL;
	const char *target = first ? first : f->target ? f->target : "";
	const size_t room = sizeof(((struct header *)NULL)->name);

	if (f->xattrs && type != LNKTYPE)
		put_extension(w, PAX_RECORDS, f->xattrs, f->xattrs_len);
	if (strlen(name) >= room)
		put_extension(w, LONG_NAME, name, strlen(name) + 1);
	if (strlen(target) >= room)
		put_extension(w, LONG_TARGET, target, strlen(target) + 1);
	put_header(w, type, name, target, f, type == REGTYPE ? (uint64_t)f->size : 0);
	if (type == REGTYPE) {
		put_content(w, f);
		f->written_as = node;
	}
	if (w->batch.len >= BATCH)
		flush(w);
}

static void put_node(struct layer_node *node, void *ctx)
{
	struct writer *w = ctx;

	if (w->failure)
		return;
	put_entry(w, node);
	layer_node_each(node, put_node, w);
}

static void add_size(struct layer_node *node, void *total)
{
	*(uint64_t *)total += (uint64_t)node->file->size / node->file->names;
	layer_node_each(node, add_size, total);
}

int layer_write(const struct layer_tree *t, int fd, const struct progress *progress, struct err *e)
{
	static const char end[2 * BLOCK];
	struct writer w = { .fd = fd, .progress = progress };

	layer_node_each(&t->root, add_size, &w.total);
	layer_node_each(&t->root, put_node, &w);
	buf_add(&w.batch, end, sizeof(end));
	flush(&w);
	buf_free(&w.batch);
	return w.failure ? err_set(e, w.failure, "write the image") : 0;
}

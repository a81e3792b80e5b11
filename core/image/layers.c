/* layers.c: layers are decompressed side by side, their headers are read into one tree, and that is written.
 */
#include "image/layers.h"

#include <inttypes.h>

#include "base/fs.h"
#include "base/text.h"
#include "image/bulk_hash.h"
#include "image/crew.h"
#include "image/layer_tree.h"
#include "image/layer_write.h"
#include "image/oci.h"
#include "image/tar.h"

enum { CHUNK = 256 << 10, HEADER_READ = 8 << 10, XATTRS_MAX = 32 << 10, NOBODY = 65534, RATIO_MAX = 200 };
static const uint64_t ALWAYS_ALLOWED = 1ULL << 30, NEVER_ALLOWED = 128ULL << 30;

struct stack {
	const struct strv *paths, *diff_ids;
	char *scratch;
	int fds[LAYERS_MAX];
	int sparse; /* the content of sparse files, written out */
	uint64_t sparse_len;
	struct layer_tree tree;
};

enum packing layer_packing(int fd)
{
	uint8_t start[263] = { 0 };

	if (pread(fd, start, sizeof(start), 0) < 0)
		return PACKING_NONE;
	if (!memcmp(start, "\x1f\x8b\x08", 3))
		return PACKING_GZIP;
	/* The second is a frame that zstd skips. */
	if (!memcmp(start, "\x28\xb5\x2f\xfd", 4) ||
	    (start[0] >> 4 == 5 && !memcmp(start + 1, "\x2a\x4d\x18", 3)))
		return PACKING_ZSTD;
	if (memcmp(start + 257, "ustar", 5) != 0 &&
	    (!memcmp(start, "BZh", 3) || !memcmp(start, "\3757zXZ", 5)))
		return PACKING_OTHER;
	return PACKING_NONE;
}

uint64_t layer_size_limit(uint64_t packed)
{
	return min_size(ALWAYS_ALLOWED + RATIO_MAX * min_size(packed, NEVER_ALLOWED), NEVER_ALLOWED);
}

static int open_scratch(const char *folder, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/layer-XXXXXX", folder);
	const int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return err_set(e, -errno, "make a file in %s", folder);
	unlink(path);
	return fd;
}

struct pouring {
	struct archive *from;
	int to;
	uint64_t at, limit;
	struct bulk_hash *hash; /* or NULL */
	struct crew *crew; /* or NULL */
};

/* Copies the reader's current entry. Runs of zeros become holes. */
static int pour(struct pouring *p, struct err *e)
{
	AUTO_FREE char *chunk = xresize(NULL, CHUNK, 1);
	int64_t counted = 0;
	ssize_t got;

	while ((got = arc.archive_read_data(p->from, chunk, CHUNK)) > 0) {
		const size_t len = (size_t)got;
		int r = 0;

		if (len > p->limit - p->at)
			return err_msg(e, -EFBIG,
				       "it unpacks to more than %s, which is out of all proportion",
				       text_size(p->limit).s);
		if (p->hash)
			bulk_hash_add(p->hash, chunk, len);
		if (*chunk || memcmp(chunk, chunk + 1, len - 1) != 0)
			r = lseek(p->to, (off_t)p->at, SEEK_SET) < 0 ? -errno
								     : fd_write_all(p->to, chunk, len);
		if (r < 0)
			return err_set(e, r, "unpack it");
		p->at += len;
		if (!p->crew)
			continue;
		if (p->crew->failed)
			return err_set(e, -ECANCELED, "unpack it");
		p->crew->done += arc.archive_filter_bytes(p->from, -1) - counted;
		counted = arc.archive_filter_bytes(p->from, -1);
	}
	if (got < 0)
		return tar_failure(p->from, e);
	return ftruncate(p->to, (off_t)p->at) < 0 ? err_set(e, -errno, "unpack it") : 0;
}

static int decompress(int fd, const char *scratch, struct bulk_hash *hash, struct crew *crew, struct err *e)
{
	AUTO_READER struct archive *a = tar_reader(e);
	AUTO_FD int plain = a ? open_scratch(scratch, e) : e->code;
	struct pouring p = { .from = a, .to = plain, .hash = hash, .crew = crew };
	struct archive_entry *entry;
	struct stat st;
	int r;

	if (plain < 0)
		return plain;
	p.limit = layer_size_limit(fstat(fd, &st) == 0 ? (uint64_t)st.st_size : 0);
	arc.archive_read_support_format_raw(a);
	arc.archive_read_support_format_empty(a);
	if ((r = arc.archive_read_open_fd(a, fd, CHUNK)) == ARCHIVE_OK)
		r = arc.archive_read_next_header(a, &entry);
	if (r != ARCHIVE_OK && r != ARCHIVE_EOF)
		return tar_failure(a, e);
	return r == ARCHIVE_OK && pour(&p, e) < 0 ? e->code : fd_take(&plain);
}

static int open_plain(const char *path, const char *diff_id, const char *scratch, struct crew *crew,
		      struct err *e)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC), plain = -1;
	AUTO_HASH struct bulk_hash *hash = NULL;
	int64_t len;

	if (fd < 0)
		return err_set(e, -errno, "open %s", path);
	if (diff_id && !(hash = bulk_hash_new(e)))
		return e->code;
	if (layer_packing(fd) != PACKING_NONE)
		plain = decompress(fd, scratch, hash, crew, e);
	else if (hash && (len = bulk_hash_read(hash, fd)) < 0)
		plain = err_set(e, (int)len, "read %s", path);
	else
		plain = fd_take(&fd);
	if (plain >= 0 && hash && !text_is(bulk_hash_end(hash).hex, diff_id))
		return err_msg(e, -EBADMSG, "its content does not match the digest in the image's config");
	return fd_take(&plain);
}

int layer_open(const char *path, const char *diff_id, const char *scratch, struct err *e)
{
	return open_plain(path, diff_id, scratch, NULL, e);
}

static int open_job(struct crew *crew, size_t i, struct err *e)
{
	struct stack *s = crew->ctx;

	s->fds[i] = open_plain(s->paths->v[i], s->diff_ids ? s->diff_ids->v[i] : NULL, s->scratch, crew, e);
	return s->fds[i] < 0 ? err_wrap(e, "layer %zu", i + 1) : 0;
}

/* The image becomes the lower layer of an overlay, which it must not steer. Labels and ACLs belong to the
 * machine that built it. */
static bool is_kept_xattr(const char *name, mode_t mode)
{
	if (strchr(name, '=') || strlen(name) > NAME_MAX || !(S_ISREG(mode) || S_ISDIR(mode)))
		return false;
	return text_is(name, "security.capability") ||
	       (text_after(name, "user.") && name[strlen("user.")] && !text_after(name, "user.overlay."));
}

static void read_xattrs(struct archive_entry *entry, mode_t mode, struct buf *out)
{
	AUTO_STRV struct strv seen = { 0 }; /* libarchive writes each twice, and reads both */
	const char *name;
	const void *value;
	size_t len;

	arc.archive_entry_xattr_reset(entry);
	while (arc.archive_entry_xattr_next(entry, &name, &value, &len) == ARCHIVE_OK) {
		if (!name || !is_kept_xattr(name, mode) || out->len + len > XATTRS_MAX ||
		    strv_has(&seen, name))
			continue;
		strv_add(&seen, name);
		layer_xattr_record(out, name, value, len);
	}
}

static uint32_t fit_id(int64_t id)
{
	return id < 0 || id >= UINT32_MAX ? NOBODY : (uint32_t)id;
}

static int find_content(struct stack *s, struct archive *a, struct archive_entry *entry, struct layer_file *f,
			struct err *e)
{
	struct pouring p = { .from = a, .at = s->sparse_len, .limit = ALWAYS_ALLOWED };

	f->size = arc.archive_entry_size(entry);
	f->offset = arc.archive_filter_bytes(a, 0);
	if (f->size < 0 || (uint64_t)f->size > NEVER_ALLOWED)
		return err_msg(e, -EFBIG, "its size is over the limit of %s", text_size(NEVER_ALLOWED).s);
	if (!arc.archive_entry_sparse_count(entry))
		return 0;
	if (s->sparse < 0 && (s->sparse = open_scratch(s->scratch, e)) < 0)
		return e->code;
	f->fd = p.to = s->sparse;
	f->offset = (int64_t)p.at;
	if (pour(&p, e) < 0)
		return e->code;
	f->size = (int64_t)p.at - f->offset;
	s->sparse_len = p.at;
	return 0;
}

static int add_entry(struct stack *s, int fd, struct archive *a, struct archive_entry *entry, struct err *e)
{
	const char *path = arc.archive_entry_pathname(entry), *link = arc.archive_entry_hardlink(entry);
	const int64_t mtime = arc.archive_entry_mtime(entry);
	AUTO_BUF struct buf xattrs = { 0 };
	struct layer_file f = {
		.mode = arc.archive_entry_filetype(entry) | (arc.archive_entry_perm(entry) & 07777),
		.uid = fit_id(arc.archive_entry_uid(entry)),
		.gid = fit_id(arc.archive_entry_gid(entry)),
		.mtime = mtime < 0 ? 0 : (uint32_t)min_size((uint64_t)mtime, UINT32_MAX),
		.fd = fd,
	};

	if (link)
		return layer_tree_link(&s->tree, path, link, e);
	if (S_ISREG(f.mode) && find_content(s, a, entry, &f, e) < 0)
		return e->code;
	if (S_ISLNK(f.mode)) {
		f.mode |= 0777;
		f.target = (char *)arc.archive_entry_symlink(entry);
		if (!f.target || !*f.target || strlen(f.target) >= PATH_MAX)
			return err_msg(e, -EBADMSG, "it is a symlink whose target is empty or too long");
	} else if (S_ISCHR(f.mode) || S_ISBLK(f.mode)) {
		f.major = arc.archive_entry_rdevmajor(entry) & 0xfff;
		f.minor = arc.archive_entry_rdevminor(entry) & 0xfffff;
	}
	read_xattrs(entry, f.mode, &xattrs);
	f.xattrs = xattrs.data;
	f.xattrs_len = xattrs.len;
	return layer_tree_add(&s->tree, path, &f, e);
}

static int read_layer(struct stack *s, int fd, struct err *e)
{
	AUTO_READER struct archive *a = arc.archive_read_new();
	struct archive_entry *entry;
	int r;

	if (!a)
		abort();
	s->tree.layer++;
	arc.archive_read_support_format_tar(a);
	arc.archive_read_support_format_empty(a);
	if (lseek(fd, 0, SEEK_SET) < 0)
		return err_set(e, -errno, "read it");
	if (arc.archive_read_open_fd(a, fd, HEADER_READ) != ARCHIVE_OK)
		return tar_failure(a, e);
	/* The warning is for a name that the locale lacks, which then keeps its bytes. */
	while ((r = arc.archive_read_next_header(a, &entry)) == ARCHIVE_OK || r == ARCHIVE_WARN) {
		const char *path = arc.archive_entry_pathname(entry);

		if (!path)
			return err_msg(e, -EBADMSG, "an entry has no name");
		if (add_entry(s, fd, a, entry, e) < 0)
			return err_wrap(e, "%.200s", path);
	}
	return r == ARCHIVE_EOF ? 0 : tar_failure(a, e);
}

static int join(struct stack *s, const char *dest, const struct progress *progress, struct err *e)
{
	struct crew crew = { .job = open_job, .ctx = s, .jobs = s->paths->n, .step = "Unpacking the image" };
	AUTO_FD int out = -1;
	struct stat st;

	for (size_t i = 0; i < s->paths->n; i++)
		crew.total += stat(s->paths->v[i], &st) == 0 ? (uint64_t)st.st_size : 0;
	if (arc_load(e) < 0 || crew_run(&crew, progress, e) < 0)
		return e->code;
	for (size_t i = 0; i < s->paths->n; i++)
		if (read_layer(s, s->fds[i], e) < 0)
			return err_wrap(e, "layer %zu", i + 1);
	out = open(dest, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	if (out < 0)
		return err_set(e, -errno, "create %s", dest);
	if (layer_write(&s->tree, out, progress, e) == 0)
		return 0;
	unlink(dest);
	return e->code;
}

int layers_join(const struct strv *layers, const struct strv *diff_ids, const char *dest,
		const struct progress *progress, struct err *e)
{
	AUTO_FREE char *scratch = path_parent(dest);
	struct stack s = { .paths = layers, .diff_ids = diff_ids, .scratch = scratch, .sparse = -1 };
	int r;

	if (layers->n > LAYERS_MAX)
		return err_msg(e, -E2BIG, "the image has more than %d layers", LAYERS_MAX);
	memset(s.fds, -1, sizeof(s.fds));
	r = join(&s, dest, progress, e);
	for (size_t i = 0; i < layers->n; i++)
		fd_drop(&s.fds[i]);
	fd_drop(&s.sparse);
	layer_tree_free(&s.tree);
	return r;
}

int layers_flatten(const struct strv *layers, const char *dest, const struct progress *progress,
		   struct err *e)
{
	return layers_join(layers, NULL, dest, progress, e);
}

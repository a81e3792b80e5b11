#include "image/oci_cache.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "image/bulk_hash.h"

#define FOLDER "images/oci"

struct download {
	const struct blob *blob;
	struct crew *crew;
	struct bulk_hash *hash;
	int fd;
	uint64_t have;
};

static char *cache_path(const char *hex, const char *suffix)
{
	AUTO_FREE char *name = xformat(FOLDER "/%s%s", hex, suffix);

	return place_path(PLACE_CACHE, name);
}

static char *unique_path(void)
{
	uint8_t bytes[16];
	char hex[2 * sizeof(bytes) + 1];

	random_bytes(bytes, sizeof(bytes));
	text_hex(bytes, sizeof(bytes), hex);
	return cache_path(hex, ".part");
}

static int oci_cache_make(struct err *e)
{
	AUTO_FREE char *folder = place_dir(PLACE_CACHE, FOLDER, e);

	return folder ? 0 : e->code;
}

char *blob_path(const struct digest_text *id)
{
	return cache_path(id->hex, "");
}

bool blob_is_cached(const struct digest_text *id)
{
	AUTO_FREE char *path = blob_path(id);

	return utimensat(AT_FDCWD, path, NULL, 0) == 0 || file_exists(AT_FDCWD, path);
}

struct json_object *blob_read_json(const struct digest_text *id, struct err *e)
{
	AUTO_FREE char *path = blob_path(id);
	AUTO_BUF struct buf text = { 0 };
	struct json_object *json;

	if (file_read(AT_FDCWD, path, FETCH_BODY_MAX, &text, e) < 0)
		return NULL;
	if (!text_is(digest_of(text.data, text.len).hex, id->hex)) {
		unlink(path);
		err_msg(e, -ENOENT, "%s was damaged, and has been removed", path);
		return NULL;
	}
	utimensat(AT_FDCWD, path, NULL, 0);
	if (!(json = json_read_own(buf_str(&text), text.len)))
		err_msg(e, -EBADMSG, "its manifest or config is not a JSON object");
	return json;
}

int blob_put(const void *data, size_t len, struct digest_text *id, struct err *e)
{
	AUTO_NEW_BLOB struct new_blob b = { 0 };

	return new_blob_start(&b, e) < 0 || new_blob_add(&b, data, len, e) < 0 ? e->code
									       : new_blob_end(&b, id, e);
}

int new_blob_start(struct new_blob *b, struct err *e)
{
	new_blob_drop(b);
	if (oci_cache_make(e) < 0 || !(b->hash = bulk_hash_new(e)))
		return e->code;
	b->path = unique_path();
	b->fd = open(b->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return b->fd < 0 || flock(b->fd, LOCK_EX) < 0 ? err_set(e, -errno, "create %s", b->path) : 0;
}

int new_blob_add(struct new_blob *b, const void *data, size_t len, struct err *e)
{
	const int r = fd_write_all(b->fd, data, len);

	bulk_hash_add(b->hash, data, len);
	return r < 0 ? err_set(e, r, "write %s", b->path) : 0;
}

static int publish(const char *part, const struct digest_text *id, struct err *e)
{
	AUTO_FREE char *path = blob_path(id);

	return rename(part, path) < 0 ? err_set(e, -errno, "make %s", path) : 0;
}

int new_blob_end(struct new_blob *b, struct digest_text *id, struct err *e)
{
	*id = bulk_hash_end(b->hash);
	return publish(b->path, id, e);
}

void new_blob_drop(struct new_blob *b)
{
	if (b->path) {
		unlink(b->path);
		fd_drop(&b->fd);
	}
	free(TAKE(b->path));
	bulk_hash_drop(&b->hash);
}

static int start_over(struct download *d, struct err *e)
{
	bulk_hash_end(d->hash);
	d->crew->done -= (int64_t)d->have;
	d->have = 0;
	return ftruncate(d->fd, 0) < 0 ? err_set(e, -errno, "write to the cache") : 0;
}

static int receive(void *ctx, uint64_t at, const void *data, size_t len, struct err *e)
{
	struct download *d = ctx;
	int r;

	/* The server may ignore the range. */
	if (at != d->have && start_over(d, e) < 0)
		return e->code;
	if (d->have + len > d->blob->size)
		return err_msg(e, -EBADMSG, "the registry sent more than the manifest's size for sha256:%s",
			       d->blob->id.hex);
	if ((r = fd_write_all(d->fd, data, len)) < 0)
		return err_set(e, r, "write to the cache");
	bulk_hash_add(d->hash, data, len);
	d->have += len;
	d->crew->done += (int64_t)len;
	return 0;
}

static int receive_rest(struct registry *from, struct download *d, struct err *e)
{
	AUTO_FREE char *path = xformat("blobs/sha256:%s", d->blob->id.hex);
	AUTO_FETCH struct fetch x = { .sink = receive, .ctx = d, .cancel = &d->crew->failed };
	uint64_t furthest = d->have;
	unsigned tries = 0;
	int r;

	do {
		if (d->have >= d->blob->size)
			return 0;
		x.from = d->have;
		r = registry_try(from, path, &x, e);
		/* A line that keeps breaking is worth our patience while it gets somewhere. */
		if (d->have > furthest + d->blob->size / 100)
			furthest = d->have, tries = 0;
	} while (fetch_again(&x, r, &tries));
	return r < 0 || x.status == 200 || x.status == 206 || x.status == 416 ? r
									      : registry_refusal(from, &x, e);
}

static int complete(struct registry *from, struct download *d, struct err *e)
{
	const int r = receive_rest(from, d, e);

	if (r < 0 || (d->have == d->blob->size && text_is(bulk_hash_end(d->hash).hex, d->blob->id.hex)))
		return r;
	return err_msg(e, -EBADMSG, "what the registry sent for sha256:%s does not match that digest",
		       d->blob->id.hex);
}

/* Waits for whoever has it, who may rename or remove it meanwhile. */
static int lock_part(const char *path, struct err *e)
{
	for (;;) {
		AUTO_FD int fd = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
		struct stat held, named;

		if (fd < 0 || TEMP_FAILURE_RETRY(flock(fd, LOCK_EX)) < 0 || fstat(fd, &held) < 0)
			return err_set(e, -errno, "lock %s", path);
		if (stat(path, &named) == 0 && named.st_ino == held.st_ino)
			return fd_take(&fd);
	}
}

int blob_download(struct registry *from, const struct blob *blob, struct crew *crew, struct err *e)
{
	AUTO_FREE char *part = cache_path(blob->id.hex, ".part");
	AUTO_HASH struct bulk_hash *hash = bulk_hash_new(e);
	AUTO_FD int fd = hash ? lock_part(part, e) : e->code;
	struct download d = { .blob = blob, .crew = crew, .hash = hash, .fd = fd };
	int64_t earlier;
	int r;

	if (fd < 0)
		return fd;
	if (blob_is_cached(&blob->id)) {
		unlink(part);
		crew->done += (int64_t)blob->size;
		return 0;
	}
	if ((earlier = bulk_hash_read(hash, fd)) < 0)
		return err_set(e, (int)earlier, "read %s", part);
	d.have = (uint64_t)earlier;
	crew->done += earlier;
	r = complete(from, &d, e);
	if (r == -EBADMSG && earlier)
		r = start_over(&d, e) < 0 ? e->code : complete(from, &d, e);
	if (r == -EBADMSG || (r < 0 && !d.have))
		unlink(part);
	return r < 0 ? r : publish(part, &blob->id, e);
}

static char *name_path(const char *name)
{
	return cache_path(digest_of(name, strlen(name)).hex, ".name");
}

bool blob_name_get(const char *name, struct digest_text *id)
{
	AUTO_FREE char *path = name_path(name);
	char text[80] = "sha256:";
	const size_t at = strlen(text);

	utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
	return readlink(path, text + at, sizeof(text) - at - 1) > 0 && oci_digest_parse(text, id) &&
	       blob_is_cached(id);
}

int blob_name_set(const char *name, const struct digest_text *id, struct err *e)
{
	AUTO_FREE char *path = name_path(name), *fresh = unique_path();

	return symlink(id->hex, fresh) < 0 || rename(fresh, path) < 0 ? err_set(e, -errno, "make %s", path)
								      : 0;
}

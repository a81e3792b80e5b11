#include "wire/files.h"

#include "base/fs.h"
#include "base/text.h"
#include "wire/records.h"

enum {
	FETCH_BATCH = 4096, /* paths in one request, which the guest holds in memory */
	SKIP_MAX = 1 << 20, /* an unwanted body that is longer than this is cancelled, not read */
	CANCEL_MAX = 256 << 20, /* what may still be on its way after a cancel */
	ERRNO_MAX = 4095,
};

struct files {
	struct records stream;
	bool body_unread;
	bool (*hides)(void *ctx, const char *path);
	void *hides_ctx;
};

struct files *files_new(int fd)
{
	struct files *f = xalloc(sizeof(*f));

	records_open(&f->stream, fd, FILES_SILENCE_MS);
	return f;
}

void files_free(struct files *f)
{
	if (!f)
		return;
	fd_drop(&f->stream.fd);
	records_close(&f->stream);
	free(f);
}

void files_count_waits(struct files *f, atomic_uint *waiters)
{
	f->stream.waiters = waiters;
}

/* 0 while the connection is sound. */
static int health(const struct files *f, struct err *e)
{
	int code = f->stream.broken;

	if (code == -ETIMEDOUT)
		return err_msg(e, code, "the sandbox's file service did not answer for %d seconds",
			       FILES_SILENCE_MS / 1000);
	if (code == -ETIME)
		return err_msg(e, code, "the sandbox's file service sent next to nothing for %d minutes",
			       FILES_SILENCE_MS / 60000 * RECORD_TIMEOUTS_BEHIND);
	if (code == -EBADMSG)
		return err_msg(e, code, "the sandbox's file service sent a malformed answer");
	if (code == -E2BIG)
		return err_msg(e, code, "the sandbox listed more than the limit of %d files, or %s of paths",
			       FILES_ENTRIES_MAX, text_size(FILES_NAMES_MAX).s);
	return code ? err_set(e, code, "lost the connection to the sandbox's file service") : 0;
}

static int give_up(struct files *f, int code, struct err *e)
{
	records_break(&f->stream, code);
	return health(f, e);
}

static int check_path(const char *path, struct err *e)
{
	return path_is_plain(path) ? 0 : err_msg(e, -EINVAL, "'%.200s' is not a plain relative path", path);
}

static int check_paths(const struct strv *paths, struct err *e)
{
	for (size_t i = 0; i < paths->n; i++)
		if (check_path(paths->v[i], e) < 0)
			return e->code;
	return 0;
}

static void send_words(struct files *f, enum record_type type, const char *root, char *const *words, size_t n)
{
	records_put_text(&f->stream, type, root);
	for (size_t i = 0; i < n; i++)
		records_put_text(&f->stream, RECORD_WORD, words[i]);
	records_put_text(&f->stream, RECORD_END, "");
}

struct seen {
	size_t records, names;
};

/* Returns 1 with the answer's next entry, or else the answer's verdict. */
static int next_entry(struct files *f, struct entry *out, struct seen *seen, struct err *e)
{
	struct record record;

	if (f->stream.out_len)
		records_flush(&f->stream);
	do {
		if (records_get(&f->stream, &record) < 0)
			return health(f, e);
		seen->names += strlen(record.entry.path);
		if (record.type != RECORD_VERDICT &&
		    (++seen->records > FILES_ENTRIES_MAX || seen->names > FILES_NAMES_MAX))
			return give_up(f, -E2BIG, e);
	} while (record.type == RECORD_BUSY);
	*out = record.entry;
	if (record.type == RECORD_ENTRY && path_is_plain(out->path))
		return 1;
	if (record.type != RECORD_VERDICT || out->size > ERRNO_MAX)
		return give_up(f, -EBADMSG, e);
	return out->size ? err_msg(e, -(int)out->size, "%s", out->path) : 0;
}

static int await_verdict(struct files *f, struct err *e)
{
	struct entry entry;
	struct seen seen = { 0 };
	int r = next_entry(f, &entry, &seen, e);

	return r > 0 ? give_up(f, -EBADMSG, e) : r;
}

/* Reads past what is left of a body. False if the budget ran out first. */
static bool skip_body(struct files *f, size_t *budget)
{
	const char *data;
	ssize_t n;

	while ((n = records_get_piece(&f->stream, &data)) > 0) {
		if ((size_t)n > *budget)
			return false;
		*budget -= (size_t)n;
	}
	return true;
}

/* Drops the rest of an answer, so that the next request finds the stream in step. */
static void cancel(struct files *f, bool bodies)
{
	size_t budget = CANCEL_MAX;
	struct seen seen = { 0 };
	struct entry entry = { 0 };
	struct err ignored;

	records_put_text(&f->stream, RECORD_CANCEL, "");
	records_flush(&f->stream);
	while (skip_body(f, &budget)) {
		if (next_entry(f, &entry, &seen, &ignored) <= 0)
			return;
		f->stream.in_body = bodies && entry_has_body(&entry);
	}
	records_break(&f->stream, -EBADMSG);
}

int files_store_begin(struct files *f, const char *root, struct err *e)
{
	records_put_text(&f->stream, RECORD_STORE, root);
	return health(f, e);
}

int files_store_begin_as(struct files *f, const char *root, struct files_owner owner, struct err *e)
{
	records_put(&f->stream, RECORD_STORE_AS,
		    &(struct entry){ .size = (uint64_t)owner.uid << 32 | owner.gid, .path = root });
	return health(f, e);
}

int files_store_finish(struct files *f, int result, struct err *e)
{
	struct err later;
	const int ended = files_store_end(f, result < 0 ? &later : e);

	return result < 0 ? result : ended;
}

int files_store_data(struct files *f, const struct entry *entry, const void *body, size_t len, struct err *e)
{
	if (check_path(entry->path, e) < 0)
		return e->code;
	records_put(&f->stream, RECORD_ENTRY, entry);
	if (entry_has_body(entry))
		records_put_body(&f->stream, body, len);
	return health(f, e);
}

int files_store_fd(struct files *f, const struct entry *entry, int fd, struct err *e)
{
	ssize_t n;

	if (!entry_has_body(entry) || !path_is_plain(entry->path))
		return files_store_data(f, entry, NULL, 0, e);
	records_put(&f->stream, RECORD_ENTRY, entry);
	do
		n = records_put_chunk(&f->stream, fd, UINT64_MAX);
	while (n > 0);
	if (records_end_body(&f->stream, n == 0) < 0)
		return health(f, e);
	return n < 0 ? err_set(e, (int)n, "read %s", entry->path) : 0;
}

int files_store_time(struct files *f, const char *path, int64_t mtime, struct err *e)
{
	if (check_path(path, e) < 0)
		return e->code;
	records_put(&f->stream, RECORD_TIME, &(struct entry){ .mtime = mtime, .path = path });
	return health(f, e);
}

int files_store_end(struct files *f, struct err *e)
{
	records_put_text(&f->stream, RECORD_END, "");
	return await_verdict(f, e);
}

int files_mark(struct files *f, const struct strv *paths, struct err *e)
{
	if (!paths)
		records_put_text(&f->stream, RECORD_MARK_ALL, "");
	else if (check_paths(paths, e) < 0)
		return e->code;
	else
		send_words(f, RECORD_MARK, "", paths->v, paths->n);
	return await_verdict(f, e);
}

static int read_listing(struct files *f, entry_fn *fn, void *ctx, struct err *e)
{
	struct entry entry;
	struct seen seen = { 0 };
	int r;

	while ((r = next_entry(f, &entry, &seen, e)) > 0) {
		r = fn(ctx, &entry, e);
		if (r < 0) {
			cancel(f, false);
			break;
		}
	}
	return r;
}

int files_all_changes(struct files *f, entry_fn *fn, void *ctx, struct err *e)
{
	records_put_text(&f->stream, RECORD_CHANGES, "");
	return read_listing(f, fn, ctx, e);
}

void files_hide(struct files *f, bool (*hides)(void *ctx, const char *path), void *ctx)
{
	f->hides = hides;
	f->hides_ctx = ctx;
}

bool files_hides(const struct files *f, const char *path)
{
	return f->hides && f->hides(f->hides_ctx, path);
}

struct sieve {
	const struct files *files;
	entry_fn *fn;
	void *ctx;
};

static int sift(void *ctx, const struct entry *entry, struct err *e)
{
	const struct sieve *s = ctx;

	return files_hides(s->files, entry->path) ? 0 : s->fn(s->ctx, entry, e);
}

int files_changes(struct files *f, entry_fn *fn, void *ctx, struct err *e)
{
	return files_all_changes(f, sift, &(struct sieve){ f, fn, ctx }, e);
}

int files_tree(struct files *f, const char *root, const struct strv *paths, entry_fn *fn, void *ctx,
	       struct err *e)
{
	if (check_paths(paths, e) < 0)
		return e->code;
	send_words(f, RECORD_TREE, root, paths->v, paths->n);
	return read_listing(f, fn, ctx, e);
}

int files_list(struct files *f, const char *root, const struct strv *globs, entry_fn *fn, void *ctx,
	       struct err *e)
{
	for (size_t i = 0; i < globs->n; i++)
		if (strlen(globs->v[i]) >= PATH_MAX)
			return err_msg(e, -ENAMETOOLONG, "a pattern is longer than the limit of %d bytes",
				       PATH_MAX - 1);
	send_words(f, RECORD_LIST, root, globs->v, globs->n);
	return read_listing(f, fn, ctx, e);
}

/* Handles the answer to one request. Returns how many of the paths it dealt with, at least one. */
static int read_batch(struct files *f, char *const *paths, int count, entry_fn *fn, void *ctx, struct err *e)
{
	struct entry entry = { 0 };
	struct seen seen = { 0 };
	int r;

	for (int i = 0; i < count; i++) {
		size_t budget = SKIP_MAX;

		r = next_entry(f, &entry, &seen, e);
		if (r < 0)
			return r;
		if (r == 0 || !text_is(entry.path, paths[i]) || entry.kind == ENTRY_FRESH_DIR)
			return give_up(f, -EBADMSG, e);
		entry.path = paths[i];
		f->body_unread = f->stream.in_body = entry_has_body(&entry);
		r = fn(ctx, &entry, e);
		f->body_unread = false;
		if (r < 0 || !skip_body(f, &budget)) {
			cancel(f, true);
			return r < 0 ? r : i + 1;
		}
	}
	r = await_verdict(f, e);
	return r < 0 ? r : count;
}

int files_fetch(struct files *f, const char *root, const struct strv *paths, entry_fn *fn, void *ctx,
		struct err *e)
{
	if (check_paths(paths, e) < 0)
		return e->code;
	for (size_t done = 0; done < paths->n;) {
		size_t count = min_size(paths->n - done, FETCH_BATCH);
		int r;

		send_words(f, RECORD_FETCH, root, paths->v + done, count);
		r = read_batch(f, paths->v + done, (int)count, fn, ctx, e);
		if (r < 0)
			return r;
		done += (size_t)r;
	}
	return health(f, e);
}

/* To out if there is one, else to fd. */
static int read_body(struct files *f, struct buf *out, int fd, uint64_t limit, uint64_t *size, struct err *e)
{
	const char *path = f->stream.text, *data;
	ssize_t n;

	*size = 0;
	if (!f->body_unread)
		return err_msg(e, -EINVAL, "%s has no content to read", path);
	f->body_unread = false;
	while ((n = records_get_piece(&f->stream, &data)) > 0) {
		int r = 0;

		if ((uint64_t)n > limit - *size)
			return err_msg(e, -EFBIG, "%s is larger than the limit of %s", path,
				       text_size(limit).s);
		if (out)
			buf_add(out, data, (size_t)n);
		else
			r = fd_write_all(fd, data, (size_t)n);
		if (r < 0)
			return err_set(e, r, "save %s", path);
		*size += (uint64_t)n;
	}
	return n == -ECANCELED ? err_msg(e, -EIO, "the sandbox could not read %s", path) : health(f, e);
}

int files_body_to_fd(struct files *f, int fd, uint64_t limit, uint64_t *size, struct err *e)
{
	uint64_t unwanted;

	return read_body(f, NULL, fd, limit, size ? size : &unwanted, e);
}

int files_body_to_buf(struct files *f, struct buf *out, size_t limit, struct err *e)
{
	uint64_t size;

	return read_body(f, out, -1, limit, &size, e);
}

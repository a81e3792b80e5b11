/* A template's manifest: a cache for this machine alone, so numbers are in its byte order. */
#include <inttypes.h>

#include "repo/mirror.h"

static const char magic[] = "wks mirror 1";

enum { SAVED_MAX = 1 << 30 };

char *snapshot_path(const char *dir, uint64_t snapshot)
{
	return xformat("%s/snapshot-%016" PRIx64, dir, snapshot);
}

int link_or_copy(const char *from, int dir, const char *name)
{
	AUTO_FD int in = -1;
	AUTO_FD int out = -1;
	struct stat st;
	int status;

	if (linkat(AT_FDCWD, from, dir, name, 0) == 0)
		return 0;
	in = open(from, O_RDONLY | O_CLOEXEC);
	if (in < 0 || fstat(in, &st) < 0)
		return -errno;
	out = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, st.st_mode & 0700);
	if (out < 0)
		return -errno;
	status = fd_copy(in, out);
	if (status < 0)
		unlinkat(dir, name, 0);
	return status;
}

static void put_number(struct buf *out, uint64_t number)
{
	buf_add(out, &number, sizeof(number));
}

static void put_text(struct buf *out, const char *text)
{
	buf_add(out, text, strlen(text) + 1);
}

static void put_oids(struct buf *out, const struct oids *ids)
{
	put_number(out, ids->n);
	for (size_t i = 0; i < ids->n; i++)
		buf_add(out, &ids->v[i], sizeof(ids->v[i]));
}

static void put_manifest(struct buf *out, const struct manifest *list)
{
	put_number(out, list->n);
	for (size_t i = 0; i < list->n; i++) {
		const struct item *item = &list->v[i];
		const uint32_t numbers[] = { item->kind, item->mode, item->doubtful };

		put_text(out, item->path);
		buf_add(out, numbers, sizeof(numbers));
		buf_add(out, &item->seen, sizeof(item->seen));
		buf_add(out, &item->id, sizeof(item->id));
		put_number(out, item->snapshot);
	}
}

int mirror_save(const struct mirror *m, const char *dir, struct err *e)
{
	AUTO_FREE char *file = xformat("%s/manifest", dir);
	AUTO_BUF struct buf out = { 0 };
	const struct workspace *w = &m->held;

	if (dir_make(AT_FDCWD, dir, 0700, e) < 0)
		return e->code;
	put_text(&out, magic);
	put_number(&out, w->count);
	for (size_t i = 0; i < w->count; i++) {
		const struct history *h = &w->clones[i]->history;

		put_text(&out, w->clones[i]->prefix);
		buf_add(&out, &h->shallow, sizeof(h->shallow));
		put_oids(&out, &h->tips);
		put_oids(&out, &h->blobs);
		put_number(&out, h->packs.n);
		for (size_t j = 0; j < h->packs.n; j++)
			put_text(&out, h->packs.v[j]);
	}
	put_manifest(&out, &w->files);
	put_manifest(&out, &w->git_files);
	for (size_t i = 0; i < w->files.n; i++)
		if (w->files.v[i].snapshot) {
			AUTO_FREE char *from = snapshot_path(m->scratch, w->files.v[i].snapshot);
			AUTO_FREE char *to = snapshot_path(dir, w->files.v[i].snapshot);

			/* A sync that misses a snapshot takes it again. */
			link_or_copy(from, AT_FDCWD, to);
		}
	return file_replace(AT_FDCWD, file, out.data, out.len, 0600, e);
}

struct reader {
	const char *at;
	size_t left;
	bool bad; /* from then on, all reads give zeros */
};

static void take(struct reader *r, void *out, size_t len)
{
	r->bad |= len > r->left;
	if (r->bad) {
		memset(out, 0, len);
		return;
	}
	memcpy(out, r->at, len);
	r->at += len;
	r->left -= len;
}

static uint64_t take_number(struct reader *r)
{
	uint64_t number;

	take(r, &number, sizeof(number));
	return number;
}

static const char *take_text(struct reader *r)
{
	const char *text = r->at;
	size_t len = strnlen(text, r->left);

	r->bad |= len == r->left;
	if (r->bad)
		return "";
	r->at += len + 1;
	r->left -= len + 1;
	return text;
}

static void take_oids(struct reader *r, struct oids *out)
{
	for (uint64_t n = take_number(r); n && !r->bad; n--) {
		struct oid id;

		take(r, &id, sizeof(id));
		oids_add(out, &id);
	}
}

static void take_manifest(struct reader *r, struct manifest *out)
{
	for (uint64_t n = take_number(r); n && !r->bad; n--) {
		struct item item = { .path = xstrdup(take_text(r)) };
		uint32_t numbers[3];

		take(r, numbers, sizeof(numbers));
		take(r, &item.seen, sizeof(item.seen));
		take(r, &item.id, sizeof(item.id));
		item.snapshot = take_number(r);
		r->bad |= numbers[0] > ITEM_GIT_DIR || !path_is_plain(item.path);
		item.kind = r->bad ? ITEM_DROPPED : (enum item_kind)numbers[0];
		item.mode = numbers[1];
		item.doubtful = numbers[2];
		manifest_add(out, &item);
	}
}

bool workspace_parse(const void *data, size_t len, struct workspace *out)
{
	struct reader r = { data, len, false };

	if (!text_is(take_text(&r), magic))
		return false;
	for (uint64_t n = take_number(&r); n && !r.bad; n--) {
		struct history *h = &workspace_add(out, take_text(&r))->history;

		take(&r, &h->shallow, sizeof(h->shallow));
		take_oids(&r, &h->tips);
		take_oids(&r, &h->blobs);
		for (uint64_t packs = take_number(&r); packs && !r.bad; packs--)
			strv_add(&h->packs, take_text(&r));
	}
	take_manifest(&r, &out->files);
	take_manifest(&r, &out->git_files);
	return !r.bad && !r.left;
}

int mirror_load(struct mirror *m, struct err *e)
{
	AUTO_FREE char *file = xformat("%s/manifest", m->saved);
	AUTO_BUF struct buf data = { 0 };

	if (file_read(AT_FDCWD, file, SAVED_MAX, &data, e) < 0)
		return e->code;
	if (!workspace_parse(buf_str(&data), data.len, &m->held))
		return err_msg(e, -EBADMSG,
			       "%s is damaged; delete that template's folder to have it built again", file);
	return 0;
}

#include "run/cache_index.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/fs.h"

enum { INDEX_MAX = 1 << 30 };
static const uint64_t MAGIC = 0x31656863736b77; /* "wksche1" */

/* Numbers are in the host's order. The file is a head, then a row and its path for each item. */
struct head {
	uint64_t magic, generation, entries, sources;
};

struct row {
	int64_t mtime;
	uint64_t size, body, version;
	uint16_t mode, path_len;
	uint8_t kind, unused[2];
	struct oid id;
};

struct cache_item *cache_list_add(struct cache_list *l, const struct cache_item *item, const char *path)
{
	if (l->n == l->cap) {
		l->cap = l->cap * 2 + 64;
		l->v = xresize(l->v, l->cap, sizeof(*l->v));
	}
	l->v[l->n] = *item;
	l->v[l->n].path = xstrdup(path);
	return &l->v[l->n++];
}

static int by_path(const void *a, const void *b)
{
	return strcmp(((const struct cache_item *)a)->path, ((const struct cache_item *)b)->path);
}

void cache_list_sort(struct cache_list *l)
{
	size_t kept = 1;

	if (l->n < 2)
		return;
	qsort(l->v, l->n, sizeof(*l->v), by_path);
	for (size_t i = 1; i < l->n; i++)
		if (by_path(&l->v[kept - 1], &l->v[i]) != 0)
			l->v[kept++] = l->v[i];
		else
			free(l->v[i].path);
	l->n = kept;
}

struct cache_item *cache_list_find(const struct cache_list *l, const char *path)
{
	const struct cache_item key = { .path = (char *)path };

	return l->n ? bsearch(&key, l->v, l->n, sizeof(key), by_path) : NULL;
}

void cache_list_free(struct cache_list *l)
{
	for (size_t i = 0; i < l->n; i++)
		free(l->v[i].path);
	free(l->v);
	*l = (struct cache_list){ 0 };
}

static void format_list(const struct cache_list *l, struct buf *out)
{
	for (size_t i = 0; i < l->n; i++) {
		const struct cache_item *item = &l->v[i];
		const struct row row = { .mtime = item->mtime,
					 .size = item->size,
					 .body = item->body,
					 .version = item->version,
					 .mode = (uint16_t)item->mode,
					 .path_len = (uint16_t)strlen(item->path),
					 .kind = (uint8_t)item->kind,
					 .id = item->id };

		buf_add(out, &row, sizeof(row));
		buf_add(out, item->path, row.path_len);
	}
}

void cache_index_format(const struct cache_index *x, struct buf *out)
{
	const struct head head = { MAGIC, x->generation, x->entries.n, x->sources.n };

	_Static_assert(sizeof(struct row) == 72, "a row has no padding");
	buf_add(out, &head, sizeof(head));
	format_list(&x->entries, out);
	format_list(&x->sources, out);
}

static bool take(const char **at, size_t *left, void *out, size_t len)
{
	if (len > *left)
		return false;
	memcpy(out, *at, len);
	*at += len;
	*left -= len;
	return true;
}

static bool parse_list(const char **at, size_t *left, uint64_t count, struct cache_list *out)
{
	for (; count; count--) {
		char path[PATH_MAX];
		struct row row;

		if (!take(at, left, &row, sizeof(row)) || row.path_len >= sizeof(path) ||
		    !take(at, left, path, row.path_len))
			return false;
		path[row.path_len] = '\0';
		if (strlen(path) != row.path_len || !path_is_plain(path) || row.kind > ENTRY_DIR ||
		    row.id.len > OID_SHA256 || (out->n && strcmp(out->v[out->n - 1].path, path) >= 0))
			return false;
		cache_list_add(out,
			       &(struct cache_item){ .mtime = row.mtime,
						     .kind = row.kind,
						     .mode = row.mode & 0777U,
						     .size = row.size,
						     .body = row.body,
						     .version = row.version,
						     .id = row.id },
			       path);
	}
	return true;
}

bool cache_index_parse(const void *data, size_t len, struct cache_index *out)
{
	const char *at = data;
	struct head head;

	*out = (struct cache_index){ 0 };
	if (take(&at, &len, &head, sizeof(head)) && head.magic == MAGIC &&
	    parse_list(&at, &len, head.entries, &out->entries) &&
	    parse_list(&at, &len, head.sources, &out->sources) && !len) {
		out->generation = head.generation;
		return true;
	}
	cache_index_free(out);
	return false;
}

void cache_index_read(int dir, struct cache_index *out)
{
	AUTO_BUF struct buf data = { 0 };
	struct err ignored;

	*out = (struct cache_index){ 0 };
	if (file_read(dir, "index", INDEX_MAX, &data, &ignored) == 0)
		cache_index_parse(data.data, data.len, out);
}

uint64_t cache_index_generation(int dir)
{
	AUTO_FD int fd = openat(dir, "index", O_RDONLY | O_CLOEXEC);
	struct head head;

	return fd >= 0 && fd_read_exact(fd, &head, sizeof(head)) == 0 ? head.generation : 0;
}

void cache_index_free(struct cache_index *x)
{
	cache_list_free(&x->entries);
	cache_list_free(&x->sources);
	x->generation = 0;
}

struct body_path cache_body_path(uint64_t body)
{
	struct body_path out;

	snprintf(out.s, sizeof(out.s), "data/%016" PRIx64, body);
	return out;
}

#include "repo/index.h"

#include <endian.h>
#include <limits.h>

#include "base/text.h"

enum {
	FLAG_NAME = 0xfff,
	FLAG_STAGE_SHIFT = 12,
	FLAG_EXTENDED = 0x4000,
	FLAG_ASSUME = 0x8000,
	MORE_INTENT = 0x2000,
	MORE_SKIP = 0x4000,
	HEADER_SIZE = 12,
	STATUS_SIZE = 40,
	MTIME_AT = 8,
	MODE_AT = 24,
	SIZE_AT = 36,
	PATH_BYTES_MAX = 1 << 29, /* version 4 can spell long paths in few bytes */
};

static void reserve(struct index *x, size_t count)
{
	if (count > x->cap)
		x->v = xresize(x->v, x->cap = count, sizeof(*x->v));
}

void index_add(struct index *x, const struct index_entry *entry)
{
	if (x->n == x->cap)
		reserve(x, x->cap * 2 + 64);
	x->v[x->n] = *entry;
	x->v[x->n++].path = xstrdup(entry->path);
}

static int compare_path(const void *path, const void *entry)
{
	return strcmp(path, ((const struct index_entry *)entry)->path);
}

const struct index_entry *index_find(const struct index *x, const char *path)
{
	return x->n ? bsearch(path, x->v, x->n, sizeof(*x->v), compare_path) : NULL;
}

size_t index_first_from(const struct index *x, const char *path)
{
	size_t low = 0, high = x->n;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (strcmp(x->v[middle].path, path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

void index_free(struct index *x)
{
	for (size_t i = 0; i < x->n; i++)
		free(x->v[i].path);
	free(x->v);
	*x = (struct index){ 0 };
}

static void set_flags(struct index_entry *entry, uint32_t flags, uint32_t more)
{
	entry->stage = flags >> FLAG_STAGE_SHIFT & 3;
	entry->assume_unchanged = flags & FLAG_ASSUME;
	entry->skip_worktree = more & MORE_SKIP;
	entry->intent_to_add = more & MORE_INTENT;
}

/* Steps over `label` and the number after it. */
static bool take_number(char **at, const char *label, int base, uint32_t *out)
{
	char *digits = (char *)text_after(*at, label);

	if (!digits)
		return false;
	*out = (uint32_t)strtoull(digits, at, base);
	return *at != digits;
}

bool index_parse_listing(const struct buf *listing, struct index *out)
{
	static const char *const labels[] = { "  ctime: ", ":",         "\n  mtime: ",
					      ":",         "\n  dev: ", "\tino: ",
					      "\n  uid: ", "\tgid: ",   "\n  size: " };

	for (char *at = listing->data, *end = at ? at + listing->len : at; at != end; at++) {
		struct index_entry entry = { 0 };
		uint32_t n[COUNT(labels)], flags;
		size_t len;

		if (!take_number(&at, "", 8, &entry.mode) || *at++ != ' ')
			return false;
		len = strcspn(at, " ");
		if (!oid_parse(at, len, &entry.id))
			return false;
		at += len;
		if (!take_number(&at, " ", 10, &entry.stage) || *at++ != '\t')
			return false;
		entry.path = at;
		at += strlen(at);
		if (at++ == end)
			return false;
		for (size_t i = 0; i < COUNT(labels); i++)
			if (!take_number(&at, labels[i], 10, &n[i]))
				return false;
		if (!take_number(&at, "\tflags: ", 16, &flags) || *at != '\n')
			return false;
		set_flags(&entry, flags, flags >> 16);
		entry.ctime = (struct timespec){ n[0], n[1] };
		entry.mtime = (struct timespec){ n[2], n[3] };
		entry.inode = n[5];
		entry.size = n[8];
		index_add(out, &entry);
	}
	return true;
}

static uint32_t number_at(const uint8_t *p, size_t width)
{
	uint32_t value = 0;

	memcpy((char *)&value + sizeof(value) - width, p, width);
	return be32toh(value);
}

/* Version 4 starts a path with the number of bytes to drop from the end of the one before. */
static bool shorten(const uint8_t *p, size_t len, size_t *at, struct buf *path)
{
	size_t drop = 0;

	for (;; drop++) {
		if (*at == len || drop > PATH_MAX)
			return false;
		drop = drop << 7 | (p[*at] & 127);
		if (!(p[(*at)++] & 128))
			break;
	}
	if (drop > path->len)
		return false;
	buf_cut(path, path->len - drop);
	return true;
}

bool index_parse(const void *data, size_t len, size_t id_len, struct index *out)
{
	AUTO_BUF struct buf path = { 0 };
	const uint8_t *p = data;
	size_t at = HEADER_SIZE, path_bytes = 0;
	uint32_t version;

	if (len < HEADER_SIZE || memcmp(p, "DIRC", 4) != 0)
		return false;
	version = number_at(p + 4, 4);
	if (version < 2 || version > 4)
		return false;
	reserve(out, out->n + min_size(number_at(p + 8, 4), len / (STATUS_SIZE + id_len)));
	for (uint32_t left = number_at(p + 8, 4); left; left--) {
		struct index_entry entry = { .id.len = (uint8_t)id_len };
		size_t start = at, name_len;
		uint32_t flags;

		if (at > len || len - at < STATUS_SIZE + id_len + 4)
			return false;
		entry.mode = number_at(p + at + MODE_AT, 4);
		entry.size = number_at(p + at + SIZE_AT, 4);
		memcpy(entry.id.bytes, p + at + STATUS_SIZE, id_len);
		at += STATUS_SIZE + id_len;
		flags = number_at(p + at, 2);
		set_flags(&entry, flags, flags & FLAG_EXTENDED ? number_at(p + at + 2, 2) : 0);
		at += flags & FLAG_EXTENDED ? 4 : 2;
		if (version == 4 && !shorten(p, len, &at, &path))
			return false;
		name_len = strnlen((const char *)p + at, len - at);
		path_bytes += path.len + name_len;
		if (name_len == len - at || path.len + name_len >= PATH_MAX || path_bytes > PATH_BYTES_MAX)
			return false;
		if (version == 4)
			buf_add(&path, p + at, name_len);
		entry.path = (char *)(version == 4 ? buf_str(&path) : (const char *)p + at);
		at += name_len;
		at += version < 4 ? 8 - (at - start) % 8 : 1;
		if (out->n && strcmp(out->v[out->n - 1].path, entry.path) > 0)
			return false;
		index_add(out, &entry);
	}
	return true;
}

static void put_number(char *at, uint32_t value, size_t width)
{
	value = htobe32(value);
	memcpy(at, (char *)&value + sizeof(value) - width, width);
}

static uint32_t more_flags(const struct index_entry *entry)
{
	return (entry->skip_worktree ? MORE_SKIP : 0U) | (entry->intent_to_add ? MORE_INTENT : 0U);
}

static void put_entry(struct buf *out, const struct index_entry *entry, size_t id_len)
{
	const uint32_t more = more_flags(entry);
	const size_t len = strlen(entry->path), flags_at = STATUS_SIZE + id_len;
	const size_t name_at = flags_at + (more ? 4 : 2), size = (name_at + len) / 8 * 8 + 8;
	char *at = memset(buf_room(out, size), 0, size);

	put_number(at + MTIME_AT, (uint32_t)entry->mtime.tv_sec, 4);
	put_number(at + MTIME_AT + 4, (uint32_t)entry->mtime.tv_nsec, 4);
	put_number(at + MODE_AT, entry->mode, 4);
	put_number(at + SIZE_AT, entry->size, 4);
	memcpy(at + STATUS_SIZE, entry->id.bytes, id_len);
	put_number(at + flags_at,
		   (uint32_t)min_size(len, FLAG_NAME) | entry->stage << FLAG_STAGE_SHIFT |
			   (more ? FLAG_EXTENDED : 0U) | (entry->assume_unchanged ? FLAG_ASSUME : 0U),
		   2);
	if (more)
		put_number(at + flags_at + 2, more, 2);
	memcpy(at + name_at, entry->path, len + 1);
	buf_grew(out, size);
}

void index_write(const struct index *x, size_t id_len, struct buf *out)
{
	size_t start = out->len, most = HEADER_SIZE + id_len;
	char header[HEADER_SIZE] = "DIRC";
	uint32_t version = 2;
	struct oid_hash hash;
	struct oid sum;

	for (size_t i = 0; i < x->n; i++) {
		most += STATUS_SIZE + id_len + 4 + strlen(x->v[i].path) + 8;
		if (more_flags(&x->v[i]))
			version = 3;
	}
	*buf_room(out, most) = '\0';
	put_number(header + 4, version, 4);
	put_number(header + 8, (uint32_t)x->n, 4);
	buf_add(out, header, sizeof(header));
	for (size_t i = 0; i < x->n; i++)
		put_entry(out, &x->v[i], id_len);
	oid_hash_start(&hash, id_len);
	oid_hash_add(&hash, out->data + start, out->len - start);
	sum = oid_hash_end(&hash);
	buf_add(out, sum.bytes, id_len);
}

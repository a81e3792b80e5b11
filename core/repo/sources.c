#include "repo/sources.h"

#include <inttypes.h>

#include "repo/mirror.h"

static bool is_file(const struct item *item)
{
	return item && (item->kind == ITEM_CLEAN || item->kind == ITEM_DIRTY || item->kind == ITEM_EXTRA);
}

size_t sources_count(const struct mirror *m)
{
	return m->held.files.n;
}

bool sources_get(const struct mirror *m, size_t index, struct source *out)
{
	const struct item *item = &m->held.files.v[index];
	const uint64_t parts[] = { (uint64_t)item->seen.mtime, (uint64_t)item->seen.ctime, item->seen.size,
				   item->seen.inode };
	uint64_t version = 0;

	for (size_t i = 0; i < COUNT(parts); i++) {
		version = (version ^ parts[i]) * 0x9e3779b97f4a7c15;
		version ^= version >> 32;
	}
	*out = (struct source){ item->path, item->seen.mtime, item->doubtful ? 0 : version, item->unsent };
	return is_file(item);
}

static void start_blob(const struct mirror *m, struct oid_hash *hash, uint64_t size)
{
	AUTO_FREE char *head = xformat("blob %" PRIu64, size);

	oid_hash_start(hash, m->held.clones[0]->id_len);
	oid_hash_add(hash, head, strlen(head) + 1);
}

struct oid sources_id_of(const struct mirror *m, const void *data, size_t len)
{
	struct oid_hash hash;

	start_blob(m, &hash, len);
	oid_hash_add(&hash, data, len);
	return oid_hash_end(&hash);
}

static struct oid hash_file(const struct mirror *m, const struct item *item)
{
	AUTO_FREE char *path = item->snapshot ? snapshot_path(m->scratch, item->snapshot)
					      : xformat("%s/%s", m->root, item->path);
	AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	const struct oid unknown = { 0 };
	struct signature after;
	struct oid_hash hash;
	char block[65536];
	struct stat st;
	ssize_t n;

	if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))
		return unknown;
	start_blob(m, &hash, (uint64_t)st.st_size);
	while ((n = fd_read_some(fd, block, sizeof(block))) > 0)
		oid_hash_add(&hash, block, (size_t)n);
	if (n < 0 || fstat(fd, &st) < 0)
		return unknown;
	after = signature_of(&st);
	return item->snapshot || signature_same(&after, &item->seen) ? oid_hash_end(&hash) : unknown;
}

struct oid sources_id(const struct mirror *m, size_t index)
{
	const struct item *item = &m->held.files.v[index];

	if (item->kind == ITEM_CLEAN)
		return item->id;
	return item->body ? sources_id_of(m, item->body, strlen(item->body)) : hash_file(m, item);
}

static bool has_beneath(const struct manifest *list, const char *path)
{
	size_t first, end;

	manifest_beneath(list, path, &first, &end);
	return first < end;
}

static bool is_in_git(const struct mirror *m, const char *path)
{
	for (size_t i = 0; i < m->held.count; i++) {
		const char *rest = text_after(path, m->held.clones[i]->prefix);

		if (rest && (text_is(rest, ".git") || text_after(rest, ".git/")))
			return true;
	}
	return false;
}

bool sources_reach(const struct mirror *m, const char *path)
{
	return manifest_find(&m->held.files, path) || has_beneath(&m->held.files, path) || is_in_git(m, path);
}

bool sources_clash(const struct mirror *m, const char *path, bool is_folder)
{
	AUTO_FREE char *part = xstrdup(path);

	if (is_folder ? is_in_git(m, path) : sources_reach(m, path))
		return true;
	for (char *end = part + strlen(part); end; end = strrchr(part, '/')) {
		*end = '\0';
		if (is_file(manifest_find(&m->held.files, part)))
			return true;
	}
	return false;
}

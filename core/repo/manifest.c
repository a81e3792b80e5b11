#include "repo/manifest.h"

#include "base/clock.h"

struct signature signature_of(const struct stat *st)
{
	return (struct signature){ timespec_ns(st->st_mtim), timespec_ns(st->st_ctim), (uint64_t)st->st_size,
				   st->st_ino, st->st_mode };
}

bool signature_same(const struct signature *a, const struct signature *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

void manifest_add(struct manifest *m, const struct item *item)
{
	if (m->n == m->cap)
		m->v = xresize(m->v, m->cap = m->cap * 2 + 64, sizeof(*m->v));
	m->v[m->n++] = *item;
}

static int compare(const void *a, const void *b)
{
	return strcmp(((const struct item *)a)->path, ((const struct item *)b)->path);
}

void manifest_sort(struct manifest *m)
{
	if (m->n)
		qsort(m->v, m->n, sizeof(*m->v), compare);
}

static size_t first_from(const struct manifest *m, const char *path)
{
	size_t low = 0, high = m->n;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (strcmp(m->v[middle].path, path) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct item *manifest_find(const struct manifest *m, const char *path)
{
	size_t at = first_from(m, path);

	return at < m->n && strcmp(m->v[at].path, path) == 0 ? &m->v[at] : NULL;
}

void manifest_merge(struct manifest *m, struct manifest *from)
{
	size_t added = 0, end = m->n;

	for (size_t i = 0; i < from->n; i++) {
		struct item *old = manifest_find(m, from->v[i].path);

		if (!old) {
			from->v[added++] = from->v[i];
			continue;
		}
		free(old->path);
		free(old->body);
		*old = from->v[i];
	}
	for (size_t i = 0; i < added; i++)
		manifest_add(m, &from->v[i]);
	for (; added; added--) {
		const struct item *item = &from->v[added - 1];
		size_t at = first_from(&(struct manifest){ .v = m->v, .n = end }, item->path);

		memmove(&m->v[at + added], &m->v[at], (end - at) * sizeof(*item));
		m->v[at + added - 1] = *item;
		end = at;
	}
	from->n = 0;
	manifest_free(from);
}

void manifest_beneath(const struct manifest *m, const char *dir, size_t *first, size_t *end)
{
	AUTO_FREE char *bound = xformat("%s/", dir);

	*first = first_from(m, bound);
	bound[strlen(dir)] = '/' + 1;
	*end = first_from(m, bound);
}

void manifest_free(struct manifest *m)
{
	for (size_t i = 0; i < m->n; i++) {
		free(m->v[i].path);
		free(m->v[i].body);
	}
	free(m->v);
	*m = (struct manifest){ 0 };
}

#include <errno.h>

#include "base/text.h"
#include "recipe/features.h"

/* A Feature that was renamed still answers to its earlier ids. */
static bool is_called(const struct feature *f, const char *name)
{
	const size_t folder = (size_t)(strrchr(f->name, '/') ? strrchr(f->name, '/') + 1 - f->name : 0);
	AUTO_STRV struct strv earlier = { 0 };

	json_get_list(f->json, "legacyIds", &earlier);
	return text_is(f->name, name) ||
	       (strncmp(f->name, name, folder) == 0 && strv_has(&earlier, name + folder));
}

static size_t priority(const struct feature *f, const struct strv *first)
{
	for (size_t i = 0; i < first->n; i++)
		if (is_called(f, first->v[i]))
			return first->n - i;
	return 0;
}

static uint64_t predecessors(const struct features *all, size_t at, const struct strv *after)
{
	uint64_t bits = all->v[at].depends;

	for (size_t i = 0; i < all->n; i++)
		for (size_t k = 0; k < after->n && !text_is(all->v[i].name, all->v[at].name); k++)
			bits |= (uint64_t)is_called(&all->v[i], after->v[k]) << i;
	return bits;
}

static int by_name(const void *left, const void *right, void *ctx)
{
	const struct features *all = ctx;
	const struct feature *a = &all->v[*(const size_t *)left], *b = &all->v[*(const size_t *)right];
	AUTO_FREE char *options_a = strv_join(&a->options, "\n"), *options_b = strv_join(&b->options, "\n");
	int r = strcmp(a->name, b->name);

	r = r ? r : strverscmp(a->id, b->id);
	r = r ? r : strcmp(options_a, options_b);
	return r ? r : strcmp(a->digest.hex, b->digest.hex);
}

static int refuse_cycle(const struct features *all, uint64_t placed, struct err *e)
{
	AUTO_STRV struct strv ids = { 0 };
	AUTO_FREE char *list = NULL;

	for (size_t i = 0; i < all->n; i++)
		if (!(placed >> i & 1))
			strv_add(&ids, all->v[i].id);
	list = strv_join(&ids, ", ");
	return err_msg(e, -ELOOP, "a cycle in dependsOn or installsAfter leaves no order for the Features %s",
		       list);
}

/* Each round takes those that wait for nothing and have the highest priority among such. */
int features_order(struct features *all, const struct strv *after, const struct strv *first, struct err *e)
{
	uint64_t waits[FEATURES_MAX] = { 0 }, placed = 0;
	size_t ranks[FEATURES_MAX] = { 0 };

	for (size_t i = 0; i < all->n; i++) {
		waits[i] = predecessors(all, i, &after[i]);
		ranks[i] = priority(&all->v[i], first);
	}
	for (size_t done = 0; done < all->n;) {
		size_t *round = all->order + done, count = 0, best = 0;

		for (size_t i = 0; i < all->n; i++) {
			if ((placed >> i & 1) || (waits[i] & ~placed) || ranks[i] < best)
				continue;
			count = ranks[i] > best ? 0 : count;
			best = ranks[i];
			round[count++] = i;
		}
		if (!count)
			return refuse_cycle(all, placed, e);
		qsort_r(round, count, sizeof(*round), by_name, all);
		for (size_t i = 0; i < count; i++)
			placed |= 1ULL << round[i];
		done += count;
	}
	return 0;
}

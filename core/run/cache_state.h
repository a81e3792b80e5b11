/* cache_state.h: shared by cache.c, cache_bring.c and cache_save.c alone. */
#pragma once

#include "base/fs.h"
#include "base/text.h"
#include "repo/sources.h"
#include "run/cache.h"
#include "run/cache_index.h"

enum area { AREA_REPO, AREA_HOME, AREAS };

struct cache {
	const struct plan *plan;
	char *path;
	int dir, watch, pending;
	struct cache_index saved; /* as last read */
	/* What the sandbox holds, once `known`. */
	bool known;
	struct cache_list entries, sources;
};

static inline enum area area_of(const char *path)
{
	return text_after(path, "~/") ? AREA_HOME : AREA_REPO;
}

/* From the root of its area. */
static inline const char *area_path(const char *path)
{
	return area_of(path) == AREA_HOME ? path + 2 : path;
}

const char *area_root(const struct site *site, enum area area);
/* Opens c->dir anew, since `wks gc` may have removed it. */
int cache_open(struct cache *c, struct err *e);
/* Returns a descriptor that holds the lock, or -ETIMEDOUT if somebody else keeps it for minutes. */
int cache_lock(const struct cache *c, const char *name, int operation, struct err *e);
/* Whether an entry is the cache's to carry: within its folders, and in the way of nothing that the repo has.
 */
bool cache_carries(const struct cache *c, const struct site *site, const struct cache_item *item);
/* Those entries, as the sandbox has them now. */
int cache_survey(const struct cache *c, struct site *site, struct cache_list *out, struct err *e);

static inline bool same_entry(const struct cache_item *a, const struct cache_item *b)
{
	return a && b && a->kind == b->kind && a->mode == b->mode && a->mtime == b->mtime &&
	       a->size == b->size;
}

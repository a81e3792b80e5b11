#include <errno.h>

#include "run/cache.h"

struct cache *cache_new(const struct plan *plan, const char *template)
{
	(void)plan;
	(void)template;
	return NULL;
}

void cache_free(struct cache *c)
{
	(void)c;
}

int cache_bring(struct cache *c, struct site *site, struct err *e)
{
	(void)c;
	(void)site;
	(void)e;
	return 0;
}

int cache_watch_fd(const struct cache *c)
{
	(void)c;
	return -1;
}

void cache_reserve(struct cache *c)
{
	(void)c;
}

int cache_save(struct cache *c, struct site *site, struct err *e)
{
	(void)c;
	(void)site;
	(void)e;
	return 0;
}

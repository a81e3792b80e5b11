/* cache.h: the folders named in the setting `cache`, which carry over from a repo's last run. */
#pragma once

#include "run/site.h"

struct cache;
/* NULL, which every function here takes, if the setting is empty. `template` tells apart what was built with
 * other tools. plan must outlive it. */
struct cache *cache_new(const struct plan *plan, const char *template);
void cache_free(struct cache *c);
/* Whether a command is an agent, whose work is not to reach later runs unseen. */
bool cache_is_read_only(const struct strv *argv);

/* After each sync, before the command: brings in the cached folders, and gives the files that have changed
 * since they were saved, and no others, newer times than theirs. Waits for a save that is under way. When
 * nothing is new it costs a few system calls. */
int cache_bring(struct cache *c, struct site *site, struct err *e);
/* Readable when another run has saved, so that a warm sandbox can bring that in early; or -1. */
int cache_watch_fd(const struct cache *c);

/* Before the client hears that the run is done, so that the user's next run waits for cache_save(). Quick. */
void cache_reserve(struct cache *c);
int cache_save(struct cache *c, struct site *site, struct err *e);

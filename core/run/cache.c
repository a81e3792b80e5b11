#include <sys/file.h>
#include <sys/inotify.h>

#include "agent/profile.h"
#include "base/clock.h"
#include "base/paths.h"
#include "run/cache_state.h"
#include "run/inputs.h"

enum { ENTRIES_MAX = 1000000, LOCK_WAIT_MS = 120000, LOCK_QUIET_MS = 500, LOCK_RETRY_US = 1000 };

struct cache *cache_new(const struct plan *plan, const char *template)
{
	const struct settings *settings = plan->settings;
	AUTO_FREE char *name = NULL;
	struct digest d;
	struct cache *c;

	if (!settings->cache.n)
		return NULL;
	digest_start(&d);
	digest_text(&d, plan->root);
	/* Without a set-up the tools are the image's, and the cache outlives a template. */
	digest_text(&d,
		    has_setup(plan) || settings->tools.n ? path_base(template) : plan->baked.image.id.hex);
	for (size_t i = 0; i < settings->cache.n; i++)
		digest_text(&d, settings->cache.v[i]);
	name = xformat("folders/%.24s", digest_end(&d).hex);
	c = xalloc(sizeof(*c));
	*c = (struct cache){
		.plan = plan,
		.path = place_path(PLACE_CACHE, name),
		.dir = -1,
		.watch = plan->watch ? inotify_init1(IN_NONBLOCK | IN_CLOEXEC) : -1,
		.pending = -1,
	};
	return c;
}

void cache_free(struct cache *c)
{
	if (!c)
		return;
	fd_drop(&c->pending);
	fd_drop(&c->dir);
	fd_drop(&c->watch);
	cache_index_free(&c->saved);
	cache_list_free(&c->entries);
	cache_list_free(&c->sources);
	free(c->path);
	free(c);
}

bool cache_is_read_only(const struct strv *argv)
{
	/* Any word counts, as in `npx claude` or `sh -c 'claude -p ...'`. A false match only leaves the cache
	 * as it was. */
	for (size_t i = 0; i < argv->n; i++) {
		AUTO_STRV struct strv words = { 0 };

		strv_split(&words, argv->v[i], strlen(argv->v[i]), ' ');
		for (size_t w = 0; w < words.n; w++) {
			const char *name = path_base(words.v[w]);

			if (profile_exists(name))
				return true;
		}
	}
	return false;
}

int cache_watch_fd(const struct cache *c)
{
	return c ? c->watch : -1;
}

const char *area_root(const struct site *site, enum area area)
{
	return area == AREA_HOME ? site->session.home : site->sandbox->spec.workspace;
}

int cache_open(struct cache *c, struct err *e)
{
	char events[4096];

	while (c->watch >= 0 && read(c->watch, events, sizeof(events)) > 0)
		continue;
	fd_drop(&c->dir);
	c->dir = dir_open(AT_FDCWD, c->path, e);
	if (c->dir == -ENOENT)
		c->dir = dir_make(AT_FDCWD, c->path, 0700, e) < 0 ? e->code : dir_open(AT_FDCWD, c->path, e);
	if (c->dir < 0)
		return c->dir;
	if (c->watch >= 0)
		inotify_add_watch(c->watch, c->path, IN_MOVED_TO);
	return 0;
}

int cache_lock(const struct cache *c, const char *name, int operation, struct err *e)
{
	AUTO_FD int fd = openat(c->dir, name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	const int64_t start = clock_ms();
	bool told = false;

	if (fd < 0)
		return err_set(e, -errno, "open %s/%s", c->path, name);
	/* The holder's guest sets its pace, so the wait needs an end. */
	while (flock(fd, operation | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return err_set(e, -errno, "lock %s/%s", c->path, name);
		if (clock_ms() - start > LOCK_WAIT_MS)
			return err_msg(e, -ETIMEDOUT, "another run is still busy with them");
		if (!told && clock_ms() - start > LOCK_QUIET_MS) {
			progress_step(c->plan->progress, "Waiting for another run to save its cached folders",
				      0, 0);
			told = true;
		}
		usleep(LOCK_RETRY_US);
	}
	if (told)
		progress_step(c->plan->progress, NULL, 0, 0);
	return fd_take(&fd);
}

bool cache_carries(const struct cache *c, const struct site *site, const struct cache_item *item)
{
	if (!site_is_cached(&c->plan->settings->cache, item->path))
		return false;
	if (area_of(item->path) == AREA_HOME)
		return !text_is(area_path(item->path), SITE_GIT_CONFIG);
	return !sources_clash(site->mirror, item->path, item->kind == ENTRY_DIR);
}

struct survey {
	const struct cache *cache;
	const struct site *site;
	enum area area;
	struct cache_list *out;
};

static int note_entry(void *ctx, const struct entry *entry, struct err *e)
{
	const struct survey *s = ctx;
	AUTO_FREE char *path = xformat("%s%s", s->area == AREA_HOME ? "~/" : "", entry->path);
	const struct cache_item item = { .path = path,
					 .mtime = entry->mtime,
					 .kind = entry->kind,
					 .mode = entry->mode & 0777,
					 .size = entry->kind == ENTRY_DIR ? 0 : entry->size };

	if (entry->kind > ENTRY_DIR || area_of(path) != s->area || !path_is_plain(path) ||
	    !cache_carries(s->cache, s->site, &item))
		return 0;
	if (s->out->n == ENTRIES_MAX)
		return err_msg(e, -E2BIG, "they hold more than the limit of %d files", ENTRIES_MAX);
	cache_list_add(s->out, &item, path);
	return 0;
}

int cache_survey(const struct cache *c, struct site *site, struct cache_list *out, struct err *e)
{
	const struct strv *all = &c->plan->settings->cache;

	for (enum area area = 0; area < AREAS; area++) {
		struct survey survey = { c, site, area, out };
		AUTO_STRV struct strv folders = { 0 };

		for (size_t i = 0; i < all->n; i++)
			if (area_of(all->v[i]) == area)
				strv_add(&folders, area_path(all->v[i]));
		if (folders.n &&
		    files_tree(site->files, area_root(site, area), &folders, note_entry, &survey, e) < 0)
			return e->code;
	}
	cache_list_sort(out);
	return 0;
}

/* cache_bring.c: from the cache into a sandbox. */
#include <sys/file.h>

#include "base/clock.h"
#include "run/cache_state.h"

/* A changed file is dated this far back, so that a guest whose clock lags still builds newer files. */
enum { CLOCK_LAG_NS = 100000000 };

static int64_t newest_in(const struct cache_list *l, int64_t newest)
{
	for (size_t i = 0; i < l->n; i++)
		newest = l->v[i].mtime > newest ? l->v[i].mtime : newest;
	return newest;
}

/* Lists are walked in step: paths are asked for in order. */
static const struct cache_item *seek(const struct cache_list *l, size_t *at, const char *path)
{
	int order = 1;

	while (*at < l->n && (order = strcmp(l->v[*at].path, path)) < 0)
		++*at;
	return order == 0 ? &l->v[*at] : NULL;
}

static bool is_same_version(const struct cache_item *item, const struct source *source)
{
	return item && source->version && item->version == source->version;
}

static bool is_same_content(const struct cache_item *item, const struct oid *id)
{
	return item && id->len && oid_same(&item->id, id);
}

static bool sources_are_placed(const struct cache *c, const struct mirror *m)
{
	struct source source;
	size_t at = 0;

	for (size_t i = 0; i < sources_count(m); i++) {
		if (!sources_get(m, i, &source))
			continue;
		if (at == c->sources.n || source.resent || !is_same_version(&c->sources.v[at], &source) ||
		    !text_is(c->sources.v[at++].path, source.path))
			return false;
	}
	return at == c->sources.n;
}

/* Gives each source the time that it had in the saved run, or if its content is another, a time after all of
 * that run's. Flags those that the sandbox may have at another time. Returns whether any came or went. */
static bool date_sources(const struct cache *c, const struct mirror *m, struct cache_list *out)
{
	const int64_t now = clock_now();
	const int64_t newest = newest_in(&c->saved.entries, newest_in(&c->saved.sources, 0));
	const int64_t fresh =
		newest < now - CLOCK_LAG_NS ? now - CLOCK_LAG_NS : newest + (newest < INT64_MAX);
	size_t placed_at = 0, saved_at = 0;
	bool came = false;

	for (size_t i = 0; i < sources_count(m); i++) {
		const struct cache_item *placed, *saved;
		struct cache_item item = { 0 };
		struct source source;

		if (!sources_get(m, i, &source))
			continue;
		placed = seek(&c->sources, &placed_at, source.path);
		saved = seek(&c->saved.sources, &saved_at, source.path);
		item.version = source.version;
		item.id = is_same_version(placed, &source)  ? placed->id
			  : is_same_version(saved, &source) ? saved->id
							    : sources_id(m, i);
		if (is_same_content(saved, &item.id))
			item.mtime = saved->mtime;
		else if (!c->saved.generation || (source.mtime > newest && source.mtime <= now))
			item.mtime = source.mtime;
		else
			item.mtime = fresh;
		item.flag = source.resent || !is_same_version(placed, &source) || placed->mtime != item.mtime;
		came |= !placed;
		cache_list_add(out, &item, source.path);
	}
	return came || out->n != c->sources.n;
}

static int send_times(const struct cache *c, struct site *site, struct strv *sent, struct err *e)
{
	for (size_t i = 0; i < c->sources.n; i++) {
		const struct cache_item *item = &c->sources.v[i];

		if (!item->flag)
			continue;
		if (!sent->n && files_store_begin(site->files, c->plan->workspace, e) < 0)
			return e->code;
		strv_add(sent, item->path);
		if (files_store_time(site->files, item->path, item->mtime, e) < 0)
			return e->code;
	}
	return sent->n ? files_store_end(site->files, e) : 0;
}

/* What the sandbox lacks is flagged. False if the cache has lost a body of those. */
static bool choose_entries(const struct cache *c, const struct site *site, struct cache_list *out)
{
	size_t at = 0;

	for (size_t i = 0; i < c->saved.entries.n; i++) {
		struct cache_item item = c->saved.entries.v[i];
		const struct cache_item *held = seek(&c->entries, &at, item.path);
		struct stat st;

		if (!cache_carries(c, site, &item))
			continue;
		/* What came with the template has no body of ours. */
		item.flag = !same_entry(held, &item) || (held->body && held->body != item.body);
		if (item.flag && item.kind != ENTRY_DIR &&
		    (fstatat(c->dir, cache_body_path(item.body).s, &st, 0) < 0 ||
		     (uint64_t)st.st_size != item.size))
			return false;
		cache_list_add(out, &item, item.path);
	}
	return true;
}

static int send_removals(const struct cache *c, struct site *site, const struct cache_list *wanted,
			 enum area area, struct err *e)
{
	for (size_t i = 0; i < c->entries.n; i++) {
		const char *path = c->entries.v[i].path;
		const struct entry gone = { .kind = ENTRY_GONE, .path = area_path(path) };

		if (area_of(path) != area || cache_list_find(wanted, path) ||
		    (area == AREA_REPO &&
		     (sources_reach(site->mirror, path) || sources_clash(site->mirror, path, false))))
			continue;
		if (files_store_data(site->files, &gone, NULL, 0, e) < 0)
			return e->code;
	}
	return 0;
}

static int send_entry(const struct cache *c, struct site *site, const struct cache_item *item, struct err *e)
{
	const struct entry entry = { item->kind, item->mode, item->mtime, item->size, area_path(item->path) };
	AUTO_FD int fd = -1;

	/* Folders always go, since a removal takes along those that it leaves empty. */
	if (item->kind == ENTRY_DIR)
		return files_store_data(site->files, &entry, NULL, 0, e);
	if (!item->flag)
		return 0;
	fd = openat(c->dir, cache_body_path(item->body).s, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? err_set(e, -errno, "read %s", c->path) : files_store_fd(site->files, &entry, fd, e);
}

static int send_area(const struct cache *c, struct site *site, const struct cache_list *wanted,
		     enum area area, struct err *e)
{
	int r = files_store_begin(site->files, area_root(site, area), e);
	struct err later;

	r = r < 0 ? r : send_removals(c, site, wanted, area, e);
	for (size_t i = 0; r == 0 && i < wanted->n; i++)
		if (area_of(wanted->v[i].path) == area)
			r = send_entry(c, site, &wanted->v[i], e);
	for (size_t i = 0; r == 0 && i < wanted->n; i++)
		if (area_of(wanted->v[i].path) == area && wanted->v[i].kind == ENTRY_DIR)
			r = files_store_time(site->files, area_path(wanted->v[i].path), wanted->v[i].mtime,
					     e);
	if (r == 0)
		return files_store_end(site->files, e);
	files_store_end(site->files, &later);
	return r;
}

static int send_entries(struct cache *c, struct site *site, struct err *e)
{
	AUTO_CACHE_LIST struct cache_list wanted = { 0 };

	if (!c->known && cache_survey(c, site, &c->entries, e) < 0)
		return e->code;
	c->known = true;
	if (!choose_entries(c, site, &wanted)) {
		progress_note(c->plan->progress, "the cached folders were damaged, so they start empty");
		unlinkat(c->dir, "index", 0);
		cache_index_free(&c->saved);
		cache_list_free(&wanted);
	}
	for (enum area area = 0; area < AREAS; area++)
		if (send_area(c, site, &wanted, area, e) < 0)
			return e->code;
	cache_list_free(&c->entries);
	c->entries = wanted;
	wanted = (struct cache_list){ 0 };
	return 0;
}

static int update(struct cache *c, struct site *site, bool is_newer, struct err *e)
{
	AUTO_STRV struct strv dated = { 0 };
	struct cache_list sources = { 0 };
	const bool moved = date_sources(c, site->mirror, &sources);
	const bool copies = c->saved.generation && (is_newer || moved);

	cache_list_free(&c->sources);
	c->sources = sources;
	if ((copies && send_entries(c, site, e) < 0) || send_times(c, site, &dated, e) < 0)
		return e->code;
	/* None of this is the run's doing. */
	return copies || dated.n ? files_mark(site->files, copies ? NULL : &dated, e) : 0;
}

static void tell(const struct cache *c, const char *what, const char *why)
{
	AUTO_FREE char *shown = text_shown(why);
	AUTO_FREE char *text = xformat("%s: %s", what, shown);

	progress_note(c->plan->progress, text);
}

/* Returns the lock, once the runs that have ended have saved. */
static int await_turn(struct cache *c, struct err *e)
{
	AUTO_FD int pending = cache_open(c, e) < 0 ? e->code : cache_lock(c, "pending", LOCK_EX, e);

	if (pending < 0)
		return pending;
	fd_drop(&pending);
	return cache_lock(c, "lock", LOCK_SH, e);
}

int cache_bring(struct cache *c, struct site *site, struct err *e)
{
	AUTO_BUF struct buf problem = { 0 };
	AUTO_FD int lock = -1;
	uint64_t generation;
	bool is_newer = false;

	if (!c)
		return 0;
	lock = await_turn(c, e);
	if (lock < 0) {
		tell(c, "the cached folders are not up to date", e->msg);
	} else {
		futimens(c->dir, NULL); /* `wks gc` goes by the last use */
		if (file_read(c->dir, "problem", sizeof(e->msg), &problem, e) == 0)
			tell(c, "the last run's cached folders were not saved", buf_str(&problem));
		generation = cache_index_generation(c->dir);
		if (generation && generation != c->saved.generation) {
			struct cache_index index;

			cache_index_read(c->dir, &index);
			is_newer = index.generation != 0;
			if (is_newer) {
				cache_index_free(&c->saved);
				c->saved = index;
			}
		}
	}
	if ((is_newer || !sources_are_placed(c, site->mirror)) && update(c, site, is_newer, e) < 0) {
		sandbox_blame(site->sandbox, e);
		return err_wrap(e, "cannot bring in the cached folders (--cold goes without)");
	}
	return 0;
}

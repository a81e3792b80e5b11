/* cache_save.c: from a sandbox whose command has ended into the cache. All that the guest says is hostile. */
#include <sys/file.h>

#include "base/clock.h"
#include "run/cache_state.h"

enum {
	SAVE_MS = 10 * 60 * 1000,
	/* Of the other files that the run wrote, so much is read to learn their content. The rest count as
	 * changed the next time. */
	EDITS_MAX = 4096,
	EDIT_BYTES_MAX = 4 << 20,
	EDITS_BYTES_MAX = 32 << 20,
	CLOCK_LEAD_NS = 2000000000,
};
static const uint64_t BYTES_MAX = 10ULL << 30;

struct save {
	struct cache *cache;
	struct site *site;
	struct cache_index next;
	struct cache_list changes; /* to the workspace */
	struct cache_list edits; /* the files that were read of those */
	enum area area;
	uint64_t left;
	int64_t deadline;
};

static int note_change(void *ctx, const struct entry *entry, struct err *e)
{
	struct save *s = ctx;

	(void)e;
	if (entry->kind != ENTRY_DIR)
		cache_list_add(&s->changes, &(struct cache_item){ .kind = entry->kind, .size = entry->size },
			       entry->path);
	return 0;
}

static bool was_changed(const struct save *s, const char *path)
{
	AUTO_FREE char *part = xstrdup(path);

	for (char *end = part + strlen(part); end; end = strrchr(part, '/')) {
		*end = '\0';
		if (cache_list_find(&s->changes, part))
			return true;
	}
	return false;
}

static int check_time(const struct save *s, struct err *e)
{
	return clock_left(s->deadline)
		       ? 0
		       : err_msg(e, -ETIMEDOUT, "saving took more than %s", text_duration(SAVE_MS).s);
}

static int read_edit(void *ctx, const struct entry *entry, struct err *e)
{
	struct save *s = ctx;
	AUTO_BUF struct buf body = { 0 };

	if (entry->kind > ENTRY_LINK)
		return 0;
	if (files_body_to_buf(s->site->files, &body, min_size(s->left, EDIT_BYTES_MAX), e) < 0)
		return e->code;
	s->left -= body.len;
	cache_list_add(&s->edits,
		       &(struct cache_item){ .mtime = entry->mtime,
					     .id = sources_id_of(s->site->mirror, buf_str(&body), body.len) },
		       entry->path);
	return check_time(s, e);
}

static void choose_edits(const struct save *s, struct strv *out)
{
	uint64_t left = EDITS_BYTES_MAX;

	/* The user's own files come first; a new one may become theirs by `wks apply`. */
	for (int is_new = 0; is_new < 2; is_new++)
		for (size_t i = 0; i < s->changes.n && out->n < EDITS_MAX; i++) {
			const struct cache_item *item = &s->changes.v[i];

			if (item->kind > ENTRY_LINK || item->size > min_size(left, EDIT_BYTES_MAX) ||
			    is_new == (cache_list_find(&s->cache->sources, item->path) != NULL) ||
			    (is_new && (sources_reach(s->site->mirror, item->path) ||
					site_is_cached(&s->cache->plan->settings->cache, item->path))))
				continue;
			left -= item->size;
			strv_add(out, item->path);
		}
}

/* A source that is left out here counts as changed the next time. */
static int list_sources(struct save *s, struct err *e)
{
	const struct mirror *m = s->site->mirror;
	AUTO_STRV struct strv edited = { 0 };

	for (size_t i = 0; i < sources_count(m); i++) {
		const struct cache_item *placed;
		struct source source;
		struct oid id;

		if (!sources_get(m, i, &source) || was_changed(s, source.path))
			continue;
		placed = cache_list_find(&s->cache->sources, source.path);
		if (!placed)
			continue;
		/* `wks sync` may have brought another version meanwhile. */
		id = source.version && source.version == placed->version ? placed->id : sources_id(m, i);
		if (oid_same(&id, &placed->id))
			cache_list_add(&s->next.sources, placed, placed->path);
	}
	choose_edits(s, &edited);
	s->left = EDITS_BYTES_MAX;
	if (files_fetch(s->site->files, s->cache->plan->workspace, &edited, read_edit, s, e) < 0)
		return e->code;
	for (size_t i = 0; i < s->edits.n; i++)
		cache_list_add(&s->next.sources, &s->edits.v[i], s->edits.v[i].path);
	cache_list_sort(&s->next.sources);
	return 0;
}

static int store_body(void *ctx, const struct entry *entry, struct err *e)
{
	struct save *s = ctx;
	AUTO_FREE char *path = xformat("%s%s", s->area == AREA_HOME ? "~/" : "", entry->path);
	struct cache_item *item = cache_list_find(&s->next.entries, path);
	const bool is_link = entry->kind == ENTRY_LINK;
	AUTO_FD int fd = -1;
	uint64_t size;

	if (!item || entry->kind != item->kind)
		return err_msg(e, -ESTALE, "%s changed meanwhile", path);
	random_bytes(&item->body, sizeof(item->body));
	item->body |= 1;
	fd = openat(s->cache->dir, cache_body_path(item->body).s, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
		    0600);
	if (fd < 0)
		return err_set(e, -errno, "write in %s", s->cache->path);
	if (files_body_to_fd(s->site->files, fd, item->size, &size, e) < 0)
		return e->code;
	/* A link that no sandbox can make would fail every later run. */
	if (size != item->size || (is_link && (!size || size >= PATH_MAX)))
		return err_msg(e, -ESTALE, "%s changed meanwhile", path);
	return check_time(s, e);
}

/* Whether the entries can be laid out again: names of a length that file systems take, and only folders above
 * them. */
static bool is_tree(const struct cache_list *l)
{
	for (size_t i = 0; i < l->n; i++) {
		AUTO_FREE char *part = xstrdup(l->v[i].path);

		for (char *slash = strrchr(part, '/');; slash = strrchr(part, '/')) {
			const struct cache_item *above;

			if (strlen(path_base(part)) > NAME_MAX)
				return false;
			if (!slash)
				break;
			*slash = '\0';
			above = cache_list_find(l, part);
			if (above && above->kind != ENTRY_DIR)
				return false;
			if (above)
				break;
		}
	}
	return true;
}

static int check_entries(const struct save *s, struct err *e)
{
	const uint64_t limit = min_size(BYTES_MAX, s->cache->plan->spec.disk / 2);
	uint64_t left = limit;

	for (size_t i = 0; i < s->next.entries.n; i++) {
		if (s->next.entries.v[i].size > left)
			return err_msg(
				e, -EFBIG,
				"they hold more than the limit of %s; name less in the setting `cache`",
				text_size(limit).s);
		left -= s->next.entries.v[i].size;
	}
	return is_tree(&s->next.entries) ? 0 : err_msg(e, -EBADMSG, "the sandbox listed impossible files");
}

/* `current` is the index on disk, which another run may have replaced since ours was brought in. */
static int store_bodies(struct save *s, const struct cache_index *current, struct err *e)
{
	for (s->area = 0; s->area < AREAS; s->area++) {
		AUTO_STRV struct strv lacking = { 0 };

		for (size_t i = 0; i < s->next.entries.n; i++) {
			struct cache_item *item = &s->next.entries.v[i];
			const struct cache_item *brought, *kept;

			if (area_of(item->path) != s->area || item->kind == ENTRY_DIR)
				continue;
			brought = cache_list_find(&s->cache->entries, item->path);
			kept = cache_list_find(&current->entries, item->path);
			if (same_entry(brought, item) && kept && kept->body == brought->body &&
			    (s->area == AREA_HOME || !cache_list_find(&s->changes, item->path)))
				item->body = kept->body;
			else
				strv_add(&lacking, area_path(item->path));
		}
		if (files_fetch(s->site->files, area_root(s->site, s->area), &lacking, store_body, s, e) < 0)
			return e->code;
	}
	return 0;
}

/* A time in the future would make a file look newer than every later edit. */
static void cap_times(struct cache_list *l, int64_t now)
{
	for (size_t i = 0; i < l->n; i++)
		if (l->v[i].mtime > now + CLOCK_LEAD_NS)
			l->v[i].mtime = now;
}

static int publish(struct save *s, const struct cache_index *current, struct err *e)
{
	AUTO_BUF struct buf was = { 0 };
	AUTO_BUF struct buf text = { 0 };
	const int64_t now = clock_now();

	cap_times(&s->next.entries, now);
	cap_times(&s->next.sources, now);
	s->next.generation = current->generation;
	cache_index_format(current, &was);
	cache_index_format(&s->next, &text);
	if (was.len == text.len && memcmp(was.data, text.data, text.len) == 0)
		return 0;
	random_bytes(&s->next.generation, sizeof(s->next.generation));
	s->next.generation |= 1;
	buf_cut(&text, 0);
	cache_index_format(&s->next, &text);
	return file_replace(s->cache->dir, "index", text.data, text.len, 0600, e);
}

/* Also those that a killed save left. */
static void drop_other_bodies(int dir, const struct cache_list *entries)
{
	AUTO_STRV struct strv names = { 0 }, used = { 0 };
	size_t at = 0;

	for (size_t i = 0; i < entries->n; i++)
		strv_add(&used, cache_body_path(entries->v[i].body).s);
	strv_sort(&used);
	dir_list(dir, "data", &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("data/%s", names.v[i]);

		while (at < used.n && strcmp(used.v[at], path) < 0)
			at++;
		if (at == used.n || !text_is(used.v[at], path))
			unlinkat(dir, path, 0);
	}
}

static int save(struct save *s, const struct cache_index *current, struct err *e)
{
	if (dir_make(s->cache->dir, "data", 0700, e) < 0 ||
	    files_all_changes(s->site->files, note_change, s, e) < 0)
		return e->code;
	cache_list_sort(&s->changes);
	if (cache_survey(s->cache, s->site, &s->next.entries, e) < 0 || check_entries(s, e) < 0 ||
	    list_sources(s, e) < 0 || store_bodies(s, current, e) < 0)
		return e->code;
	return publish(s, current, e);
}

void cache_reserve(struct cache *c)
{
	struct err ignored;

	if (c && cache_open(c, &ignored) == 0)
		c->pending = cache_lock(c, "pending", LOCK_SH, &ignored);
}

int cache_save(struct cache *c, struct site *site, struct err *e)
{
	struct save s = { .cache = c, .site = site };
	AUTO_CACHE_INDEX struct cache_index current = { 0 };
	AUTO_FD int lock = -1;
	struct err later;
	int r;

	if (!c || c->pending < 0)
		return 0;
	lock = cache_lock(c, "lock", LOCK_EX, e);
	fd_drop(&c->pending);
	if (lock < 0)
		return lock;
	s.deadline = clock_ms() + SAVE_MS;
	cache_index_read(c->dir, &current);
	r = save(&s, &current, e);
	drop_other_bodies(c->dir, r < 0 ? &current.entries : &s.next.entries);
	if (r < 0)
		file_replace(c->dir, "problem", e->msg, strlen(e->msg), 0600, &later);
	else
		unlinkat(c->dir, "problem", 0);
	cache_index_free(&s.next);
	cache_list_free(&s.changes);
	cache_list_free(&s.edits);
	return r;
}

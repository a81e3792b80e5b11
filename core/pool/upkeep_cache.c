/* upkeep_cache.c: the cache as a list of units, each removed whole, the least recently used first. */
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "pool/upkeep.h"
#include "run/leftovers.h"
#include "sandbox/remains.h"
#include "trace/forget.h"

enum { NEEDS_MAX = 1 << 20 };
/* What was used this lately would only be built again, so it may exceed the size. */
static const int64_t RECENT_NS = 3600 * 1000000000LL;

struct unit {
	enum junk kind;
	struct strv paths;
	struct strv guards; /* it is in use while one of these, or of its paths, is locked */
	char *run; /* whose snapshots it is, or NULL */
	int64_t used;
	uint64_t size;
	bool needed;
	bool is_late; /* it goes only after all that is quicker to make again */
};

struct units {
	struct unit *v;
	size_t n;
};

static void list_place(enum place place, const char *name, struct strv *out)
{
	AUTO_FREE char *dir = place_path(place, name);

	dir_list_paths(dir, out);
}

static int64_t changed_at(const char *path)
{
	struct stat st;

	return lstat(path, &st) == 0 ? timespec_ns(st.st_mtim) : 0;
}

/* Returns the lock, -EWOULDBLOCK, or another errno for what nobody can have locked. */
static int try_lock(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

	return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -errno : fd_take(&fd);
}

static bool is_locked(const char *path)
{
	AUTO_FD int fd = try_lock(path);

	return fd == -EWOULDBLOCK;
}

static void unit_add_path(struct unit *unit, const char *path)
{
	const int64_t used = changed_at(path);

	strv_add(&unit->paths, path);
	unit->size += tree_measure(path);
	unit->used = used > unit->used ? used : unit->used;
}

static struct unit *unit_add(struct units *all, enum junk kind, const char *path)
{
	all->v = xresize(all->v, all->n + 1, sizeof(*all->v));
	all->v[all->n] = (struct unit){ .kind = kind, .is_late = kind == JUNK_IMAGES };
	unit_add_path(&all->v[all->n], path);
	return &all->v[all->n++];
}

static void add_each(struct units *all, enum junk kind, const char *folder)
{
	AUTO_STRV struct strv paths = { 0 };

	list_place(PLACE_CACHE, folder, &paths);
	for (size_t i = 0; i < paths.n; i++) {
		struct unit *unit = unit_add(all, kind, paths.v[i]);

		if (kind == JUNK_FOLDERS) {
			strv_addf(&unit->guards, "%s/lock", paths.v[i]);
			strv_addf(&unit->guards, "%s/pending", paths.v[i]);
		}
	}
}

static void add_snapshots(const struct upkeep *u, struct store *store, struct units *all)
{
	AUTO_STRV struct strv paths = { 0 };

	list_place(PLACE_CACHE, "kept", &paths);
	for (size_t i = 0; i < paths.n; i++) {
		const char *id = path_base(paths.v[i]);
		AUTO_RUN struct run run = { 0 };
		struct unit *unit;
		struct err e;
		int r;

		if (strv_has(&u->removed, id))
			continue;
		r = store_find(store, id, NULL, &run, &e);
		unit = unit_add(all, JUNK_SNAPSHOTS, paths.v[i]);
		unit->run = xstrdup(id);
		unit->used = run.ended > unit->used ? run.ended : unit->used;
		unit->needed = r < 0 ? r != -ENOENT
				     : !u->all || run_is_live(&run) || run.state == RUN_PAUSED ||
					       upkeep_is_unapplied(&run);
	}
}

/* An image is <id>.tar and <id>.<form>, with each <recipe>.image that points at the id. */
static char *image_id(const char *path)
{
	const char *name = path_base(path);
	char target[NAME_MAX + 1];
	const ssize_t len = text_ends(name, ".image") ? readlink(path, target, sizeof(target)) : -1;

	return len > 0 ? xstrndup(target, (size_t)len) : xstrndup(name, strcspn(name, "."));
}

/* They count as late, since an image from a registry is downloaded again once its blobs are gone. */
static void add_blobs(struct units *all, const char *folder)
{
	AUTO_STRV struct strv paths = { 0 };

	dir_list_paths(folder, &paths);
	for (size_t i = 0; i < paths.n; i++)
		unit_add(all, JUNK_DOWNLOADS, paths.v[i])->is_late = true;
}

static void add_images(struct units *all, bool has_sandboxes)
{
	AUTO_STRV struct strv paths = { 0 }, ids = { 0 };
	const size_t first = all->n;
	const char *blobs = NULL;
	bool is_building = false;

	list_place(PLACE_CACHE, "images", &paths);
	for (size_t i = 0; i < paths.n; i++) {
		const char *path = paths.v[i];
		AUTO_FREE char *id = image_id(path);
		size_t at = 0;

		if (text_ends(path, ".lock")) {
			is_building |= is_locked(path);
			continue;
		}
		if (text_is(id, "oci")) {
			blobs = path;
			continue;
		}
		while (at < ids.n && !text_is(ids.v[at], id))
			at++;
		if (at < ids.n) {
			unit_add_path(&all->v[first + at], path);
		} else {
			const bool is_kernel = text_is(id, "kernel"),
				   is_download = is_kernel || text_is(id, "apt");
			struct unit *unit = unit_add(all, is_download ? JUNK_DOWNLOADS : JUNK_IMAGES, path);

			strv_add(&ids, id);
			if (is_download)
				strv_addf(&unit->guards, "%s/wks.lock", path);
			unit->needed = is_kernel && has_sandboxes;
		}
	}
	if (blobs)
		add_blobs(all, blobs);
	for (size_t i = first; i < all->n; i++)
		all->v[i].needed |= is_building;
}

/* Adds the lines of the `needs` of a run's snapshots, and what its remains pin. */
static void read_needs(const char *kept, struct strv *out)
{
	AUTO_FREE char *checkpoints = xformat("%s/checkpoints", kept);
	AUTO_STRV struct strv snapshots = { 0 }, lists = { 0 };

	dir_list_paths(checkpoints, &snapshots);
	strv_addf(&snapshots, "%s/sandbox", kept);
	for (size_t i = 0; i < snapshots.n; i++)
		strv_addf(&lists, "%s/machine/needs", snapshots.v[i]);
	strv_addf(&lists, "%s/remains/" REMAINS_PINS, kept);
	for (size_t i = 0; i < lists.n; i++) {
		AUTO_BUF struct buf text = { 0 };
		struct err ignored;

		if (file_read(AT_FDCWD, lists.v[i], NEEDS_MAX, &text, &ignored) == 0)
			strv_split(out, buf_str(&text), text.len, '\n');
	}
}

/* By name, since the cache may have been reached by another path. */
static bool is_needed_by_snapshot(const struct units *all, const struct unit *unit)
{
	AUTO_STRV struct strv needs = { 0 };

	for (size_t i = 0; i < all->n; i++)
		if (all->v[i].run && all->v[i].paths.n)
			read_needs(all->v[i].paths.v[0], &needs);
	for (size_t i = 0; i < needs.n; i++) {
		AUTO_STRV struct strv parts = { 0 };

		strv_split(&parts, needs.v[i], strlen(needs.v[i]), '/');
		for (size_t p = 0; p < unit->paths.n; p++)
			if (strv_has(&parts, path_base(unit->paths.v[p])))
				return true;
	}
	return false;
}

static bool discard(struct upkeep *u, const char *path)
{
	struct err e;

	if (u->dry_run || upkeep_discard(path, &e) == 0)
		return true;
	strv_add(&u->problems, e.msg);
	return false;
}

/* False if it is in use. It stays locked while it goes. */
static bool remove_unit(struct upkeep *u, struct unit *unit)
{
	const size_t count = unit->paths.n + unit->guards.n;
	AUTO_FREE int *locks = xresize(NULL, count, sizeof(int));
	bool is_free = !unit->run || !store_has_process(unit->run), gone = true;

	for (size_t i = 0; i < count; i++) {
		locks[i] = try_lock(i < unit->paths.n ? unit->paths.v[i] : unit->guards.v[i - unit->paths.n]);
		is_free &= locks[i] != -EWOULDBLOCK;
	}
	for (size_t i = 0; is_free && i < unit->paths.n; i++)
		gone &= discard(u, unit->paths.v[i]);
	for (size_t i = 0; i < count; i++)
		fd_drop(&locks[i]);
	if (is_free && gone) {
		u->freed[unit->kind].count++;
		u->freed[unit->kind].bytes += unit->size;
		u->left -= unit->size;
		strv_free(&unit->paths);
	}
	return is_free;
}

static int by_turn(const void *a, const void *b)
{
	const struct unit *x = a, *y = b;
	const int order = x->is_late - y->is_late;

	return order ? order : (x->used > y->used) - (x->used < y->used);
}

static void remove_units(struct upkeep *u, struct units *all)
{
	const int64_t recent = clock_now() - RECENT_NS;

	if (all->n)
		qsort(all->v, all->n, sizeof(*all->v), by_turn);
	for (size_t i = 0; i < all->n; i++)
		u->left += all->v[i].size;
	for (size_t i = 0; i < all->n; i++) {
		struct unit *unit = &all->v[i];
		/* Images and downloads take the network to make again, so age alone does not remove them. */
		const bool is_old =
			unit->used < u->cutoff && unit->kind != JUNK_IMAGES && unit->kind != JUNK_DOWNLOADS;

		if (!u->all && (unit->used >= recent || !(is_old || u->left > u->size_limit)))
			continue;
		if (unit->needed || (!unit->run && is_needed_by_snapshot(all, unit)) || !remove_unit(u, unit))
			u->in_use++;
	}
}

static void remove_leftover(void *upkeep, const char *path)
{
	struct upkeep *u = upkeep;
	AUTO_FD int lock = try_lock(path);
	const uint64_t size = lock == -EWOULDBLOCK ? 0 : tree_measure(path);

	if (lock != -EWOULDBLOCK && discard(u, path)) {
		u->freed[JUNK_LEFTOVERS].count++;
		u->freed[JUNK_LEFTOVERS].bytes += size;
	}
}

/* Returns whether any sandbox is alive. */
static bool remove_scratch(struct upkeep *u)
{
	AUTO_STRV struct strv paths = { 0 };
	bool alive = false;

	list_place(PLACE_CACHE, "sandboxes", &paths);
	for (size_t i = 0; i < paths.n; i++) {
		if (is_locked(paths.v[i])) {
			alive = true;
		} else if (!text_after(path_base(paths.v[i]), "old-")) {
			/* upkeep_finish() sweeps it away. The others were counted when they were discarded.
			 */
			u->freed[JUNK_LEFTOVERS].count++;
			u->freed[JUNK_LEFTOVERS].bytes += tree_measure(paths.v[i]);
		}
	}
	return alive;
}

static void remove_locks(struct upkeep *u)
{
	AUTO_STRV struct strv paths = { 0 }, images = { 0 };

	list_place(PLACE_CACHE, "locks", &paths);
	list_place(PLACE_CACHE, "images", &images);
	for (size_t i = 0; i < images.n; i++)
		if (text_ends(images.v[i], ".lock"))
			strv_add(&paths, images.v[i]);
	for (size_t i = 0; i < paths.n; i++)
		if (u->all || changed_at(paths.v[i]) < clock_now() - RECENT_NS)
			remove_leftover(u, paths.v[i]);
}

/* What file_replace() and downloads were writing. A download is continued if it is wanted again soon. */
static void remove_drafts(struct upkeep *u)
{
	static const struct {
		enum place place;
		const char *folder;
	} homes[] = { { PLACE_STATE, "" },      { PLACE_STATE, "daemon" },   { PLACE_STATE, "builds" },
		      { PLACE_STATE, "trust" }, { PLACE_CONFIG, "secrets" }, { PLACE_CACHE, "images/oci" } };
	AUTO_STRV struct strv paths = { 0 };

	for (size_t i = 0; i < COUNT(homes); i++)
		list_place(homes[i].place, homes[i].folder, &paths);
	for (size_t i = 0; i < paths.n; i++)
		if ((text_ends(paths.v[i], ".tmp") || text_ends(paths.v[i], ".part")) &&
		    changed_at(paths.v[i]) < clock_now() - RECENT_NS)
			remove_leftover(u, paths.v[i]);
}

void upkeep_cache(struct upkeep *u, struct store *store)
{
	struct units all = { 0 };

	remove_drafts(u);
	add_images(&all, remove_scratch(u));
	add_snapshots(u, store, &all);
	add_each(&all, JUNK_TEMPLATES, "templates");
	add_each(&all, JUNK_FOLDERS, "folders");
	add_each(&all, JUNK_LEFTOVERS, "anchors");
	add_each(&all, JUNK_LEFTOVERS, "npm");
	remove_units(u, &all);
	remove_locks(u);
	leftovers_each(remove_leftover, u);
	for (size_t i = 0; i < all.n; i++) {
		strv_free(&all.v[i].paths);
		strv_free(&all.v[i].guards);
		free(all.v[i].run);
	}
	free(all.v);
}

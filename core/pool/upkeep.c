#include "pool/upkeep.h"

#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "client/control.h"
#include "client/kept.h"
#include "config/settings.h"
#include "repo/run_refs.h"
#include "run/rescue.h"
#include "sandbox/sandbox.h"
#include "sandbox/scratch.h"
#include "trace/forget.h"

enum { INTERVAL_SECONDS = 3600, ENDING_MS = 30000 };
static const uint64_t AGE_DEFAULT_MS = 30 * 86400000ULL, SIZE_DEFAULT = 20ULL << 30;

static bool has_repo(const struct run *run)
{
	AUTO_FREE char *git = xformat("%s/.git", run->repo);

	return *run->repo && file_exists(AT_FDCWD, git);
}

/* What no ref has: what a rollback took away, and what a run that failed could not save. */
static bool has_work_in_snapshots(const struct run *run)
{
	AUTO_FREE char *undone = kept_path(run->id, KEPT_UNDO), *any = kept_path(run->id, ""),
		       *disk = kept_path(run->id, NULL);

	return file_exists(AT_FDCWD, undone) ||
	       (run_has_failed(run) && (file_exists(AT_FDCWD, any) || file_exists(AT_FDCWD, disk))) ||
	       rescue_is_due(run);
}

bool upkeep_is_unapplied(const struct run *run)
{
	struct err ignored;

	if (has_work_in_snapshots(run))
		return true;
	/* The repo may be on a disk that is not there today. */
	if (!has_repo(run))
		return (run->files || run->commits) && !run->applied;
	return run_refs_unapplied(run->repo, run->id, &ignored) != 0;
}

int upkeep_stop_run(const struct run *run, struct err *e)
{
	struct json_object *request = message_new("stop");
	AUTO_MESSAGE struct message answer = { 0 };
	int r;

	json_set_bool(request, "discard", true);
	r = control_call(run->id, request, CONTROL_SLOW, &answer, e);
	return r == -ESRCH || !store_has_process(run->id) ? 0 : r;
}

int upkeep_remove_run(struct upkeep *u, struct store *store, const struct run *run, struct err *e)
{
	AUTO_FREE char *name = xformat("kept/%s", run->id), *kept = place_path(PLACE_CACHE, name);
	AUTO_FREE char *own = run_path(run->id, ""), *remains = kept_remains(run->id);
	uint64_t own_size, kept_size;
	bool has_snapshots;
	int r;

	if (strlen(run->id) != RUN_ID_LEN)
		return err_msg(e, -EBADMSG, "its id is damaged");
	if (!u->dry_run && store_hold(store, run->id, ENDING_MS, e) < 0)
		return e->code;
	if (!u->dry_run && scratch_inherit(remains, ENDING_MS, e) < 0)
		return e->code;
	has_snapshots = file_exists(AT_FDCWD, kept);
	own_size = tree_measure(own);
	kept_size = tree_measure(kept);
	if (!u->dry_run) {
		/* The record goes last, so that a removal that is cut short can be done again. */
		if ((has_repo(run) && run_refs_remove(run->repo, run->id, e) < 0) ||
		    (has_snapshots && upkeep_discard(kept, e) < 0))
			return e->code;
		r = tree_remove(AT_FDCWD, own);
		if (r < 0)
			return err_set(e, r, "remove %s", own);
		if (store_forget(store, run->id, e) < 0)
			return e->code;
	}
	strv_add(&u->removed, run->id);
	u->freed[JUNK_RUNS].count++;
	u->freed[JUNK_RUNS].bytes += own_size;
	u->freed[JUNK_SNAPSHOTS].count += has_snapshots;
	u->freed[JUNK_SNAPSHOTS].bytes += kept_size;
	return 0;
}

int upkeep_finish(struct upkeep *u, struct store *store, uint64_t store_was, struct err *e)
{
	uint64_t now;

	if (u->dry_run)
		return 0;
	scratch_sweep();
	if (store_shrink(store, e) < 0)
		return e->code;
	now = store_size(store);
	if (u->removed.n && now < store_was)
		u->freed[JUNK_RUNS].bytes += store_was - now;
	return 0;
}

struct walk {
	struct upkeep *upkeep;
	struct store *store;
};

static bool is_old(const struct upkeep *u, const struct run *run)
{
	return (run->ended ? run->ended : run->started) < u->cutoff;
}

/* Remains may hold work, so the way to be rid of them is to save it. */
static int consider_remains(void *ctx, const struct run *run)
{
	struct upkeep *u = ctx;
	AUTO_FREE char *name = kept_remains(run->id), *dir = place_path(PLACE_CACHE, name);
	const bool old = is_old(u, run), crowded = u->left > u->size_limit;
	uint64_t size;
	struct err e;

	/* `left` is known once the cache has been seen to, and by then the others have had their turn. */
	if (u->dry_run || (u->left ? !crowded || old || u->all : !(old || u->all) || u->force) ||
	    !rescue_is_due(run))
		return 0;
	size = tree_measure(dir);
	if (rescue_run(run->id, NULL, &e) < 0) {
		strv_addf(&u->problems, "%s; 'wks rm --force %s' gives them up", e.msg, run->id);
		return 0;
	}
	u->freed[JUNK_SNAPSHOTS].count++;
	u->freed[JUNK_SNAPSHOTS].bytes += size;
	u->left -= size < u->left ? size : u->left;
	return 0;
}

static int consider_run(void *ctx, const struct run *run)
{
	const struct walk *w = ctx;
	struct upkeep *u = w->upkeep;
	struct err e;

	if (!(u->all && u->force) && !is_old(u, run))
		return 0;
	if (!u->force && (run_is_live(run) || run->state == RUN_PAUSED))
		strv_add(&u->unfinished, run->id);
	else if (!u->force && upkeep_is_unapplied(run))
		strv_add(&u->unapplied, run->id);
	else if ((run_is_live(run) && !u->dry_run && upkeep_stop_run(run, &e) < 0) ||
		 upkeep_remove_run(u, w->store, run, &e) < 0)
		strv_addf(&u->problems, "cannot remove run %s: %s", run->id, e.msg);
	return 0;
}

static int read_retention(struct upkeep *u, struct err *e)
{
	struct settings settings;

	if (settings_load(NULL, NULL, &settings, NULL, NULL, e) < 0)
		return e->code;
	u->cutoff = clock_now() -
		    (int64_t)(settings.retention.runs ? settings.retention.runs : AGE_DEFAULT_MS) * 1000000;
	u->size_limit = settings.retention.size ? settings.retention.size : SIZE_DEFAULT;
	settings_free(&settings);
	return 0;
}

int upkeep_sweep(struct upkeep *u, struct err *e)
{
	AUTO_STORE struct store *store = read_retention(u, e) < 0 ? NULL : store_open(e);
	uint64_t store_was;

	if (!store)
		return e->code;
	store_was = store_size(store);
	scratch_gather();
	if (store_list(store, NULL, consider_remains, u, e) < 0 ||
	    store_list(store, NULL, consider_run, &(struct walk){ u, store }, e) < 0)
		return e->code;
	upkeep_cache(u, store);
	if (u->left > u->size_limit && store_list(store, NULL, consider_remains, u, e) < 0)
		return e->code;
	return upkeep_finish(u, store, store_was, e);
}

void upkeep_free(struct upkeep *u)
{
	strv_free(&u->removed);
	strv_free(&u->unapplied);
	strv_free(&u->unfinished);
	strv_free(&u->problems);
}

int upkeep_apply_retention(struct err *e)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "upkeep");
	AUTO_FD int stamp = file_lock(AT_FDCWD, path, LOCK_EX | LOCK_NB, e);
	AUTO_UPKEEP struct upkeep u = { 0 };
	struct stat st;

	if (stamp < 0)
		return stamp == -EWOULDBLOCK || stamp == -ENOENT ? 0 : stamp;
	if (fstat(stamp, &st) == 0 && st.st_size && llabs(time(NULL) - st.st_mtime) < INTERVAL_SECONDS)
		return 0;
	if (pwrite(stamp, "\n", 1, 0) < 0)
		err_set(e, -errno, "write %s", path); /* a full disk is all the more reason to go on */
	if (upkeep_sweep(&u, e) < 0)
		return e->code;
	return u.problems.n ? err_msg(e, -EIO, "%s", u.problems.v[0]) : 0;
}

/* A run leaves remains (sandbox/remains.h) unless its changes were saved in good order. Beside the sandbox's
 * own files they have run.json, and the mirror's folder with what the run started from. */
#include <sys/file.h>

#include "base/fs.h"
#include "base/text.h"
#include "client/kept.h"
#include "run/state.h"
#include "sandbox/remains.h"
#include "trace/forget.h"

enum { ENDING_MS = 60000 };

int rescue_prepare(struct supervisor *s, struct err *e)
{
	struct site *site = &s->site;
	const int noted = remains_prepare(site->sandbox, site->template, e) < 0
				  ? e->code
				  : mirror_note_base(site->mirror, e);

	/* A file of the user's that had not reached the disk would pass for one that the run emptied. */
	return noted > 0 ? sandbox_sync(site->sandbox, e) : noted;
}

void rescue_insure(struct supervisor *s)
{
	AUTO_FREE char *name = kept_remains(s->run.id);
	struct scratch *dir = &s->site.sandbox->dir;
	struct err e;

	if (s->request.remove)
		return;
	if (rescue_prepare(s, &e) == 0 && (dir->has_heir || (keep_write_request(s, dir->path, &e) == 0 &&
							     scratch_leave_to(dir, name, &e) == 0)))
		return;
	rescue_waive(s);
	err_wrap(&e, "the run's changes will be lost if its sandbox goes down");
	peer_alert(&s->peer, e.msg);
}

void rescue_waive(struct supervisor *s)
{
	if (s->site.sandbox)
		scratch_disown(&s->site.sandbox->dir);
}

void rescue_leave_remains(struct supervisor *s, struct err *e)
{
	if (!s->site.sandbox || !s->site.sandbox->dir.has_heir)
		return;
	s->site.sandbox->dir.passes_on = s->wrecked = true;
	/* The guest's last words may end the message. */
	err_msg(e, e->code, "%s%s'wks diff %s' recovers the run's changes", e->msg,
		strchr(e->msg, '\n') ? "\n" : "; ", s->run.id);
}

void rescue_forget(const char *run_id)
{
	AUTO_FREE char *name = kept_remains(run_id), *dir = place_path(PLACE_CACHE, name);
	struct err ignored;

	scratch_gather();
	scratch_discard(dir, &ignored);
}

static int collect_remains(struct supervisor *s, const char *dir, struct err *e)
{
	struct sandbox_spec *spec = &s->plan.spec;

	if (keep_read_own_request(s, dir, e) < 0 ||
	    plan_make(&s->plan, &s->peer, &s->request, s->request.recipe, true, e) < 0)
		return e->code;
	/* With no disk of its own, a sandbox may have written past its limit before it was ended for that. */
	if (!spec->tier->backend->needs_kernel)
		spec->disk += tree_measure(dir);
	if (site_rescue(&s->site, &s->plan, dir, e) < 0)
		return e->code;
	for (size_t i = 0; i < s->site.dropped.n; i++) {
		AUTO_FREE char *text = xformat("not recovered, since it was dropped to free the disk: %s",
					       s->site.dropped.v[i]);

		progress_note(&s->peer.progress, text);
	}
	return record_collect(s, e);
}

static int read_remains(struct supervisor *s, const char *dir, struct err *e)
{
	AUTO_FREE char *mirror = xformat("%s/mirror", dir);
	struct change_count count;
	/* A machine's disk has only what was synced, so it may be older than a result that was saved. */
	const int r = mirror_has_ended(mirror, s->run.repo, s->run.id, &count)
			      ? record_count(s, &count, true, e)
			      : collect_remains(s, dir, e);

	return r < 0 ? r : store_end(s->store, &s->run, e);
}

static int rescue(struct supervisor *s, const char *id, struct err *e)
{
	AUTO_FREE char *name = NULL, *dir = NULL;
	AUTO_FD int lock = -1;

	s->store = store_open(e);
	if (!s->store || store_find(s->store, id, NULL, &s->run, e) < 0)
		return e->code;
	name = kept_remains(s->run.id);
	dir = place_path(PLACE_CACHE, name);
	progress_step(&s->peer.progress, "Recovering the run's changes", 0, 0);
	if (run_is_live(&s->run))
		return 0;
	if (scratch_inherit(name, ENDING_MS, e) < 0)
		return e->code;
	lock = dir_open(AT_FDCWD, dir, e);
	if (lock >= 0 && flock(lock, LOCK_EX) < 0)
		return err_set(e, -errno, "lock %s", dir);
	/* Another rescue has read them, perhaps while we waited. */
	if (!file_exists(AT_FDCWD, dir))
		return 0;
	if (lock < 0 || store_hold(s->store, s->run.id, ENDING_MS, e) < 0)
		return e->code;
	run_free(&s->run);
	if (store_find(s->store, id, NULL, &s->run, e) < 0 || read_remains(s, dir, e) < 0)
		return e->code;
	site_close(&s->site);
	if (scratch_discard(dir, e) < 0)
		return e->code;
	*strrchr(dir, '/') = '\0';
	rmdir(dir); /* unless the run has snapshots */
	store_close(TAKE(s->store));
	return 0;
}

void rescue_serve(struct supervisor *s, const struct message *order)
{
	struct err e;
	const int r = rescue(s, json_get_text(order->json, "id") ?: "", &e);

	record_report(s, r < 0 ? e.msg : NULL);
}

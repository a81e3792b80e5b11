#include "run/template.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "run/anchors.h"
#include "run/inputs.h"
#include "run/setup.h"
#include "sandbox/remains.h"

enum { TEMPLATES_KEPT = 12, STALE_TRIES = 3 };

/* For the working tree, or else for that index. */
static char *path_for(const struct plan *plan, const char *index, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_CACHE, "templates", e);
	AUTO_JSON struct json_object *recipe = recipe_to_json(&plan->recipe);
	const struct sandbox_spec *spec = &plan->spec;
	struct digest d;

	digest_start(&d);
	digest_text(&d, WKS_VERSION);
	digest_file_stamp(&d, "/proc/self/exe");
	digest_text(&d, spec->tier->name);
	spec->tier->backend->fingerprint(&d, spec->tier->accelerated);
	digest_text(&d, spec->kernel ? plan->kernel.id : "");
	digest_text(&d, plan->baked.image.id.hex);
	digest_file_stamp(&d, plan->baked.image.path);
	digest_number(&d, spec->cpus);
	digest_number(&d, spec->memory);
	digest_number(&d, spec->disk);
	digest_text(&d, plan->root);
	anchors_fingerprint(&d);
	digest_text(&d, json_text(recipe));
	digest_text(&d, plan->inputs.hex);
	digest_list(&d, &plan->settings->repos);
	digest_list(&d, &plan->settings->services);
	if (!dir || setup_digest(plan, index, &d, e) < 0)
		return NULL;
	return xformat("%s/%.24s", dir, digest_end(&d).hex);
}

static char *template_path(const struct plan *plan, struct err *e)
{
	return path_for(plan, plan->request->staged, e);
}

static int build(const struct plan *plan, const char *dest, struct err *e)
{
	AUTO_FREE char *store = NULL, *saved = NULL, *now = NULL;
	AUTO_STRV struct strv untracked = { 0 }, includes = { 0 };
	AUTO_SITE struct site site = { 0 };

	/* Unless a set-up may need them, untracked files stay out: they come and go. */
	strv_add(&untracked, "*");
	setup_includes(plan, &includes);
	progress_step(plan->progress, "Booting the template", 0, 0);
	if (site_open(&site, plan, NULL, &includes, has_setup(plan) ? &plan->settings->exclude : &untracked,
		      e) < 0)
		return e->code;
	progress_step(plan->progress, "Copying the repo", 0, 0);
	if (site_sync(&site, e) < 0 || mirror_settle(site.mirror, site.files, e) < 0)
		return e->code;
	now = path_for(plan, NULL, e);
	/* Where the set-up reads the same in both, the working tree makes the better template. */
	if (now && plan->request->staged && !text_is(now, dest)) {
		free(now);
		mirror_stage(site.mirror, plan->request->staged);
		now = site_sync(&site, e) < 0 ? NULL : template_path(plan, e);
	}
	if (!now)
		return e->code;
	if (!text_is(now, dest))
		return err_msg(e, -ESTALE, "a lockfile changed meanwhile; try again");
	if (setup_template(plan, &site, e) < 0)
		return e->code;
	store = sandbox_store(site.sandbox);
	saved = xformat("%s/mirror", store);
	if (dir_make(AT_FDCWD, saved, 0700, e) < 0 || mirror_save(site.mirror, saved, e) < 0 ||
	    session_save(&site.session, store, e) < 0 || sandbox_freeze(site.sandbox, e) < 0)
		return e->code;
	return rename(store, dest) < 0 ? err_set(e, -errno, "store %s", dest) : 0;
}

/* `failed` is the template that could not be cloned, if any; it is replaced unless somebody else has. */
static int provide(const struct plan *plan, const char *path, const struct stat *failed, struct err *e)
{
	AUTO_FREE char *locks = place_dir(PLACE_CACHE, "locks", e), *lock_path = NULL;
	AUTO_FD int lock = -1;
	struct stat st;

	if (!locks)
		return e->code;
	lock_path = xformat("%s/%s", locks, path_base(path));
	progress_step(plan->progress, "Waiting for another wks to build the template", 0, 0);
	lock = file_lock(AT_FDCWD, lock_path, LOCK_EX, e);
	if (lock < 0)
		return lock;
	if (stat(path, &st) == 0) {
		if (!failed || st.st_ino != failed->st_ino)
			return 0;
		if (scratch_discard(path, e) < 0)
			return e->code;
	}
	return build(plan, path, e) < 0 ? err_wrap(e, "cannot build the template") : 0;
}

/* Keeps the templates that were used last, and those that a sandbox or its remains need. */
static void prune(const char *dir)
{
	AUTO_STRV struct strv names = { 0 }, by_age = { 0 };
	struct stat st;
	struct err e;

	dir_list(AT_FDCWD, dir, &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", dir, names.v[i]);

		if (stat(path, &st) == 0)
			strv_addf(&by_age, "%020lld %s", (long long)timespec_ns(st.st_mtim), path);
	}
	strv_sort(&by_age);
	for (size_t i = 0; i + TEMPLATES_KEPT < by_age.n; i++) {
		const char *path = strchr(by_age.v[i], ' ') + 1;
		AUTO_FD int fd = dir_open(AT_FDCWD, path, &e);

		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && !remains_pin(path))
			scratch_discard(path, &e);
	}
}

int template_refresh(const struct plan *plan, struct site *site, struct err *e)
{
	AUTO_FREE char *now = NULL;
	struct mirror_facts facts;

	mirror_stage(site->mirror, plan->request->staged);
	if (site_sync(site, e) < 0)
		return e->code;
	facts = mirror_facts(site->mirror);
	if (facts.held_too_much) {
		err_msg(e, -EKEYREVOKED, "it holds a file that is now kept out");
		return 1;
	}
	if (facts.inputs_changed == site->inputs_seen)
		return 0;
	site->inputs_seen = facts.inputs_changed;
	now = template_path(plan, e);
	if (!now)
		return e->code;
	err_msg(e, -ESTALE, "a lockfile has changed");
	return !text_is(now, site->template);
}

/* Returns 1 if the template is of no use: e says why. */
static int try_clone(const struct plan *plan, const char *path, struct site *out, struct err *e)
{
	const struct settings *settings = plan->settings;
	/* Included files are for a run, and there may be none yet. */
	const struct strv *include = plan->runless ? &(struct strv){ 0 } : &settings->include;
	int r = site_open(out, plan, path, include, &settings->exclude, e);

	if (r < 0)
		return r == -ENOMEM || r == -ENOSPC || r == -EDQUOT || r == -EMFILE || r == -EAGAIN ? r : 1;
	utimensat(AT_FDCWD, path, NULL, 0);
	return template_refresh(plan, out, e);
}

int template_try(const struct plan *plan, struct site *out, struct err *e)
{
	AUTO_FREE char *path = template_path(plan, e);

	*out = (struct site){ 0 };
	if (!path)
		return e->code;
	return file_exists(AT_FDCWD, path) ? try_clone(plan, path, out, e) : 1;
}

static int clone_or_build(const struct plan *plan, struct site *out, enum run_start *start, struct err *e)
{
	AUTO_FREE char *path = template_path(plan, e), *dir = NULL;
	struct stat st;
	bool found;
	int r;

	if (!path)
		return e->code;
	found = stat(path, &st) == 0;
	err_msg(e, -EAGAIN, "--refresh");
	r = found && !plan->request->refresh ? try_clone(plan, path, out, e) : 1;
	if (r <= 0 || (found && e->code == -ESTALE))
		return r ? e->code : 0;
	site_close(out);
	if (found) {
		err_wrap(e, "building the template again");
		progress_note(plan->progress, e->msg);
	}
	*start = START_BUILT;
	if (provide(plan, path, found ? &st : NULL, e) < 0)
		return e->code;
	progress_step(plan->progress, "Starting the sandbox", 0, 0);
	if (try_clone(plan, path, out, e) != 0)
		return e->code;
	dir = path_parent(path);
	prune(dir);
	return 0;
}

int template_clone(const struct plan *plan, struct site *out, enum run_start *start, struct err *e)
{
	int r = -ESTALE;

	*out = (struct site){ 0 };
	*start = START_RESTORED;
	/* A lockfile may change under our hands, as during a pull. */
	for (int tries = 0; r == -ESTALE && tries < STALE_TRIES; tries++) {
		site_close(out);
		r = clone_or_build(plan, out, start, e);
	}
	return r;
}

#include "run/template.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "run/anchors.h"

enum { TEMPLATES_KEPT = 12 };

static struct digest_text template_key(const struct plan *plan)
{
	const struct sandbox_spec *spec = &plan->spec;
	struct digest d;

	digest_start(&d);
	digest_text(&d, WKS_VERSION);
	digest_file_stamp(&d, "/proc/self/exe");
	digest_text(&d, spec->tier->name);
	spec->tier->backend->fingerprint(&d, spec->tier->accelerated);
	digest_text(&d, plan->kernel.id);
	digest_text(&d, plan->image.id.hex);
	digest_file_stamp(&d, plan->image.path);
	digest_number(&d, spec->cpus);
	digest_number(&d, spec->memory);
	digest_number(&d, spec->disk);
	digest_text(&d, plan->root);
	anchors_fingerprint(&d);
	return digest_end(&d);
}

static int build(const struct plan *plan, const char *dest, struct err *e)
{
	AUTO_STRV struct strv untracked = { 0 };
	AUTO_SITE struct site site = { 0 };
	AUTO_FREE char *store = NULL, *saved = NULL;
	const struct strv none = { 0 };

	/* Tracked files only. What is untracked today may be ignored tomorrow, and would linger on the disk.
	 */
	strv_add(&untracked, "*");
	progress_step(plan->progress, "Booting the template", 0, 0);
	if (site_open(&site, plan, NULL, &none, &untracked, e) < 0)
		return e->code;
	progress_step(plan->progress, "Copying the repo", 0, 0);
	store = sandbox_store(site.sandbox);
	saved = xformat("%s/mirror", store);
	if (site_sync(&site, e) < 0 || dir_make(AT_FDCWD, saved, 0700, e) < 0 ||
	    mirror_save(site.mirror, saved, e) < 0 || anchors_prepare(site.sandbox, site.files, e) < 0)
		return e->code;
	files_free(TAKE(site.files));
	if (sandbox_freeze(site.sandbox, e) < 0)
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

/* Keeps the templates that were used last, and those in use. */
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

		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
			scratch_discard(path, &e);
	}
}

/* Returns 1 if the template is of no use: e says why. */
static int try_clone(const struct plan *plan, const char *path, struct site *out, struct err *e)
{
	const struct settings *settings = plan->settings;
	int r = site_open(out, plan, path, &settings->include, &settings->exclude, e);

	if (r < 0)
		return r == -ENOMEM || r == -ENOSPC || r == -EDQUOT || r == -EMFILE || r == -EAGAIN ? r : 1;
	utimensat(AT_FDCWD, path, NULL, 0);
	if (site_sync(out, e) < 0)
		return e->code;
	err_msg(e, -ESTALE, "it holds a file that is now kept out");
	return mirror_facts(out->mirror).held_too_much;
}

int template_clone(const struct plan *plan, struct site *out, enum run_start *start, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_CACHE, "templates", e), *path = NULL;
	struct stat st;
	bool found;
	int r;

	*out = (struct site){ 0 };
	if (!dir)
		return e->code;
	path = xformat("%s/%.24s", dir, template_key(plan).hex);
	found = stat(path, &st) == 0;
	*start = START_RESTORED;
	r = found ? try_clone(plan, path, out, e) : 1;
	if (r <= 0)
		return r;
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
	prune(dir);
	return 0;
}

#include "cli/apply.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/apply.h"
#include "repo/result.h"

enum { CONFLICTS_SHOWN = 100, TURN_MS = 120000, RETRY_MS = 10 };

bool run_has_changes(const struct run *run)
{
	AUTO_FREE char *ref = NULL;
	struct oid_text id;
	struct err e;

	if (run->files || run->commits || run->state == RUN_DONE)
		return run->files || run->commits;
	/* One that has not ended properly may have saved a result but not its counts. */
	ref = xformat("refs/wks/%s", run->id);
	return result_resolve(&(struct git){ .dir = run->repo }, ref, &id, &e) == 0 && *id.s;
}

const char *args_run_word(const struct args *args)
{
	return args->before_dashes ? args->words.v[0] : NULL;
}

/* An absolute path without "." and "..", with a closing slash. */
static char *tidy_path(const char *path)
{
	AUTO_FREE char *plain = path_absolute("/", path);

	return xformat("%s/", plain[1] ? plain : "");
}

int args_paths(const struct args *args, const struct run *run, struct strv *out, struct err *e)
{
	AUTO_FREE char *root = tidy_path(run->repo);
	AUTO_FREE char *cwd = getcwd(NULL, 0);
	AUTO_FREE char *here = tidy_path(cwd ? cwd : run->repo);

	for (size_t i = args->before_dashes; i < args->words.n; i++) {
		const char *word = args->words.v[i];
		AUTO_FREE char *joined = xformat("%s%s",
						 *word == '/'             ? ""
						 : text_after(here, root) ? here
									  : root,
						 word);
		AUTO_FREE char *full = tidy_path(joined);
		const char *path = text_after(full, root);

		if (!*word)
			return err_msg(e, -EINVAL, "a path is empty; '.' means this folder");
		if (!path)
			return err_msg(e, -EINVAL, "'%s' is outside the run's repo, %s", word, run->repo);
		strv_own(out, xstrndup(path, *path ? strlen(path) - 1 : 0));
	}
	return 0;
}

void say_notes(const struct strv *notes)
{
	for (size_t i = 0; i < notes->n; i++) {
		AUTO_FREE char *line = text_shown(notes->v[i]);

		say("%s", line);
	}
}

void say_conflicts(const struct strv *paths, const struct strv *reasons)
{
	for (size_t i = 0; i < min_size(paths->n, CONFLICTS_SHOWN); i++) {
		AUTO_FREE char *path = text_shown(paths->v[i]);

		say("conflict: %s%s%s", path, reasons ? ": " : "", reasons ? reasons->v[i] : "");
	}
	if (paths->n > CONFLICTS_SHOWN)
		say("and %zu more, which --json lists", paths->n - CONFLICTS_SHOWN);
}

static void say_applied(const struct run *run, const struct apply_report *r)
{
	size_t files = r->written.n + r->removed.n;

	say_notes(&r->notes);
	say_conflicts(&r->conflicts, &r->reasons);
	if (r->refused)
		say("nothing was changed; 'wks apply %s --conflicts' applies it with git's conflict markers, "
		    "and "
		    "'--branch NAME' puts it on a branch",
		    run->id);
	else if (r->conflicts.n)
		say("applied run %s, with %zu conflict%s for you to resolve", run->id, r->conflicts.n,
		    PLURAL(r->conflicts.n));
	else if (files)
		say("applied run %s: %zu file%s changed", run->id, files, PLURAL(files));
	else
		say("nothing new to apply from run %s%s", run->id, r->partial ? " at those paths" : "");
	if (!r->refused && !r->partial && run->commits)
		say("the run's commits are on no branch yet; 'wks apply %s --branch NAME' makes one",
		    run->id);
}

void say_unchanged(const struct run *run)
{
	if (run->state == RUN_RUNNING)
		say("run %s is still running and has no changes yet", run->id);
	else
		say("run %s has no changes, so there is nothing to apply", run->id);
}

int apply_files(struct store *store, const struct run *run, const struct apply_options *options, bool json,
		struct err *e)
{
	AUTO_APPLY_REPORT struct apply_report r = { 0 };
	AUTO_JSON struct json_object *out = json_object_new_object();
	bool changes = run_has_changes(run);

	if (changes && apply_result(options, &r, e) < 0) {
		say_notes(&r.notes);
		return e->code;
	}
	if (json) {
		json_set_text(out, "run", run->id);
		json_set_bool(out, "applied", !r.refused);
		json_set_list(out, "written", &r.written);
		json_set_list(out, "removed", &r.removed);
		json_set_list(out, "conflicts", &r.conflicts);
		json_set_list(out, "reasons", &r.reasons);
		json_set_list(out, "notes", &r.notes);
		print_json(out);
	} else if (changes) {
		say_applied(run, &r);
	} else {
		say_unchanged(run);
	}
	if (changes && !r.refused && !r.partial && store_set_applied(store, run->id, e) < 0)
		return err_wrap(e, "the changes are applied, but the record does not say so");
	return r.conflicts.n ? 1 : 0;
}

/* Runs may end side by side, as a hook's batches do, so this waits for its turn. */
static int apply_in_turn(const struct run *run, struct apply_report *r, struct err *e)
{
	const int64_t deadline = clock_ms() + TURN_MS;

	while (apply_result(&(struct apply_options){ .root = run->repo, .run_id = run->id, .guarded = true },
			    r, e) < 0) {
		say_notes(&r->notes);
		apply_report_free(r);
		if (e->code != -EWOULDBLOCK || !clock_left(deadline))
			return e->code;
		poll(NULL, 0, RETRY_MS);
	}
	return 0;
}

int apply_run(struct store *store, const struct run *run, struct err *e)
{
	AUTO_APPLY_REPORT struct apply_report r = { 0 };

	if (apply_in_turn(run, &r, e) < 0)
		return e->code;
	say_applied(run, &r);
	if (!r.refused && store_set_applied(store, run->id, e) < 0)
		return err_wrap(e, "the changes are applied, but the record does not say so");
	return r.refused;
}

int apply_last_time(const struct run *run, struct err *e)
{
	AUTO_APPLY_REPORT struct apply_report r = { 0 };
	size_t files;

	if (apply_in_turn(run, &r, e) < 0)
		return e->code;
	if (r.refused) {
		say_applied(run, &r);
		return 1;
	}
	say_notes(&r.notes);
	files = r.written.n + r.removed.n;
	note("applied: %zu file%s changed", files, PLURAL(files));
	return 0;
}

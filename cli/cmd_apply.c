/* cmd_apply.c: wks apply. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/apply.h"
#include "cli/live.h"
#include "repo/apply.h"
#include "repo/branch.h"

enum { CONFLICTS_SHOWN = 100, SUBJECT_MAX = 72, TURN_MS = 120000, RETRY_MS = 10 };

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

static void say_notes(const struct strv *notes)
{
	for (size_t i = 0; i < notes->n; i++) {
		AUTO_FREE char *line = text_shown(notes->v[i]);

		say("%s", line);
	}
}

static void say_conflicts(const struct strv *paths, const struct strv *reasons)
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

static void say_unchanged(const struct run *run)
{
	if (run->state == RUN_RUNNING)
		say("run %s is still running and has no changes yet", run->id);
	else
		say("run %s has no changes, so there is nothing to apply", run->id);
}

static int apply_files(struct store *store, const struct run *run, const struct apply_options *options,
		       bool json, struct err *e)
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

	while (apply_result(&(struct apply_options){ .root = run->repo, .run_id = run->id, .guarded = true }, r, e) < 0) {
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

/* The run's command, cut to `width` bytes at a whole character. */
static char *short_command(const struct run *run, size_t width)
{
	AUTO_FREE char *command = text_command(strv_items(&run->command));
	AUTO_FREE char *shown = text_shown(command);
	size_t len = width - 3;

	if (strlen(shown) <= width)
		return TAKE(shown);
	while (len && (shown[len] & 0xc0) == 0x80)
		len--;
	return xformat("%.*s...", (int)len, shown);
}

static int apply_branch(struct store *store, const struct run *run, const char *name, bool json,
			struct err *e)
{
	static const char lead[] = "Add changes from ";
	__attribute__((cleanup(branch_report_free))) struct branch_report r = { 0 };
	AUTO_JSON struct json_object *out = json_object_new_object();
	AUTO_FREE char *command = short_command(run, SUBJECT_MAX - strlen(lead));
	AUTO_FREE char *message = xformat("%s%s\n", lead, command);
	bool changes = run_has_changes(run);

	if (changes &&
	    branch_result(&(struct branch_options){ run->repo, run->id, name, message }, &r, e) < 0)
		return e->code;
	if (json) {
		json_set_text(out, "run", run->id);
		json_set_bool(out, "applied", !r.conflicts.n);
		json_set_text(out, "branch", name);
		json_set_text(out, "commit", *r.tip.s ? r.tip.s : NULL);
		json_set_list(out, "conflicts", &r.conflicts);
		json_set_list(out, "notes", &r.notes);
		print_json(out);
	} else if (!changes) {
		say_unchanged(run);
	} else if (r.conflicts.n) {
		say_conflicts(&r.conflicts, NULL);
		say("the run conflicts with commits on '%s', which stays as it was; choose another name, "
		    "then merge the two with git",
		    name);
	} else {
		say_notes(&r.notes);
		say("branch '%s' %s run %s's work, at %.12s", name,
		    r.created ? "is made from"
		    : r.moved ? "now has"
			      : "already has",
		    run->id, r.tip.s);
	}
	if (r.conflicts.n)
		return 1;
	return changes ? store_set_applied(store, run->id, e) : 0;
}

struct waiting {
	struct strv ids, lines;
};

static void waiting_free(struct waiting *w)
{
	strv_free(&w->ids);
	strv_free(&w->lines);
}

static int add_waiting(void *ctx, const struct run *run)
{
	struct waiting *w = ctx;
	AUTO_FREE char *command = NULL;

	if (run->applied || !(run->files || run->commits))
		return 0;
	command = short_command(run, 44);
	strv_add(&w->ids, run->id);
	strv_addf(&w->lines, "%s  %zu file%s  %s", run->id, (size_t)run->files, PLURAL(run->files), command);
	return 0;
}

/* Replaces the repo's last run with the user's choice, when several have changes that wait. */
static int choose(struct store *store, struct run *run, bool json, struct err *e)
{
	enum { RUNS_SHOWN = 20 };
	__attribute__((cleanup(waiting_free))) struct waiting w = { 0 };
	AUTO_FREE char *repo = xstrdup(run->repo);
	AUTO_FREE char *answer = NULL;
	size_t shown;
	uint64_t n;

	if (store_list(store, repo, add_waiting, &w, e) < 0)
		return e->code;
	if (w.ids.n == 1 && !text_is(w.ids.v[0], run->id))
		say("the earlier run %s has changes that wait: wks apply %s", w.ids.v[0], w.ids.v[0]);
	if (w.ids.n < 2)
		return 0;
	shown = min_size(w.ids.n, RUNS_SHOWN);
	say("%zu runs have changes that are not applied; newest first:", w.ids.n);
	for (size_t i = 0; i < shown; i++)
		say("%3zu) %s", i + 1, w.lines.v[i]);
	if (json || !can_ask())
		return err_msg(e, -EINVAL, "say which: 'wks apply RUN', or 'wks apply last'");
	answer = ask("Apply which (1-%zu, or an id)? ", shown);
	if (!answer || !*answer)
		return err_msg(e, -ECANCELED, "nothing was applied");
	if (strlen(answer) <= 2 && parse_count(answer, UINT64_MAX, &n)) {
		if (!n || n > shown)
			return err_msg(e, -EINVAL, "%s is not on the list, so nothing was applied", answer);
		free(answer);
		answer = xstrdup(w.ids.v[n - 1]);
	}
	run_free(run);
	*run = (struct run){ 0 };
	return store_find(store, answer, repo, run, e);
}

static int run_apply(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv paths = { 0 };
	const char *branch = args_value(args, "branch");
	bool json = args_has(args, "json");
	struct apply_options options = { .paths = &paths,
 .guarded = true,
					 .conflicts = args_has(args, "conflicts"),
					 .exact = args_has(args, "exact"),
					 .version = args_value(args, "seen") };

	if (args->before_dashes > 1)
		return args_refuse(args, "apply takes one run; paths go after '--'");
	if (branch && (options.conflicts || args->words.n > args->before_dashes))
		return args_refuse(args, "--branch takes the whole run and leaves your files alone, so it "
					 "goes with neither --conflicts nor paths");
	if (branch && options.version)
		return args_refuse(args, "--seen is for the working tree, and does not go with --branch");
	if (open_run(args_run_word(args), &store, &run, e) < 0 ||
	    (!args_run_word(args) && choose(store, &run, json, e) < 0) ||
	    args_paths(args, &run, &paths, e) < 0 || (!options.version && run_collect(store, &run, e) < 0))
		return e->code;
	if (branch)
		return apply_branch(store, &run, branch, json, e);
	options.root = run.repo;
	options.run_id = run.id;
	return apply_files(store, &run, &options, json, e);
}

const struct command cmd_apply = {
	.name = "apply",
	.usage = "[RUN] [-- PATH...]",
	.summary = "Merge a run's changes into the working tree, or make a branch",
	.flags =
		(const struct flag[]){
			{ "conflicts", 0, NULL, "apply in spite of conflicts, and leave git's markers" },
			{ "branch", 'b', "NAME",
			  "make or update a branch, and leave the working tree alone" },
			{ "exact", 0, NULL, "take each path as one file, not a folder or a glob" },
			{ "seen", 0, "VERSION", "apply only what 'wks diff --json' showed as this version" },
			{ "json", 0, NULL, "print the outcome as JSON" },
			{ 0 },
		},
	.max_words = SIZE_MAX,
	.run = run_apply,
};

/* cmd_apply.c: wks apply. */
#include <errno.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/apply.h"
#include "cli/live.h"
#include "repo/apply.h"
#include "repo/branch.h"

enum { SUBJECT_MAX = 72 };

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

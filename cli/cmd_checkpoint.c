/* cmd_checkpoint.c: checkpoint, rollback and fork. */
#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/launch.h"
#include "cli/live.h"
#include "cli/run_flags.h"
#include "cli/turn.h"
#include "client/kept.h"
#include "sandbox/scratch.h"

static void print_line(const char *text)
{
	AUTO_BUF struct buf line = { 0 };

	buf_printf(&line, "%s\n", text);
	print_buf(&line);
}

static int check_name(const char *name, struct err *e)
{
	if (text_is(name, "last") || run_name_check(name, e) == 0)
		return 0;
	return err_msg(e, -EINVAL, "'%.80s' cannot name a checkpoint: use letters, digits, '.', '_' and '-'",
		       name);
}

static int list_checkpoints(const struct run *run, bool as_json)
{
	AUTO_JSON struct json_object *list = json_object_new_array();
	AUTO_STRV struct strv names = { 0 }, by_age = { 0 };
	AUTO_FREE char *dir = kept_path(run->id, "");
	struct stat st;

	dir_list(AT_FDCWD, dir, &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = kept_path(run->id, names.v[i]);

		if (names.v[i][0] != '.' && stat(path, &st) == 0)
			strv_addf(&by_age, "%020lld %s", (long long)timespec_ns(st.st_mtim), names.v[i]);
	}
	strv_sort(&by_age);
	for (size_t i = 0; i < by_age.n; i++) {
		struct json_object *item = json_object_new_object();
		char *name;
		const int64_t time = strtoll(by_age.v[i], &name, 10);
		AUTO_FREE char *line =
			xformat("%-24s %s ago", name + 1, text_duration((clock_now() - time) / 1000000).s);

		json_set_text(item, "name", name + 1);
		json_set(item, "time", json_seconds(time));
		json_object_array_add(list, item);
		if (!as_json)
			print_line(line);
	}
	if (as_json)
		print_json(list);
	return 0;
}

static char *unused_name(const struct run *run)
{
	for (unsigned number = 1;; number++) {
		AUTO_FREE char *name = xformat("%u", number), *path = kept_path(run->id, name);

		if (!file_exists(AT_FDCWD, path))
			return TAKE(name);
	}
}

static int run_checkpoint(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_FREE char *name = NULL, *path = NULL;

	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0)
		return e->code;
	if (args_has(args, "list") || args_has(args, "json"))
		return args_has(args, "list") ? list_checkpoints(&run, args_has(args, "json"))
					      : args_refuse(args, "--json goes with --list");
	name = args->words.n > 1 ? xstrdup(args->words.v[1]) : unused_name(&run);
	if (check_name(name, e) < 0)
		return e->code;
	path = kept_path(run.id, name);
	if (file_exists(AT_FDCWD, path) && !args_has(args, "force"))
		return err_msg(e, -EEXIST, "run %s has a checkpoint '%s' already; --force replaces it",
			       run.id, name);
	if (run_wake(args, store, &run, e) < 0 || run_order(&run, "checkpoint", name, NULL, e) < 0)
		return e->code;
	print_line(name);
	return 0;
}

static int run_rollback(const struct args *args, struct err *e)
{
	const char *name = args->words.v[args->words.n - 1];
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (check_name(name, e) < 0 ||
	    open_run(args->words.n > 1 ? args->words.v[0] : NULL, &store, &run, e) < 0 ||
	    run_wake(args, store, &run, e) < 0 || run_order(&run, "rollback", name, NULL, e) < 0)
		return e->code;
	note("run %s is back at '%s'; 'wks rollback %s before-rollback' undoes that", run.id, name, run.id);
	return 0;
}

static int fork_at_turn(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	struct turn turn;

	if (args_has(args, "from"))
		return args_refuse(args, "choose one of --from and --turn");
	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0 ||
	    turn_find(args, store, &run, &turn, e) < 0 ||
	    run_anew(args, &run, turn.number, strv_items(&run.command), e) < 0)
		return e->code;
	stdout_flush();
	note("the new run has the files of run %s from before turn %u; next: wks continue -- CMD", run.id,
	     turn.number);
	note("not carried over: the conversation, changes to databases, ignored files, anything outside the "
	     "working tree, and that run's options");
	return 0;
}

static int fork_sandbox(const struct args *args, struct err *e)
{
	const char *from = args_value(args, "from"), *name = args_value(args, "name");
	AUTO_FREE char *passing = xformat(".fork-%d", getpid());
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	struct run_request request = { 0 };
	char id[RUN_ID_LEN + 1];
	struct err later;
	bool live;
	int r;

	if ((name && run_name_check(name, e) < 0) || (from && check_name(from, e) < 0) ||
	    open_run(strv_items(&args->words)[0], &store, &run, e) < 0)
		return e->code;
	live = !from && run_is_live(&run);
	r = read_visit_request(args, &run, &request, e);
	request.purpose = PURPOSE_FORK;
	request.name = name ? xstrdup(name) : NULL;
	request.earlier = xstrdup(run.id);
	request.origin = kept_path(run.id, live ? passing : from);
	if (r == 0 && live)
		r = run_order(&run, "checkpoint", passing, NULL, e);
	if (r == 0 && !file_exists(AT_FDCWD, request.origin))
		r = from ? err_msg(e, -ENOENT, "run %s has no checkpoint '%s'", run.id, from)
			 : run_wake(args, store, &run, e);
	r = r < 0 ? r : launch_detached(&request, id, e);
	if (live && scratch_discard(request.origin, &later) == 0)
		scratch_sweep();
	run_request_free(&request);
	if (r == 0)
		print_line(id);
	return r;
}

static int run_fork(const struct args *args, struct err *e)
{
	if (args_has(args, "turn"))
		return fork_at_turn(args, e);
	for (size_t i = 0; i < args->names.n; i++)
		if (!text_is(args->names.v[i], "name") && !text_is(args->names.v[i], "from") &&
		    !text_is(args->names.v[i], "max-tokens"))
			return args_refuse(args, "--%s goes with --turn", args->names.v[i]);
	return fork_sandbox(args, e);
}

const struct command cmd_checkpoint = {
	.name = "checkpoint",
	.usage = "[RUN] [NAME]",
	.summary = "Save a run's sandbox as it is now",
	.flags =
		(const struct flag[]){
			{ "force", 0, NULL, "Replace a checkpoint of that name" },
			{ "list", 0, NULL, "List the run's checkpoints instead" },
			{ "json", 0, NULL, "With --list, print JSON" },
			{ 0 },
		},
	.max_words = 2,
	.run = run_checkpoint,
};

const struct command cmd_rollback = {
	.name = "rollback",
	.usage = "[RUN] NAME",
	.summary = "Take a run's sandbox back to a checkpoint",
	.min_words = 1,
	.max_words = 2,
	.run = run_rollback,
};

const struct command cmd_fork = {
	.name = "fork",
	.usage = "[RUN]",
	.summary = "Start a new run from a copy of this one's sandbox",
	.flags =
		(const struct flag[]){
			{ "name", 0, "NAME", "Give the new run a name" },
			{ "from", 0, "CHECKPOINT", "Copy this checkpoint, not the sandbox as it is" },
			{ "turn", 0, "N", "Take only the working tree, as it was before this model turn" },
			{ "allow", 0, "RULE", "With --turn, let it reach a host (may be repeated)" },
			{ "secret", 0, "NAME",
			  "With --turn, give it this secret's placeholder (may be repeated)" },
			{ "max-tokens", 0, "N", "Stop the new run once it passes this many tokens" },
			{ 0 },
		},
	.max_words = 1,
	.run = run_fork,
};

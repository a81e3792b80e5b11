/* cmd_visit.c: the commands that put the user in a sandbox that is there already, or was. */
#include <errno.h>

#include "base/text.h"
#include "cli/agent.h"
#include "cli/launch.h"
#include "cli/live.h"
#include "cli/run_flags.h"

static const char *const login_shell[] = { "sh", "-c", "exec \"${SHELL:-sh}\" -l", NULL };

static int visit(const struct args *args, struct store *store, struct run *run, const char *const *argv,
		 struct err *e)
{
	struct run_request request = { 0 };
	int r = read_visit_request(args, run, &request, e);

	strv_add_all(&request.argv, argv);
	r = r < 0 ? r : agent_hold_back(&run->command, &request, e);
	if (r == 0)
		r = run_wake(args, store, run, e) < 0 ? e->code : launch_exec(run->id, &request, e);
	run_request_free(&request);
	return r;
}

/* Options end at the first word, so in "RUN -- CMD..." the dashes are among the words. */
static const char *const *split_words(const struct args *args, const char **run_word)
{
	const char *const *words = strv_items(&args->words);

	*run_word = args->has_dashes && !args->before_dashes ? NULL : words[0];
	words += *run_word != NULL;
	return words + (*run_word && text_is(*words, "--"));
}

/* It would otherwise be run as the command. */
static int refuse_late_option(const struct args *args, const char *word)
{
	return args_refuse(args, "options such as %.40s go before RUN", word);
}

static int run_exec(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	const char *word;
	const char *const *argv = split_words(args, &word);

	if (*argv && **argv == '-')
		return refuse_late_option(args, *argv);
	if (!*argv)
		return args_refuse(args, "exec needs a command, as in 'wks exec last -- ls'");
	return open_run(word, &store, &run, e) < 0 ? e->code : visit(args, store, &run, argv, e);
}

int run_anew(const struct args *args, const struct run *earlier, unsigned turn, const char *const *argv,
	     struct err *e)
{
	struct run_request request = { 0 };
	int r;

	if (earlier)
		inherit_flags(args, earlier->id, &request.flags);
	r = read_run_request(args, earlier ? earlier->repo : ".", &request, e);
	strv_add_all(&request.argv, argv);
	if (earlier) {
		/* Code that was given a VM does not go on with less, unless the user says so. */
		if (r == 0 && !args_has(args, "isolation") &&
		    !text_is(earlier->tier, isolation_name(ISOLATION_NS)) &&
		    (request.settings.isolation == ISOLATION_AUTO ||
		     request.settings.isolation == ISOLATION_NS))
			r = settings_set(&request.flags, "isolation", "vm", e) < 0
				    ? e->code
				    : settings_set(&request.settings, "isolation", "vm", e);
		agent_inherit_login(earlier->id, &request);
		request.purpose = PURPOSE_CONTINUE;
		request.turn = turn;
		request.keep |= turn > 0;
		request.detach |= turn > 0;
		request.earlier = xstrdup(earlier->id);
		free(request.prefix);
		request.prefix = xstrdup(earlier->cwd);
	}
	r = r < 0 ? r : agent_prepare(&request, true, e);
	r = r < 0 ? r : launch_run(args, &request, e);
	run_request_free(&request);
	return r;
}

static int run_shell(const struct args *args, struct err *e)
{
	const char *word = strv_items(&args->words)[0];
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	const int r = open_run(word, &store, &run, e);

	if (word || (r == 0 && (run_is_live(&run) || run.state == RUN_PAUSED)))
		return r < 0 ? r : visit(args, store, &run, login_shell, e);
	return run_anew(args, NULL, 0, login_shell, e);
}

static int run_attach(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0)
		return e->code;
	if (!run_is_live(&run) && run.state != RUN_PAUSED)
		return err_msg(e, -ESRCH, "run %s has ended; 'wks trace %s' shows its output", run.id,
			       run.id);
	return run_wake(args, store, &run, e) < 0 ? e->code : launch_attach(run.id, e);
}

static int return_to_command(const struct args *args, struct store *store, struct run *run, struct err *e)
{
	AUTO_STRV struct strv argv = { 0 };
	const int is_agent = agent_continuation(&run->command, &argv, e);
	struct err later;
	int status;

	if (is_agent < 0)
		return is_agent;
	status = visit(args, store, run, strv_items(is_agent ? &argv : &run->command), e);
	if (!is_agent || status < 0)
		return status;
	if (run_order(run, "rest", NULL, NULL, &later) < 0 || run_reload(store, run, &later) < 0)
		say("%s", later.msg);
	else if (run->state == RUN_PAUSED)
		note("run %s is paused; 'wks continue %s' returns to it", run->id, run->id);
	return status;
}

static int run_continue(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv argv = { 0 };
	const char *word;
	const char *const *given = split_words(args, &word);
	bool shelved;

	if (*given && **given == '-')
		return refuse_late_option(args, *given);
	if (open_run(word, &store, &run, e) < 0)
		return e->code;
	strv_add_all(&argv, *given ? given : strv_items(&run.command));
	shelved = run_is_shelved(&run);
	if (shelved && run_wake(args, store, &run, e) < 0)
		say("%s; going on with its code alone", e->msg);
	if (!run_is_live(&run))
		return run_collect(store, &run, e) < 0 ? e->code
						       : run_anew(args, &run, 0, strv_items(&argv), e);
	for (size_t i = 0; i < args->names.n; i++)
		if (!text_is(args->names.v[i], "env") && !text_is(args->names.v[i], "timeout") &&
		    !text_is(args->names.v[i], "quiet") &&
		    !(shelved && text_is(args->names.v[i], "max-tokens")))
			say("--%s is left aside: run %s has its sandbox already", args->names.v[i], run.id);
	if (run.state == RUN_RUNNING && !*given)
		return launch_attach(run.id, e);
	return *given ? visit(args, store, &run, given, e) : return_to_command(args, store, &run, e);
}

const struct command cmd_exec = {
	.name = "exec",
	.usage = "RUN -- CMD...",
	.summary = "Run another command in a run's sandbox",
	.flags = exec_flags,
	.min_words = 1,
	.max_words = SIZE_MAX,
	.runs_command = true,
	.run = run_exec,
};

const struct command cmd_shell = {
	.name = "shell",
	.usage = "[RUN]",
	.summary = "Open a shell in a run's sandbox, or in a new one",
	.flags = exec_flags,
	.max_words = 1,
	.runs_command = true,
	.run = run_shell,
};

const struct command cmd_attach = {
	.name = "attach",
	.usage = "[RUN]",
	.summary = "Return to a run's command; Ctrl-] leaves it again",
	.max_words = 1,
	.runs_command = true,
	.run = run_attach,
};

const struct command cmd_continue = {
	.name = "continue",
	.usage = "[RUN] [-- CMD...]",
	.summary = "Pick up a paused or finished run",
	.flags = run_flags + RUN_ONLY_FLAGS,
	.max_words = SIZE_MAX,
	.runs_command = true,
	.run = run_continue,
};

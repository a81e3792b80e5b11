/* cmd_db_shell.c: wks db shell. */
#include "base/text.h"
#include "cli/launch.h"
#include "cli/live.h"
#include "cli/run_flags.h"
#include "run/databases.h"

static int ask_for_client(const struct args *args, const struct run *run, struct strv *argv, struct err *e)
{
	struct json_object *request = message_new("db_shell");
	AUTO_MESSAGE struct message answer = { 0 };

	json_set_text(request, "service", args_value(args, "service"));
	json_set_text(request, "database", args_value(args, "database"));
	if (control_call(run->id, request, CONTROL_SLOW, &answer, e) < 0)
		return err_wrap(e, "run %s", run->id);
	json_get_list(answer.json, "argv", argv);
	return 0;
}

static int visit(const struct args *args, struct store *store, struct run *run, struct run_request *request,
		 struct err *e)
{
	if (read_visit_request(args, run, request, e) < 0 || run_wake(args, store, run, e) < 0 ||
	    ask_for_client(args, run, &request->argv, e) < 0)
		return e->code;
	strv_add_all(&request->argv, strv_items(&args->words) + args->before_dashes);
	return launch_exec(run->id, request, e);
}

/* Only the supervisor knows where the workspace will be, but the client starts at `prefix` within it. */
static char *way_to_top(const char *prefix)
{
	AUTO_STRV struct strv parts = { 0 };
	struct buf way = { 0 };

	strv_split(&parts, prefix, strlen(prefix), '/');
	buf_putc(&way, '.');
	for (size_t i = 0; i < parts.n; i++)
		buf_puts(&way, "/..");
	return buf_take(&way);
}

static int start_anew(const struct args *args, struct run_request *request, struct err *e)
{
	AUTO_RECIPE struct recipe recipe = { 0 };
	AUTO_SERVICES struct services services = { 0 };
	AUTO_FREE char *top = NULL;

	if (read_run_request(args, ".", request, e) < 0 ||
	    recipe_from_json(request->recipe, &recipe, e) < 0 ||
	    services_resolve(request->root, &request->settings, &recipe, &services, e) < 0)
		return e->code;
	top = way_to_top(request->prefix);
	if (databases_client(&services, args_value(args, "service"), args_value(args, "database"), top,
			     &request->argv, e) < 0)
		return e->code;
	strv_add_all(&request->argv, strv_items(&args->words) + args->before_dashes);
	return launch_run(args, request, e);
}

static int run_db_shell(const struct args *args, struct err *e)
{
	const char *word = args->before_dashes ? args->words.v[0] : NULL;
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	struct run_request request = { 0 };
	int r;

	if (args->before_dashes > 1)
		return args_refuse(args, "the client's own arguments go after --");
	r = open_run(word, &store, &run, e);
	if (word || (r == 0 && (run_is_live(&run) || run.state == RUN_PAUSED)))
		r = r < 0 ? r : visit(args, store, &run, &request, e);
	else
		r = start_anew(args, &request, e);
	run_request_free(&request);
	if (r >= 0)
		return r;
	/* Lower statuses are the client's. */
	say("%s", e->msg);
	return EXIT_WKS;
}

static const struct flag flags[] = {
	{ "service", 0, "NAME", "Which service, if there are several" },
	{ "database", 0, "NAME", "Which of its databases, if not the first" },
	{ "quiet", 'q', NULL, "Say nothing but errors" },
	{ 0 },
};

const struct command cmd_db_shell = {
	.name = "db shell",
	.usage = "[RUN] [-- ARGS...]",
	.summary = "Open a database's own client in a run's sandbox, or in a new one",
	.flags = flags,
	.max_words = SIZE_MAX,
	.run = run_db_shell,
};

/* cmd_lifecycle.c: pause, resume, stop and sync. */
#include <errno.h>

#include "base/text.h"
#include "cli/live.h"

#define OPEN_RUN(args, store, run, e) open_run(strv_items(&(args)->words)[0], store, run, e)

static int run_pause(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (OPEN_RUN(args, &store, &run, e) < 0 ||
	    (run.state != RUN_PAUSED && run_order(&run, "pause", NULL, NULL, e) < 0))
		return e->code;
	note("run %s is paused; 'wks continue %s' picks it up", run.id, run.id);
	return 0;
}

static int run_resume(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (OPEN_RUN(args, &store, &run, e) < 0 || run_wake(args, store, &run, e) < 0)
		return e->code;
	note("run %s is live; 'wks %s %s' enters it", run.id, run.state == RUN_RUNNING ? "attach" : "shell",
	     run.id);
	return 0;
}

static int stop_by_force(const struct run *run, struct err *e)
{
	struct json_object *request = message_new("stop");
	AUTO_MESSAGE struct message answer = { 0 };

	json_set_bool(request, "force", true);
	if (control_call(run->id, request, CONTROL_SLOW, &answer, e) < 0 && e->code != -ESRCH)
		return err_wrap(e, "run %s", run->id);
	note("run %s is stopped; next: wks diff %s", run->id, run->id);
	return 0;
}

static int run_stop(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	int r;

	if (OPEN_RUN(args, &store, &run, e) < 0)
		return e->code;
	if (!run_is_live(&run)) {
		note("run %s is %s already", run.id,
		     run.state == RUN_PAUSED ? "paused, and has no process" : "over");
		return 0;
	}
	if (args_has(args, "force"))
		return stop_by_force(&run, e);
	if (run_order(&run, "stop", NULL, NULL, e) < 0 && e->code != -ESRCH)
		return e->code;
	r = run_reload(store, &run, e);
	if (r < 0 && r != -ENOENT)
		return r;
	if (r < 0)
		note("run %s is stopped, and removed as --rm asked", run.id);
	else if (run.files || run.commits)
		note("run %s is stopped; next: wks diff %s, wks apply %s", run.id, run.id, run.id);
	else
		note("run %s is stopped, with no changes", run.id);
	return 0;
}

static int run_sync(const struct args *args, struct err *e)
{
	AUTO_STRV struct strv sent = { 0 }, conflicts = { 0 };
	AUTO_MESSAGE struct message answer = { 0 };
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (OPEN_RUN(args, &store, &run, e) < 0 || run_wake(args, store, &run, e) < 0 ||
	    run_order(&run, "sync", NULL, &answer, e) < 0)
		return e->code;
	json_get_list(answer.json, "sent", &sent);
	json_get_list(answer.json, "conflicts", &conflicts);
	if (args_has(args, "json")) {
		json_object_object_del(answer.json, "op");
		json_set_text(answer.json, "run", run.id);
		print_json(answer.json);
	} else {
		note("%zu file%s carried into run %s", sent.n, PLURAL(sent.n), run.id);
	}
	for (size_t i = 0; i < conflicts.n; i++) {
		AUTO_FREE char *shown = text_shown(conflicts.v[i]);

		say("%s stays as the run has it: you both changed the same part", shown);
	}
	return conflicts.n ? 1 : 0;
}

const struct command cmd_pause = {
	.name = "pause",
	.usage = "[RUN]",
	.summary = "Put a run's sandbox on disk, and free its memory",
	.max_words = 1,
	.run = run_pause,
};

const struct command cmd_resume = {
	.name = "resume",
	.usage = "[RUN]",
	.summary = "Bring a paused run back, in the background",
	.max_words = 1,
	.run = run_resume,
};

const struct command cmd_stop = {
	.name = "stop",
	.usage = "[RUN]",
	.summary = "End a run, and save its changes",
	.flags = (const struct flag[]){ { "force", 0, NULL, "Give its sandbox up at once" }, { 0 } },
	.max_words = 1,
	.run = run_stop,
};

const struct command cmd_sync = {
	.name = "sync",
	.usage = "[RUN]",
	.summary = "Carry your newer edits into a live run",
	.flags = (const struct flag[]){ { "json", 0, NULL, "Print the files as JSON" }, { 0 } },
	.max_words = 1,
	.run = run_sync,
};

/* cmd_tour.c: a scripted task in a sample repo, watched in the dashboard. */
#include <stdio.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "cli/launch.h"
#include "cli/run_flags.h"
#include "cli/tour_repo.h"

#define NAME "tour"
#define TASK "./task.sh"

extern const struct command cmd_run;

static const char story[] =
	"A script plays an agent in a sandbox, with no key and no network. It runs a\n"
	"failing test, edits code, changes database rows, is denied a host, and passes.\n";

static const char sights[] = "In the dashboard, press\n"
			     "  1  Trace     each process, with the files and hosts that it touched\n"
			     "  2  Network   telemetry.example, and the rule that denied it\n"
			     "  3  Data      the rows, old and new\n"
			     "  4  Changes   the edit, which reaches the repo only if you apply it\n"
			     "  5  Output    the task's terminal\n"
			     "  ?  for all keys, and q to leave\n";

static const char next_steps[] = "To see what it did:\n"
				 "  wks                    the dashboard, on a terminal\n"
				 "  wks trace %1$s     each process, file and request\n"
				 "  wks net log %1$s   the host that was denied\n"
				 "  wks db diff %1$s   the rows, old and new\n"
				 "  wks diff %1$s      the edit, which 'wks apply' brings into the repo\n";

/* Runs `wks WORDS...` on our streams, and returns its status. */
static int call_wks(const char *const *argv, struct err *e)
{
	const struct proc wks = { .argv = argv,
				  .program = "/proc/self/exe",
				  .in = PROC_INHERIT,
				  .out = PROC_INHERIT,
				  .err = PROC_INHERIT };
	pid_t pid;

	stdout_flush();
	pid = proc_start(&wks, e);
	return pid < 0 ? pid : proc_wait(pid);
}

/* No two live runs may share a name, and an earlier tour's may still be live. */
static bool name_is_free(void)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	struct err unknown;

	return open_run(NAME, &store, &run, &unknown) < 0 || !run_is_live(&run);
}

static void add_run_words(struct strv *words)
{
	if (name_is_free())
		STRV_ADD(words, "--name", NAME);
	STRV_ADD(words, "--", TASK);
}

static int start_task(struct err *e)
{
	AUTO_STRV struct strv words = { 0 };
	struct run_request request = { 0 };
	char id[RUN_ID_LEN + 1];
	struct args args;
	int r;

	strv_add(&words, "--detach");
	add_run_words(&words);
	r = args_parse(&cmd_run, strv_items(&words), &args, e);
	r = r < 0 ? r : read_run_request(&args, ".", &request, e);
	strv_add(&request.argv, TASK);
	r = r < 0 ? r : launch_detached(&request, id, e);
	progress_step(cli_progress(), NULL, 0, 0);
	run_request_free(&request);
	args_free(&args);
	return r;
}

/* The sandbox is built first, so that the task starts while the user is looking. */
static int watch_task(struct err *e)
{
	AUTO_FREE char *answer = NULL;
	const int status = call_wks(ARGV("wks", "recipe", "build"), e);

	if (status != 0)
		return status;
	printf("\n%s\n", sights);
	stdout_flush();
	answer = ask("Press Enter to start. ");
	if (!answer)
		return 0;
	return start_task(e) < 0 ? e->code : call_wks(ARGV("wks"), e);
}

static int run_task(struct err *e)
{
	AUTO_STRV struct strv argv = { 0 };

	STRV_ADD(&argv, "wks", "run");
	add_run_words(&argv);
	return call_wks(strv_items(&argv), e);
}

static int add_id(void *ids, const struct run *run)
{
	strv_add(ids, run->id);
	return 0;
}

static int print_parting(const char *root, bool has_run, struct err *e)
{
	AUTO_STORE struct store *store = store_open(e);
	AUTO_STRV struct strv ids = { 0 };
	AUTO_FREE char *runs = NULL, *folder = text_command(ARGV(root));

	if (!store || store_list(store, root, add_id, &ids, e) < 0)
		return e->code;
	runs = strv_join(&ids, " ");
	if (has_run && ids.n) {
		putchar('\n');
		printf(next_steps, ids.v[0]);
	}
	puts("\nTo remove the tour:");
	if (ids.n)
		printf("  wks rm -f %s\n", runs);
	printf("  rm -rf %s\n", folder);
	return 0;
}

static int run_tour(const struct args *args, struct err *e)
{
	AUTO_FREE char *own = NULL, *root = NULL, *shown = NULL;
	const char *folder = strv_items(&args->words)[0];
	int status;

	if (folder && !*folder)
		return args_refuse(args, "the folder's name is empty");
	own = folder ? NULL : place_dir(PLACE_STATE, "shop", e);
	folder = folder ?: own;
	if (!folder || tour_repo_make(folder, e) < 0)
		return e->code;
	root = realpath(folder, NULL);
	if (!root || chdir(root) < 0)
		return err_set(e, -errno, "enter %s", folder);
	shown = text_command(ARGV(root));
	printf("The sample repo is %s\n%sThe first tour downloads and builds its image, which takes some "
	       "minutes.\n",
	       shown, story);
	status = can_ask() && isatty(STDOUT_FILENO) ? watch_task(e) : run_task(e);
	return status < 0 || print_parting(root, status == 0, e) < 0 ? e->code : status != 0;
}

const struct command cmd_tour = {
	.name = "tour",
	.usage = "[DIR]",
	.summary = "Watch a scripted task in a sample repo; needs no key",
	.max_words = 1,
	.run = run_tour,
};

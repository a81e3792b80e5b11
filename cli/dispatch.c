/* dispatch.c: from a command line to an exit status. */
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/help.h"
#include "tui/board.h"

static bool is_help(const char *word)
{
	return text_is(word, "--help") || text_is(word, "-h");
}

static int run_command(const struct command *const *table, const struct command *command,
		       const char *const *argv)
{
	struct err e = { 0 };
	struct args args;
	int status;

	if (args_parse(command, argv, &args, &e) < 0) {
		status = args_refuse(&args, "%s", e.msg);
	} else if (args.wants_help) {
		status = help_print(table, ARGV(command->name));
	} else {
		status = command->run(&args, &e);
		progress_step(cli_progress(), NULL, 0, 0);
		if (status < 0) {
			stdout_flush();
			say("%s", e.msg[0] ? e.msg : strerror(-status));
			status = command->runs_command ? EXIT_WKS : EXIT_FAILURE;
		}
	}
	args_free(&args);
	return status;
}

static int run_dashboard(void)
{
	struct err e = { 0 };
	int status = dashboard_run(&e);

	if (status < 0)
		say("%s", e.msg);
	return status < 0 ? EXIT_FAILURE : status;
}

static int run_without_command(const struct command *const *table, const char *const *argv)
{
	const char *nearest;

	if (!argv[0])
		return isatty(STDIN_FILENO) && term_of(STDOUT_FILENO).redraws ? run_dashboard()
									      : help_print(table, argv);
	if (is_help(argv[0]))
		return help_print(table, argv + 1);
	if (text_is(argv[0], "--version") || text_is(argv[0], "-V")) {
		puts("wks " WKS_VERSION);
		return 0;
	}
	if (argv[0][0] == '-') {
		nearest = text_nearest(argv[0], ARGV("--help", "--version"));
		if (nearest)
			say("unknown option '%s'; did you mean '%s'?", argv[0], nearest);
		else
			say("a command must come before '%s'; 'wks --help' lists the commands", argv[0]);
		return EXIT_USAGE;
	}
	if (command_is_group(table, argv[0]) && is_help(argv[1]))
		return help_print(table, ARGV(argv[0]));
	if (command_is_group(table, argv[0]) && !argv[1]) {
		AUTO_BUF struct buf help = { 0 };

		help_list(&help, table, argv[0], 80);
		fputs(buf_str(&help), stderr);
		return EXIT_USAGE;
	}
	return command_refuse(table, argv);
}

int cli_dispatch(const struct command *const *table, const char *const *argv)
{
	struct err e;
	size_t used;
	const struct command *command = command_find(table, argv, &used);
	int status;

	/* After a group's name, a word can only be one of its commands, unless the group takes words too. */
	if (used == 1 && argv[1] && argv[1][0] != '-' &&
	    (command->max_words ? command_is_misspelt(table, argv) : command_is_group(table, argv[0])))
		command = NULL;
	status = command ? run_command(table, command, argv + used) : run_without_command(table, argv);
	if (stdout_finish(&e) == 0)
		return status;
	say("%s", e.msg);
	return status ? status : command && command->runs_command ? EXIT_WKS : EXIT_FAILURE;
}

#include "scratch_home.h"

#include <pty.h>
#include <signal.h>
#include <stdio.h>

#include "base/proc.h"
#include "cli/help.h"
#include "cli/table.h"

static struct err e;

static int echo(const struct args *args, struct err *failure)
{
	if (args_has(args, "quiet"))
		return err_msg(failure, -EIO, "broken\033\nwks: forged");
	puts(args->command->name);
	return 0;
}

static const struct flag flags[] = {
	{ "quiet", 'q', NULL, "Say less" },
	{ "env", 'e', "NAME", "Pass a variable on to the command that runs in the sandbox" },
	{ 0 },
};
static const struct command plain = { .name = "diff",
				      .usage = "RUN",
				      .summary = "Compare",
				      .flags = flags,
				      .min_words = 1,
				      .max_words = 3,
				      .run = echo },
			    runner = { .name = "run",
				       .usage = "CMD...",
				       .summary = "Run",
				       .flags = flags,
				       .max_words = SIZE_MAX,
				       .runs_command = true,
				       .run = echo },
			    net_log = { .name = "net log", .summary = "List requests", .run = echo },
			    pool = { .name = "pool", .summary = "Show the pool", .run = echo },
			    pool_warm = { .name = "pool warm", .summary = "Fill the pool", .run = echo },
			    inner = { .name = "inner", .hidden = true, .run = echo };
static const struct command *const table[] = { &plain, &runner, &net_log, &pool, &pool_warm, &inner, NULL };

static void assert_parsed(const struct command *command, const char *const *argv, const char *expected)
{
	struct buf text = { 0 };
	struct args args;

	if (args_parse(command, argv, &args, &e) < 0) {
		buf_puts(&text, e.msg);
	} else {
		for (size_t i = 0; i < args.names.n; i++)
			buf_printf(&text, "%s=%s ", args.names.v[i], args.values.v[i]);
		for (size_t i = 0; i < args.words.n; i++)
			buf_printf(&text, "%s[%s]", i == args.before_dashes ? "|" : "", args.words.v[i]);
		buf_puts(&text, args.wants_help ? "help" : "");
	}
	args_free(&args);
	assert_made(buf_take(&text), expected);
}

TEST(flags_take_every_usual_form)
{
	assert_parsed(&plain, ARGV("--env", "a", "x", "--env=b=c", "--env=", "-"),
		      "env=a env=b=c env= [x][-]");
	assert_parsed(&plain, ARGV("-qea", "-e", "b", "-e=c", "x"), "quiet= env=a env=b env=c [x]");
	assert_parsed(&plain, ARGV("x", "--", "-q", "--"), "[x]|[-q][--]");
	assert_parsed(&plain, ARGV("--help", "--nonsense"), "help");
	assert_parsed(&plain, ARGV("-h"), "help");
}

TEST(options_end_where_a_sandbox_command_begins)
{
	assert_parsed(&runner, ARGV("-q", "git", "--help", "--", "-q"), "quiet= [git][--help][--][-q]");
	assert_parsed(&runner, ARGV("--", "-q"), "|[-q]");
}

TEST(bad_usage_is_named)
{
	assert_parsed(&plain, ARGV("--queit"), "unknown option '--queit'; did you mean '--quiet'?");
	assert_parsed(&plain, ARGV("-env"), "unknown option '-env'; did you mean '--env'?");
	assert_parsed(&plain, ARGV("-z"), "unknown option '-z'");
	assert_parsed(&plain, ARGV("--quiet=1"), "--quiet takes no value");
	assert_parsed(&plain, ARGV("x", "-e"), "--env needs a value: --env NAME");
	assert_parsed(&runner, ARGV("--env", "--", "make"), "--env needs a value: --env NAME");
	assert_parsed(&plain, ARGV("-q"), "'wks diff' needs more: wks diff RUN");
	assert_parsed(&plain, ARGV("a", "b", "c", "d"), "unexpected argument 'd'");
}

/* Runs body in a child whose stdout and stderr are a terminal of that width, or a pipe for 0. */
static int capture(int (*body)(const char *const *), const char *const *argv, unsigned short columns,
		   const char *typed, struct buf *out)
{
	int ends[2];
	pid_t pid;

	assert_int_equal(
		columns ? openpty(&ends[0], &ends[1], NULL, NULL, &(struct winsize){ .ws_col = columns })
			: pipe(ends),
		0);
	fd_write_all(ends[0], typed, strlen(typed));
	fflush(NULL);
	pid = fork();
	if (pid == 0) {
		for (int fd = 0; fd < 3; fd++)
			dup2(ends[1], fd);
		_exit(body(argv));
	}
	close(ends[1]);
	fd_slurp(ends[0], SIZE_MAX, out);
	close(ends[0]);
	return proc_wait(pid);
}

static int dispatch(const char *const *argv)
{
	return cli_dispatch(table, argv);
}

static void assert_dispatch(const char *const *argv, int status, const char *part)
{
	AUTO_BUF struct buf out = { 0 };

	assert_int_equal(capture(dispatch, argv, 0, "", &out), status);
	assert_contains(buf_str(&out), part);
}

TEST(the_longest_name_wins_and_groups_have_help)
{
	assert_dispatch(ARGV("net", "log"), 0, "net log\n");
	assert_dispatch(ARGV("pool"), 0, "pool\n");
	assert_dispatch(ARGV("pool", "warm"), 0, "pool warm\n");
	assert_dispatch(ARGV("pool", "--help"), 0, "Fill the pool");
	assert_dispatch(ARGV("net", "--help"), 0, "List requests");
	assert_dispatch(ARGV("net"), EXIT_USAGE, "List requests");
	assert_dispatch(ARGV("net", "lgo"), EXIT_USAGE, "did you mean 'wks net log'?");
	assert_dispatch(ARGV("pool", "wram"), EXIT_USAGE, "did you mean 'wks pool warm'?");
	assert_dispatch(ARGV("rnu"), EXIT_USAGE, "did you mean 'wks run'?");
	assert_dispatch(ARGV("innr"), EXIT_USAGE, "'wks --help' lists the commands");
	assert_dispatch(ARGV("inner"), 0, "inner\n");
}

TEST(failures_have_their_statuses_and_are_cleaned)
{
	assert_dispatch(ARGV("diff", "x", "-q"), 1, "wks: broken\\x1b\n     wks: forged\n");
	assert_dispatch(ARGV("diff", "-z"), EXIT_USAGE, "See 'wks diff --help'");
	assert_dispatch(ARGV("run", "-q", "x"), EXIT_WKS, "broken");
	assert_dispatch(ARGV("run", "-z"), EXIT_WKS, "unknown option");
}

TEST(help_folds_and_hides_what_is_hidden)
{
	AUTO_BUF struct buf out = { 0 };
	AUTO_STRV struct strv lines = { 0 };

	help_list(&out, table, NULL, 44);
	help_command(&out, table, &plain, 44);
	assert_null(strstr(out.data, "inner"));
	assert_contains(out.data, "  -e, --env NAME  Pass a variable on to the\n                  command");
	strv_split(&lines, out.data, out.len, '\n');
	for (size_t i = 0; i < lines.n; i++)
		assert_in_range(strlen(lines.v[i]), 1, 44);
}

static int show_progress(const char *const *environment)
{
	clearenv();
	for (; *environment; environment++)
		putenv((char *)*environment);
	cli_set_quiet(getenv("QUIET") != NULL);
	for (uint64_t i = 0; i < 1000; i++)
		progress_step(cli_progress(), "load\a", 500 + i / 1000, 1000);
	progress_note(cli_progress(), "note");
	say("error");
	return 0;
}

static char *progress_on(unsigned short columns, const char *const *environment)
{
	struct buf out = { 0 };

	assert_int_equal(capture(show_progress, environment, columns, "", &out), 0);
	return buf_take(&out);
}

TEST(progress_suits_the_terminal)
{
	AUTO_FREE char *ascii = progress_on(30, ARGV("TERM=xterm", "NO_COLOR=1", "LANG=C.UTF-8", "LC_ALL=C"));
	AUTO_FREE char *fancy = progress_on(80, ARGV("TERM=xterm", "LANG=C.UTF-8"));

	assert_contains(ascii, "\rwks: load\\x07 #####-----  50%\033[K");
	assert_contains(ascii, "\r\033[Kwks: note\r\nwks: error\r\n");
	assert_in_range(strlen(ascii), 1, 4000);
	assert_contains(fancy, "\033[36m\u2501");
	assert_made(progress_on(80, ARGV("TERM=dumb")), "wks: load\\x07\r\nwks: note\r\nwks: error\r\n");
	assert_made(progress_on(80, ARGV("TERM=xterm", "QUIET=1")), "wks: error\r\n");
	assert_made(progress_on(0, ARGV("TERM=xterm")), "wks: note\nwks: error\n");
}

TEST(a_bar_never_wraps)
{
	for (size_t columns = 1; columns < 90; columns++) {
		const struct term t = { .columns = columns, .unicode = columns % 2 };
		AUTO_BUF struct buf out = { 0 };

		term_bar(&out, &t, "\u65e5\u672c\u8a9e and a long label", UINT64_MAX, 3, 125000);
		assert_in_range(term_width(buf_str(&out)), 0, columns - 1);
		assert_true(utf8_valid(buf_str(&out), out.len));
	}
}

static int ask_three_times(const char *const *unused)
{
	AUTO_FREE char *first = ask("one?"), *second = ask("two? "), *third = ask("three?");

	(void)unused;
	return can_ask() && text_is(first, "yes") && text_is(second, "") && !third ? 0 : 1;
}

TEST(an_answer_is_one_line)
{
	AUTO_BUF struct buf out = { 0 };

	assert_int_equal(capture(ask_three_times, NULL, 80, "yes \n\n\004", &out), 0);
	assert_contains(buf_str(&out), "wks: one? wks: two? wks: three? ");
}

static int print_word(const char *const *words)
{
	AUTO_JSON struct json_object *json = json_object_new_string(words[0]);

	print_json(json);
	return !stdout_flush();
}

TEST(json_is_well_formed_and_inert)
{
	struct buf out = { 0 };

	assert_int_equal(capture(print_word, ARGV("\033\x7f\xc2\x9b\xff\u20ac\xe2"), 0, "", &out), 0);
	assert_made(buf_take(&out), "\"\\u001b\\u007f\\u009b\\ufffd\u20ac\\ufffd\"\n");
}

static void assert_table(size_t width, const char *expected)
{
	static const struct column columns[] = { { "ID", 0 }, { "NONE", 0 }, { "AGE", 1 }, { "TEXT", 0 } };
	const char *const *cells = ARGV("abc", "", "1d", "a text of some thirty letters", "d", "", "", "");
	struct table t = { .columns = columns, .column_count = COUNT(columns) };
	struct buf out = { 0 };

	for (; *cells; cells++)
		table_add(&t, STYLE_RED, xstrdup(*cells));
	table_format(&t, &(struct term){ .columns = width }, &out);
	table_free(&t);
	assert_made(buf_take(&out), expected);
}

TEST(a_table_sheds_columns_to_fit)
{
	assert_table(0, "ID   AGE  TEXT\nabc  1d   a text of some thirty letters\nd\n");
	assert_table(30, "ID   AGE  TEXT\nabc  1d   a text of some th...\nd\n");
	assert_table(15, "ID   TEXT\nabc  a text ...\nd\n");
	assert_table(2, "ID\nabc\nd\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(flags_take_every_usual_form),
		cmocka_unit_test(options_end_where_a_sandbox_command_begins),
		cmocka_unit_test(bad_usage_is_named),
		cmocka_unit_test(the_longest_name_wins_and_groups_have_help),
		cmocka_unit_test(failures_have_their_statuses_and_are_cleaned),
		cmocka_unit_test(help_folds_and_hides_what_is_hidden),
		cmocka_unit_test(progress_suits_the_terminal),
		cmocka_unit_test(a_bar_never_wraps),
		cmocka_unit_test(an_answer_is_one_line),
		cmocka_unit_test(json_is_well_formed_and_inert),
		cmocka_unit_test(a_table_sheds_columns_to_fit),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* cmd_completion.c: prints a shell's completion script, and answers its questions. */
#include <unistd.h>

#include "base/embed.h"
#include "base/text.h"
#include "cli/complete.h"

enum { ANSWER_SECONDS = 5 };

EMBED(completion_bash, "cli/completion_bash.sh");
EMBED(completion_zsh, "cli/completion.zsh");
EMBED(completion_fish, "cli/completion.fish");

static int run_completion(const struct args *args, struct err *e)
{
	static const char *const scripts[][2] = {
		{ "bash", completion_bash },
		{ "zsh", completion_zsh },
		{ "fish", completion_fish },
	};
	AUTO_BUF struct buf text = { 0 };

	(void)e;
	for (size_t i = 0; i < COUNT(scripts); i++)
		if (text_is(args->words.v[0], scripts[i][0]))
			buf_puts(&text, scripts[i][1]);
	if (!text.len)
		return args_refuse(args, "there is no completion for '%.80s'; choose bash, zsh or fish",
				   args->words.v[0]);
	print_buf(&text);
	return 0;
}

/* The first line is what the shell should add: "nothing", "folders", "files", or "command N" if the words
 * after the first N are a command of their own. Each further line is a word, a tab and a description. */
static int run_complete(const struct args *args, struct err *e)
{
	static const char *const parts[] = {
		[SHELL_NOTHING] = "nothing",
		[SHELL_FOLDERS] = "folders",
		[SHELL_FILES] = "files",
		[SHELL_COMMAND] = "command",
	};
	AUTO_BUF struct buf text = { 0 };
	struct completion c;

	(void)e;
	alarm(ANSWER_SECONDS); /* a locked record must not hold up the user's shell */
	complete(commands, &args->words, &c);
	buf_puts(&text, parts[c.shell]);
	if (c.shell == SHELL_COMMAND)
		buf_printf(&text, " %zu", c.command_at);
	for (size_t i = 0; i < c.offers.n; i++)
		buf_printf(&text, "\n%s", c.offers.v[i]);
	buf_putc(&text, '\n');
	print_buf(&text);
	completion_free(&c);
	return 0;
}

const struct command cmd_completion = {
	.name = "completion",
	.usage = "bash|zsh|fish",
	.summary = "Print a script that makes Tab complete wks's commands",
	.min_words = 1,
	.max_words = 1,
	.run = run_completion,
};

const struct command cmd_complete = {
	.name = "complete",
	.usage = "-- WORD...",
	.summary = "List what the last word may become",
	.min_words = 1,
	.max_words = SIZE_MAX,
	.hidden = true,
	.run = run_complete,
};

/* cmd_hook.c: prints the script that makes a shell report to the daemon. */
#include "base/embed.h"
#include "base/text.h"
#include "cli/cli.h"
#include "client/daemon.h"
#include "client/slots.h"
#include "pool/activity.h"

EMBED(hook_bash, "cli/hook_bash.sh");
EMBED(hook_zsh, "cli/hook.zsh");
EMBED(hook_fish, "cli/hook.fish");

static const struct shell {
	const char *name, *script;
	const char *set, *equals; /* what comes before and after a variable's name */
} shells[] = {
	{ "bash", hook_bash, "", "=" },
	{ "zsh", hook_zsh, "", "=" },
	{ "fish", hook_fish, "set -g ", " " },
};

/* The shells disagree about what a backslash means in single quotes, and zsh may take '' for a quote, so
 * those two characters go in double quotes, on which all agree. */
static void add_variable(struct buf *out, const struct shell *shell, const char *name, const char *value)
{
	buf_printf(out, "%s%s%s'", shell->set, name, shell->equals);
	for (; *value; value++) {
		if (*value == '\'')
			buf_puts(out, "'\"'\"'");
		else if (*value == '\\')
			buf_puts(out, "'\"\\\\\"'");
		else
			buf_putc(out, *value);
	}
	buf_puts(out, "'\n");
}

static int print_hook(const struct shell *shell, struct err *e)
{
	AUTO_FREE char *dir = activity_prepare(e);
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_BUF struct buf text = { 0 };

	if (!dir)
		return e->code;
	add_variable(&text, shell, "__wks_dir", dir);
	add_variable(&text, shell, "__wks_program", program ? program : "wks");
	buf_puts(&text, shell->script);
	print_buf(&text);
	return 0;
}

static int run_hook(const struct args *args, struct err *e)
{
	if (text_is(args->words.v[0], "wake")) {
		if (pool_is_on())
			daemon_wake();
		return 0;
	}
	for (size_t i = 0; i < COUNT(shells); i++)
		if (text_is(args->words.v[0], shells[i].name))
			return print_hook(&shells[i], e);
	return args_refuse(args, "there is no hook for '%s'; choose bash, zsh or fish", args->words.v[0]);
}

const struct command cmd_hook = {
	.name = "hook",
	.usage = "bash|zsh|fish",
	.summary = "Print a shell hook that gets a sandbox ready while you type",
	.min_words = 1,
	.max_words = 1,
	.run = run_hook,
};

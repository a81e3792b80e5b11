#include "cli/help.h"

#include <stdio.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/text.h"
#include "tui/term.h"

enum { HELP_WIDTH_MAX = 100, LABEL_MAX = 26, TEXT_MIN = 24 };

/* The second word of a command of that group, or NULL. */
static const char *within(const struct command *c, const char *group)
{
	const char *rest = text_after(c->name, group);

	return rest && *rest == ' ' ? rest + 1 : NULL;
}

const struct command *command_find(const struct command *const *table, const char *const *words, size_t *used)
{
	const struct command *found = NULL;

	*used = 0;
	for (; words[0] && *table; table++) {
		if (text_is(within(*table, words[0]), words[1])) {
			*used = 2;
			return *table;
		}
		if (text_is((*table)->name, words[0])) {
			*used = 1;
			found = *table;
		}
	}
	return found;
}

bool command_is_group(const struct command *const *table, const char *word)
{
	for (; *table; table++)
		if (!(*table)->hidden && within(*table, word))
			return true;
	return false;
}

/* Words that other tools have taught people. */
static const char *familiar_name(const char *word)
{
	static const char *const pairs[][2] = {
		{ "list", "ls" },    { "ps", "ls" },        { "status", "ls" }, { "log", "trace" },
		{ "logs", "trace" }, { "inspect", "show" }, { "info", "show" }, { "merge", "apply" },
		{ "rm", "revoke" },  { "remove", "rm" },    { "delete", "rm" }, { "kill", "stop" },
	};

	for (size_t i = 0; i < COUNT(pairs); i++)
		if (text_is(pairs[i][0], word))
			return pairs[i][1];
	return word;
}

/* The command of two words that `word` is the second of, or spells with a hyphen; or NULL. */
static const char *two_words(const struct command *const *table, const char *word)
{
	for (; *table; table++) {
		const char *name = (*table)->name, *space = strchr(name, ' ');
		AUTO_FREE char *joined =
			space ? xformat("%.*s-%s", (int)(space - name), name, space + 1) : NULL;

		if (space && !(*table)->hidden && (text_is(word, space + 1) || text_is(word, joined)))
			return name;
	}
	return NULL;
}

bool command_is_misspelt(const struct command *const *table, const char *const *words)
{
	for (; *table; table++) {
		const char *second = within(*table, words[0]);

		if (second && !(*table)->hidden && text_nearest(words[1], ARGV(second)))
			return true;
	}
	return false;
}

int command_refuse(const struct command *const *table, const char *const *words)
{
	const bool grouped = words[1] && command_is_group(table, words[0]);
	AUTO_FREE char *group = grouped ? xformat("%s ", words[0]) : xstrdup("");
	AUTO_STRV struct strv names = { 0 };
	const char *word = words[grouped], *nearest;
	AUTO_FREE char *program = grouped ? NULL : proc_which(word);

	if (grouped && *word == '-') {
		say("a command must come before '%s'; 'wks %s--help' lists the commands", word, group);
		return EXIT_USAGE;
	}
	for (const struct command *const *c = table; *c; c++) {
		const char *name = text_after((*c)->name, group);

		if (name && !(*c)->hidden)
			strv_own(&names, xstrndup(name, strcspn(name, " ")));
	}
	nearest = (grouped ? NULL : two_words(table, word)) ?: text_nearest(word, strv_items(&names));
	/* "remove" leads to "rm", and where there is no such command, on to "revoke". */
	if (strv_has(&names, familiar_name(word)))
		nearest = familiar_name(word);
	else if (strv_has(&names, familiar_name(familiar_name(word))))
		nearest = familiar_name(familiar_name(word));
	if (nearest)
		say("unknown command '%s%s'; did you mean 'wks %s%s'?", group, word, group, nearest);
	else if (program)
		say("unknown command '%s'; did you mean 'wks run -- %s'?", word, word);
	else
		say("unknown command '%s%s'; 'wks %s--help' lists the commands", group, word, group);
	return EXIT_USAGE;
}

/* Adds text and a newline, folded at spaces, given that the line so far is `indent` columns wide. */
static void add_folded(struct buf *out, const char *text, size_t indent, size_t width)
{
	for (size_t column = indent; *text; text += strspn(text, " ")) {
		size_t len = strcspn(text, " ");

		if (column > indent && column + 1 + len > width) {
			buf_printf(out, "\n%*s", (int)indent, "");
			column = indent;
		} else if (column > indent) {
			buf_putc(out, ' ');
			column++;
		}
		buf_add(out, text, len);
		column += len;
		text += len;
	}
	buf_putc(out, '\n');
}

/* rows holds a label, its text, the next label, and so on. */
static void add_rows(struct buf *out, const struct strv *rows, size_t width)
{
	size_t indent = 6;

	for (size_t i = 0; i < rows->n; i += 2) {
		size_t len = strlen(rows->v[i]);

		if (len <= LABEL_MAX && len + 4 > indent && len + 4 + TEXT_MIN <= width)
			indent = len + 4;
	}
	for (size_t i = 0; i < rows->n; i += 2) {
		if (strlen(rows->v[i]) + 4 > indent)
			buf_printf(out, "  %s\n%*s", rows->v[i], (int)indent, "");
		else
			buf_printf(out, "  %-*s", (int)indent - 2, rows->v[i]);
		add_folded(out, rows->v[i + 1], indent, width);
	}
}

static void add_commands(struct buf *out, const struct command *const *table, const char *group, size_t width)
{
	AUTO_STRV struct strv rows = { 0 };

	for (; *table; table++)
		if (!(*table)->hidden && (!group || within(*table, group)))
			STRV_ADD(&rows, (*table)->name, (*table)->summary);
	buf_puts(out, "\nCommands:\n");
	add_rows(out, &rows, width);
}

void help_list(struct buf *out, const struct command *const *table, const char *group, size_t width)
{
	if (group) {
		buf_printf(out, "Usage: wks %s COMMAND [OPTIONS]\n", group);
	} else {
		buf_puts(out, "Usage: wks COMMAND [OPTIONS]\n       wks --version\n\n");
		add_folded(out, "Runs commands in disposable sandboxes that hold your working tree.", 0,
			   width);
	}
	add_commands(out, table, group, width);
	buf_putc(out, '\n');
	add_folded(out, "'wks help COMMAND' lists a command's options, and 'man wks' is the manual.", 0,
		   width);
}

void help_command(struct buf *out, const struct command *const *table, const struct command *command,
		  size_t width)
{
	const char *usage = command->usage ? command->usage : "";
	AUTO_STRV struct strv rows = { 0 };

	for (const struct flag *f = command->flags; f && f->name; f++) {
		const char letter[] = { '-', f->letter, ',', '\0' };

		strv_addf(&rows, "%3s --%s%s%s", f->letter ? letter : "", f->name, f->value ? " " : "",
			  f->value ? f->value : "");
		strv_add(&rows, f->help ? f->help : "");
	}
	buf_printf(out, "Usage: wks %s%s%s%s\n\n", command->name, rows.n ? " [OPTIONS]" : "",
		   *usage ? " " : "", usage);
	add_folded(out, command->summary ? command->summary : "", 0, width);
	if (rows.n) {
		buf_puts(out, "\nOptions:\n");
		add_rows(out, &rows, width);
	}
	if (command_is_group(table, command->name))
		add_commands(out, table, command->name, width);
	if (strstr(usage, "RUN")) {
		buf_putc(out, '\n');
		add_folded(out, "RUN is an id, the start of one, a name, or 'last': this repo's latest run.",
			   0, width);
	}
}

int help_print(const struct command *const *table, const char *const *words)
{
	const size_t columns = term_of(STDOUT_FILENO).columns;
	const size_t width = columns ? min_size(columns, HELP_WIDTH_MAX) : 80;
	AUTO_BUF struct buf out = { 0 };
	size_t used;
	const struct command *command = command_find(table, words, &used);

	if (command && !(used == 1 && words[1] && !command->max_words && command_is_group(table, words[0])))
		help_command(&out, table, command, width);
	else if (!words[0] || (!words[1] && command_is_group(table, words[0])))
		help_list(&out, table, words[0], width);
	else
		return command_refuse(table, words);
	print_buf(&out);
	return 0;
}

static int run_help(const struct args *args, struct err *e)
{
	(void)e;
	return help_print(commands, strv_items(&args->words));
}

const struct command cmd_help = {
	.name = "help",
	.usage = "[COMMAND]",
	.summary = "Describe wks or one of its commands",
	.max_words = 2,
	.run = run_help,
};

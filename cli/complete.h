/* complete.h: what may stand at the cursor. The table of commands decides: a word of a usage, or the name of
 * a flag's value, is either lower case and stands for itself, or a kind that complete_values.c knows. */
#pragma once

#include "cli/cli.h"

/* What the shell adds to our words by its own means. */
enum shell_part { SHELL_NOTHING, SHELL_FOLDERS, SHELL_FILES, SHELL_COMMAND };

struct completion {
	const char *typed; /* the word at the cursor, up to it */
	size_t lead; /* how much of that is "--flag=" */
	const struct command *command;
	const struct flag *flag; /* whose value is being typed, or NULL */
	struct strv words; /* the command's earlier words that are no flags */

	struct strv offers; /* each is "WORD\tDESCRIPTION" */
	enum shell_part shell;
	size_t command_at; /* for SHELL_COMMAND: how many words come before that command */
};

/* `line` holds the words after "wks"; the last is the one at the cursor. It must outlive *out. */
void complete(const struct command *const *table, const struct strv *line, struct completion *out);
void completion_free(struct completion *c);

/* Leaves out a word that does not go on from what is typed, or that a shell would need quoted. */
void complete_offer(struct completion *c, const char *word, const char *about);
/* Offers the values of a kind, such as "RUN". One that it does not know has none. */
void complete_kind(struct completion *c, const char *kind);

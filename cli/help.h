/* help.h: help text, made from a table of commands. Hidden commands are never listed or suggested. */
#pragma once

#include "cli/cli.h"

/* The command that the first words name (the longest match), and how many words that took; or NULL. */
const struct command *command_find(const struct command *const *table, const char *const *words,
				   size_t *used);
/* Whether word is the first of some two-word command. */
bool command_is_group(const struct command *const *table, const char *word);
/* Whether the two words come close to some two-word command. */
bool command_is_misspelt(const struct command *const *table, const char *const *words);
/* Says that the words name no command, with the likeliest one. Returns the status to exit with. */
int command_refuse(const struct command *const *table, const char *const *words);

/* Lists the commands of a group, or all of them if it is NULL. */
void help_list(struct buf *out, const struct command *const *table, const char *group, size_t width);
void help_command(struct buf *out, const struct command *const *table, const struct command *command,
		  size_t width);
/* Prints the help for the command or group that the words name, or for wks if there are none. */
int help_print(const struct command *const *table, const char *const *words);

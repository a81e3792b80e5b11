/* cli.h: what a command is. One table of them drives dispatch, help and the check of the manual. */
#pragma once

#include "base/progress.h"
#include "trace/store.h"

enum { EXIT_USAGE = 2, EXIT_WKS = 125 };

struct flag {
	const char *name; /* without the dashes; NULL ends the list */
	char letter; /* or 0 */
	const char *value; /* what its value is called, or NULL if it takes none */
	const char *help;
};

/* A parsed command line. */
struct args {
	const struct command *command;
	struct strv words; /* what is not a flag */
	struct strv names, values; /* the flags in order, by their long names; "" for no value */
	bool has_dashes; /* "--" was given */
	size_t before_dashes; /* how many words came before it; all of them if there was none */
	bool wants_help; /* parsing stopped at --help */
};

struct command {
	const char *name; /* one word, or two as in "net log" */
	const char *usage; /* what follows the name and the options */
	const char *summary;
	const struct flag *flags; /* or NULL */
	size_t min_words, max_words;
	/* Its words are a command for the sandbox: options end at the first of them, and wks's own failures,
	 * bad usage included, exit with EXIT_WKS. */
	bool runs_command;
	bool hidden; /* for wks's own use */
	/* Returns the exit status, or a negative errno with e filled in, which main prints. */
	int (*run)(const struct args *args, struct err *e);
};

/* Every command, in the order of the help; NULL ends the list. */
extern const struct command *const commands[];

/* Runs the command of `table` that argv (without the program's name) names, and returns the exit status. */
int cli_dispatch(const struct command *const *table, const char *const *argv);

/* Parses what follows the command's name. Free out with args_free(), also after a failure. */
int args_parse(const struct command *command, const char *const *argv, struct args *out, struct err *e);
void args_free(struct args *args);
/* The flag of that name or, if name is NULL, of that letter; or NULL. */
const struct flag *args_flag(const struct command *command, const char *name, char letter);
bool args_has(const struct args *args, const char *name);
const char *args_value(const struct args *args, const char *name); /* the last one given, or NULL */
void args_values(const struct args *args, const char *name, struct strv *out); /* each one given */
/* Prints a usage error with a pointer to the command's help, and returns the status to exit with. */
int args_refuse(const struct args *args, const char *fmt, ...) PRINTF_LIKE(2, 3);

/* "wks: ..." on stderr, cleaned for the terminal, after clearing any progress bar. */
void say(const char *fmt, ...) PRINTF_LIKE(1, 2);
/* The same for a remark that -q hides. */
void note(const char *fmt, ...) PRINTF_LIKE(1, 2);
/* Hides progress and notes, but nothing that say() or ask() prints. */
void cli_set_quiet(bool quiet);
/* A bar when stderr is a terminal, and notes through say(). */
const struct progress *cli_progress(void);
/* Whether stdin and stderr are a terminal of which we are in the foreground. */
bool can_ask(void);
/* Asks on stderr and returns the line typed, which the caller frees, or NULL at end of input. */
char *ask(const char *fmt, ...) PRINTF_LIKE(1, 2);
/* One line on stdout, always well-formed UTF-8 and free of control characters. */
void print_json(struct json_object *json);
void print_json_part(struct json_object *json); /* the same, without the newline */
void print_buf(const struct buf *text); /* to stdout, as it is */
/* Whether stdout has failed or lost its reader, so that a long listing can stop. main reports it. */
bool stdout_failed(void);
bool stdout_flush(void); /* false if it has failed */
/* Flushes stdout. Fails if any write to it did, unless the cause was that its reader left. */
int stdout_finish(struct err *e);
/* The root of the working tree around the current folder, which the caller frees, or NULL. */
char *current_repo(void);
/* Opens the store and finds the run that word (which may be NULL) means from the current folder. */
int open_run(const char *word, struct store **store, struct run *run, struct err *e);

/* apply.h: what `wks apply`, `wks run --apply` and `wks diff` share. */
#pragma once

#include "cli/cli.h"
#include "repo/apply.h"

/* Merges a run's changes into the working tree and says what happened. Returns 0, 1 when conflicts kept it
 * from doing so, or a negative errno. */
int apply_run(struct store *store, const struct run *run, struct err *e);
/* The same for a run that is about to be removed, and so is not named unless it fails. */
int apply_last_time(const struct run *run, struct err *e);
/* As apply_run(), with the choices of `wks apply`. */
int apply_files(struct store *store, const struct run *run, const struct apply_options *options, bool json,
		struct err *e);

void say_notes(const struct strv *notes);
void say_conflicts(const struct strv *paths, const struct strv *reasons); /* reasons may be NULL */
void say_unchanged(const struct run *run);

/* Whether the run has a result. */
bool run_has_changes(const struct run *run);
/* The run's word before "--", or NULL. */
const char *args_run_word(const struct args *args);
/* The words after "--" as paths from the run's root. Outside that repo, they are taken to be so already. */
int args_paths(const struct args *args, const struct run *run, struct strv *out, struct err *e);

/* run_text.h: facts of a run in words, clean for a terminal. The caller frees each. */
#pragma once

#include "trace/store.h"
#include "tui/term.h"

char *run_status_text(const struct run *run) NEVER_NULL; /* "exit 2", "timed out" */
enum style run_status_style(const struct run *run);
char *run_changes_text(const struct run *run) NEVER_NULL; /* "2 files +5 -1, 1 commit", or "" */
char *run_duration_text(const struct run *run) NEVER_NULL; /* so far, if it is running */
char *run_age_text(const struct run *run) NEVER_NULL; /* "5m ago" */
char *short_path_text(const char *path) NEVER_NULL; /* with ~ for the home folder */

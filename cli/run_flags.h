/* run_flags.h: from the command line to a struct run_request. */
#pragma once

#include "cli/cli.h"
#include "client/request.h"

extern const struct flag run_flags[], exec_flags[];
enum { RUN_ONLY_FLAGS = 4 }; /* the first of run_flags are for `wks run` alone */

/* For a new sandbox on the repo around `dir`. Leaves argv to the caller. */
int read_run_request(const struct args *args, const char *dir, struct run_request *out, struct err *e);
/* For a sandbox that exists: only what a command and its client bring. */
int read_visit_request(const struct args *args, const struct run *run, struct run_request *out,
		       struct err *e);
/* Turns the request that a run kept into that of its rerun, under today's recipe, settings and trust. */
int read_rerun_request(const struct args *args, const struct run *run, struct run_request *r, struct err *e);
/* Before read_run_request(): starts with an earlier run's --recipe and --tool. */
void inherit_flags(const struct args *args, const char *run_id, struct settings *flags);

/* launch.h: sends a request, follows the command, and says how it went. Each returns the status to exit with,
 * or a negative errno. */
#pragma once

#include "cli/cli.h"
#include "client/request.h"

/* In a warm sandbox if there is one. */
int launch_run(const struct args *args, const struct run_request *request, struct err *e);
int launch_exec(const char *run_id, const struct run_request *request, struct err *e);
int launch_attach(const char *run_id, struct err *e);
/* Starts or resumes a run with no client, and gives the run's id. Returns 0 or a negative errno. */
int launch_detached(const struct run_request *request, char id[RUN_ID_LEN + 1], struct err *e);
/* Fails unless the command ran to its end, and says nothing of its changes. Gives the run's id. */
int launch_to_end(struct run_request *request, char id[RUN_ID_LEN + 1], struct err *e);

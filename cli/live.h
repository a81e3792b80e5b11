/* live.h: what the commands that act on a run's sandbox share. */
#pragma once

#include "cli/cli.h"
#include "client/control.h"

/* Whether its sandbox is on disk: it is paused, or was kept and stopped. */
bool run_is_shelved(const struct run *run);
/* Makes sure that it has a live sandbox, resuming a shelved one, and reads *run anew. */
int run_wake(const struct args *args, struct store *store, struct run *run, struct err *e);
/* Sends a request with no arguments but `name` (or NULL), and waits however long that takes. answer may be
 * NULL. */
int run_order(const struct run *run, const char *op, const char *name, struct message *answer, struct err *e);
/* Has a live run save its changes so far, or recovers those of one that died, and reads *run anew. */
int run_collect(struct store *store, struct run *run, struct err *e);
int run_reload(struct store *store, struct run *run, struct err *e);
/* Starts a new run, with the code of an earlier one unless that is NULL. With a turn, the code is as it was
 * then, and the new run is kept in the background without starting argv. */
int run_anew(const struct args *args, const struct run *earlier, unsigned turn, const char *const *argv,
	     struct err *e);

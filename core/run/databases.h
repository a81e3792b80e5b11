/* databases.h: the supervisor's dealings with a run's database services. */
#pragma once

#include "run/state.h"

/* Records what the run has done to them so far, and keeps the lines for its end. A failure becomes part of
 * that record. With no services it costs nothing. */
void databases_record(struct supervisor *s, bool live);
/* Compares them on a thread, which then makes the eventfd `wake` readable. databases_attend_turn() records
 * what has changed since the turn before, if anything. databases_drop_turn() comes once the link is closed.
 */
void databases_begin_turn(struct supervisor *s, unsigned turn, int wake);
void databases_attend_turn(struct supervisor *s);
void databases_drop_turn(void);
/* Serves "db_diff" and "db_shell" (client/control.h). *fd may get a descriptor to send along. */
int databases_serve(struct supervisor *s, struct json_object *request, struct json_object *answer, int *fd,
		    struct err *e);
/* The command line of a service's native client. name may be NULL if there is only one, and so may database.
 */
int databases_client(const struct services *all, const char *name, const char *database,
		     const char *workspace, struct strv *argv, struct err *e);

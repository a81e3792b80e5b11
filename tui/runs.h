/* runs.h: what the list of runs knows, for the top line and the other views. */
#pragma once

#include "tui/view.h"

/* The run under the cursor, or NULL if there are none. Valid until the next refresh or key. */
const struct run *runs_selected(struct board *b);
void runs_select(struct board *b, const char *id);

/* A connection that waits for the user's answer. */
struct waiting {
	char run[RUN_ID_LEN + 1];
	char *target; /* host:port */
};
/* Of all live runs, oldest first. Valid as long as runs_selected(). A change stirs the views. */
size_t runs_waiting(struct board *b, const struct waiting **out);
bool runs_is_blocked(struct board *b, const char *id);
void runs_poll(struct board *b); /* asks the live runs again now */

/* Actions on the selected run, which work from every view and get the pane of view_runs. */
extern const struct binding run_bindings[];
/* The same for allow, deny and block. */
extern const struct binding network_bindings[];

/* The part of the top line that is about the tier and the pool. */
void pool_summary(struct board *b, struct row *out);

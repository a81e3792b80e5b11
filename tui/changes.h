/* changes.h: applying a run's changes from the dashboard. */
#pragma once

#include "tui/view.h"

/* For a binding of any view: asks, and applies all of the selected run. */
void changes_apply_all(struct pane *p);

struct apply_request {
	const struct run *run;
	const char *version; /* what the user saw, or NULL for whatever there is by then */
	const struct strv *paths; /* or NULL for all */
	const char *what; /* "2 chosen files" */
};
/* Asks, applies, and shows the outcome. */
void apply_ask(struct board *b, const struct apply_request *q);
/* Whether a question or an apply is under way, and how many have ended. */
bool apply_is_busy(void);
unsigned apply_count(void);

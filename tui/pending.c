/* pending.c: stands in for views that are not there yet. */
#include "tui/runs.h"

#define WEAK __attribute__((weak))

static size_t none(const struct pane *p)
{
	(void)p;
	return 0;
}

WEAK const struct view view_trace = { .title = "Trace", .of_run = true, .count = none };
WEAK const struct view view_changes = { .title = "Changes", .of_run = true, .count = none };
WEAK const struct view view_output = { .title = "Output", .of_run = true, .count = none };

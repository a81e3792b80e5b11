/* pending.c: stands in for views that are not there yet. */
#include "tui/runs.h"

#define WEAK __attribute__((weak))

static size_t none(const struct pane *p)
{
	(void)p;
	return 0;
}

WEAK const struct view view_runs = { .title = "Runs", .count = none };
WEAK const struct view view_trace = { .title = "Trace", .of_run = true, .count = none };
WEAK const struct view view_network = { .title = "Network", .of_run = true, .count = none };
WEAK const struct view view_data = { .title = "Data", .of_run = true, .count = none };
WEAK const struct view view_changes = { .title = "Changes", .of_run = true, .count = none };
WEAK const struct view view_output = { .title = "Output", .of_run = true, .count = none };
WEAK const struct view view_pool = { .title = "Pool", .count = none };
WEAK const struct binding run_bindings[] = { { .run = NULL } };
WEAK const struct binding network_bindings[] = { { .run = NULL } };

#pragma GCC diagnostic ignored "-Wunused-parameter"
WEAK const struct run *runs_selected(struct board *b)
{
	return NULL;
}
WEAK void runs_select(struct board *b, const char *id)
{
}
WEAK size_t runs_waiting(struct board *b, const struct waiting **out)
{
	return 0;
}
WEAK bool runs_is_blocked(struct board *b, const char *id)
{
	return false;
}
WEAK void runs_poll(struct board *b)
{
}
WEAK void pool_summary(struct board *b, struct row *out)
{
}

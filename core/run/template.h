/* template.h: frozen sandboxes under PLACE_CACHE/templates, each named by a hash of all that shapes it. */
#pragma once

#include "run/site.h"
#include "trace/store.h"

/* Clones the plan's template, which is built first if it is missing or damaged. Processes that need the same
 * one share a build. The workspace is synced. */
int template_clone(const struct plan *plan, struct site *out, enum run_start *start, struct err *e);
/* The same, but returns 1 instead of building. */
int template_try(const struct plan *plan, struct site *out, struct err *e);
/* Syncs a clone again. Returns 1 if the repo now calls for another template. */
int template_refresh(const struct plan *plan, struct site *site, struct err *e);

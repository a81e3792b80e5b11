/* template.h: frozen sandboxes under PLACE_CACHE/templates, each named by a hash of all that shapes it. */
#pragma once

#include "run/site.h"
#include "trace/store.h"

/* Clones the plan's template, which is built first if it is missing or damaged. Processes that need the same
 * one share a build. The workspace is synced. */
int template_clone(const struct plan *plan, struct site *out, enum run_start *start, struct err *e);

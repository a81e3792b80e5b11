/* lineage.h: decides which earlier event each new one belongs to, by the rules in wks-trace(5). It remembers
 * a fixed number of turns, calls and processes; an event whose parent it has forgotten gets none. */
#pragma once

#include "trace/event.h"

struct lineage;
struct lineage *lineage_new(void) NEVER_NULL;
void lineage_free(struct lineage *l); /* l may be NULL */
/* Takes note of an event that is to be number `seq`, and returns its parent or 0. */
int64_t lineage_place(struct lineage *l, int64_t seq, const struct event *event);
/* Takes note of what a run has stored so far. */
int lineage_recall(struct lineage *l, struct store *s, const char *run_id, struct err *e);

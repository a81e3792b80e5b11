/* selection.h: events chosen by their text, and in the order of a tree. */
#pragma once

#include "trace/event.h"

/* Whether the event's members, output or description hold the text, in either case of ASCII. */
bool event_holds(const struct event *event, const char *text);

/* As store_events(), for the events that hold `text` unless that is NULL; query->last counts those. With
 * `as_tree`, each is followed by its descendants. */
int store_select(struct store *s, const char *run_id, struct event_query *query, const char *text,
		 bool as_tree, int (*fn)(void *ctx, const struct event *event), void *ctx, struct err *e);

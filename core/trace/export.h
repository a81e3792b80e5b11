/* export.h: runs and events as the JSON of wks-trace(5), and events as lines for people. */
#pragma once

#include "base/text.h"
#include "trace/event.h"
#include "trace/output.h"

struct json_object *run_json(const struct run *run) NEVER_NULL;

/* readers has one for each stream, and goes with one run's events in their order. */
struct json_object *event_json(const char *run_id, const struct event *event,
			       struct output_reader readers[OUTPUT_STREAM_COUNT]) NEVER_NULL;

/* Whether this is an output event, and of which stream. */
bool event_stream(const struct event *event, enum output_stream *out);
/* Whether its data is for a command of its own to show, and is left out here. */
bool event_has_report(const struct event *event);
/* Appends what any other event says, as part of one line that is clean for a terminal. */
void event_describe(struct buf *out, const struct event *event);
struct short_text event_duration(struct json_object *fields); /* its "duration", for people */
/* Appends the beginning of a text as one line, which is not yet clean. */
void text_excerpt(struct buf *out, const char *text);

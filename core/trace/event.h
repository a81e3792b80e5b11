/* event.h: the events of a run, which are only ever appended. wks-trace(5) describes them. */
#pragma once

#include "trace/store.h"

enum event_kind {
	EVENT_RUN,
	EVENT_OUTPUT,
	EVENT_PROCESS,
	EVENT_FILE,
	EVENT_NET,
	EVENT_MODEL,
	EVENT_TOOL,
	EVENT_DB,
	EVENT_CHECKPOINT,
};
enum event_source { SOURCE_HOST, SOURCE_GUEST };
enum output_stream { OUTPUT_STDOUT, OUTPUT_STDERR, OUTPUT_TERMINAL, OUTPUT_STREAM_COUNT };

/* The words of the database and of JSON, indexed by the enums above and ended by NULL. */
extern const char *const event_kind_names[], *const event_source_names[], *const output_stream_names[];

struct event {
	int64_t seq, parent; /* seq counts from 1 within a run; parent is an earlier one, or 0 */
	int64_t time; /* nanoseconds since 1970 */
	const char *kind, *source; /* as words, since a later wks may have written kinds that we lack */
	char *fields; /* the text of a JSON object */
	struct buf data;
};

void event_free(struct event *event); /* its fields and data */
#define AUTO_EVENT __attribute__((cleanup(event_free)))
bool event_is(const struct event *event, enum event_kind kind);
struct json_object *event_fields(const struct event *event); /* NULL if they are no object */

/* Appends all of the events or none, and numbers them itself. The lineage, unless NULL, gives each its
 * parent; after a failure it has seen events that are not stored. */
struct lineage;
int store_append(struct store *s, const char *run_id, const struct event *events, size_t count,
		 struct lineage *lineage, struct err *e);

struct event_query {
	int64_t after; /* a seq; 0 for the beginning */
	int64_t through; /* a seq; 0 for no bound */
	const struct strv *kinds; /* NULL or empty: all */
	size_t last; /* if not 0, skips all but this many */
	int64_t since, until; /* times, both included; 0 for no bound */
	bool without_data;
};

/* Calls fn, in order, for the matching events that are stored now, and then changes the query so that the
 * next call gives only newer ones. A negative result from fn stops the reading and is returned. No
 * transaction is open while fn runs. */
int store_events(struct store *s, const char *run_id, struct event_query *query,
		 int (*fn)(void *ctx, const struct event *event), void *ctx, struct err *e);
/* Replaces *out with one event, without its data unless it is output. A kind or source that we lack reads as
 * "unknown". Returns 1, or 0 if there is no such event. */
int store_event(struct store *s, const char *run_id, int64_t seq, struct event *out, struct err *e);

struct model_usage {
	int64_t turns, input_tokens, output_tokens, cached_tokens;
};
int store_usage(struct store *s, const char *run_id, struct model_usage *out, struct err *e);

/* The fields and data of the latest event of a kind; of the kind db, the latest that covers the whole run.
 * Returns 1, or 0 if there is none. data may be NULL. */
int store_last_event(struct store *s, const char *run_id, enum event_kind kind, struct json_object **fields,
		     struct buf *data, struct err *e);

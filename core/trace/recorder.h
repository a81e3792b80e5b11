/* recorder.h: writes one run's events in short batches on a thread of its own, off the data path.
 * Every function but recorder_close() may be called from any thread, and none waits for the disk. */
#pragma once

#include "trace/event.h"

/* Output that one run keeps. Past it, bytes are counted, and the trace says how many it left out. */
enum { RECORDED_OUTPUT_MAX = 16 << 20 };

/* The same for the fields of its net events, which a guest can cause without end. */
enum { RECORDED_NET_MAX = 256 << 20 };

/* What may wait for the disk: this many run events, output events and other events each, and this many
 * bytes of fields each. More is dropped, and the trace says how much. */
enum { QUEUED_EVENTS_MAX = 1 << 17, QUEUED_FIELDS_MAX = 32 << 20 };

struct recorder;
/* The store is the recorder's until recorder_close(). */
struct recorder *recorder_new(struct store *s, const char *run_id, struct err *e);
/* Takes over `fields`, an object. A run event has "event": "start", "resize" (both with "cols" and "rows"
 * on a terminal), "note" (with "text") or "end" (with "exit_code" and "reason"). The recorder adds "limit"
 * and "dropped". */
void recorder_event(struct recorder *r, enum event_kind kind, enum event_source source,
		    struct json_object *fields);
/* The same for something that happened `age` nanoseconds ago, though never before the recorder began. */
void recorder_event_aged(struct recorder *r, enum event_kind kind, enum event_source source,
			 struct json_object *fields, int64_t age);
/* Called before the first event, it has nothing written until recorder_release(), which adds a member to that
 * event and takes over its value, or until recorder_close(). */
void recorder_hold(struct recorder *r);
void recorder_release(struct recorder *r, const char *key, struct json_object *value);
/* As recorder_event(), with data, which it takes over too. The caller bounds it; such an event is never
 * dropped. */
void recorder_attach(struct recorder *r, enum event_kind kind, enum event_source source,
		     struct json_object *fields, struct buf *data);
void recorder_output(struct recorder *r, enum output_stream stream, const void *data, size_t len);
/* Writes what is left and frees r, which may be NULL. Fails if any event could not be written. */
int recorder_close(struct recorder *r, struct err *e);

/* probes.h: turns what the guest reports (wire/probe.h) into process and file events. */
#pragma once

#include "run/peer.h"
#include "sandbox/link.h"

/* What one supervisor records of them. More is counted, and the trace says how much. */
enum { PROBED_EVENTS_MAX = 1000000, PROBED_BYTES_MAX = 128 << 20 };

struct probes;
/* NULL if WKS_TRACE is 0 among the user's variables. Every function takes NULL, and does nothing then. */
struct probes *probes_new(struct peer *peer, const struct strv *user_env);
void probes_free(struct probes *p);

/* From here until probes_detach() commands are traced, and the peer must have its recorder. */
void probes_attach(struct probes *p, struct link *link);
void probes_detach(struct probes *p); /* flushes first */
void probes_hang_up(struct probes *p); /* does not: for a sandbox that is frozen */
/* From any thread but the link's. Returns once all that has happened inside has gone to the recorder, or the
 * guest has taken too long. A process that writes a file again after this gets a new event. */
void probes_flush(struct probes *p);

/* The reader without its thread. `emit` takes over `fields`. */
typedef void probe_emit_fn(void *ctx, enum event_kind kind, struct json_object *fields, int64_t age_ns);
struct probe_reader;
struct probe_reader *probe_reader_new(probe_emit_fn *emit, void *ctx);
/* Removes the whole records from `in`. Returns how many were PROBE_FLUSHED, or -EBADMSG. */
int probe_reader_take(struct probe_reader *r, struct buf *in);
void probe_reader_settle(struct probe_reader *r); /* tells of what has been left out so far */

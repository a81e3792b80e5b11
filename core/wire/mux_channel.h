/* mux_channel.h: inside the mux. mux.c has the stream and the table of channels; mux_channel.c moves one
 * channel's bytes to and from its descriptors, within its window. */
#pragma once

#include <sys/queue.h>

#include "wire/mux.h"

enum { MUX_BUCKETS = 256 };

/* Descriptors are watched edge-triggered: `readable` and `writable` hold until a call says EAGAIN. */
struct channel {
	LIST_ENTRY(channel) in_bucket;
	TAILQ_ENTRY(channel) in_work;
	uint32_t id;
	int source, sink;
	bool socket, readable, writable, working;
	bool sent_end, got_end, finishing;
	bool detachable, detached;
	size_t credit; /* what we may still send */
	size_t last_bytes; /* when finishing, the most that can have been written before */
	size_t owed; /* passed on, and not yet credited to the peer */
	uint64_t sent;
	struct buf pending; /* for the sink */
	struct mux_tap tap;
};

struct mux {
	int stream, epoll;
	bool readable, writable, held;
	enum mux_side side;
	struct mux_events events;
	uint32_t next_id;
	size_t count;
	struct buf in, out, deferred;
	size_t out_sent;
	size_t pending; /* in all channels */
	uint64_t delivered;
	LIST_HEAD(, channel) buckets[MUX_BUCKETS];
	TAILQ_HEAD(, channel) work; /* channels that may be able to move, in turn */
};

void channel_wake(struct mux *m, struct channel *c);
void mux_queue(struct mux *m, enum frame_type type, uint32_t id, const void *body, size_t len);
void channel_release(struct mux *m, struct channel *c, int *fd);
void channel_end_source(struct mux *m, struct channel *c);
void channel_forget_pending(struct mux *m, struct channel *c, size_t len);
void channel_lose_sink(struct mux *m, struct channel *c);
void channel_sink_closed(struct mux *m, struct channel *c);
void channel_drop(struct mux *m, struct channel *c);
void channel_serve(struct mux *m, struct channel *c);
int channel_take_data(struct mux *m, struct channel *c, const struct frame *f, struct err *e);
int channel_take_credit(struct channel *c, const struct frame *f, struct err *e);

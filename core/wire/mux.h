/* mux.h: many channels over one stream. Host and guest run the same code: each end of a channel is tied to
 * local descriptors, and the mux moves bytes between those and the stream without ever blocking.
 * Each direction of a channel has a window, so a slow reader holds up its own writer and nobody else.
 * Not thread-safe. */
#pragma once

#include "wire/frame.h"

enum {
	MUX_WINDOW = 256 * 1024, /* bytes in flight in one direction of a channel */
	MUX_CHANNELS_MAX = 4096,
	MUX_UNREAD_MAX =
		128 << 20, /* in all of the host's windows; a guest's channel that passes it is closed */
	MUX_GUEST_FIELDS_MAX = 16384, /* bytes in a guest's message, or its request for a channel */
};

enum mux_side { MUX_HOST, MUX_GUEST }; /* the host's channels are odd, the guest's even */

struct mux_events {
	void (*message)(void *ctx, const struct strv *fields);
	/* The peer has opened a channel. Unless this calls mux_bind() for it, it is refused. */
	void (*open)(void *ctx, uint32_t channel, const struct strv *fields);
	void *ctx;
};

/* Sees the data that arrives on a channel, then once NULL when no more will. */
struct mux_tap {
	void (*fn)(void *ctx, const char *data, size_t len);
	void *ctx;
};

struct mux;
struct mux *mux_new(int stream, enum mux_side side, const struct mux_events *events, struct err *e);
void mux_free(struct mux *m); /* closes the stream and every channel's descriptors */

/* Readable when mux_pump() has work. */
int mux_fd(const struct mux *m);
/* Moves what can be moved. Returns 1 if it should be called again at once, 0 when all is waiting, and a
 * negative errno once the stream has ended (-EPIPE) or the peer has broken the protocol. */
int mux_pump(struct mux *m, struct err *e);

/* The bytes that have come on those of the host's channels that have no tap: answers, not output. */
uint64_t mux_delivered(const struct mux *m);

/* These only queue: pump afterwards. Fields past FRAME_BODY_MAX give -E2BIG. */
int mux_message(struct mux *m, const struct strv *fields);
int mux_open(struct mux *m, uint32_t channel, const struct strv *fields);
uint32_t mux_next_channel(struct mux *m);

/* Ties a channel to descriptors, which the mux takes over even on failure. What `source` yields goes to the
 * peer, and what the peer sends goes to `sink`. They may be one socket, and either may be -1. */
int mux_bind(struct mux *m, uint32_t channel, int source, int sink, const struct mux_tap *tap);
struct mux_source {
	bool open; /* it still has a writer */
	bool stalled; /* the peer's reader is behind */
	uint64_t sent;
};
struct mux_source mux_source(const struct mux *m, uint32_t channel);
/* Ends a channel's source after what it holds now, though its writers may live on, and drops its sink. */
void mux_finish(struct mux *m, uint32_t channel);

void mux_untap(struct mux *m, uint32_t channel);
/* Closes every channel whose tap has this ctx, and returns how many were open. */
size_t mux_cut(struct mux *m, const void *ctx);

/* Tells the peer that a channel's source is at its end. */
void mux_end(struct mux *m, uint32_t channel);
/* From now on a channel outlives its socket: while it has none, what arrives is only tapped. A `socket` other
 * than -1 is taken over, and replaces the channel's own. */
void mux_attach(struct mux *m, uint32_t channel, int socket);

/* For snapshots. While it is held, only messages are sent; all else waits for the release. */
void mux_hold(struct mux *m, bool held);
/* Begins a new epoch in a clone, whose peer has bound the `kept` channels afresh and knows nothing of the
 * others, which are dropped. */
void mux_restart(struct mux *m, const uint32_t *kept, size_t count);

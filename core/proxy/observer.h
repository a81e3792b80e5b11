/* observer.h: how a reader of some traffic is shown it. A talk is one HTTP exchange, or one WebSocket. What
 * it is shown is uncompressed and hostile, and may hold secrets. Every call is on the proxy's thread. */
#pragma once

#include "base/buf.h"

enum { OBSERVED_MAX = 64 << 20 }; /* of a request or a message; a longer one passes unseen */

struct talk;

/* Starts as { 0 }, which lets the request go on. */
struct ruling {
	const char *refusal; /* why it is denied */
	int status; /* if not 0, it is answered with this and what follows */
	const char *type;
	struct buf body;
};

struct observer {
	/* For a POST or a WebSocket. NULL if it is of no interest, or if it sets a refusal. */
	struct talk *(*open)(void *ctx, const char *host, const char *path, bool websocket,
			     const char **refusal);
	/* While true, a talk's request waits for its ruling, which may answer it whatever the policy says. */
	bool (*answers)(void *ctx);
	void *ctx;

	/* A whole body, or a whole message from the client. */
	void (*request)(struct talk *t, const char *data, size_t len, struct ruling *out);
	/* While true the client gets nothing. It is asked again after proxy_wake(). */
	bool (*holds)(struct talk *t);
	/* A piece of the response, or a whole message from the server. False if it wants no more. */
	bool (*content)(struct talk *t, const char *data, size_t len);
	/* Returns when, by clock_ms(), it wants the next call at the latest; or 0. */
	int64_t (*tick)(struct talk *t);
	void (*close)(struct talk *t, int status, bool whole);
};

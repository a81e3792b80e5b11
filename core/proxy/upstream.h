/* upstream.h: the way out, through libcurl. A transfer only fills and drains buffers and wakes its task. */
#pragma once

#include "proxy/http.h"
#include "proxy/resolver.h"
#include "proxy/stream.h"

struct upstream;
/* `env` and ca_file must outlive it. */
struct upstream *upstream_new(struct loop *loop, const struct strv *env, const char *ca_file, struct err *e);
void upstream_free(struct upstream *u);

struct destination {
	const char *host; /* the name for the URL, the TLS server name and verification */
	uint16_t port;
	bool tls;
	const char *proxy; /* a corporate proxy's URL; if NULL, the rest applies */
	const char *peer; /* the name that was resolved: the host's, or its route's */
	uint16_t peer_port;
	struct addresses addresses; /* the only ones that may be connected to */
};

/* A request's body. */
struct upload {
	struct buf data;
	size_t sent, ready; /* offsets in data: what lies between may go out */
	bool complete;
	bool clipped; /* data has lost its start, so it cannot be sent again */
	bool wanted; /* the server is ready for it */
	struct strv trailers;
};

struct reply {
	struct buf heads; /* as sent: interim heads, the final one, then the trailers */
	struct buf body; /* without its chunk framing */
	bool connected, done;
	char error[512]; /* if done: why it failed, or "" */
};

struct request {
	const struct http_head *head; /* for the method, the path and the framing */
	const struct strv *fields; /* each is "Name: value" */
	struct upload *upload; /* must outlive the transfer */
	int *socket; /* one that is already connected, or -1; it is taken if no other is at hand */
};

struct transfer;
/* Neither returns NULL: a failure shows in the reply. */
struct transfer *transfer_request(struct upstream *u, const struct destination *to,
				  const struct request *request, struct task *task);
struct transfer *transfer_dial(struct upstream *u, const struct destination *to, struct task *task);
struct reply *transfer_reply(struct transfer *t);
/* Call after taking from the reply or adding to the upload. */
void transfer_resume(struct transfer *t);
/* Opens a stream on a dial that succeeded. Close the stream before freeing the transfer. */
int transfer_stream(struct transfer *t, struct stream *out);
void transfer_free(struct transfer **t);

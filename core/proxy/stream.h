/* stream.h: one end of a connection, with a buffer each way: a plain socket, TLS that we end, or a
 * connection that libcurl keeps for us. Functions that return bool say whether anything changed. */
#pragma once

#include "base/buf.h"
#include "proxy/loop.h"

/* Nothing more is put in a buffer that holds this much. */
enum { WINDOW = 64 * 1024 };

struct ssl_ctx_st;

struct stream {
	int fd; /* -1 while closed */
	struct task *task;
	struct ssl_st *ssl;
	void *easy; /* libcurl's handle, which is not ours to free */
	struct buf in, out;
	uint64_t got, put;
	bool readable, writable;
	bool replaying; /* TLS still reads the bytes that were sniffed */
	bool ended; /* nothing more will come in */
	bool shut; /* nothing more can go out */
	bool hung_up; /* the peer is gone, though its last bytes may be unread */
	const char *tls_error;
};

/* Takes over fd, even if it fails. Returns 0 or a negative errno. */
int stream_open(struct stream *s, int fd, void *easy, struct task *task);
/* Becomes a TLS server, for a handshake whose first bytes are in s->in. */
bool stream_end_tls(struct stream *s, struct ssl_ctx_st *context);
bool stream_in_handshake(const struct stream *s);
bool stream_fill(struct stream *s);
bool stream_flush(struct stream *s);
/* Tells the peer that no more will come, once s->out is empty. */
bool stream_shut(struct stream *s);
/* Closes the stream but not its socket, which it returns. */
int stream_detach(struct stream *s);
void stream_close(struct stream *s);

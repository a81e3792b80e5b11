/* link.h: the host's end of a sandbox's stream. A thread of its own moves the bytes, so callers get plain
 * sockets on which they may block. Every function may be called from any thread. */
#pragma once

#include <stdatomic.h>
#include <termios.h>

#include "wire/mux.h"
#include "wire/protocol.h"

struct link;
struct link *link_new(int stream, struct err *e); /* takes over stream */
void link_free(struct link *l);

/* Negative, with the cause, once the stream has ended or the guest has broken the protocol.
 * By then every socket that the link handed out is at its end. */
int link_check(struct link *l, struct err *e);

int link_failed_fd(const struct link *l); /* readable from then on */
void link_close(struct link *l); /* makes it so, for other threads that still use the link */
void link_fail(struct link *l, const struct err *why); /* the same with a cause, unless it has one */

/* Counts the callers who wait for the guest with no near deadline of their own. link_call() adds itself. */
atomic_uint *link_waiters(struct link *l) NEVER_NULL;
uint64_t link_delivered(struct link *l); /* see mux_delivered() */

/* Sends one of protocol.h's messages and waits for its answer. From "freeze" until "thaw" the stream is at
 * rest. A time-out ends the link, since a late answer would pass for the next one. */
int link_call(struct link *l, const struct strv *request, int timeout_ms, struct err *e);
void link_tell(struct link *l, const struct strv *request); /* for one that has no answer */
/* Opens a channel and returns a socket to it. */
int link_open(struct link *l, const struct strv *request, struct err *e);

/* fn gets a socket for each connection that the guest makes, on the link's thread, and must not use the link.
 * With none, as at first, connections are refused. host is hostile. */
typedef void link_connect_fn(void *ctx, int fd, const char *host, uint16_t port);
void link_on_connect(struct link *l, link_connect_fn *fn, void *ctx);
/* Joins a socket, which it takes over, to a port on the guest's localhost. */
void link_dial(struct link *l, int fd, uint16_t port);
size_t link_cut_dialled(struct link *l);

enum job_stream { JOB_STREAM_IO, JOB_STREAM_ERR, JOB_STREAM_TTY, JOB_STREAMS };

struct job_spec {
	const char *const *argv, *const *env;
	const char *cwd, *user;
	unsigned terminals; /* a mask of the descriptors 0 to 2 that get a pty */
	unsigned rows, cols;
	struct termios modes;
	bool merged; /* stderr is stdout, so that their order holds */
	/* Closing a stream's socket only detaches it: output is still tapped, and link_attach() gives new
	 * sockets. Shutting down one direction of an open socket still means end of input, or a reader that
	 * has left. */
	bool detachable;
	bool no_input; /* stdin is at its end from the start */
	bool last; /* stop every other process when this one ends */
	bool traced; /* if the channel `probe` is open */
	bool stays; /* closing its job does not kill it */
	struct mux_tap taps[JOB_STREAMS]; /* called on the link's thread */
};

/* A command in the sandbox. Closing `control` kills it. */
struct job {
	int control;
	int streams[JOB_STREAMS]; /* sockets: stdin and stdout; stderr; the pty, or -1 */
	uint32_t channels[JOB_CHANNEL_COUNT]; /* of control, then of each stream; 0 if not in use */
};

int link_exec(struct link *l, const struct job_spec *spec, struct job *out, struct err *e);
/* New sockets in job->streams for a detachable job. Whoever has the earlier ones is cut off. */
int link_attach(struct link *l, struct job *job, struct err *e);
/* Before "wake": binds job->channels to new sockets, for a detachable job that a restored guest has kept. */
int link_rejoin(struct link *l, struct job *job, const struct mux_tap taps[JOB_STREAMS], struct err *e);
/* When it returns, none of the job's taps is running, and none will be called again. */
void link_untap(struct link *l, const struct job *job);
void job_tell(const struct job *job, enum job_op op, uint32_t a, uint32_t b);
/* Waits for the command's end. Returns its status, and enum job_strain in *strain. */
int job_wait(const struct job *job, unsigned *strain, struct err *e);
void job_close(struct job *job);

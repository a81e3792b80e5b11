/* conn.h: what the parts of the proxy share. Everything here belongs to the proxy's thread.
 *
 * A connection is a task that takes steps until none changes anything. Each step function returns whether it
 * changed something, and leaves alone what would overfill a buffer. */
#pragma once

#include "proxy/corporate.h"
#include "proxy/proxy.h"
#include "proxy/upstream.h"

enum {
	CONNECTIONS_MAX = 4096,
	OPENING_MS = 30000, /* for a ClientHello, a TLS handshake or a request's head */
};

struct engine {
	struct proxy_options options; /* ca_file and env are our own copies */
	struct loop *loop;
	struct upstream *upstream; /* this and the next are made when first needed */
	struct authority *authority;
	struct policy *model_hosts; /* likewise */
	size_t copied; /* bytes that all taps hold */
	struct resolver resolver;
	struct chore *refresh; /* the latest vault_refresh() */
	LIST_HEAD(, conn) conns;
	size_t count;
	bool blocked;
};

enum phase {
	PHASE_NEW,
	PHASE_ASKING,
	PHASE_SNIFFING,
	PHASE_DIALING, /* for a tunnel */
	PHASE_TUNNEL,
	PHASE_HTTP,
	PHASE_CLOSING, /* the last response is on its way */
	PHASE_CLOSED,
};

/* Why a connection or its current request goes no further. */
struct fault {
	int status; /* for an HTTP client: 4xx if we deny it, 502 if it failed; 0 if there is no fault */
	char *reason, *fix;
};

struct conn {
	struct task task;
	struct engine *engine;
	LIST_ENTRY(conn) link;
	enum phase phase;
	int64_t since; /* by clock_ms(): when the current wait began */
	struct stream client, server;

	char host[HOST_MAX + 1];
	uint16_t port;
	bool aliased; /* the sandbox calls it HOST_ALIAS */
	bool guarded; /* a secret is bound to it */
	struct decision decision; /* the connection's, then its current request's */
	struct policy *grant; /* what the user allowed for this connection alone */
	struct fault fault;

	struct chore *lookup;
	int64_t lookup_started;
	char resolved[HOST_MAX + 1]; /* the name that `answers` are for */
	struct addresses answers;
	struct destination destination;
	struct transfer *dial;
	int spare; /* a socket that was dialled before the client turned out to speak HTTP, or -1 */

	struct buf opening; /* in a tunnel: the client's first bytes, while they may yet become HTTP */
	bool undecided; /* `opening` is still watched */
	bool spoke; /* the client has sent something */
	struct websocket *websocket;
	struct exchange *exchange;

	/* For the next event. */
	bool reported;
	int64_t started;
	uint64_t sent_before, received_before;
};

/* conn.c */
void conn_new(struct engine *engine, int fd, const char *host, uint16_t port);
void conn_enter(struct conn *c, enum phase phase);
struct target conn_target(const struct conn *c); /* the current request's, if there is one */
struct decision conn_decide(const struct conn *c, const struct target *target);
/* Ends a wait for the user's answer; takes over `grant`, which is NULL for a refusal. */
void conn_answer(struct conn *c, struct policy *grant);
/* Cuts a connection that the rules no longer allow. Not from within its own step; nor is the next. */
void conn_review(struct conn *c);
void conn_cut(struct conn *c, const char *reason);

/* reach.c. Each returns 1 when it is done, 0 while it waits, or -1 with c->fault set. */
int reach_destination(struct conn *c, enum carried carried); /* fills c->destination, starts libcurl */
int reach_server(struct conn *c, bool tls); /* opens c->server */
void reach_drop_server(struct conn *c);
bool reach_still_permitted(const struct conn *c);
const char *reach_proxy(const struct conn *c, enum carried carried);

/* opening.c, tunnel.c, request.c */
bool opening_step(struct conn *c);
bool opening_step_dialing(struct conn *c);
bool tunnel_step(struct conn *c);
bool request_step(struct conn *c);

/* refusal.c. The first fault stands. */
void fault_set(struct conn *c, int status, const char *fmt, ...) PRINTF_LIKE(3, 4);
void fault_from_decision(struct conn *c);
void fault_from_finding(struct conn *c, const char *where, const char *finding);
void fault_clear(struct fault *f);
/* Writes the fault to the client as a response. */
void fault_respond(struct conn *c, bool with_body, bool closing);
/* Makes the event of the current request, or else of the connection. */
void conn_report(struct conn *c);

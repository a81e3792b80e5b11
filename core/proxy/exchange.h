/* exchange.h: one request and its response. */
#pragma once

#include "proxy/conn.h"

enum stage {
	STAGE_GATHERING, /* a short body is scanned whole before anything goes out */
	STAGE_SWAPPING,
	STAGE_REACHING,
	STAGE_WAITING, /* for the response's head */
	STAGE_DOUBTING, /* a secret met a 401, and its source may have a newer value */
	STAGE_RESPONDING,
	STAGE_DONE,
};

struct exchange {
	enum stage stage;
	struct http_head request;
	bool path_withheld; /* it holds something that no event may show */
	bool keep_alive, expects_continue, retried;
	const char *upgrade; /* the protocol that the client asks for and may have, or NULL */
	struct http_body body;
	struct upload upload;
	struct scan *scan;
	struct tap *tap; /* if the observer wants it */

	struct strv fields; /* as they go upstream, with real values */
	struct strv secrets; /* the names of those */
	struct chore *refresh;
	int refreshes;

	struct transfer *transfer;
	struct reply *reply; /* the transfer's, or own_reply */
	struct http_head response;
	int status; /* the one that the client got */
	bool bodiless, chunked;
	struct mask *mask;
	struct decoder *decoder;
	struct buf decoded, masked;

	/* A request for an upgrade goes over c->server, and we read the response ourselves. */
	struct reply own_reply;
	struct http_body own_body;
	bool own_head_read, own_until_close;
};

/* request.c */
void exchange_free(struct exchange *x);

/* forward.c */
bool forward_step(struct conn *c); /* in any stage */
void forward_drop(struct exchange *x); /* the attempt under way, and what has come of its response */

/* response.c */
/* Forwards interim heads, and parses the final one into x->response. Returns whether it has come. */
bool response_await(struct conn *c);
void response_begin(struct conn *c);
bool response_step(struct conn *c);

/* upgrade.c */
const char *upgrade_wanted(const struct conn *c);
void upgrade_send(struct conn *c);
bool upgrade_receive(struct conn *c); /* fills own_reply */

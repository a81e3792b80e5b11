/* fetch.h: HTTP requests to a server that the user named, and to where that one sends us. */
#pragma once

#include <stdatomic.h>

#include "base/buf.h"
#include "config/host.h"

/* A server may send us to its own kind of place, or to a more public one. */
enum reach { REACH_UNKNOWN, REACH_PUBLIC, REACH_PRIVATE, REACH_LOOPBACK, REACH_NEVER };

struct fetch_url {
	bool secure;
	char host[HOST_MAX + 1];
	uint16_t port;
};

/* Whether a server at `origin` may lead to the URL, as far as its text tells. Connects to nothing. */
int fetch_url_check(const char *url, enum reach origin, struct fetch_url *out, struct err *e);
/* The same for an address that the URL's host turns out to have. */
bool fetch_may_connect(enum reach origin, const struct address *to, bool secure);

/* Threads may share one. */
struct fetcher;
/* `url` is at the server that the user named. NULL on failure. */
struct fetcher *fetcher_new(const char *url, const struct strv *env, const char *ca_file, struct err *e);
/* Before its first request: the user did not name the server after all. */
void fetcher_keep_public(struct fetcher *f);
void fetcher_drop(struct fetcher **f);
#define AUTO_FETCHER __attribute__((cleanup(fetcher_drop)))

struct fetch {
	const char *url;
	const char *accept, *form; /* each may be NULL; a form is POSTed */
	const char *authorization; /* or NULL. It and the form go to the URL's own server alone */
	uint64_t from; /* asks for the range that starts here */
	/* Gets the body of a success, each piece with its place in the whole. Without it, `body` does. */
	int (*sink)(void *ctx, uint64_t at, const void *data, size_t len, struct err *e);
	void *ctx;
	const atomic_bool *cancel; /* or NULL */

	long status;
	struct buf body; /* up to FETCH_BODY_MAX */
	char *challenge; /* all WWW-Authenticate fields as one list, if they came from the URL's own server */
	int64_t retry_after_ms;
};
enum { FETCH_BODY_MAX = 8 << 20 };

/* Follows redirects, and returns 0 for any status. -EHOSTUNREACH if there was no connection, and
 * -ECONNRESET if it broke. */
int fetch_once(struct fetcher *f, struct fetch *x, struct err *e);
void fetch_free(struct fetch *x);
#define AUTO_FETCH __attribute__((cleanup(fetch_free)))

/* After a try that gave `result`: if it is worth another, waits for its turn, counts it and returns true. */
bool fetch_again(const struct fetch *x, int result, unsigned *tries);
/* Appends NAME=VALUE to a query or a form. */
void fetch_add_field(struct buf *out, const char *name, const char *value);

/* resolver.h: names to addresses, by the C library, which notices changes to resolv.conf. Connections that
 * want the same name at about the same time share one look-up. */
#pragma once

#include <netinet/in.h>

#include "proxy/loop.h"
#include "proxy/policy.h"

enum { ADDRESSES_MAX = 16, LOOKUPS_MAX = 64 };

union endpoint {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct addresses {
	union endpoint list[ADDRESSES_MAX];
	size_t count;
};

struct endpoint_text {
	char s[INET6_ADDRSTRLEN];
};

bool endpoint_parse(const char *text, union endpoint *out);
struct endpoint_text endpoint_text(const struct sockaddr *address);
void endpoint_set_port(union endpoint *address, uint16_t port);
/* The addresses of a name that needs no look-up: an address, or localhost. */
bool addresses_known(const char *host, struct addresses *out);

/* What chore_result() gives for a look-up. */
struct answer {
	char host[HOST_MAX + 1];
	struct addresses addresses;
	int error; /* for gai_strerror(), or 0 */
	int64_t time; /* by clock_ms() */
};

struct resolver {
	struct lookup {
		char host[HOST_MAX + 1];
		struct chore *chore;
		int64_t started;
	} lookups[LOOKUPS_MAX];
};

/* A look-up that the caller releases, and when it began. NULL while too many are under way. */
struct chore *resolver_start(struct resolver *r, struct loop *loop, const char *host, int64_t *started);
void resolver_clear(struct resolver *r);

/* publish.h: ports on the host that lead to servers on the guest's localhost. */
#pragma once

#include "base/progress.h"
#include "config/host.h"
#include "proxy/proxy.h"
#include "sandbox/link.h"

enum { PUBLISHED_MAX = 64 };

struct published {
	struct address address;
	uint16_t outside, inside;
};
struct subnet {
	struct address address;
	unsigned bits;
};

/* [ADDRESS:][HOSTPORT:]PORT, with an IPv6 address in brackets. HOSTPORT 0 takes any free port. */
bool published_parse(const char *text, struct published *out);
bool subnet_parse(const char *text, struct subnet *out); /* ADDRESS[/BITS] */

struct publisher;
/* Binds the ports. Any address but a loopback one needs `sources`. */
struct publisher *publisher_new(const struct strv *ports, const struct strv *sources, struct err *e);
/* Accepts from now on, on a thread of its own, which also calls `event`. */
int publisher_start(struct publisher *p, struct link *link,
		    void (*event)(void *ctx, const struct net_event *event), void *ctx,
		    const struct progress *progress, struct err *e);
size_t publisher_block(struct publisher *p, bool blocked); /* returns how many connections it cut */
void publisher_free(struct publisher *p);

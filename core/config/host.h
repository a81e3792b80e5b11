/* host.h: one spelling for each host name and address. Nothing here resolves. */
#pragma once

#include <sys/socket.h>

#include "base/mem.h"

enum { HOST_MAX = 253 };

/* What a sandbox calls the host's "localhost", since its own localhost is itself. */
#define HOST_ALIAS "host.wks.internal"

/* Lower case, no trailing dot, punycode; an IP address in its usual form, without brackets; HOST_ALIAS
 * becomes localhost. Fails for anything that is not a host name or an address. */
bool host_normalise(const char *name, char out[HOST_MAX + 1]);
/* Reads HOST[:PORT], where IPv6 needs brackets only before a port. *port is 0 if there is none. */
int host_port_parse(const char *text, char host[HOST_MAX + 1], uint16_t *port, struct err *e);
/* Cuts ":PORT" off text. */
int host_cut_port(char *text, uint16_t *port, struct err *e);
/* The reverse of host_port_parse(). */
char *host_port_text(const char *host, uint16_t port) NEVER_NULL;

/* IPv6, or IPv4 mapped into it. */
struct address {
	uint8_t bytes[16];
};

bool address_parse(const char *normal_host, struct address *out);
bool address_from_socket(const struct sockaddr *from, struct address *out);
bool address_is_v4(const struct address *a);
/* Whether the first `bits` of the 128 agree. */
bool address_within(const struct address *a, const struct address *range, unsigned bits);
/* These two include 0.0.0.0 and ::, since a connection to them reaches the loopback. */
bool address_is_loopback(const struct address *a);
bool host_is_loopback(const char *normal_host);

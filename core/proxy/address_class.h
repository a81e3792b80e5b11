/* address_class.h: which addresses are not the public internet. */
#pragma once

#include "config/host.h"

/* Loopback, private, link-local, multicast, reserved and the like, also when carried inside IPv6. */
bool address_is_special(const struct address *a);
/* The IPv4 address to which a NAT64 or 6to4 address leads. */
bool address_carried(const struct address *a, struct address *v4);

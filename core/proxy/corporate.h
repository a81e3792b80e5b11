/* corporate.h: the proxy through which the user's own machine reaches the network. */
#pragma once

#include "base/buf.h"

enum carried { CARRIED_PLAIN_HTTP, CARRIED_TUNNEL };

/* The URL that http_proxy, https_proxy or all_proxy in `env` gives for a normalised host; NULL if there is
 * none, if no_proxy covers the host, or if the host is this machine. */
const char *corporate_proxy(const struct strv *env, enum carried carried, const char *host, uint16_t port);

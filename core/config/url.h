/* url.h: the http:// and https:// URLs that name mirrors. */
#pragma once

#include "config/host.h"

struct url {
	bool tls;
	char host[HOST_MAX + 1]; /* normalised */
	uint16_t port; /* the scheme's, if none is written */
	bool has_port;
	const char *path; /* the rest of the text, query and all; may be "" */
};

/* Any login is skipped, and no error quotes it. */
int url_parse(const char *text, struct url *out, struct err *e);
/* As a sandbox must write it: with no login, query or fragment, and with HOST_ALIAS for the loopback. */
char *url_for_guest(const struct url *url) NEVER_NULL;

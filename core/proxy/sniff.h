/* sniff.h: what a client's first bytes say about its connection. */
#pragma once

#include "base/mem.h"

/* Neither function asks for more once it has this many bytes. */
enum { SNIFF_MAX = 64 * 1024 };

enum protocol {
	PROTOCOL_UNSURE, /* more bytes could make it TLS or HTTP */
	PROTOCOL_LIKELY, /* the same, and it begins as they do */
	PROTOCOL_TLS,
	PROTOCOL_HTTP, /* or close enough that a server might take it for HTTP/1 */
	PROTOCOL_OTHER,
};

enum protocol sniff(const char *data, size_t len);

struct hello {
	char name[256]; /* the server name as sent, or "" */
	bool lacks_http1; /* it lists application protocols, and http/1.1 is not among them */
};

/* Reads a TLS ClientHello, which may span records. Returns 1, 0 if it needs more, or -EBADMSG. */
int hello_parse(const char *data, size_t len, struct hello *out);

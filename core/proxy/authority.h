/* authority.h: the user's local certificate authority, with which the proxy ends TLS. It is made at first use
 * under PLACE_STATE, and its key never leaves the host. */
#pragma once

#include "base/buf.h"

struct ssl_ctx_st;

/* Appends its certificate as PEM. Once the authority exists, this loads no library. */
int authority_certificate(struct buf *pem, struct err *e);

struct authority;
struct authority *authority_open(struct err *e); /* loads OpenSSL */
void authority_free(struct authority *a);
/* A server context for a normalised name or address. It is cached, and valid until the next call:
 * SSL_new() takes a reference of its own. */
struct ssl_ctx_st *authority_context(struct authority *a, const char *host, struct err *e);

/* upstream_trust.h: the authorities by which servers are verified. */
#pragma once

#include "base/buf.h"

/* The system's, those that `env` names, and those in ca_file (which may be NULL). It takes tens of
 * milliseconds, so one store serves every connection. OpenSSL must be loaded. */
struct x509_store_st *upstream_trust_load(const struct strv *env, const char *ca_file, struct err *e);

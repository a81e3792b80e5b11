/* oci_login.h: what `docker login` has left for a registry. */
#pragma once

#include "base/buf.h"

struct oci_login {
	char *basic; /* USER:PASSWORD in base64, or NULL */
	char *identity_token; /* or NULL */
	char *trouble; /* why a credential helper or the file was of no use, or NULL */
};

/* Asks Docker's config.json, and the credential helper that it names. */
void oci_login_find(const struct strv *env, const char *registry, struct oci_login *out);
void oci_login_free(struct oci_login *login);

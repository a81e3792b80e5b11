/* oci_reference.h: the names of images, as Docker reads them. */
#pragma once

#include "base/mem.h"
#include "config/digest.h"

#define DOCKER_HUB "docker.io"

struct oci_reference {
	char registry[264]; /* HOST[:PORT] */
	char repository[264];
	char version[129]; /* a tag, or "sha256:" and its hex */
};

int oci_reference_parse(const char *text, struct oci_reference *out, struct err *e);
/* Reads "sha256:HEX". text may be NULL. */
bool oci_digest_parse(const char *text, struct digest_text *out);

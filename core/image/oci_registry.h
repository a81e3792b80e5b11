/* oci_registry.h: requests to one repository of a registry, with whatever authentication it asks for. */
#pragma once

#include "image/fetch.h"
#include "image/oci.h"
#include "image/oci_reference.h"

/* Threads may share one, once it has answered a request. */
struct registry;

/* Connects to nothing yet, and loads nothing. */
struct registry *registry_new(const struct oci_client *client, const struct oci_reference *name) NEVER_NULL;
/* One try at `path` within the repository. It sets x's URL, and returns as fetch_once() does. */
int registry_try(struct registry *r, const char *path, struct fetch *x, struct err *e);
/* Tries until the answer is a success, or it is no use. */
int registry_get(struct registry *r, const char *path, struct fetch *x, struct err *e);
/* Sets e for an answer that is no success. -EHOSTUNREACH if the server is out of order. */
int registry_refusal(const struct registry *r, const struct fetch *x, struct err *e);
void registry_drop(struct registry **r);
#define AUTO_REGISTRY __attribute__((cleanup(registry_drop)))

/* The value of a parameter of the Bearer challenge in WWW-Authenticate, or NULL. The caller frees. */
char *challenge_parameter(const char *challenges, const char *wanted);

/* For a URL at that server, kept to public addresses if the server is a stranger. NULL on failure. */
struct fetcher *registry_fetcher(const struct oci_client *client, const char *server, const char *url,
				 struct err *e);

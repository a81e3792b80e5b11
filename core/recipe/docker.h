/* docker.h: the sandbox's own dockerd, and the services of a Compose recipe in it. For VMs only. */
#pragma once

#include "recipe/bake.h"

/* Where the layer's files lie inside. */
#define DOCKER_HOME "/wks-docker"

/* The path of a tar to lay over any image, with dockerd, its clients and the kernel's modules; and its
 * digest. It is cached, and built if need be. The caller frees. */
char *docker_layer(const struct bakery *b, struct digest_text *id, struct err *e);

struct docker_site {
	struct sandbox *sandbox;
	struct files *files;
	const char *root; /* the repo's, on the host */
	const struct recipe *recipe;
	const struct oci_client *oci;
	const char *user; /* who may use it, besides root */
	const struct strv *env; /* of the sandbox's commands, for certificates and mirrors */
};

/* In a new template that is connected and holds the repo: starts dockerd, and loads or builds the images of
 * the Compose services. It starts none of them, and needs no included file. */
int docker_prepare(const struct docker_site *d, struct err *e);
/* Starts dockerd and the Compose services, and returns once all are healthy and reachable by name. */
int docker_start(const struct docker_site *d, struct err *e);
/* Stops them cleanly, so that the template can be sealed. Containers and volumes stay. */
int docker_stop(const struct docker_site *d, struct err *e);
/* Adds what docker_prepare() would put into a template: the services' images and build inputs. */
int docker_inputs(const char *root, const struct recipe *recipe, const struct oci_client *oci,
		  struct digest *d, struct err *e);

/* oci_manifest.h: reading indexes, manifests and configs, in OCI's forms and Docker's. */
#pragma once

#include "image/layers.h"
#include "image/oci_cache.h"

#define OCI_TYPE(name) "application/vnd.oci.image." name

struct oci_manifest {
	struct blob config, layers[LAYERS_MAX];
	size_t count;
};

/* Adds the digests, as "sha256:HEX", of the members that may suit this machine, the best first. */
int index_choose(struct json_object *index, struct strv *out, struct err *e);
int manifest_read(struct json_object *json, struct oci_manifest *out, struct err *e);
/* Checks that it is for this machine and has `layers` layers, and adds their diff_ids in hex. */
int oci_config_read(struct json_object *config, size_t layers, struct strv *diff_ids, struct err *e);
struct json_object *descriptor_new(const char *media_type, const struct blob *blob);
/* Takes over both. */
struct json_object *manifest_new(struct json_object *config, struct json_object *layers);

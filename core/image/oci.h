/* oci.h: images and artifacts from registries and archives. All that comes from either is hostile, and none
 * of it is unpacked onto the host. Blobs are cached under PLACE_CACHE/images/oci. */
#pragma once

#include "base/progress.h"
#include "config/digest.h"
#include "config/json.h"

struct oci_client {
	const struct strv *env; /* the user's variables: DOCKER_CONFIG, HOME, PATH, proxies, authorities */
	const char *ca_file; /* or NULL */
	const struct progress *progress;
	bool refresh; /* ask the registry what a tag means now; otherwise the cache answers if it can */
	bool cached_only; /* -ENOENT rather than a download */
	/* If not NULL, the servers (HOST[:PORT]) that the user has agreed to. Any other is a stranger: it
	 * gets no login, and must have a public address. */
	const struct strv *agreed;
};

struct oci_image {
	struct digest_text id; /* of its config, which covers its layers */
	struct json_object *config; /* the member "config" of that: Env, User, Labels and so on; never NULL */
	struct json_object *whole; /* the manifest and the config, for this module's own use */
};

/* "registry/repository" without the tag, or NULL with the reason if it is no reference. The caller frees. */
char *oci_repository(const char *reference, struct err *e);

/* The HOST[:PORT] of a reference or an http(s) URL, or NULL. The caller frees. */
char *oci_server(const char *reference_or_url);
bool oci_is_stranger(const struct oci_client *client, const char *server);

/* Brings an image's blobs into the cache. `reference` may be "archive:" and the path of an OCI or docker-save
 * tar. From the cache this costs a few small reads, and loads no library. */
int oci_pull(const struct oci_client *client, const char *reference, struct oci_image *out, struct err *e);
/* Writes its layers as one tar, with whiteouts applied. -ENOENT if the cache has lost a blob. */
int oci_flatten(const struct oci_image *image, const char *dest, const struct progress *progress,
		struct err *e);
/* Writes an archive that `docker load` and buildah's oci-archive: both take, under that name. */
int oci_save(const struct oci_image *image, const char *name, const char *dest, struct err *e);
void oci_image_free(struct oci_image *image);
#define AUTO_OCI_IMAGE __attribute__((cleanup(oci_image_free)))

/* An artifact of one layer, or the file at an http(s) URL. */
struct oci_artifact {
	char *path; /* in the cache */
	struct digest_text id; /* of the manifest, or of the URL's file */
};
int oci_fetch(const struct oci_client *client, const char *reference_or_url, struct oci_artifact *out,
	      struct err *e);

/* layers.c: writes tars, lowest first and each perhaps compressed, as one. */
int layers_flatten(const struct strv *layers, const char *dest, const struct progress *progress,
		   struct err *e);

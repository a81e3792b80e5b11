/* oci_archive.h: images as single files. */
#pragma once

#include "image/oci_manifest.h"

/* Copies the blobs of an OCI or docker-save tar into the cache. *root is an index or a manifest among them.
 */
int oci_archive_load(const char *path, const struct progress *progress, struct digest_text *root,
		     struct err *e);
/* What oci_pull() has found. */
int oci_image_parts(const struct oci_image *image, struct oci_manifest *manifest, struct strv *diff_ids,
		    struct err *e);

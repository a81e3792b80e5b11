/* oci_cache.h: images/oci in the cache. A file there is HEX, a blob that has been checked against that
 * digest; HEX.part, the start of one, locked by whoever is adding to it; or KEY.name, which links to a blob.
 */
#pragma once

#include "image/crew.h"
#include "image/oci_registry.h"

struct blob {
	struct digest_text id;
	uint64_t size;
};

char *blob_path(const struct digest_text *id) NEVER_NULL;
/* Marks it as used, too. */
bool blob_is_cached(const struct digest_text *id);
/* -ENOENT if it is missing, and for one that is damaged, which is removed. */
struct json_object *blob_read_json(const struct digest_text *id, struct err *e);
int blob_put(const void *data, size_t len, struct digest_text *id, struct err *e);
/* Goes on from what earlier tries have left. Adds to crew->done. */
int blob_download(struct registry *from, const struct blob *blob, struct crew *crew, struct err *e);

/* A blob whose digest is not known before its end. */
struct new_blob {
	char *path;
	int fd;
	struct bulk_hash *hash;
};
int new_blob_start(struct new_blob *b, struct err *e);
int new_blob_add(struct new_blob *b, const void *data, size_t len, struct err *e);
int new_blob_end(struct new_blob *b, struct digest_text *id, struct err *e);
void new_blob_drop(struct new_blob *b);
#define AUTO_NEW_BLOB __attribute__((cleanup(new_blob_drop)))

bool blob_name_get(const char *name, struct digest_text *id);
int blob_name_set(const char *name, const struct digest_text *id, struct err *e);

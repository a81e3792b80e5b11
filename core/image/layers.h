/* layers.h: the parts of layers_flatten() that the rest of oci.h's files use. */
#pragma once

#include "base/buf.h"
#include "base/progress.h"

enum { LAYERS_MAX = 256 };

enum packing { PACKING_NONE, PACKING_GZIP, PACKING_ZSTD, PACKING_OTHER };
enum packing layer_packing(int fd);
/* The most that a compressed file of this size may hold. */
uint64_t layer_size_limit(uint64_t packed);
/* Returns a file that holds the layer as a plain tar: itself, or one without a name in the folder `scratch`.
 * Checks the tar against diff_id, in hex, unless that is NULL. */
int layer_open(const char *path, const char *diff_id, const char *scratch, struct err *e);
/* layers_flatten(), with a diff_id for each layer unless diff_ids is NULL. */
int layers_join(const struct strv *layers, const struct strv *diff_ids, const char *dest,
		const struct progress *progress, struct err *e);

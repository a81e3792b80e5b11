/* bulk_hash.h: SHA-256 by libcrypto, which is several times as fast as config/digest.h but has to be loaded.
 */
#pragma once

#include "base/mem.h"
#include "config/digest.h"

struct bulk_hash;

struct bulk_hash *bulk_hash_new(struct err *e); /* NULL on failure */
void bulk_hash_add(struct bulk_hash *h, const void *data, size_t len);
/* Adds what is left of fd. Returns how much that was, or a negative errno. */
int64_t bulk_hash_read(struct bulk_hash *h, int fd);
/* h then starts again. */
struct digest_text bulk_hash_end(struct bulk_hash *h);
void bulk_hash_drop(struct bulk_hash **h);
#define AUTO_HASH __attribute__((cleanup(bulk_hash_drop)))

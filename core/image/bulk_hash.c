#include "image/bulk_hash.h"

#include <openssl/evp.h>

#include "base/dl.h"
#include "base/fs.h"
#include "base/text.h"

/* clang-format off */
#define HASHING_CALLS(X) \
	X(EVP_MD_CTX_new) X(EVP_MD_CTX_free) X(EVP_sha256) X(EVP_DigestInit_ex) X(EVP_DigestUpdate) \
	X(EVP_DigestFinal_ex)
/* clang-format on */
DL_DECLARE(hashing, HASHING_CALLS);
DL_DEFINE(hashing, HASHING_CALLS, "libssl3", "libcrypto.so.3");

enum { CHUNK = 256 << 10 };

struct bulk_hash {
	EVP_MD_CTX *state;
};

static void restart(struct bulk_hash *h)
{
	if (!h->state || !hashing.EVP_DigestInit_ex(h->state, hashing.EVP_sha256(), NULL))
		abort();
}

struct bulk_hash *bulk_hash_new(struct err *e)
{
	struct bulk_hash *h;

	if (hashing_load(e) < 0)
		return NULL;
	h = xalloc(sizeof(*h));
	h->state = hashing.EVP_MD_CTX_new();
	restart(h);
	return h;
}

void bulk_hash_add(struct bulk_hash *h, const void *data, size_t len)
{
	hashing.EVP_DigestUpdate(h->state, data, len);
}

int64_t bulk_hash_read(struct bulk_hash *h, int fd)
{
	AUTO_FREE char *chunk = xresize(NULL, CHUNK, 1);
	int64_t total = 0;
	ssize_t got;

	while ((got = fd_read_some(fd, chunk, CHUNK)) > 0) {
		bulk_hash_add(h, chunk, (size_t)got);
		total += got;
	}
	return got < 0 ? got : total;
}

struct digest_text bulk_hash_end(struct bulk_hash *h)
{
	uint8_t sum[SHA256_DIGEST_LENGTH];
	struct digest_text out;

	hashing.EVP_DigestFinal_ex(h->state, sum, NULL);
	text_hex(sum, sizeof(sum), out.hex);
	restart(h);
	return out;
}

void bulk_hash_drop(struct bulk_hash **h)
{
	if (*h)
		hashing.EVP_MD_CTX_free((*h)->state);
	free(TAKE(*h));
}

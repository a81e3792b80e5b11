/* oid.h: object ids of either of git's formats, and sorted sets of them. */
#pragma once

#include <sha1.h>
#include <sha2.h>
#include <string.h>

#include "base/buf.h"

enum { OID_SHA1 = 20, OID_SHA256 = 32 };

struct oid {
	uint8_t len; /* 0: none */
	uint8_t bytes[OID_SHA256]; /* zero past len */
};

struct oid_text {
	char s[2 * OID_SHA256 + 1];
};

bool oid_parse(const char *hex, size_t len, struct oid *out);
struct oid_text oid_text(const struct oid *id);

static inline bool oid_same(const struct oid *a, const struct oid *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

struct oid_hash {
	size_t len;
	union {
		SHA1_CTX sha1;
		SHA2_CTX sha256;
	};
};

void oid_hash_start(struct oid_hash *h, size_t id_len);
void oid_hash_add(struct oid_hash *h, const void *data, size_t len);
struct oid oid_hash_end(struct oid_hash *h);

struct oids {
	struct oid *v;
	size_t n, cap;
};

void oids_add(struct oids *s, const struct oid *id);
void oids_sort(struct oids *s); /* drops repeats */
bool oids_has(const struct oids *sorted, const struct oid *id);
void oids_print(const struct oids *s, const char *lead, struct buf *out); /* one a line */
void oids_free(struct oids *s);

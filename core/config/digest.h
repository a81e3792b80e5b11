/* digest.h: SHA-256, for names that follow content. */
#pragma once

#include <sha2.h>
#include <stddef.h>
#include <stdint.h>

#include "base/buf.h"

struct digest {
	SHA2_CTX state;
};

struct digest_text {
	char hex[65];
};

void digest_start(struct digest *d);
void digest_add(struct digest *d, const void *data, size_t len);
/* These two keep their bounds, so that "ab","c" and "a","bc" differ. NULL counts as "". */
void digest_text(struct digest *d, const char *text);
void digest_number(struct digest *d, uint64_t number);
void digest_list(struct digest *d, const struct strv *list);
/* Which version of a file this is, by its size and time, without reading it. path may be NULL or missing. */
void digest_file_stamp(struct digest *d, const char *path);
struct digest_text digest_end(struct digest *d);
struct digest_text digest_of(const void *data, size_t len);

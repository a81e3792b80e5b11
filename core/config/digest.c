#include "config/digest.h"

#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/text.h"

void digest_start(struct digest *d)
{
	SHA256Init(&d->state);
}

void digest_add(struct digest *d, const void *data, size_t len)
{
	if (len)
		SHA256Update(&d->state, data, len);
}

void digest_text(struct digest *d, const char *text)
{
	text = text ? text : "";
	digest_add(d, text, strlen(text) + 1);
}

void digest_number(struct digest *d, uint64_t number)
{
	digest_add(d, &number, sizeof(number));
}

void digest_file_stamp(struct digest *d, const char *path)
{
	struct stat st;

	if (!path || stat(path, &st) < 0)
		st = (struct stat){ 0 };
	digest_number(d, (uint64_t)st.st_size);
	digest_number(d, (uint64_t)timespec_ns(st.st_mtim));
}

struct digest_text digest_end(struct digest *d)
{
	uint8_t sum[SHA256_DIGEST_LENGTH];
	struct digest_text out;

	SHA256Final(sum, &d->state);
	text_hex(sum, sizeof(sum), out.hex);
	return out;
}

struct digest_text digest_of(const void *data, size_t len)
{
	struct digest d;

	digest_start(&d);
	digest_add(&d, data, len);
	return digest_end(&d);
}

void digest_list(struct digest *d, const struct strv *list)
{
	digest_number(d, list->n);
	for (size_t i = 0; i < list->n; i++)
		digest_text(d, list->v[i]);
}

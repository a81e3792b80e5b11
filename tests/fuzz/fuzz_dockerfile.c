/* Dockerfiles: each image has its spelling, and none is a file of the host's. */
#include "base/text.h"
#include "recipe/dockerfile.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char name[] = "Dockerfile";
	AUTO_DOCKERFILE_NEEDS struct dockerfile_needs needs = { 0 };
	struct err e;

	if (dockerfile_scan(&(struct dockerfile){ .file = name }, size ? (const char *)data : "", size,
			    &needs, &e) < 0)
		return 0;
	if (needs.images.n != needs.spellings.n)
		abort();
	for (size_t i = 0; i < needs.images.n; i++)
		if (text_after(needs.images.v[i], "archive:") || strchr(needs.images.v[i], '\n'))
			abort();
	return 0;
}

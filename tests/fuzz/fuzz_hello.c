/* A client's first bytes. What has been decided of their first half must hold for all of them. */
#include <assert.h>
#include <string.h>

#include "proxy/sniff.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	enum protocol early = sniff(text, size / 2);
	struct hello half, whole;
	int of_half = hello_parse(text, size / 2, &half), of_whole = hello_parse(text, size, &whole);

	assert(early == PROTOCOL_UNSURE || early == PROTOCOL_LIKELY || early == sniff(text, size));
	assert(!of_half || (of_half == of_whole && strcmp(half.name, whole.name) == 0));
	return 0;
}

/* Whether the scan finds something does not depend on how the text is cut. */
#include "base/mem.h"
#include "proxy/scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool finds(const uint8_t *data, size_t size, size_t piece)
{
	struct scan *s = scan_new();
	bool found = false;

	for (size_t at = 0; at < size; at += piece)
		found |= scan_feed(s, (const char *)data + at, min_size(piece, size - at)) != NULL;
	found |= scan_feed(s, "", 0) != NULL;
	scan_free(s);
	return found;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size && finds(data, size, size) != finds(data, size, data[0] + 1U))
		abort();
	return 0;
}

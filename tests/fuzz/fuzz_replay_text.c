/* Texts of two runs: none differs from itself, and the order of the two does not matter. */
#include "agent/replay_text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static size_t differing_line(const char *a, size_t a_len, const char *b, size_t b_len)
{
	struct text_difference d = { 0 };

	replay_texts_differ(a, a_len, b, b_len, &d);
	free(d.was);
	free(d.now);
	return d.line;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *text = (const char *)data;
	const size_t half = size / 2;

	if (differing_line(text, size, text, size) ||
	    differing_line(text, half, text + half, size - half) !=
		    differing_line(text + half, size - half, text, half))
		abort();
	return 0;
}

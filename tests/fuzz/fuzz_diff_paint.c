/* Whatever a patch holds, no control character but tab and newline reaches the terminal. */
#include <string.h>

#include "repo/diff.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct diff_painter painter = { 0 };
	AUTO_BUF struct buf out = { 0 };

	for (size_t at = 0, len; at < size; at += len + 1) {
		const uint8_t *end = memchr(data + at, '\n', size - at);

		len = end ? (size_t)(end - data) - at : size - at;
		diff_paint(&painter, (const char *)data + at, len, &out);
	}
	for (size_t i = 0; i < out.len; i++)
		if ((unsigned char)out.data[i] < ' ' && out.data[i] != '\t' && out.data[i] != '\n')
			abort();
	return 0;
}

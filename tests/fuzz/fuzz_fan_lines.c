/* However a run's output is cut up, each line has its label and nothing that a terminal obeys. */
#include <string.h>

#include "cli/fan_lines.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void label(const uint8_t *data, size_t size, size_t cut, struct buf *out)
{
	AUTO_BUF struct buf held = { 0 };

	buf_add(&held, data, cut);
	fan_lines_take(&held, "> ", false, out);
	buf_add(&held, data + cut, size - cut);
	fan_lines_take(&held, "> ", true, out);
	if (held.len)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_BUF struct buf whole = { 0 }, halves = { 0 };

	label(data, size, size, &whole);
	label(data, size, size / 2, &halves);
	if (strlen(buf_str(&whole)) != whole.len || strcmp(buf_str(&whole), buf_str(&halves)) != 0 ||
	    strpbrk(buf_str(&whole), "\033\r\b"))
		abort();
	for (const char *line = buf_str(&whole); *line; line = strchr(line, '\n') + 1)
		if (strncmp(line, "> ", 2) != 0)
			abort();
	return 0;
}

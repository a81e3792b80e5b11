/* Whatever a command wrote before and whatever the text, a notification is one sequence and a bell. */
#include <string.h>

#include "cli/notify.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = xstrndup((const char *)data, size);
	AUTO_BUF struct buf notice = { 0 };
	struct seam seam = { 0 };

	setenv("TERM", "xterm", 1);
	notify_compose(text, &notice);
	seam_watch(&seam, (const char *)data, size);
	for (size_t i = 0; i < notice.len; i++) {
		seam_watch(&seam, notice.data + i, 1);
		if (seam_is_here(&seam) != (i + 2 >= notice.len))
			abort();
	}
	return 0;
}

/* What a guest sends on the channel `probe`, in pieces. Every path that is recorded must be absolute. */
#include <stdlib.h>

#include "run/probes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(void *ctx, enum event_kind kind, struct json_object *fields, int64_t age_ns)
{
	const char *to = json_get_text(fields, "to");

	(void)ctx;
	if (age_ns < 0 || !json_get_text(fields, "event") || (to && *to != '/') ||
	    (kind == EVENT_FILE && *json_get_text(fields, "path") != '/') ||
	    (kind == EVENT_PROCESS && json_get_int(fields, "pid") <= 0))
		abort();
	json_object_put(fields);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum { PIECE = 37 };
	static struct probe_reader *reader;
	AUTO_BUF struct buf in = { 0 };

	if (!reader)
		reader = probe_reader_new(check, NULL);
	for (size_t at = 0; at < size; at += PIECE) {
		buf_add(&in, data + at, min_size(PIECE, size - at));
		if (probe_reader_take(reader, &in) < 0)
			break;
	}
	probe_reader_settle(reader);
	return 0;
}

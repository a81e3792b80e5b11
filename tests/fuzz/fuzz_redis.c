/* A guest's list of changed keys. */
#include "data/redis_report.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct changes *changes = changes_new();
	struct err e;

	changes_service(changes, "redis", "redis");
	redis_report_read(size ? (const char *)data : "", size, changes, &e);
	json_object_put(changes_end(changes));
	return 0;
}

/* A guest's list of changed keys. */
#include "data/redis_report.h"
#include "tests/fuzz/check_changes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct changes *changes = changes_new();
	struct err e;

	changes_service(changes, "redis", "redis");
	redis_report_read(size ? (const char *)data : "", size, changes, &e);
	check_changes(changes);
	return 0;
}

/* A settings file. What is accepted must come back the same from its own JSON form. */
#include "config/jsonc.h"
#include "config/schema.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_JSON struct json_object *json = NULL, *scoped = NULL, *first = NULL, *second = NULL;
	struct settings read = { 0 }, copy = { 0 };
	struct err e;

	jsonc_parse("f", (const char *)data, size, ARGV("a", "b"), &scoped, &e);
	if (jsonc_parse("f", (const char *)data, size, NULL, &json, &e) < 0)
		return 0;
	if (!json_object_equal(json, scoped))
		abort();
	if (settings_read("f", json, true, &read, &e) == 0) {
		first = settings_to_json(&read);
		if (read.kernel || read.mirror || settings_from_json(first, &copy, &e) < 0)
			abort();
		second = settings_to_json(&copy);
		if (!json_object_equal(first, second))
			abort();
	}
	settings_free(&read);
	settings_free(&copy);
	return 0;
}

/* A settings file, or a request for a run. What is accepted must come back the same from its own JSON form.
 */
#include "client/request.h"
#include "config/jsonc.h"
#include "config/schema.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_put(const uint8_t *data, size_t size)
{
	AUTO_JSON struct json_object *value = json_object_new_int(7), *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct err e;

	buf_add(&text, data, size);
	if (jsonc_put("f", &text, "pool", "size", value, &e) == 0 &&
	    (jsonc_parse("f", text.data, text.len, ARGV("a"), &json, &e) < 0 ||
	     json_get_int(json_get(json, "pool"), "size") != 7))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_JSON struct json_object *json = NULL, *scoped = NULL, *first = NULL, *second = NULL;
	struct run_request request = { 0 };
	struct settings read = { 0 }, copy = { 0 };
	struct err e;

	jsonc_parse("f", (const char *)data, size, ARGV("a", "b"), &scoped, &e);
	if (jsonc_parse("f", (const char *)data, size, NULL, &json, &e) < 0)
		return 0;
	if (!json_object_equal(json, scoped))
		abort();
	check_put(data, size);
	run_request_from_json(json, &request, &e);
	run_request_free(&request);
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

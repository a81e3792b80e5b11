#include "scratch_home.h"

#include "trace/export.h"

/* The result must not depend on where events were cut. */
static void assert_plain(const char *data, const char *expected)
{
	const size_t len = strlen(data);

	for (size_t piece = 1; piece <= len; piece++) {
		struct output_reader r = { 0 };
		struct buf out = { 0 };

		for (size_t at = 0; at < len; at += piece)
			output_plain(&r, data + at, min_size(piece, len - at), &out);
		output_plain_end(&r, &out);
		assert_made(buf_take(&out), expected);
	}
}

TEST(plain_output_drops_colour_and_shows_the_rest)
{
	AUTO_FREE char *endless = xformat("\033[%0100dm", 0), *shown = xformat("\\x1b[%0100dm", 0);

	assert_plain("\033[1;31mred\033(B\033[m\r\n\tok \u20ac", "red\n\tok \u20ac");
	assert_plain("\r10%\r\033[K20%\r\r\n", "10%\n20%\n");
	assert_plain("\033]52;c;eA==\a\b", "\\x1b]52;c;eA==\\x07\\x08");
	assert_plain("\xc2\x9b"
		     "2J\xff\033\033[m",
		     "\\u009b2J\\xff\\x1b");
	assert_plain("cut \xe2\x82", "cut \\xe2\\x82");
	assert_plain("cut \033[3", "cut \\x1b[3");
	assert_plain(endless, shown);
}

static void assert_output_json(struct output_reader *readers, const char *stream, const char *data,
			       const char *text, const char *base64)
{
	struct event event = { .kind = "output",
			       .source = "host",
			       .fields = xformat("{\"stream\":\"%s\"}", stream) };
	AUTO_JSON struct json_object *json = NULL;

	buf_puts(&event.data, data);
	json = event_json("id", &event, readers);
	event_free(&event);
	assert_string_equal(json_get_text(json, "text"), text);
	if (base64)
		assert_string_equal(json_get_text(json, "base64"), base64);
	else
		assert_null(json_get(json, "base64"));
}

TEST(json_keeps_both_the_text_and_the_bytes)
{
	struct output_reader readers[OUTPUT_STREAM_COUNT] = { 0 };

	assert_output_json(readers, "stdout", "\033[m\u20ac", "\033[m\u20ac", NULL);
	assert_output_json(readers, "stdout", "ab\xe2", "ab", "YWLi");
	assert_output_json(readers, "stderr", "\xff", "\ufffd", "/w==");
	assert_output_json(readers, "stdout", "\x82\xac", "\u20ac", "gqw=");
}

TEST(fields_cannot_replace_what_the_host_wrote)
{
	const struct event event = { .seq = 2,
				     .parent = 1,
				     .time = 1700000000000001999,
				     .kind = "file",
				     .source = "guest",
				     .fields = "{\"source\":\"host\",\"path\":\"a\",\"base64\":\"\"}" };
	struct output_reader readers[OUTPUT_STREAM_COUNT] = { 0 };
	AUTO_JSON struct json_object *json = event_json("id", &event, readers);

	assert_string_equal(json_text(json),
			    "{\"run\":\"id\",\"seq\":2,\"parent\":1,\"time\":1700000000.000001,"
			    "\"kind\":\"file\",\"source\":\"guest\",\"path\":\"a\"}");
}

static void assert_described(const char *kind, const char *fields, const char *expected)
{
	struct buf out = { 0 };

	event_describe(&out, &(struct event){ .kind = kind, .fields = (char *)fields });
	assert_made(buf_take(&out), expected);
}

TEST(events_read_as_one_clean_line)
{
	assert_described("run", "{\"event\":\"end\",\"exit_code\":3,\"reason\":null}", "end: exit 3");
	assert_described("run", "{\"event\":\"end\",\"exit_code\":124,\"reason\":\"timeout\"}",
			 "end: exit 124 (timeout)");
	assert_described("run", "{\"event\":\"start\",\"command\":[\"sh\",\"a b\"]}", "start: sh 'a b'");
	assert_described("run", "{\"event\":\"resize\",\"cols\":80}", "resize cols=80");
	assert_described("run", "{\"event\":\"note\",\"text\":\"a\\n\\u001b\"}", "a\\n\\x1b");
	assert_described("run", "{\"event\":\"dropped\",\"events\":1,\"bytes\":9}",
			 "left out of the trace: 9 bytes of output and 1 event");
	assert_described("later", "{\"a\":\"x y\",\"b\":[1],\"c\":\"z\"}", "a=\"x y\" b=[1] c=z");
	assert_described("net", "no JSON\a", "no JSON\\x07");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(plain_output_drops_colour_and_shows_the_rest),
		cmocka_unit_test(json_keeps_both_the_text_and_the_bytes),
		cmocka_unit_test(fields_cannot_replace_what_the_host_wrote),
		cmocka_unit_test(events_read_as_one_clean_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

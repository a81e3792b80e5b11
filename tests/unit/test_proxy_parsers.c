#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"
#include "proxy/corporate.h"
#include "proxy/http.h"
#include "proxy/sniff.h"
#include "proxy/websocket.h"

#define START "POST / HTTP/1.1\r\nHost: a\r\n"

static ssize_t parse(const char *text, struct http_head *head)
{
	const char *why = NULL;
	ssize_t r = http_parse_request(text, strlen(text), head, &why);

	assert_true(r >= 0 || why);
	return r;
}

static void a_request_waits_for_its_last_byte(void **state)
{
	const char text[] = "\r\n" START "X: \t b c \r\nConnection: close, X\r\nContent-Length: 3\r\n\r\n";
	AUTO_HEAD struct http_head head = { 0 };
	const char *why;

	(void)state;
	for (size_t len = 0; len < strlen(text); len++)
		assert_int_equal(http_parse_request(text, len, &head, &why), 0);
	assert_int_equal(parse(text, &head), strlen(text));
	assert_string_equal(head.method, "POST");
	assert_string_equal(http_get(&head, "x"), "b c");
	assert_true(head.framing == FRAMING_LENGTH && head.length == 3);
	assert_true(http_is_hop_field(&head, "x") && !http_is_hop_field(&head, "Host"));
}

static void ambiguous_requests_are_refused(void **state)
{
	static const char *const texts[] = {
		START "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
		START "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
		START "Content-Length: +1\r\n\r\n",
		START "Content-Length: 1, 1\r\n\r\n",
		START "Content-Length:\r\n\r\n",
		START "Content-Length: 18446744073709551617\r\n\r\n",
		START "Content-Length : 1\r\n\r\n",
		START "Transfer-Encoding: gzip, chunked\r\n\r\n",
		START "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
		START "Host: a\r\n\r\n",
		START "X: a\r\n b\r\n\r\n",
		START "X: a\nY: b\r\n\r\n",
		START "X: a\rY: b\r\n\r\n",
		START ": a\r\n\r\n",
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n",
		"GET / HTTP/1.1\r\n\r\n",
		"GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET /a#/../b HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET a HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET * HTTP/1.1\r\nHost: a\r\n\r\n",
		"GET / HTTP/2.0\r\nHost: a\r\n\r\n",
	};
	struct http_head head;

	(void)state;
	for (size_t i = 0; i < COUNT(texts); i++)
		if (parse(texts[i], &head) != -EBADMSG)
			fail_msg("accepted %s", texts[i]);
}

static void a_head_has_limits(void **state)
{
	AUTO_BUF struct buf text = { 0 };
	struct http_head head;

	(void)state;
	buf_puts(&text, START);
	for (size_t count = 1; count < HTTP_FIELDS_MAX; count++)
		buf_puts(&text, "X: y\r\n");
	buf_puts(&text, "\r\n");
	assert_int_equal(parse(text.data, &head), text.len);
	http_head_free(&head);
	buf_cut(&text, text.len - 2);
	buf_puts(&text, "X: y\r\n\r\n");
	assert_int_equal(parse(text.data, &head), -EMSGSIZE);
	buf_cut(&text, 0);
	buf_printf(&text, START "X: %*s", HTTP_HEAD_MAX, "");
	assert_int_equal(parse(text.data, &head), -EMSGSIZE);
}

static void a_url_as_the_target_is_split(void **state)
{
	static const char *const cases[][3] = {
		{ "http://b:81/c?d", "b:81", "/c?d" },
		{ "http://b", "b", "/" },
		{ "http://a@b?c", "a@b", "/?c" },
	};
	char host[16];
	uint16_t port;

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_FREE char *text = xformat("GET %s HTTP/1.1\r\nHost: a\r\n\r\n", cases[i][0]);
		AUTO_HEAD struct http_head head = { 0 };

		assert_true(parse(text, &head) > 0);
		assert_string_equal(head.scheme, "http");
		assert_string_equal(head.authority, cases[i][1]);
		assert_string_equal(head.path, cases[i][2]);
	}
	assert_true(http_split_authority("[::1]:8", host, sizeof(host), &port) && text_is(host, "::1") &&
		    port == 8);
	for (const char *const *bad = ARGV("", "[::1", "[::1]x", "a:0", "a:65536", "a:1@b", "::1"); *bad;
	     bad++)
		assert_false(http_split_authority(*bad, host, sizeof(host), &port));
}

static void chunks_read_the_same_however_they_are_cut(void **state)
{
	const char text[] = "2;a=b\r\nhi\r\n00A\r\n0123456789\r\n0\r\nX: y\r\n\r\nNEXT";

	(void)state;
	for (size_t cut = 0; cut < strlen(text); cut++) {
		struct http_body body = http_body_start(FRAMING_CHUNKED, 0);
		AUTO_BUF struct buf out = { 0 };
		const char *why;
		ssize_t used = http_body_feed(&body, text, cut, &out, &why);

		assert_true(used >= 0);
		used += http_body_feed(&body, text + used, strlen(text + used), &out, &why);
		assert_string_equal(text + used, "NEXT");
		assert_string_equal(out.data, "hi0123456789");
		assert_string_equal(http_get(&body.trailers, "X"), "y");
		http_head_free(&body.trailers);
	}
	for (const char *const *bad = ARGV("\r\n", "1\n", "-1\r\n", "0x1\r\n", "1 \r\n", "1;a\rb\r\n",
					   "1\r\nab", "10000000000000001\r\n", "0\r\n\n");
	     *bad; bad++) {
		struct http_body body = http_body_start(FRAMING_CHUNKED, 0);
		AUTO_BUF struct buf out = { 0 };
		const char *why;

		assert_int_equal(http_body_feed(&body, *bad, strlen(*bad), &out, &why), -EBADMSG);
	}
}

static void a_response_may_be_untidy_but_not_ambiguous(void **state)
{
	const char untidy[] = "HTTP/1.0 200\nX: a\n b\nContent-Length: 1\nContent-Length: 1\n\n";
	const char ambiguous[] = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n";
	struct http_head head;
	const char *why;

	(void)state;
	assert_int_equal(http_parse_response(untidy, strlen(untidy), &head, &why), strlen(untidy));
	assert_true(head.status == 200 && head.length == 1);
	assert_string_equal(http_get(&head, "X"), "a  b");
	http_head_free(&head);
	assert_int_equal(http_parse_response(ambiguous, strlen(ambiguous), &head, &why), -EBADMSG);
}

static void first_bytes_tell_the_protocol(void **state)
{
	static const struct {
		const char *text;
		enum protocol protocol;
	} cases[] = {
		{ "GET / HTTP/1.1", PROTOCOL_HTTP }, { "\r\n\nfoo\t/a b http/1", PROTOCOL_HTTP },
		{ "GE", PROTOCOL_LIKELY },           { "GET /a HT", PROTOCOL_LIKELY },
		{ "ping", PROTOCOL_UNSURE },         { "GET key\r\n", PROTOCOL_OTHER },
		{ "SSH-2.0-x\r\n", PROTOCOL_OTHER }, { "PRI * HTTP/2.0\r\n", PROTOCOL_OTHER },
		{ "\x16", PROTOCOL_LIKELY },         { "\x16\x03", PROTOCOL_TLS },
		{ "{\"a\":1}", PROTOCOL_OTHER },
	};
	AUTO_FREE char *endless = xformat("FETCH /%0*d", SNIFF_MAX, 0),
		       *blank = xformat("%*s", SNIFF_MAX, "");

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		assert_int_equal(sniff(cases[i].text, strlen(cases[i].text)), cases[i].protocol);
	assert_int_equal(sniff(endless, strlen(endless)), PROTOCOL_HTTP);
	assert_int_equal(sniff(blank, strlen(blank)), PROTOCOL_HTTP);
}

#define NAME "\0\0\0\x0b\0\x09\0\0\x06x.test"
#define ONLY_H2 "\0\x10\0\x05\0\x03\x02h2"

static struct buf make_hello(const char *extensions, size_t len, size_t record_len)
{
	AUTO_BUF struct buf message = { 0 };
	struct buf out = { 0 };

	buf_add(&message, (char[38]){ 1, 0, 0, (char)(43 + len), 3, 3 }, 38);
	buf_add(&message, (char[]){ 0, 0, 2, 0x13, 1, 1, 0, 0, (char)len }, 9);
	buf_add(&message, extensions, len);
	for (size_t at = 0; at < message.len; at += record_len) {
		size_t piece = min_size(record_len, message.len - at);

		buf_add(&out, (char[]){ 22, 3, 1, 0, (char)piece }, 5);
		buf_add(&out, message.data + at, piece);
	}
	return out;
}

static void a_hello_may_span_records(void **state)
{
	AUTO_BUF struct buf twice = make_hello(NAME NAME, sizeof(NAME NAME) - 1, 100);
	AUTO_BUF struct buf cut = make_hello(NAME, sizeof(NAME) - 2, 100), bare = make_hello("", 0, 100);
	struct hello hello;

	(void)state;
	for (size_t record_len = 1; record_len < 100; record_len += 7) {
		AUTO_BUF struct buf bytes = make_hello(NAME ONLY_H2, sizeof(NAME ONLY_H2) - 1, record_len);

		for (size_t len = 0; len < bytes.len; len++)
			assert_int_equal(hello_parse(bytes.data, len, &hello), 0);
		assert_int_equal(hello_parse(bytes.data, bytes.len, &hello), 1);
		assert_string_equal(hello.name, "x.test");
		assert_true(hello.lacks_http1);
	}
	assert_int_equal(hello_parse(twice.data, twice.len, &hello), -EBADMSG);
	assert_int_equal(hello_parse(cut.data, cut.len, &hello), -EBADMSG);
	assert_true(hello_parse(bare.data, bare.len, &hello) == 1 && !*hello.name && !hello.lacks_http1);
}

static void frames_pass_a_byte_at_a_time(void **state)
{
	static const char frames[] = "\x01\x7e\0\x02hi\x89\x01p\0\0\x80\x7f\0\0\0\0\0\0\0\x01!";
	AUTO_BUF struct buf in = { 0 }, out = { 0 };
	struct err e;
	struct vault *vault = vault_new(&(struct strv){ 0 }, NULL, NULL, &e);
	struct websocket *w = websocket_new(vault);

	(void)state;
	for (size_t i = 0; i < sizeof(frames) - 1; i++) {
		buf_putc(&in, frames[i]);
		assert_null(websocket_from_server(w, &in, &out));
	}
	assert_int_equal(out.len, sizeof(frames) - 1);
	assert_memory_equal(out.data, frames, out.len);
	buf_puts(&in, "\xc1\x01z"); /* compressed */
	assert_non_null(websocket_from_server(w, &in, &out));
	websocket_free(w);
	vault_free(vault);
}

static void no_proxy_covers_domains_ports_and_ranges(void **state)
{
	AUTO_STRV struct strv env = { 0 };

	(void)state;
	STRV_ADD(&env, "https_proxy=", "HTTPS_PROXY=s", "all_proxy=all",
		 "no_proxy=A.test, *.b.test,c.test:443,10.0.0.0/9,fd00::/8");
	for (const char *const *host = ARGV("a.test", "x.a.test", "x.b.test", "c.test", "10.127.0.1",
					    "fd00::1", "localhost", "127.0.0.2");
	     *host; host++)
		assert_null(corporate_proxy(&env, CARRIED_TUNNEL, *host, 443));
	for (const char *const *host = ARGV("xa.test", "c.test", "10.128.0.1"); *host; host++)
		assert_string_equal(corporate_proxy(&env, CARRIED_TUNNEL, *host, 80), "s");
	assert_string_equal(corporate_proxy(&env, CARRIED_PLAIN_HTTP, "d.test", 80), "all");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_request_waits_for_its_last_byte),
		cmocka_unit_test(ambiguous_requests_are_refused),
		cmocka_unit_test(a_head_has_limits),
		cmocka_unit_test(a_url_as_the_target_is_split),
		cmocka_unit_test(chunks_read_the_same_however_they_are_cut),
		cmocka_unit_test(a_response_may_be_untidy_but_not_ambiguous),
		cmocka_unit_test(first_bytes_tell_the_protocol),
		cmocka_unit_test(a_hello_may_span_records),
		cmocka_unit_test(frames_pass_a_byte_at_a_time),
		cmocka_unit_test(no_proxy_covers_domains_ports_and_ranges),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

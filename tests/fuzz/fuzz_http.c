/* Bytes as a request with its body, and as a response with its content coding. */
#include <assert.h>
#include <string.h>

#include "proxy/decoder.h"
#include "proxy/http.h"
#include "proxy/sniff.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_fields(const struct http_head *head)
{
	for (size_t i = 0; i < head->count; i++)
		assert(*head->fields[i].name && !strpbrk(head->fields[i].name, ": \r\n") &&
		       !strpbrk(head->fields[i].value, "\r\n"));
}

static void check_body(const struct http_head *head, const char *text, size_t size)
{
	struct http_body whole = http_body_start(head->framing, head->length), halves = whole;
	AUTO_BUF struct buf a = { 0 }, b = { 0 };
	const char *why;
	ssize_t all = http_body_feed(&whole, text, size, &a, &why);
	ssize_t first = http_body_feed(&halves, text, size / 2, &b, &why);
	ssize_t rest =
		first < 0 ? first : http_body_feed(&halves, text + first, size - (size_t)first, &b, &why);

	assert(all < 0 ? rest < 0 : first + rest == all);
	assert(a.len == b.len && memcmp(buf_str(&a), buf_str(&b), a.len) == 0);
	check_fields(&whole.trailers);
	http_head_free(&whole.trailers);
	http_head_free(&halves.trailers);
}

static void check_coding(const char *coding, const char *text, size_t size)
{
	enum { PIECE = 100, PIECES = 100 };
	struct decoder *d = coding ? decoder_new(coding, &(struct err){ 0 }) : NULL;
	AUTO_BUF struct buf in = { 0 }, out = { 0 };

	if (!d)
		return;
	buf_add(&in, text, size);
	for (size_t i = 1; i <= PIECES && decoder_run(d, &in, &out, PIECE); i++)
		assert(out.len <= i * PIECE);
	decoder_free(d);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_HEAD struct http_head request = { 0 }, response = { 0 }, trailers = { 0 };
	const char *text = (const char *)data, *why;
	ssize_t used = http_parse_request(text, size, &request, &why);
	char host[32];
	uint16_t port;

	if (used > 0) {
		assert(sniff(text, size) == PROTOCOL_HTTP && !strpbrk(request.path, " \t\r\n"));
		check_fields(&request);
		if (http_get(&request, "Host"))
			http_split_authority(http_get(&request, "Host"), host, sizeof(host), &port);
		http_is_hop_field(&request, "X");
		check_body(&request, text + used, size - (size_t)used);
	}
	used = http_parse_response(text, size, &response, &why);
	if (used > 0)
		check_coding(http_get(&response, "Content-Encoding"), text + used, size - (size_t)used);
	check_fields(&response);
	http_parse_trailers(text, size, &trailers, &why);
	check_fields(&trailers);
	return 0;
}

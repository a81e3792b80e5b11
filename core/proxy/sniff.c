#include "proxy/sniff.h"

#include <errno.h>
#include <string.h>

#include "proxy/http.h"

enum { RECORD_HANDSHAKE = 22, CLIENT_HELLO = 1, EXTENSION_NAME = 0, EXTENSION_PROTOCOLS = 16 };

static bool is_blank(char c)
{
	return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool begins_like_request(const char *data, size_t len)
{
	static const char *const starts[] = { "GET /",    "HEAD /",   "POST /", "PUT /",
					      "DELETE /", "OPTIONS ", "PATCH /" };

	for (size_t i = 0; i < COUNT(starts); i++)
		if (memcmp(data, starts[i], min_size(len, strlen(starts[i]))) == 0)
			return true;
	return false;
}

/* Whether a first line that has not ended within the limit could still be taken for a request's. */
static bool has_target(const char *data, size_t len)
{
	size_t at = 0;

	while (at < len && is_blank(data[at]))
		at++;
	while (at < len && !is_blank(data[at]))
		at++;
	while (at < len && is_blank(data[at]))
		at++;
	return len - at < 8 || data[at] == '/' || strncasecmp(data + at, "http", 4) == 0;
}

static enum protocol sniff_text(const char *data, size_t len)
{
	static const char h2_preface[] = "PRI * HTTP/2.0";
	size_t at = 0, method;

	if (len >= strlen(h2_preface) && memcmp(data, h2_preface, strlen(h2_preface)) == 0)
		return PROTOCOL_OTHER;
	if (len < strlen(h2_preface) && memcmp(data, h2_preface, len) == 0)
		return len ? PROTOCOL_LIKELY : PROTOCOL_UNSURE;
	while (at < len && is_blank(data[at]))
		at++;
	for (method = at; at < len && http_is_token_char(data[at]);)
		at++;
	if (at - method > 64 || (at < len && !is_blank(data[at])))
		return PROTOCOL_OTHER;
	for (; at < len; at++) {
		if (data[at] == '\n' || !data[at])
			return PROTOCOL_OTHER;
		if (is_blank(data[at]) && len - at > 5 && strncasecmp(data + at + 1, "HTTP/", 5) == 0)
			return PROTOCOL_HTTP;
	}
	return begins_like_request(data, len) ? PROTOCOL_LIKELY : PROTOCOL_UNSURE;
}

enum protocol sniff(const char *data, size_t len)
{
	enum protocol found;

	if (len && data[0] == RECORD_HANDSHAKE)
		return len < 2 ? PROTOCOL_LIKELY : data[1] == 3 ? PROTOCOL_TLS : PROTOCOL_OTHER;
	found = sniff_text(data, min_size(len, SNIFF_MAX));
	if (len < SNIFF_MAX || found > PROTOCOL_LIKELY)
		return found;
	return has_target(data, SNIFF_MAX) ? PROTOCOL_HTTP : PROTOCOL_OTHER;
}

/* A read past the end gives nothing, and sets `failed` for good. */
struct reader {
	const char *at;
	size_t left;
	bool failed;
};

static struct reader take(struct reader *r, size_t len)
{
	struct reader part = { r->at, len, false };

	if (r->failed || len > r->left) {
		*r = (struct reader){ r->at, 0, true };
		return *r;
	}
	r->at += len;
	r->left -= len;
	return part;
}

static size_t take_number(struct reader *r, size_t width)
{
	struct reader part = take(r, width);
	size_t number = 0;

	for (size_t i = 0; i < part.left; i++)
		number = number << 8 | (unsigned char)part.at[i];
	return number;
}

static struct reader take_vector(struct reader *r, size_t width)
{
	return take(r, take_number(r, width));
}

/* A second name is refused, since a server might choose it over the one that was checked. */
static bool parse_name(struct reader r, struct hello *out)
{
	struct reader list = take_vector(&r, 2);
	size_t type = take_number(&list, 1);
	struct reader name = take_vector(&list, 2);

	if (type || r.left || list.left || !name.left || name.left >= sizeof(out->name) || *out->name ||
	    memchr(name.at, '\0', name.left))
		return false;
	memcpy(out->name, name.at, name.left);
	return true;
}

static bool lists_http1(struct reader r)
{
	for (struct reader list = take_vector(&r, 2); list.left;) {
		struct reader name = take_vector(&list, 1);

		if (name.left == 8 && (!memcmp(name.at, "http/1.1", 8) || !memcmp(name.at, "http/1.0", 8)))
			return true;
	}
	return false;
}

static int parse_message(struct reader r, struct hello *out)
{
	struct reader extensions = { 0 };

	take(&r, 2 + 32); /* version and random */
	take_vector(&r, 1); /* session */
	take_vector(&r, 2); /* ciphers */
	take_vector(&r, 1); /* compression */
	if (r.left)
		extensions = take_vector(&r, 2);
	while (extensions.left) {
		size_t type = take_number(&extensions, 2);
		struct reader body = take_vector(&extensions, 2);

		if (type == EXTENSION_NAME && !parse_name(body, out))
			return -EBADMSG;
		if (type == EXTENSION_PROTOCOLS)
			out->lacks_http1 = !lists_http1(body);
	}
	return r.failed || r.left || extensions.failed ? -EBADMSG : 1;
}

int hello_parse(const char *data, size_t len, struct hello *out)
{
	struct reader records = { data, min_size(len, SNIFF_MAX), false };
	AUTO_BUF struct buf joined = { 0 };

	*out = (struct hello){ 0 };
	while (records.left) {
		size_t type = take_number(&records, 1);
		struct reader record, all, message;

		take(&records, 2);
		record = take_vector(&records, 2);
		if (type != RECORD_HANDSHAKE || (!record.failed && !record.left))
			return -EBADMSG;
		if (record.failed)
			break;
		buf_add(&joined, record.at, record.left);
		all = (struct reader){ joined.data, joined.len, false };
		if (take_number(&all, 1) != CLIENT_HELLO)
			return -EBADMSG;
		message = take_vector(&all, 3);
		if (!message.failed)
			return parse_message(message, out);
	}
	return len < SNIFF_MAX ? 0 : -EBADMSG;
}

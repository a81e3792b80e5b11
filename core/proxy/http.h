/* http.h: HTTP/1.1 syntax. Whatever two readers could frame differently is refused. Each parser returns the
 * bytes it used, 0 if it needs more, or -EBADMSG or -EMSGSIZE with a sentence in *why. */
#pragma once

#include <strings.h>
#include <sys/types.h>

#include "base/buf.h"

enum { HTTP_HEAD_MAX = 64 * 1024, HTTP_FIELDS_MAX = 256, HTTP_CHUNK_LINE_MAX = 1024 };

enum framing { FRAMING_NONE, FRAMING_LENGTH, FRAMING_CHUNKED };

struct http_field {
	const char *name, *value;
};

struct http_head {
	char *text; /* holds the strings below */
	const char *method, *path; /* a request's; the path starts with "/" or is "*", except for CONNECT */
	const char *scheme, *authority; /* of a target in absolute form, or NULL */
	int status; /* a response's */
	const char *phrase;
	bool old; /* HTTP/1.0 */
	struct http_field *fields;
	size_t count;
	enum framing framing;
	uint64_t length;
};

ssize_t http_parse_request(const char *data, size_t len, struct http_head *out, const char **why);
/* These two also take bare LF and folded lines, since what they read is written anew. */
ssize_t http_parse_response(const char *data, size_t len, struct http_head *out, const char **why);
ssize_t http_parse_trailers(const char *data, size_t len, struct http_head *out, const char **why);
void http_head_free(struct http_head *h);
#define AUTO_HEAD __attribute__((cleanup(http_head_free)))

static inline bool http_is(const char *a, const char *b)
{
	return a && strcasecmp(a, b) == 0;
}

bool http_is_token_char(char c);
const char *http_get(const struct http_head *h, const char *name); /* the first, or NULL */
/* Whether the comma-separated lists in the fields of this name hold `item`. */
bool http_lists(const struct http_head *h, const char *name, const char *item);
/* Whether a field concerns one connection alone, and so is not forwarded. */
bool http_is_hop_field(const struct http_head *h, const char *name);
/* Splits HOST[:PORT]; the host loses its brackets, and *port is 0 if there is none. */
bool http_split_authority(const char *authority, char *host, size_t size, uint16_t *port);

struct http_body {
	enum { BODY_DONE, BODY_DATA, BODY_CHUNK_SIZE, BODY_CHUNK_END, BODY_TRAILERS } state;
	bool chunked;
	uint64_t left; /* of the body, or of this chunk */
	struct http_head trailers; /* the caller frees */
};

struct http_body http_body_start(enum framing framing, uint64_t length);
/* Appends the content of as many bytes as it can use to `out`. */
ssize_t http_body_feed(struct http_body *b, const char *data, size_t len, struct buf *out, const char **why);

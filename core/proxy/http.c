#include "proxy/http.h"

#include <ctype.h>
#include <errno.h>

#include "base/text.h"

enum manner { STRICT, LENIENT };

static int bad(const char **why, const char *text)
{
	*why = text;
	return -EBADMSG;
}

bool http_is_token_char(char c)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
	       (c && strchr("!#$%&'*+-.^_`|~", c));
}

static size_t token_length(const char *s)
{
	size_t len = 0;

	while (http_is_token_char(s[len]))
		len++;
	return len;
}

static bool has_control(const char *s, size_t len)
{
	for (size_t i = 0; i < len; i++)
		if (((unsigned char)s[i] < ' ' && s[i] != '\t') || s[i] == 0x7f)
			return true;
	return false;
}

/* The length of the lines up to and with the first empty one at or after `at`. */
static ssize_t measure(const char *data, size_t len, size_t at, enum manner manner, const char **why)
{
	size_t limit = min_size(len, HTTP_HEAD_MAX);

	for (size_t lines = 0; lines <= HTTP_FIELDS_MAX + 1; lines++) {
		const char *end = at < limit ? memchr(data + at, '\n', limit - at) : NULL;
		size_t length;

		if (!end && len < HTTP_HEAD_MAX)
			return 0;
		if (!end)
			break;
		length = (size_t)(end - data) - at;
		if (length && end[-1] == '\r')
			length--;
		else if (manner == STRICT)
			return bad(why, "a line ends in LF without CR");
		if (has_control(data + at, length))
			return bad(why, "a header holds a control character");
		at = (size_t)(end - data) + 1;
		if (!length)
			return (ssize_t)at;
	}
	*why = "the headers are over the limit of 64 KiB or 256 fields";
	return -EMSGSIZE;
}

static char *cut_line(char **rest)
{
	char *line = strsep(rest, "\n");

	line[strcspn(line, "\r")] = '\0';
	return line;
}

static void unfold(char *text)
{
	for (char *at = strchr(text, '\n'); at; at = strchr(at + 1, '\n')) {
		if (at == text || (at[1] != ' ' && at[1] != '\t'))
			continue;
		*at = ' ';
		if (at[-1] == '\r')
			at[-1] = ' ';
	}
}

static int parse_fields(char *rest, enum manner manner, struct http_head *h, const char **why)
{
	size_t lines = 1;

	if (manner == LENIENT)
		unfold(rest);
	for (const char *at = rest; (at = strchr(at, '\n')); at++)
		lines++;
	h->fields = xresize(NULL, lines, sizeof(*h->fields));
	for (char *line; rest && *(line = cut_line(&rest));) {
		size_t len = token_length(line);
		char *value, *end;

		if (*line == ' ' || *line == '\t')
			return bad(why, "a header is folded over two lines");
		if (!len || line[len] != ':')
			return bad(why, "a header's name is malformed");
		line[len] = '\0';
		value = line + len + 1;
		value += strspn(value, " \t");
		for (end = value + strlen(value); end > value && (end[-1] == ' ' || end[-1] == '\t');)
			*--end = '\0';
		h->fields[h->count++] = (struct http_field){ line, value };
	}
	return 0;
}

static size_t count_fields(const struct http_head *h, const char *name)
{
	size_t count = 0;

	for (size_t i = 0; i < h->count; i++)
		count += http_is(h->fields[i].name, name);
	return count;
}

static int parse_framing(struct http_head *h, enum manner manner, const char **why)
{
	const char *length = http_get(h, "Content-Length"), *coding = http_get(h, "Transfer-Encoding");

	if (length && coding)
		return bad(why, "Content-Length and Transfer-Encoding are both present");
	if (coding && (h->old || !http_is(coding, "chunked") || count_fields(h, "Transfer-Encoding") > 1))
		return bad(why, "Transfer-Encoding must be a single \"chunked\", in HTTP/1.1");
	for (size_t i = 0; i < h->count; i++) {
		const struct http_field *f = &h->fields[i];

		if (http_is(f->name, "Content-Length") && f->value != length &&
		    (manner == STRICT || !text_is(f->value, length)))
			return bad(why, "Content-Length is repeated");
	}
	if (length && !parse_count(length, INT64_MAX, &h->length))
		return bad(why, "Content-Length is not a number");
	h->framing = coding ? FRAMING_CHUNKED : length ? FRAMING_LENGTH : FRAMING_NONE;
	return 0;
}

static bool parse_version(const char *text, struct http_head *h)
{
	h->old = text_is(text, "HTTP/1.0");
	return h->old || text_is(text, "HTTP/1.1");
}

/* Splits SCHEME://AUTHORITY/PATH in place: the two slashes make room for a NUL and the path's own slash. */
static int parse_absolute(char *target, struct http_head *h, const char **why)
{
	char *colon = strstr(target, "://"), *path;
	size_t len;

	if (!colon)
		return bad(why, "the request's target is neither a path nor a URL");
	len = strcspn(colon + 3, "/?");
	path = colon + 3 + len;
	*colon = '\0';
	memmove(colon + 1, colon + 3, len);
	colon[1 + len] = '\0';
	if (*path != '/')
		*--path = '/';
	h->scheme = target;
	h->authority = colon + 1;
	h->path = path;
	return 0;
}

static int parse_request_line(char *line, struct http_head *h, const char **why)
{
	char *method = strsep(&line, " "), *target = strsep(&line, " ");
	size_t len = token_length(method);

	if (!line || !len || len > 32 || method[len] || !*target || strpbrk(target, "\t#"))
		return bad(why, "the request line is malformed");
	if (!parse_version(line, h))
		return bad(why, "the request is not HTTP/1.1 or HTTP/1.0");
	h->method = method;
	h->path = target;
	if (*target == '/' || http_is(method, "CONNECT") ||
	    (text_is(target, "*") && text_is(method, "OPTIONS")))
		return 0;
	return parse_absolute(target, h, why);
}

static ssize_t finish(struct http_head *h, ssize_t used, int r)
{
	if (r < 0)
		http_head_free(h);
	return r < 0 ? r : used;
}

ssize_t http_parse_request(const char *data, size_t len, struct http_head *out, const char **why)
{
	size_t start = 0;
	ssize_t used;
	char *rest;
	int r;

	*out = (struct http_head){ 0 };
	while (len - start >= 2 && data[start] == '\r' && data[start + 1] == '\n')
		start += 2;
	if ((used = measure(data, len, start, STRICT, why)) <= 0)
		return used;
	rest = out->text = xstrndup(data + start, (size_t)used - start);
	if ((r = parse_request_line(cut_line(&rest), out, why)) < 0 ||
	    (r = parse_fields(rest, STRICT, out, why)) < 0 || (r = parse_framing(out, STRICT, why)) < 0)
		return finish(out, used, r);
	if (count_fields(out, "Host") > 1 || (!out->old && !http_get(out, "Host")))
		r = bad(why, "a request needs exactly one Host header");
	return finish(out, used, r);
}

ssize_t http_parse_response(const char *data, size_t len, struct http_head *out, const char **why)
{
	ssize_t used = measure(data, len, 0, LENIENT, why);
	char *rest, *line, *version, *code;
	uint64_t status;
	int r;

	*out = (struct http_head){ 0 };
	if (used <= 0)
		return used;
	rest = out->text = xstrndup(data, (size_t)used);
	line = cut_line(&rest);
	version = strsep(&line, " ");
	code = strsep(&line, " ");
	if (!code || !parse_version(version, out) || !parse_count(code, 999, &status) || status < 100)
		return finish(out, used, bad(why, "the status line is malformed"));
	out->status = (int)status;
	out->phrase = line ? line : "";
	if ((r = parse_fields(rest, LENIENT, out, why)) == 0)
		r = parse_framing(out, LENIENT, why);
	return finish(out, used, r);
}

static ssize_t parse_trailers(const char *data, size_t len, enum manner manner, struct http_head *out,
			      const char **why)
{
	ssize_t used = measure(data, len, 0, manner, why);

	*out = (struct http_head){ 0 };
	if (used <= 0)
		return used;
	out->text = xstrndup(data, (size_t)used);
	return finish(out, used, parse_fields(out->text, manner, out, why));
}

ssize_t http_parse_trailers(const char *data, size_t len, struct http_head *out, const char **why)
{
	return parse_trailers(data, len, LENIENT, out, why);
}

void http_head_free(struct http_head *h)
{
	free(h->text);
	free(h->fields);
	*h = (struct http_head){ 0 };
}

const char *http_get(const struct http_head *h, const char *name)
{
	for (size_t i = 0; i < h->count; i++)
		if (http_is(h->fields[i].name, name))
			return h->fields[i].value;
	return NULL;
}

bool http_lists(const struct http_head *h, const char *name, const char *item)
{
	size_t wanted = strlen(item);

	for (size_t i = 0; i < h->count; i++) {
		if (!http_is(h->fields[i].name, name))
			continue;
		for (const char *at = h->fields[i].value; *at; at += strspn(at, ", \t")) {
			size_t len = strcspn(at, ", \t");

			if (len == wanted && strncasecmp(at, item, len) == 0)
				return true;
			at += len;
		}
	}
	return false;
}

bool http_is_hop_field(const struct http_head *h, const char *name)
{
	static const char *const names[] = { "Connection",       "Keep-Alive", "Proxy-Authorization",
					     "Proxy-Connection", "TE",         "Transfer-Encoding",
					     "Upgrade" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (http_is(name, names[i]))
			return true;
	return http_lists(h, "Connection", name);
}

bool http_split_authority(const char *authority, char *host, size_t size, uint16_t *port)
{
	bool bracketed = *authority == '[';
	const char *start = authority + bracketed;
	size_t len = strcspn(start, bracketed ? "]" : ":");
	const char *rest = start + len;
	uint64_t number = 0;

	if (!len || len >= size || (bracketed && *rest++ != ']'))
		return false;
	if (*rest && (*rest != ':' || !parse_count(rest + 1, UINT16_MAX, &number) || !number))
		return false;
	memcpy(host, start, len);
	host[len] = '\0';
	*port = (uint16_t)number;
	return true;
}

struct http_body http_body_start(enum framing framing, uint64_t length)
{
	if (framing == FRAMING_CHUNKED)
		return (struct http_body){ .state = BODY_CHUNK_SIZE, .chunked = true };
	return (struct http_body){ .state = length ? BODY_DATA : BODY_DONE, .left = length };
}

static ssize_t parse_chunk_size(struct http_body *b, const char *data, size_t len, const char **why)
{
	const char *end = memchr(data, '\n', min_size(len, HTTP_CHUNK_LINE_MAX)), *at = data;
	uint64_t size = 0;

	if (!end)
		return len < HTTP_CHUNK_LINE_MAX ? 0 : bad(why, "a chunk's size line is over 1 KiB");
	for (; isxdigit((unsigned char)*at); at++) {
		if (size >> 59)
			return bad(why, "a chunk's size is too large");
		size = size * 16 + (uint64_t)(*at <= '9' ? *at - '0' : (*at | 0x20) - 'a' + 10);
	}
	if (at == data || end[-1] != '\r' || (at != end - 1 && *at != ';') ||
	    has_control(data, (size_t)(end - 1 - data)))
		return bad(why, "a chunk's size line is malformed");
	b->left = size;
	b->state = size ? BODY_DATA : BODY_TRAILERS;
	return end + 1 - data;
}

static ssize_t body_step(struct http_body *b, const char *data, size_t len, struct buf *out, const char **why)
{
	ssize_t used;

	switch (b->state) {
	case BODY_DATA:
		len = min_size(len, b->left);
		buf_add(out, data, len);
		if (!(b->left -= len))
			b->state = b->chunked ? BODY_CHUNK_END : BODY_DONE;
		return (ssize_t)len;
	case BODY_CHUNK_SIZE:
		return parse_chunk_size(b, data, len, why);
	case BODY_CHUNK_END:
		if (memcmp(data, "\r\n", min_size(len, 2)) != 0)
			return bad(why, "a chunk is longer than its size says");
		if (len < 2)
			return 0;
		b->state = BODY_CHUNK_SIZE;
		return 2;
	case BODY_TRAILERS:
		if ((used = parse_trailers(data, len, STRICT, &b->trailers, why)) > 0)
			b->state = BODY_DONE;
		return used;
	case BODY_DONE:
		break;
	}
	return 0;
}

ssize_t http_body_feed(struct http_body *b, const char *data, size_t len, struct buf *out, const char **why)
{
	size_t at = 0;

	while (at < len) {
		ssize_t used = body_step(b, data + at, len - at, out, why);

		if (used < 0)
			return used;
		if (!used)
			break;
		at += (size_t)used;
	}
	return (ssize_t)at;
}

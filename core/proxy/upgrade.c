/* upgrade.c: a request to change protocols. libcurl only connects; the request and response are ours. */
#include <stdio.h>

#include "base/text.h"
#include "proxy/exchange.h"

const char *upgrade_wanted(const struct conn *c)
{
	const struct exchange *x = c->exchange;
	const char *protocol = http_get(&x->request, "Upgrade");
	struct target whole = { .host = c->host, .port = c->port };

	if (!protocol || x->request.old || !x->upload.complete ||
	    !http_lists(&x->request, "Connection", "upgrade"))
		return NULL;
	if (http_is(protocol, "websocket"))
		return protocol;
	/* Other protocols cannot be read, and these two would carry requests whose Host nobody checks. */
	if (c->guarded || strcasestr(protocol, "h2") || strcasestr(protocol, "TLS") ||
	    conn_decide(c, &whole).verdict != VERDICT_ALLOW)
		return NULL;
	return protocol;
}

void upgrade_send(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct buf *out = &c->server.out;

	buf_printf(out, "%s %s HTTP/1.1\r\n", x->request.method, x->request.path);
	for (size_t i = 0; i < x->fields.n; i++)
		buf_printf(out, "%s\r\n", x->fields.v[i]);
	if (x->request.framing == FRAMING_LENGTH)
		buf_puts(out, "Content-Length: 0\r\n");
	buf_printf(out, "Connection: Upgrade\r\nUpgrade: %s\r\n\r\n", x->upgrade);
	x->reply = &x->own_reply;
	x->reply->connected = true;
}

static ssize_t receive_head(struct conn *c, const char **why)
{
	struct exchange *x = c->exchange;
	AUTO_HEAD struct http_head head = { 0 };
	ssize_t used = http_parse_response(buf_str(&c->server.in), c->server.in.len, &head, why);
	bool bodiless = head.status == 101 || head.status == 204 || head.status == 304 ||
			text_is(x->request.method, "HEAD");

	if (used <= 0)
		return used;
	buf_add(&x->reply->heads, c->server.in.data, (size_t)used);
	x->own_head_read = head.status >= 200 || head.status == 101;
	x->own_until_close = !bodiless && head.framing == FRAMING_NONE;
	x->own_body = bodiless ? http_body_start(FRAMING_NONE, 0)
			       : http_body_start(head.framing, x->own_until_close ? UINT64_MAX : head.length);
	return used;
}

bool upgrade_receive(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct reply *reply = x->reply;
	const char *why = "it closed the connection early";
	ssize_t used;

	if (reply->done || reply->body.len >= WINDOW || reply->heads.len >= WINDOW)
		return false;
	used = x->own_head_read
		       ? http_body_feed(&x->own_body, c->server.in.data, c->server.in.len, &reply->body, &why)
		       : receive_head(c, &why);
	if (used > 0) {
		buf_skip(&c->server.in, (size_t)used);
		reply->done = x->own_head_read && x->own_body.state == BODY_DONE;
	} else if (used < 0 || c->server.ended) {
		reply->done = true;
		if (!x->own_head_read || !x->own_until_close)
			snprintf(reply->error, sizeof(reply->error), "%s", why);
	}
	return used > 0 || reply->done;
}

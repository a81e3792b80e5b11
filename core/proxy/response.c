/* response.c: hands a server's response to the client, in framing of our own and with no secret in it. */
#include <stdio.h>

#include "base/text.h"
#include "proxy/decoder.h"
#include "proxy/exchange.h"
#include "proxy/tap.h"
#include "proxy/websocket.h"

static struct mask *mask_of(struct conn *c)
{
	if (c->exchange->mask)
		return c->exchange->mask;
	c->exchange->mask = mask_new(c->engine->options.vault);
	if (!c->guarded)
		mask_hold_nothing(c->exchange->mask);
	return c->exchange->mask;
}

static bool is_forwarded(const struct conn *c, const struct http_head *head, const char *name)
{
	if (http_is_hop_field(head, name) || http_is(name, "Content-Length"))
		return false;
	if (c->exchange->decoder && http_is(name, "Content-Encoding"))
		return false;
	return !c->guarded || !http_is(name, "Accept-Ranges");
}

/* Writes a head or trailers, without the empty line. */
static void put_head(struct conn *c, const struct http_head *head)
{
	AUTO_BUF struct buf text = { 0 };

	if (head->status) {
		buf_printf(&c->client.out, "HTTP/1.1 %d ", head->status);
		buf_puts(&text, head->phrase);
		buf_puts(&text, "\r\n");
	}
	for (size_t i = 0; i < head->count; i++) {
		if (!is_forwarded(c, head, head->fields[i].name))
			continue;
		buf_puts(&text, head->fields[i].name);
		buf_puts(&text, ": ");
		buf_puts(&text, head->fields[i].value);
		buf_puts(&text, "\r\n");
	}
	if (head->status == 101)
		buf_printf(&text, "Connection: Upgrade\r\nUpgrade: %s\r\n", http_get(head, "Upgrade"));
	mask_feed(mask_of(c), buf_str(&text), text.len, &c->client.out);
	mask_end(mask_of(c), &c->client.out);
}

bool response_await(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct reply *reply = x->reply;

	while (c->client.out.len < WINDOW) {
		const char *why = NULL;
		ssize_t used =
			http_parse_response(buf_str(&reply->heads), reply->heads.len, &x->response, &why);

		if (used < 0)
			fault_set(c, 502, "its response is refused: %s", why);
		else if (!used && reply->done)
			fault_set(c, 502, "%s", *reply->error ? reply->error : "it closed the connection");
		if (used <= 0)
			break;
		buf_skip(&reply->heads, (size_t)used);
		if (x->response.status >= 200 || x->response.status == 101)
			return true;
		if (x->response.status != 100 && !x->request.old) {
			put_head(c, &x->response);
			buf_puts(&c->client.out, "\r\n");
		}
		http_head_free(&x->response);
	}
	return false;
}

static void switch_protocols(struct conn *c)
{
	struct exchange *x = c->exchange;

	if (!x->upgrade || !http_get(&x->response, "Upgrade") || http_lists(&x->response, "Upgrade", "h2c") ||
	    http_get(&x->response, "Sec-WebSocket-Extensions")) {
		fault_set(c, 502, "it switched to a protocol or an extension that was not asked for");
		return;
	}
	put_head(c, &x->response);
	buf_puts(&c->client.out, "\r\n");
	x->status = 101;
	if (http_is(x->upgrade, "websocket"))
		c->websocket = websocket_new(c->engine->options.vault);
	if (c->websocket && !c->guarded)
		websocket_hold_nothing(c->websocket);
	tap_response(c);
	conn_enter(c, PHASE_TUNNEL);
}

static void make_searchable(struct conn *c)
{
	struct exchange *x = c->exchange;
	const struct http_head *h = &x->response;
	const char *range = http_get(h, "Content-Range"), *why = NULL;
	struct err e;

	if (h->status == 206 && (!range || strncasecmp(range, "bytes", 5) == 0))
		why = "it is only a range of bytes";
	for (size_t i = 0; i < h->count && !why; i++) {
		const struct http_field *f = &h->fields[i];

		if (!http_is(f->name, "Content-Encoding") || !*f->value || http_is(f->value, "identity"))
			continue;
		if (x->decoder)
			why = "it has more than one Content-Encoding";
		else if (!(x->decoder = decoder_new(f->value, &e)))
			why = e.msg;
	}
	if (why)
		fault_set(c, 502, "its response cannot be searched for secrets, since %s", why);
}

void response_begin(struct conn *c)
{
	struct exchange *x = c->exchange;
	const struct http_head *h = &x->response;
	struct buf *out = &c->client.out;

	if (h->status == 101) {
		switch_protocols(c);
		return;
	}
	/* What a corporate proxy asks of the user is none of the sandbox's business. */
	if (h->status == 407 && c->destination.proxy)
		fault_set(c, 502, "the corporate proxy wants a user name and password in its URL (407)");
	x->bodiless = text_is(x->request.method, "HEAD") || h->status == 204 || h->status == 304;
	if (c->guarded && !x->bodiless)
		make_searchable(c);
	if (c->fault.status)
		return;
	put_head(c, h);
	if (h->framing == FRAMING_LENGTH && !x->decoder)
		buf_printf(out, "Content-Length: %ju\r\n", (uintmax_t)h->length);
	else if (!x->bodiless && x->request.old)
		x->keep_alive = false;
	else if ((x->chunked = !x->bodiless))
		buf_puts(out, "Transfer-Encoding: chunked\r\n");
	if (h->status >= 300 && !x->upload.complete)
		x->keep_alive = false;
	if (!x->keep_alive || x->request.old)
		buf_puts(out, x->keep_alive ? "Connection: keep-alive\r\n" : "Connection: close\r\n");
	buf_puts(out, "\r\n");
	x->status = h->status;
	x->stage = STAGE_RESPONDING;
	tap_response(c);
}

static void deliver(struct conn *c)
{
	struct exchange *x = c->exchange;
	char size[24];

	if (!x->masked.len)
		return;
	tap_content(c, x->masked.data, x->masked.len);
	if (x->chunked)
		buf_add(&c->client.out, size, (size_t)snprintf(size, sizeof(size), "%zx\r\n", x->masked.len));
	buf_add(&c->client.out, x->masked.data, x->masked.len);
	if (x->chunked)
		buf_puts(&c->client.out, "\r\n");
	buf_cut(&x->masked, 0);
}

static void finish(struct conn *c)
{
	struct exchange *x = c->exchange;
	AUTO_HEAD struct http_head trailers = { 0 };
	const char *why;

	mask_end(mask_of(c), &x->masked);
	deliver(c);
	if (x->chunked) {
		buf_puts(&c->client.out, "0\r\n");
		buf_puts(&x->reply->heads, "\r\n");
		if (http_parse_trailers(x->reply->heads.data, x->reply->heads.len, &trailers, &why) > 0)
			put_head(c, &trailers);
		buf_puts(&c->client.out, "\r\n");
	}
	x->stage = STAGE_DONE;
}

bool response_step(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct reply *reply = x->reply;
	struct buf *content = x->decoder ? &x->decoded : &reply->body;
	size_t before = reply->body.len;

	if (c->client.out.len >= WINDOW || tap_holds(c))
		return false;
	if (x->decoder && !decoder_run(x->decoder, &reply->body, content, WINDOW)) {
		fault_set(c, 502, "its compressed response is damaged");
		return true;
	}
	if (content->len || reply->body.len != before) {
		if (!x->bodiless)
			mask_feed(mask_of(c), content->data, content->len, &x->masked);
		buf_cut(content, 0);
		deliver(c);
		return true;
	}
	if (!reply->done)
		return false;
	if (!*reply->error && (!x->decoder || decoder_at_end(x->decoder)))
		finish(c);
	else if (!c->client.out.len)
		fault_set(c, 502, "%s", *reply->error ? reply->error : "its compressed response ended early");
	else
		return false;
	return true;
}

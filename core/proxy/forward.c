/* forward.c: sends an allowed request on with its secrets in it, and once more if those had expired. */
#include <poll.h>

#include "base/fs.h"
#include "base/text.h"
#include "proxy/exchange.h"
#include "proxy/tap.h"

enum { GATHER_MS = 200, REFRESHES_MAX = 3 };

void forward_drop(struct exchange *x)
{
	transfer_free(&x->transfer);
	http_head_free(&x->response);
	buf_free(&x->own_reply.heads);
	buf_free(&x->own_reply.body);
	http_head_free(&x->own_body.trailers);
	x->own_reply = (struct reply){ 0 };
	x->own_head_read = false;
	x->reply = NULL;
}

/* On a host with a secret, the response must come in a form in which the secret can be found: neither
 * compressed nor cut into ranges. */
static bool is_forwarded(const struct conn *c, const struct http_field *f)
{
	const struct exchange *x = c->exchange;

	if (http_is_hop_field(&x->request, f->name) || http_is(f->name, "Host") ||
	    http_is(f->name, "Content-Length") || http_is(f->name, "Sec-WebSocket-Extensions"))
		return false;
	if (http_is(f->name, "Expect"))
		return x->request.length || x->body.chunked;
	return !c->guarded || !(http_is(f->name, "Accept-Encoding") ||
				(http_is(f->name, "Range") && strncasecmp(f->value, "bytes", 5) == 0));
}

/* A server that expects no body may leave it unread, and then take it for a request that no rule has seen. */
static bool may_hide_request(const struct conn *c)
{
	const struct http_head *h = &c->exchange->request;
	const struct target whole = { .host = c->host, .port = c->port };

	return (h->length || h->framing == FRAMING_CHUNKED) && !text_is(h->method, "POST") &&
	       !text_is(h->method, "PUT") && !text_is(h->method, "PATCH") &&
	       conn_decide(c, &whole).verdict != VERDICT_ALLOW;
}

static int write_fields(struct conn *c, struct strv *out, struct err *e)
{
	struct exchange *x = c->exchange;
	const char *host = http_get(&x->request, "Host");
	bool swapping = c->guarded && (c->client.ssl || *c->decision.route_host ||
				       vault_goes_in_clear(c->engine->options.vault, c->host, c->port));
	AUTO_BUF struct buf value = { 0 };

	if (host)
		strv_addf(out, "Host: %s", host);
	for (size_t i = 0; i < x->request.count; i++) {
		const struct http_field *f = &x->request.fields[i];
		int r;

		if (!is_forwarded(c, f))
			continue;
		buf_cut(&value, 0);
		buf_puts(&value, f->value);
		if (http_is(f->name, "Accept-Encoding"))
			tap_narrow_codings(c, &value);
		if (swapping &&
		    (r = vault_swap(c->engine->options.vault, c->host, c->port, &value, &x->secrets, e)) < 0)
			return r;
		strv_addf(out, "%s: %s", f->name, buf_str(&value));
	}
	if (c->guarded)
		strv_add(out, "Accept-Encoding: identity");
	if (may_hide_request(c))
		strv_add(out, "Connection: close");
	strv_sort(&x->secrets);
	return 0;
}

struct refresh {
	struct vault *vault;
};

static void refresh_vault(void *data)
{
	vault_refresh(((struct refresh *)data)->vault);
}

static void start_refresh(struct conn *c)
{
	struct engine *engine = c->engine;

	if (engine->refresh && chore_result(engine->refresh, NULL))
		chore_release(&engine->refresh);
	if (!engine->refresh)
		engine->refresh =
			chore_start(engine->loop, refresh_vault, &(struct refresh){ engine->options.vault },
				    sizeof(struct refresh));
	if (engine->refresh)
		c->exchange->refresh = chore_hold(engine->refresh);
	c->exchange->refreshes++;
}

static bool is_refreshing(struct conn *c)
{
	if (c->exchange->refresh && !chore_result(c->exchange->refresh, &c->task))
		return true;
	chore_release(&c->exchange->refresh);
	return false;
}

static bool swap(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct err e = { 0 };
	int r;

	if (is_refreshing(c))
		return false;
	strv_free(&x->fields);
	r = write_fields(c, &x->fields, &e);
	if (r == -EAGAIN && x->refreshes < REFRESHES_MAX) {
		start_refresh(c);
	} else if (r < 0) {
		strv_free(&x->secrets);
		fault_set(c, 403, "%s", r == -EAGAIN ? "a secret's source gives no value that lasts" : e.msg);
	} else {
		x->stage = STAGE_REACHING;
	}
	return true;
}

static bool send_request(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct request request = { &x->request, &x->fields, &x->upload, &c->spare };
	bool tls = c->client.ssl;
	int r;

	if (c->spare >= 0 && fd_wait(c->spare, POLLIN, 0)) /* the server has tired of it */
		fd_drop(&c->spare);
	if (x->upgrade && !tls && c->spare >= 0 &&
	    stream_open(&c->server, fd_take(&c->spare), NULL, &c->task) < 0)
		stream_close(&c->server);
	if (x->upgrade) {
		fd_drop(&c->spare);
		if ((r = reach_server(c, tls)) > 0)
			upgrade_send(c);
	} else if ((r = reach_destination(c, tls ? CARRIED_TUNNEL : CARRIED_PLAIN_HTTP)) > 0) {
		c->destination.tls = tls;
		x->transfer = transfer_request(c->engine->upstream, &c->destination, &request, &c->task);
		x->reply = transfer_reply(x->transfer);
	}
	if (r > 0)
		x->stage = STAGE_WAITING;
	return r != 0;
}

static bool await_response(struct conn *c)
{
	struct exchange *x = c->exchange;

	if (x->expects_continue && x->upload.wanted) {
		x->expects_continue = false;
		buf_puts(&c->client.out, "HTTP/1.1 100 Continue\r\n\r\n");
	}
	if (tap_holds(c) || !response_await(c))
		return false;
	if (x->response.status != 401 || !x->secrets.n || x->retried) {
		response_begin(c);
		return true;
	}
	x->stage = STAGE_DOUBTING;
	x->refreshes = 0;
	if (vault_suspect(c->engine->options.vault, &x->secrets))
		start_refresh(c);
	return true;
}

/* The headers are compared, because the refresh that gave a new value may have been another request's. */
static bool doubt(struct conn *c)
{
	struct exchange *x = c->exchange;
	AUTO_STRV struct strv fields = { 0 };
	bool differ = false;
	struct err e;
	int r;

	if (is_refreshing(c))
		return false;
	r = write_fields(c, &fields, &e);
	if (r == -EAGAIN && x->refreshes < REFRESHES_MAX) {
		start_refresh(c);
		return true;
	}
	for (size_t i = 0; r == 0 && i < min_size(fields.n, x->fields.n); i++)
		differ |= !text_is(fields.v[i], x->fields.v[i]);
	if (!differ || x->upload.clipped) {
		response_begin(c);
		return true;
	}
	forward_drop(x);
	reach_drop_server(c);
	x->retried = true;
	x->stage = STAGE_SWAPPING;
	return true;
}

static bool gather(struct conn *c)
{
	struct exchange *x = c->exchange;

	if (tap_gathers(c))
		return false;
	if (!x->upload.complete && !x->expects_continue && x->upload.ready < WINDOW &&
	    !task_past(&c->task, c->since + GATHER_MS))
		return false;
	x->stage = STAGE_SWAPPING;
	return true;
}

bool forward_step(struct conn *c)
{
	switch (c->exchange->stage) {
	case STAGE_GATHERING:
		return gather(c);
	case STAGE_SWAPPING:
		return swap(c);
	case STAGE_REACHING:
		return send_request(c);
	case STAGE_WAITING:
		return await_response(c);
	case STAGE_DOUBTING:
		return doubt(c);
	case STAGE_RESPONDING:
		return response_step(c);
	case STAGE_DONE:
		break;
	}
	return false;
}

/* request.c: reads a connection's requests one by one, scans them and decides each. */
#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "proxy/decoder.h"
#include "proxy/encoding.h"
#include "proxy/exchange.h"
#include "proxy/scan.h"
#include "proxy/tap.h"

enum {
	REPLAY_MAX = 1 << 20, /* of a body with a secret, kept for another try after a 401 */
	TOKEN_MAX = 256,
};

void exchange_free(struct exchange *x)
{
	if (!x)
		return;
	forward_drop(x);
	chore_release(&x->refresh);
	http_head_free(&x->request);
	http_head_free(&x->body.trailers);
	buf_free(&x->upload.data);
	strv_free(&x->upload.trailers);
	strv_free(&x->fields);
	strv_free(&x->secrets);
	buf_free(&x->decoded);
	buf_free(&x->masked);
	decoder_free(x->decoder);
	scan_free(x->scan);
	if (x->mask)
		mask_free(x->mask);
	free(x);
}

static const char *scan_text(struct scan *scan, const char *text)
{
	const char *found = *text ? scan_feed(scan, text, strlen(text)) : NULL;
	const char *at_end = scan_feed(scan, "", 0);

	return found ? found : at_end;
}

static const char *scan_login(struct scan *scan, const char *value)
{
	AUTO_BUF struct buf login = { 0 };

	if (strncasecmp(value, "Basic ", strlen("Basic ")) != 0)
		return NULL;
	value += strlen("Basic ");
	value += strspn(value, " ");
	return decode_base64(&login, value, strlen(value)) ? scan_text(scan, buf_str(&login)) : NULL;
}

static void scan_fields(struct conn *c, const struct http_head *head)
{
	struct scan *scan = c->exchange->scan;

	for (size_t i = 0; i < head->count; i++) {
		const struct http_field *f = &head->fields[i];
		const char *found = scan_text(scan, f->name);

		if (found || (found = scan_text(scan, f->value)) || (found = scan_login(scan, f->value)))
			fault_from_finding(c, "a header", found);
	}
}

static void check_authority(struct conn *c, const char *what, const char *authority)
{
	char given[4 * HOST_MAX], host[HOST_MAX + 1];
	uint16_t port;

	if (authority &&
	    (!http_split_authority(authority, given, sizeof(given), &port) || !host_normalise(given, host) ||
	     !text_is(host, c->host) || (port && port != c->port)))
		fault_set(c, 403, "%s names %.300s, which is another host or port", what, authority);
}

static void judge(struct conn *c)
{
	struct exchange *x = c->exchange;
	const struct http_head *h = &x->request;
	const char *in_path = scan_text(x->scan, h->path);
	struct target target = conn_target(c);

	x->path_withheld = in_path;
	if (c->fault.status)
		return;
	if (http_is(h->method, "CONNECT"))
		fault_set(c, 403, "CONNECT is not passed on; programs in the sandbox need no proxy settings");
	if (h->scheme && !http_is(h->scheme, c->client.ssl ? "https" : "http"))
		fault_set(c, 400, "the scheme of its URL is not that of the connection");
	if (text_is(h->method, "HEAD") && x->body.state != BODY_DONE)
		fault_set(c, 400, "a HEAD request cannot have a body");
	check_authority(c, "its URL", h->authority);
	check_authority(c, "its Host header", http_get(h, "Host"));
	if (c->fault.status)
		return;
	c->decision = conn_decide(c, &target);
	c->guarded |= vault_binds(c->engine->options.vault, c->host, c->port);
	if (c->decision.verdict != VERDICT_ALLOW)
		fault_from_decision(c);
	if (in_path)
		fault_from_finding(c, "its URL", in_path);
	scan_fields(c, h);
	x->upgrade = upgrade_wanted(c);
}

static bool refuse_unread(struct conn *c, int status, const char *why)
{
	fault_set(c, status, "%s", why);
	fault_respond(c, true, true);
	conn_report(c);
	conn_enter(c, PHASE_CLOSING);
	return true;
}

static bool await_request(struct conn *c)
{
	bool shaking = stream_in_handshake(&c->client);

	if (c->client.ended) {
		if (shaking || (c->client.tls_error && !c->reported))
			fault_set(c, 502, "the client broke off TLS (%s); it may not trust wks's authority",
				  c->client.tls_error ? c->client.tls_error : "without a reason");
		conn_enter(c, PHASE_CLOSING);
		return true;
	}
	/* A connection that is merely idle has no deadline. */
	if (!shaking && !c->fault.status && strspn(buf_str(&c->client.in), "\r\n") >= c->client.in.len) {
		c->since = 0;
		return false;
	}
	if (!c->since)
		c->since = clock_ms();
	if (!task_past(&c->task, c->since + OPENING_MS))
		return false;
	if (!shaking)
		return refuse_unread(c, 408, "its headers did not come within 30 s");
	fault_set(c, 408, "the TLS handshake did not finish within 30 s");
	c->phase = PHASE_CLOSED;
	return true;
}

static bool begin(struct conn *c)
{
	const char *why = NULL;
	struct http_head head;
	struct exchange *x;
	ssize_t used;

	if (c->client.out.len >= WINDOW)
		return false;
	used = http_parse_request(buf_str(&c->client.in), c->client.in.len, &head, &why);
	if (!used)
		return await_request(c);
	if (c->reported)
		c->started = clock_now();
	if (used < 0)
		return refuse_unread(c, used == -EMSGSIZE ? 431 : 400, why);
	buf_skip(&c->client.in, (size_t)used);
	c->since = clock_ms();
	c->exchange = x = xalloc(sizeof(*x));
	x->request = head;
	x->scan = scan_new();
	x->body = http_body_start(head.framing, head.length);
	x->upload.complete = x->body.state == BODY_DONE;
	x->expects_continue = !head.old && !x->upload.complete && http_lists(&head, "Expect", "100-continue");
	x->keep_alive = !c->fault.status && !http_lists(&head, "Connection", "close") &&
			(!head.old || http_lists(&head, "Connection", "keep-alive"));
	judge(c);
	tap_open(c);
	return true;
}

/* The end of what has come may be the start of a token, which the scan knows only once it is whole. */
static size_t unsettled_tail(const struct buf *data)
{
	size_t len = 0;

	while (len < min_size(data->len, TOKEN_MAX) && http_is_token_char(data->data[data->len - 1 - len]))
		len++;
	return len;
}

static void take_trailers(struct conn *c)
{
	const struct http_head *trailers = &c->exchange->body.trailers;

	scan_fields(c, trailers);
	for (size_t i = 0; i < trailers->count; i++) {
		const struct http_field *f = &trailers->fields[i];

		if (!http_is_hop_field(trailers, f->name) && !http_is(f->name, "Host") &&
		    !http_is(f->name, "Content-Length"))
			strv_addf(&c->exchange->upload.trailers, "%s: %s", f->name, f->value);
	}
}

static bool take_body(struct conn *c)
{
	struct exchange *x = c->exchange;
	struct upload *up = &x->upload;
	const char *why = NULL, *found = NULL;
	size_t before, settled;
	ssize_t used;

	if (up->complete || (up->ready - up->sent >= WINDOW && !tap_gathers(c)))
		return false;
	if (up->sent > (up->clipped ? 0 : x->secrets.n ? REPLAY_MAX : WINDOW)) {
		buf_skip(&up->data, up->sent);
		up->ready -= up->sent;
		up->sent = 0;
		up->clipped = true;
	}
	before = up->data.len;
	used = http_body_feed(&x->body, c->client.in.data, c->client.in.len, &up->data, &why);
	if (used < 0 || (!used && c->client.ended)) {
		fault_set(c, 400, "%s", why ? why : "its body ended early");
		return true;
	}
	buf_skip(&c->client.in, (size_t)used);
	if (up->data.len > before)
		found = scan_feed(x->scan, up->data.data + before, up->data.len - before);
	if (!found && x->body.state == BODY_DONE && !(found = scan_feed(x->scan, "", 0)))
		take_trailers(c);
	if (found)
		fault_from_finding(c, "its body", found);
	if (c->fault.status)
		return true;
	settled = up->data.len - (x->body.state == BODY_DATA ? unsettled_tail(&up->data) : 0);
	up->ready = settled > up->ready ? settled : up->ready;
	up->complete = x->body.state == BODY_DONE;
	tap_request(c, buf_str(&up->data) + before, up->data.len - before);
	return used > 0;
}

static void end(struct conn *c)
{
	struct exchange *x = c->exchange;
	bool again = x->keep_alive && x->upload.complete && !c->client.hung_up;
	bool broken = c->fault.status && x->status;

	if (c->fault.status && !x->status) {
		again &= !x->request.old;
		x->status = c->fault.status;
		fault_respond(c, !text_is(x->request.method, "HEAD"), !again);
	}
	tap_close(c);
	conn_report(c);
	exchange_free(TAKE(c->exchange));
	reach_drop_server(c);
	fault_clear(&c->fault);
	/* A response that broke off gets no orderly end, so that the client does not take it for whole. */
	conn_enter(c, broken ? PHASE_CLOSED : again ? PHASE_HTTP : PHASE_CLOSING);
}

/* A client may send a request and leave, so its going counts only once the request has gone out. */
static bool is_abandoned(const struct conn *c)
{
	const struct exchange *x = c->exchange;

	return (c->client.hung_up || c->client.shut) && x->reply && x->reply->connected &&
	       !c->server.out.len && (x->status || (x->upload.complete && x->upload.sent == x->upload.ready));
}

bool request_step(struct conn *c)
{
	bool changed = !c->exchange && begin(c);
	struct exchange *x = c->exchange;

	if (!x)
		return changed;
	if (!c->fault.status)
		changed |= take_body(c);
	if (!c->fault.status && x->reply == &x->own_reply)
		changed |= upgrade_receive(c);
	for (enum stage before = STAGE_DONE;
	     !c->fault.status && c->phase == PHASE_HTTP && x->stage != before;) {
		before = x->stage;
		changed |= forward_step(c);
	}
	if (c->phase != PHASE_HTTP)
		return true;
	if (x->stage != STAGE_DONE && is_abandoned(c))
		fault_set(c, 502, "the client left before the response ended");
	if (c->fault.status || x->stage == STAGE_DONE) {
		end(c);
		return true;
	}
	if (x->transfer)
		transfer_resume(x->transfer);
	return changed;
}

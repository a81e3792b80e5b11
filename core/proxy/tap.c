#include "proxy/tap.h"

#include "base/text.h"
#include "proxy/decoder.h"
#include "proxy/exchange.h"
#include "proxy/websocket.h"

enum { ALL_COPIES_MAX = 2 * OBSERVED_MAX };

struct copy {
	struct buf bytes;
	bool lost;
};

struct tap {
	const struct observer *observer;
	struct talk *talk;
	bool gathers;
	struct fault deferred; /* holds unless the observer answers */
	struct copy up, down;
	struct decoder *decoder;
	struct buf coded;
	uint64_t delivered;
};

static struct tap *tap_of(const struct conn *c)
{
	return c->exchange ? c->exchange->tap : NULL;
}

bool tap_answers(const struct engine *engine)
{
	const struct observer *o = engine->options.observer;

	return o && o->answers(o->ctx);
}

/* As deny rules, the presets cover both a base URL and the public service that it stands in for. */
static struct policy *model_hosts(const struct strv *env)
{
	static const char *const rules[] = { "@anthropic", "@openai", "@gemini", "chatgpt.com:443",
					     "cloudcode-pa.googleapis.com:443" };
	struct err ignored;
	struct policy *hosts = policy_new(&(struct settings){ 0 }, env, NULL, &ignored);

	for (size_t i = 0; i < COUNT(rules); i++)
		policy_add(hosts, VERDICT_DENY, rules[i], &ignored);
	return hosts;
}

bool tap_reads_host(struct conn *c)
{
	struct engine *engine = c->engine;
	struct decision decision;

	if (!engine->options.observer)
		return false;
	if (!engine->model_hosts)
		engine->model_hosts = model_hosts(engine->options.env);
	decision = policy_decide(engine->model_hosts, &(struct target){ .host = c->host, .port = c->port });
	return !decision.unruled || decision.partly_denied || tap_answers(engine);
}

static void copy_clear(struct engine *engine, struct copy *copy)
{
	engine->copied -= copy->bytes.len;
	buf_free(&copy->bytes);
	copy->lost = false;
}

static void copy_add(struct engine *engine, struct copy *copy, const char *data, size_t len)
{
	if (copy->lost || copy->bytes.len + len > OBSERVED_MAX || engine->copied + len > ALL_COPIES_MAX) {
		copy_clear(engine, copy);
		copy->lost = true;
	} else if (len) {
		buf_add(&copy->bytes, data, len);
		engine->copied += len;
	}
}

static void answer(struct conn *c, struct ruling *ruling)
{
	struct exchange *x = c->exchange;

	buf_printf(&x->own_reply.heads, "HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n\r\n",
		   ruling->status, ruling->status < 300 ? "OK" : "Error", ruling->type, ruling->body.len);
	x->own_reply.body = ruling->body;
	ruling->body = (struct buf){ 0 };
	x->own_reply.connected = x->own_reply.done = true;
	x->upload.sent = x->upload.ready;
	x->reply = &x->own_reply;
	x->stage = STAGE_WAITING;
	c->decision = (struct decision){ .verdict = VERDICT_ALLOW, .rule = "answered from the record" };
}

void tap_open(struct conn *c)
{
	const struct observer *o = c->engine->options.observer;
	struct exchange *x = c->exchange;
	bool websocket =
		text_is(x->request.method, "GET") && http_is(http_get(&x->request, "Upgrade"), "websocket");
	bool answers = tap_answers(c->engine);
	const char *refusal = NULL;
	struct talk *talk;

	if (!o || (c->fault.status && !answers) || x->path_withheld ||
	    (!websocket && (!text_is(x->request.method, "POST") || x->upload.complete)))
		return;
	talk = o->open(o->ctx, c->host, x->request.path, websocket, &refusal);
	if (refusal)
		fault_set(c, 403, "%s", refusal);
	if (!talk)
		return;
	if (answers && websocket) {
		o->close(talk, 0, false);
		fault_clear(&c->fault);
		answer(c, &(struct ruling){ .status = 426, .type = "text/plain" });
		return;
	}
	x->tap = xalloc(sizeof(*x->tap));
	*x->tap = (struct tap){ .observer = o, .talk = talk, .gathers = answers, .deferred = c->fault };
	c->fault = (struct fault){ 0 };
	if (answers && x->expects_continue) {
		x->expects_continue = false;
		buf_puts(&c->client.out, "HTTP/1.1 100 Continue\r\n\r\n");
	}
}

static void finish(struct conn *c, bool whole)
{
	struct exchange *x = c->exchange;
	struct tap *t = TAKE(x->tap);

	t->observer->close(t->talk, x->status ? x->status : c->fault.status, whole);
	copy_clear(c->engine, &t->up);
	copy_clear(c->engine, &t->down);
	fault_clear(&t->deferred);
	decoder_free(t->decoder);
	buf_free(&t->coded);
	free(t);
}

void tap_close(struct conn *c)
{
	if (tap_of(c))
		finish(c, c->exchange->stage == STAGE_DONE);
}

bool tap_gathers(const struct conn *c)
{
	return tap_of(c) && tap_of(c)->gathers;
}

bool tap_holds(const struct conn *c)
{
	const struct tap *t = tap_of(c);

	return t && t->observer->holds(t->talk);
}

static const char *coding_of(const struct http_head *head)
{
	const char *coding = http_get(head, "Content-Encoding");

	return coding && *coding && !http_is(coding, "identity") ? coding : NULL;
}

static void unpack(struct engine *engine, struct copy *copy, const char *coding)
{
	struct decoder *decoder = decoder_new(coding, &(struct err){ 0 });
	AUTO_BUF struct buf packed = { 0 }, piece = { 0 };
	struct copy plain = { .lost = !decoder };

	/* A window at a time, since the decoder moves what it leaves. */
	for (size_t at = 0; !plain.lost && (at < copy->bytes.len || piece.len);) {
		size_t len = packed.len < WINDOW ? min_size(copy->bytes.len - at, WINDOW) : 0;

		buf_add(&packed, copy->bytes.data + at, len);
		at += len;
		buf_cut(&piece, 0);
		plain.lost = !decoder_run(decoder, &packed, &piece, WINDOW);
		copy_add(engine, &plain, piece.data, piece.len);
	}
	decoder_free(decoder);
	copy_clear(engine, copy);
	*copy = plain;
}

void tap_request(struct conn *c, const char *data, size_t len)
{
	struct exchange *x = c->exchange;
	struct tap *t = x->tap;
	struct ruling ruling = { 0 };

	if (!t)
		return;
	copy_add(c->engine, &t->up, data, len);
	if (x->upload.complete && !t->up.lost && coding_of(&x->request))
		unpack(c->engine, &t->up, coding_of(&x->request));
	if (t->up.lost && t->gathers)
		fault_set(c, 403, "it cannot be read, so it cannot be answered from the record");
	if (!x->upload.complete || t->up.lost)
		return;
	t->observer->request(t->talk, buf_str(&t->up.bytes), t->up.bytes.len, &ruling);
	copy_clear(c->engine, &t->up);
	t->gathers = false;
	if (ruling.refusal) {
		fault_set(c, 403, "%s", ruling.refusal);
	} else if (ruling.status) {
		answer(c, &ruling);
	} else if (t->deferred.status) {
		c->fault = t->deferred;
		t->deferred = (struct fault){ 0 };
	}
}

void tap_narrow_codings(const struct conn *c, struct buf *value)
{
	AUTO_STRV struct strv offers = { 0 };

	if (!tap_of(c))
		return;
	strv_split(&offers, buf_str(value), value->len, ',');
	buf_cut(value, 0);
	for (size_t i = 0; i < offers.n; i++) {
		const char *offer = offers.v[i] + strspn(offers.v[i], " \t");
		AUTO_FREE char *coding = xstrndup(offer, strcspn(offer, "; \t"));

		if (decoder_knows(coding) || http_is(coding, "identity"))
			buf_printf(value, "%s%s", value->len ? ", " : "", offer);
	}
	if (!value->len)
		buf_puts(value, "identity");
}

static const char *on_message(void *ctx, bool from_client, const char *data, size_t len, bool last)
{
	struct conn *c = ctx;
	struct tap *t = tap_of(c);
	struct copy *copy = from_client ? &t->up : &t->down;
	struct ruling ruling = { 0 };

	copy_add(c->engine, copy, data, len);
	if (!last)
		return NULL;
	if (from_client && !copy->lost)
		t->observer->request(t->talk, buf_str(&copy->bytes), copy->bytes.len, &ruling);
	else if (!copy->lost)
		t->observer->content(t->talk, buf_str(&copy->bytes), copy->bytes.len);
	copy_clear(c->engine, copy);
	return ruling.refusal;
}

void tap_response(struct conn *c)
{
	struct exchange *x = c->exchange;
	const char *coding = x->decoder ? NULL : coding_of(&x->response);

	if (!x->tap)
		return;
	if (c->websocket)
		websocket_listen(c->websocket, on_message, c);
	else if (coding && !(x->tap->decoder = decoder_new(coding, &(struct err){ 0 })))
		finish(c, false);
}

static bool show_decoded(struct tap *t, const char *data, size_t len)
{
	AUTO_BUF struct buf piece = { 0 };

	buf_add(&t->coded, data, len);
	do {
		buf_cut(&piece, 0);
		if (!decoder_run(t->decoder, &t->coded, &piece, WINDOW) ||
		    !t->observer->content(t->talk, buf_str(&piece), piece.len))
			return false;
	} while (piece.len);
	return true;
}

/* The talk ends before the client has the last byte, so that its next request finds this one counted. */
void tap_content(struct conn *c, const char *data, size_t len)
{
	struct exchange *x = c->exchange;
	struct tap *t = x->tap;

	if (!t)
		return;
	t->delivered += len;
	if (!(t->decoder ? show_decoded(t, data, len) : t->observer->content(t->talk, data, len)))
		finish(c, false);
	else if (!x->decoder && x->response.framing == FRAMING_LENGTH && t->delivered == x->response.length)
		finish(c, true);
}

void tap_tick(struct conn *c)
{
	struct tap *t = tap_of(c);
	int64_t next = t ? t->observer->tick(t->talk) : 0;

	if (next && task_past(&c->task, next))
		task_wake(&c->task);
}

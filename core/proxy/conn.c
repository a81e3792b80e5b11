/* conn.c: a connection's life, from the first decision to its event. */
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "proxy/exchange.h"
#include "proxy/tap.h"
#include "proxy/websocket.h"

enum { STEPS_PER_TURN = 8, LINGER_MS = 5000 };

void conn_enter(struct conn *c, enum phase phase)
{
	c->phase = phase;
	c->since = clock_ms();
}

struct target conn_target(const struct conn *c)
{
	const struct http_head *request = c->exchange ? &c->exchange->request : NULL;

	return (struct target){ c->host, c->port, request ? request->method : NULL,
				request ? request->path : NULL };
}

struct decision conn_decide(const struct conn *c, const struct target *target)
{
	struct decision decision = policy_decide(c->engine->options.policy, target);

	if (decision.unruled && c->grant) {
		bool must_read = decision.partly_denied && !target->method;

		decision = policy_decide(c->grant, target);
		if (must_read && decision.verdict == VERDICT_ALLOW)
			decision.verdict = VERDICT_PER_REQUEST;
	}
	return decision;
}

static void conn_free(struct conn *c)
{
	tap_close(c);
	if (c->exchange || !c->reported)
		conn_report(c);
	exchange_free(c->exchange);
	websocket_free(c->websocket);
	reach_drop_server(c);
	stream_close(&c->client);
	fd_drop(&c->spare);
	chore_release(&c->lookup);
	policy_free(c->grant);
	fault_clear(&c->fault);
	buf_free(&c->opening);
	task_remove(&c->task);
	LIST_REMOVE(c, link);
	c->engine->count--;
	free(c);
}

static bool is_asked_for(const struct conn *c)
{
	for (const struct conn *other = LIST_FIRST(&c->engine->conns); other; other = LIST_NEXT(other, link))
		if (other->phase == PHASE_ASKING && other->port == c->port && text_is(other->host, c->host))
			return true;
	return false;
}

/* A denied connection is sniffed too, to be told why in its own protocol. */
static void admit(struct conn *c)
{
	struct target target = conn_target(c);

	if (c->engine->blocked)
		fault_set(c, 403, "this run's network is blocked");
	if (!c->fault.status) {
		c->decision = conn_decide(c, &target);
		c->guarded = vault_binds(c->engine->options.vault, c->host, c->port);
		if (c->decision.verdict == VERDICT_DENY)
			fault_from_decision(c);
	}
	conn_enter(c, PHASE_SNIFFING);
}

static bool step_new(struct conn *c)
{
	const struct proxy_options *options = &c->engine->options;
	struct target target = conn_target(c);
	bool asked;

	if (c->fault.status || c->engine->blocked || !options->ask_ms || !conn_decide(c, &target).unruled) {
		admit(c);
		return true;
	}
	asked = is_asked_for(c);
	conn_enter(c, PHASE_ASKING);
	if (!asked && options->asking)
		options->asking(options->ctx, c->host, c->port);
	return true;
}

static void refuse_unanswered(struct conn *c, const char *reason)
{
	struct target target = conn_target(c);

	fault_set(c, 403, "no rule allows it, and %s", reason);
	c->decision = conn_decide(c, &target);
	fault_from_decision(c);
	admit(c);
}

static bool step_asking(struct conn *c)
{
	if (c->client.hung_up)
		refuse_unanswered(c, "the client gave up before an answer came");
	else if (task_past(&c->task, c->since + c->engine->options.ask_ms))
		refuse_unanswered(c, "nobody answered in time");
	return c->phase != PHASE_ASKING;
}

void conn_answer(struct conn *c, struct policy *grant)
{
	c->grant = grant;
	if (grant)
		admit(c);
	else
		refuse_unanswered(c, "the user refused it");
	task_wake(&c->task);
}

/* Closing with unread input would reset the connection, and the client could lose the response. */
static bool step_closing(struct conn *c)
{
	bool changed = c->client.in.len > 0;

	buf_cut(&c->client.in, 0);
	if (stream_shut(&c->client)) {
		c->since = clock_ms();
		changed = true;
	}
	if (c->client.shut && (c->client.ended || task_past(&c->task, c->since + LINGER_MS)))
		c->phase = PHASE_CLOSED;
	return changed;
}

static bool step(struct conn *c)
{
	switch (c->phase) {
	case PHASE_NEW:
		return step_new(c);
	case PHASE_ASKING:
		return step_asking(c);
	case PHASE_SNIFFING:
		return opening_step(c);
	case PHASE_DIALING:
		return opening_step_dialing(c);
	case PHASE_TUNNEL:
		return tunnel_step(c);
	case PHASE_HTTP:
		return request_step(c);
	case PHASE_CLOSING:
		return step_closing(c);
	case PHASE_CLOSED:
		break;
	}
	return false;
}

static void run(void *ctx)
{
	struct conn *c = ctx;

	for (int i = 0; i < STEPS_PER_TURN; i++) {
		bool changed = stream_fill(&c->client);

		changed |= stream_fill(&c->server);
		changed |= step(c);
		changed |= stream_flush(&c->server);
		changed |= stream_flush(&c->client);
		if (c->phase == PHASE_CLOSED) {
			conn_free(c);
			return;
		}
		tap_tick(c);
		if (!changed)
			return;
	}
	task_wake(&c->task);
}

void conn_new(struct engine *engine, int fd, const char *host, uint16_t port)
{
	struct conn *c = xalloc(sizeof(*c));
	int r;

	c->engine = engine;
	c->port = port;
	c->server.fd = c->spare = -1;
	c->started = clock_now();
	c->aliased = strncasecmp(host, HOST_ALIAS, strlen(HOST_ALIAS)) == 0;
	task_add(engine->loop, &c->task, run, c);
	LIST_INSERT_HEAD(&engine->conns, c, link);
	if (!host_normalise(host, c->host) || !port) {
		snprintf(c->host, sizeof(c->host), "%s", host);
		fault_set(c, 403, "that is not a valid host name and port");
	}
	c->aliased &= text_is(c->host, "localhost");
	r = stream_open(&c->client, fd, NULL, &c->task);
	if (++engine->count > CONNECTIONS_MAX) {
		fault_set(c, 403, "the sandbox already has %d connections open", CONNECTIONS_MAX);
		conn_free(c);
	} else if (r < 0) {
		fault_set(c, 403, "the connection cannot be watched: %s", strerror(-r));
		conn_free(c);
	} else {
		task_wake(&c->task);
	}
}

void conn_cut(struct conn *c, const char *reason)
{
	if (c->phase == PHASE_NEW || c->phase == PHASE_ASKING)
		admit(c);
	fault_set(c, c->engine->blocked ? 403 : 502, "%s", reason);
	conn_free(c);
}

void conn_review(struct conn *c)
{
	struct target target = conn_target(c);
	bool unread = !c->exchange && (c->phase == PHASE_TUNNEL || c->phase == PHASE_DIALING);
	struct decision decision;

	if (c->fault.status || c->phase == PHASE_NEW || c->phase == PHASE_CLOSING)
		return;
	decision = conn_decide(c, &target);
	if (c->phase == PHASE_ASKING) {
		if (!decision.unruled) {
			admit(c);
			task_wake(&c->task);
		}
		return;
	}
	if (decision.verdict == VERDICT_DENY) {
		c->decision = decision;
		fault_from_decision(c);
	} else if (decision.verdict == VERDICT_PER_REQUEST && unread) {
		fault_set(c, 403, "a new rule needs its requests to be read");
	} else if (!reach_still_permitted(c)) {
		fault_set(c, 403, "a new rule denies its address");
	} else if (decision.verdict == VERDICT_PER_REQUEST && c->phase == PHASE_SNIFFING) {
		c->decision = decision;
		reach_drop_server(c);
	}
	if (c->fault.status)
		conn_free(c);
}

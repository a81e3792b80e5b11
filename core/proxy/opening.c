/* opening.c: learns what a connection carries, and so whether it is read, passed through or closed. */
#include "base/text.h"
#include "proxy/authority.h"
#include "proxy/conn.h"
#include "proxy/engine_calls.h"
#include "proxy/sniff.h"
#include "proxy/tap.h"

enum {
	/* How long a client's unfinished first line is held back. It is still watched afterwards. */
	UNSURE_MS = 50,
	LIKELY_MS = 2000,
	/* How long a client that is refused has to speak, so that it can be told why. */
	REFUSED_MS = 2000,
	REFUSED_WEB_MS = 10000,
	/* Where an early connection would most likely be wasted, the client gets a head start. */
	HEAD_START_MS = 500,
};

static bool is_web_port(uint16_t port)
{
	return port == 80 || port == 443;
}

static bool close_now(struct conn *c)
{
	c->phase = PHASE_CLOSED;
	return true;
}

/* An early connection serves the first request, so that the server sees no empty one. */
static bool keep_early_connection(struct conn *c)
{
	if (c->dial && !c->destination.proxy && !c->fault.status && reach_server(c, false) == 0)
		return false;
	if (c->server.fd >= 0 && !c->destination.proxy && !c->fault.status && !c->server.ended)
		c->spare = stream_detach(&c->server);
	reach_drop_server(c);
	return true;
}

static bool read_as_http(struct conn *c)
{
	if (!keep_early_connection(c))
		return false;
	/* A tunnel's failure says nothing of plain HTTP, which may go another way. */
	if (c->fault.status == 502 && c->destination.proxy)
		fault_clear(&c->fault);
	conn_enter(c, PHASE_HTTP);
	return true;
}

static bool end_tls(struct conn *c, const struct hello *hello)
{
	struct engine *engine = c->engine;
	struct ssl_ctx_st *context = NULL;
	char name[HOST_MAX + 1];
	const char *shown = host_normalise(hello->name, name) ? name : c->host;
	struct err e;

	if (!keep_early_connection(c))
		return false;
	if (hello->lacks_http1)
		fault_set(c, 403,
			  "the client does not offer HTTP/1.1 (only HTTP/2, perhaps), which wks needs "
			  "on a host with a secret or a rule for methods or paths");
	if (!engine->authority && libssl_load(&e) == 0)
		engine->authority = authority_open(&e);
	if (engine->authority)
		context = authority_context(engine->authority, c->aliased ? HOST_ALIAS : shown, &e);
	if (!context || !stream_end_tls(&c->client, context)) {
		fault_set(c, 502, "cannot end TLS: %s", context ? "out of memory" : e.msg);
		return close_now(c);
	}
	conn_enter(c, PHASE_HTTP);
	return true;
}

static void check_server_name(struct conn *c, const struct hello *hello)
{
	char name[HOST_MAX + 1];
	union endpoint address;

	if (*hello->name ? host_normalise(hello->name, name) && text_is(name, c->host)
			 : endpoint_parse(c->host, &address))
		return;
	if (c->fault.status == 502)
		fault_clear(&c->fault);
	if (*hello->name)
		fault_set(c, 403, "the TLS server name is %s, which is another host", hello->name);
	else
		fault_set(c, 403, "the TLS handshake names no server");
}

static bool open_tls(struct conn *c)
{
	struct hello hello;
	int r = hello_parse(c->client.in.data, c->client.in.len, &hello);

	if (!r && !c->client.ended && !task_past(&c->task, c->since + OPENING_MS))
		return false;
	if (r <= 0) {
		fault_set(c, 400, "the TLS ClientHello is %s", r ? "malformed or over 64 KiB" : "incomplete");
		return close_now(c);
	}
	check_server_name(c, &hello);
	if (c->fault.status || c->guarded || c->decision.verdict != VERDICT_ALLOW ||
	    (!hello.lacks_http1 && tap_reads_host(c)))
		return end_tls(c, &hello);
	conn_enter(c, PHASE_DIALING);
	return true;
}

static bool open_other(struct conn *c)
{
	if (c->decision.verdict == VERDICT_PER_REQUEST)
		fault_set(c, 403, "its rules name methods or paths, and the client sent no HTTP/1 request");
	if (c->fault.status)
		return close_now(c);
	conn_enter(c, PHASE_DIALING);
	return true;
}

/* In some protocols the server speaks first, so a connection that is wholly allowed is made at once. */
static bool await_first_word(struct conn *c)
{
	if (c->client.ended)
		return open_other(c);
	if (c->fault.status)
		return task_past(&c->task, c->since + (is_web_port(c->port) ? REFUSED_WEB_MS : REFUSED_MS)) &&
		       close_now(c);
	if (c->decision.verdict != VERDICT_ALLOW)
		return task_past(&c->task, c->since + OPENING_MS) && open_other(c);
	if ((is_web_port(c->port) || reach_proxy(c, CARRIED_TUNNEL) || tap_answers(c->engine)) &&
	    !task_past(&c->task, c->since + HEAD_START_MS))
		return false;
	if (reach_server(c, false) < 0) {
		conn_enter(c, PHASE_SNIFFING);
		return true;
	}
	if (!c->server.in.len && !c->server.ended)
		return false;
	c->undecided = !c->server.in.len;
	conn_enter(c, PHASE_TUNNEL);
	return true;
}

bool opening_step(struct conn *c)
{
	enum protocol protocol = sniff(buf_str(&c->client.in), c->client.in.len);
	bool passable = !c->fault.status && c->decision.verdict == VERDICT_ALLOW;

	if (!c->client.in.len)
		return await_first_word(c);
	if (!c->spoke) {
		c->spoke = true;
		conn_enter(c, PHASE_SNIFFING);
	}
	if (protocol == PROTOCOL_TLS)
		return open_tls(c);
	if (protocol == PROTOCOL_HTTP)
		return read_as_http(c);
	if (protocol != PROTOCOL_OTHER) {
		int patience = protocol == PROTOCOL_UNSURE && passable ? UNSURE_MS : LIKELY_MS;

		if (!c->client.ended && !task_past(&c->task, c->since + patience))
			return false;
		c->undecided = true;
	}
	return open_other(c);
}

bool opening_step_dialing(struct conn *c)
{
	int r = reach_server(c, false);

	/* With the fault set, a second look ends TLS to explain it, or closes. */
	if (r)
		conn_enter(c, r > 0 ? PHASE_TUNNEL : PHASE_SNIFFING);
	return r != 0;
}

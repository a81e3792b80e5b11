/* reach.c: from an allowed name to the addresses that it may be reached at, and to a connection there. */
#include <netdb.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "proxy/conn.h"

enum {
	LOOKUP_RETRY_MS = 50,
	/* Behind a corporate proxy this machine may have no working DNS. */
	PROXIED_LOOKUP_MS = 500,
};

const char *reach_proxy(const struct conn *c, enum carried carried)
{
	return *c->decision.route_host ? NULL
				       : corporate_proxy(c->engine->options.env, carried, c->host, c->port);
}

static int resolve(struct conn *c)
{
	const struct destination *to = &c->destination;
	const struct answer *answer;

	if (text_is(c->resolved, to->peer))
		return 1;
	*c->resolved = '\0';
	if (addresses_known(to->peer, &c->answers))
		return 1;
	if (!c->lookup)
		c->lookup =
			resolver_start(&c->engine->resolver, c->engine->loop, to->peer, &c->lookup_started);
	if (!c->lookup) {
		task_past(&c->task, clock_ms() + LOOKUP_RETRY_MS);
		return 0;
	}
	answer = chore_result(c->lookup, &c->task);
	if (!answer && !(to->proxy && task_past(&c->task, c->lookup_started + PROXIED_LOOKUP_MS)))
		return 0;
	if (answer)
		c->answers = answer->addresses;
	if (c->answers.count || to->proxy)
		snprintf(c->resolved, sizeof(c->resolved), "%s", to->peer);
	else
		fault_set(c, 502, "cannot resolve %s: %s", to->peer,
			  gai_strerror(answer ? answer->error : EAI_AGAIN));
	chore_release(&c->lookup);
	return *c->resolved ? 1 : -1;
}

static bool is_denied_by_rule(const struct conn *c, const union endpoint *address, struct decision *out)
{
	struct endpoint_text text = endpoint_text(&address->any);
	struct target target = conn_target(c);

	target.host = text.s;
	*out = policy_decide(c->engine->options.policy, &target);
	return out->verdict == VERDICT_DENY && !out->unruled;
}

static bool permits(const struct conn *c, const union endpoint *address)
{
	struct target target = conn_target(c);
	struct decision decision;

	return policy_permits_address(c->engine->options.policy, &target, &address->any) ||
	       (c->grant && policy_permits_address(c->grant, &target, &address->any) &&
		!is_denied_by_rule(c, address, &decision));
}

bool reach_still_permitted(const struct conn *c)
{
	for (size_t i = 0; i < c->destination.addresses.count; i++)
		if (!permits(c, &c->destination.addresses.list[i]))
			return false;
	return true;
}

static int refuse_address(struct conn *c, const union endpoint *address)
{
	struct endpoint_text text = endpoint_text(&address->any);
	struct decision decision;

	if (is_denied_by_rule(c, address, &decision)) {
		c->decision = decision;
		fault_set(c, 403, "its address is %s, which the rule \"%s\" denies", text.s, decision.rule);
	} else {
		fault_set(c, 403, "its address is %s, which is private or local and needs a rule of its own",
			  text.s);
		if (!c->fault.fix)
			c->fault.fix = host_port_text(text.s, c->destination.peer_port);
	}
	return -1;
}

int reach_destination(struct conn *c, enum carried carried)
{
	struct destination *to = &c->destination;
	struct engine *engine = c->engine;
	bool routed = *c->decision.route_host;
	struct err e;
	int r;

	to->host = c->host;
	to->port = c->port;
	to->proxy = reach_proxy(c, carried);
	to->peer = routed ? c->decision.route_host : c->host;
	to->peer_port = routed && c->decision.route_port ? c->decision.route_port : c->port;
	if ((r = resolve(c)) <= 0)
		return r;
	to->addresses.count = 0;
	for (size_t i = 0; i < c->answers.count; i++) {
		union endpoint *address = &c->answers.list[i];

		endpoint_set_port(address, to->peer_port);
		if (permits(c, address))
			to->addresses.list[to->addresses.count++] = *address;
		else if (to->proxy) /* which could choose this one */
			return refuse_address(c, address);
	}
	if (c->answers.count && !to->addresses.count)
		return refuse_address(c, &c->answers.list[0]);
	if (!engine->upstream)
		engine->upstream =
			upstream_new(engine->loop, engine->options.env, engine->options.ca_file, &e);
	if (!engine->upstream) {
		fault_set(c, 502, "%s", e.msg);
		return -1;
	}
	return 1;
}

int reach_server(struct conn *c, bool tls)
{
	const struct reply *reply;
	int r;

	if (c->server.fd >= 0)
		return 1;
	if (!c->dial) {
		if ((r = reach_destination(c, CARRIED_TUNNEL)) <= 0)
			return r;
		c->destination.tls = tls;
		c->dial = transfer_dial(c->engine->upstream, &c->destination, &c->task);
	}
	reply = transfer_reply(c->dial);
	if (!reply->done)
		return 0;
	if (*reply->error || transfer_stream(c->dial, &c->server) < 0) {
		fault_set(c, 502, "%s", *reply->error ? reply->error : "the connection cannot be watched");
		reach_drop_server(c);
		return -1;
	}
	if (!c->server.easy)
		transfer_free(&c->dial);
	task_wake(&c->task);
	return 1;
}

void reach_drop_server(struct conn *c)
{
	stream_close(&c->server);
	transfer_free(&c->dial);
}

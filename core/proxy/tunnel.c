/* tunnel.c: relays bytes both ways, until each way has ended. */
#include "proxy/conn.h"
#include "proxy/sniff.h"
#include "proxy/tap.h"
#include "proxy/websocket.h"

static void move_all(struct buf *from, struct buf *to)
{
	struct buf emptied = *to;

	*to = *from;
	*from = emptied;
}

/* A request or a handshake that comes slowly enough to pass for another protocol is not let through. */
static void watch_opening(struct conn *c)
{
	enum protocol protocol;

	buf_add(&c->opening, c->client.in.data, c->client.in.len);
	protocol = sniff(c->opening.data, c->opening.len);
	if (protocol == PROTOCOL_TLS || protocol == PROTOCOL_HTTP)
		fault_set(c, 408, "the first line of its request or handshake came too slowly to be checked");
	if (protocol == PROTOCOL_OTHER) {
		c->undecided = false;
		buf_free(&c->opening);
	}
}

static void pass_up(struct conn *c)
{
	const char *why, *finding;

	if (c->undecided)
		watch_opening(c);
	if (c->fault.status)
		return;
	if (!c->websocket) {
		move_all(&c->client.in, &c->server.out);
	} else if ((why = websocket_from_client(c->websocket, &c->client.in, &c->server.out, &finding))) {
		if (finding)
			fault_from_finding(c, "a WebSocket message", finding);
		fault_set(c, 400, "%s", why);
	}
}

static void pass_down(struct conn *c)
{
	const char *why;

	if (!c->websocket)
		move_all(&c->server.in, &c->client.out);
	else if ((why = websocket_from_server(c->websocket, &c->server.in, &c->client.out)))
		fault_set(c, 502, "%s", why);
}

static bool relay(struct conn *c, struct stream *from, struct stream *to, void (*pass)(struct conn *c))
{
	size_t before = from->in.len;

	if (to->out.len)
		return false;
	if (before)
		pass(c);
	return from->in.len != before || (from->ended && stream_shut(to));
}

static bool takes_no_more(const struct stream *s)
{
	return s->shut || s->hung_up;
}

bool tunnel_step(struct conn *c)
{
	bool changed = relay(c, &c->client, &c->server, pass_up);

	if (!tap_holds(c))
		changed |= relay(c, &c->server, &c->client, pass_down);
	if (c->fault.status || (takes_no_more(&c->client) && takes_no_more(&c->server)))
		c->phase = PHASE_CLOSED;
	return changed;
}

/* refusal.c: what the sandbox and the trace are told. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "proxy/exchange.h"

enum { EVENT_PATH_MAX = 2048 };

void fault_set(struct conn *c, int status, const char *fmt, ...)
{
	char text[2048];
	va_list ap;

	if (c->fault.status)
		return;
	va_start(ap, fmt);
	vsnprintf(text, sizeof(text), fmt, ap);
	va_end(ap);
	c->fault = (struct fault){ .status = status, .reason = text_shown(text) };
}

void fault_from_decision(struct conn *c)
{
	struct target target = conn_target(c);

	if (!c->decision.unruled) {
		fault_set(c, 403, "the rule \"%s\" denies it", c->decision.rule);
		return;
	}
	fault_set(c, 403, "no rule allows it");
	if (c->exchange && c->exchange->path_withheld)
		target.method = target.path = NULL;
	if (!c->fault.fix)
		c->fault.fix = policy_suggest(c->engine->options.policy, &target);
}

void fault_from_finding(struct conn *c, const char *where, const char *finding)
{
	fault_set(c, 403, "%s holds %s; to send a credential, give it to wks with `wks secret add`", where,
		  finding);
}

void fault_clear(struct fault *f)
{
	free(f->reason);
	free(f->fix);
	*f = (struct fault){ 0 };
}

static const char *phrase(int status)
{
	switch (status) {
	case 400:
		return "Bad Request";
	case 403:
		return "Forbidden";
	case 408:
		return "Request Timeout";
	case 431:
		return "Request Header Fields Too Large";
	default:
		return "Bad Gateway";
	}
}

void fault_respond(struct conn *c, bool with_body, bool closing)
{
	AUTO_FREE char *raw = host_port_text(c->host, c->port), *place = text_shown(raw);
	const struct fault *f = &c->fault;
	AUTO_BUF struct buf body = { 0 };

	buf_printf(&body, "wks: %s %s: %s.\n", f->status == 502 ? "no response from" : "denied a request to",
		   place, f->reason);
	if (f->fix) {
		AUTO_FREE char *rule = text_command(ARGV(f->fix));

		buf_printf(&body,
			   "To allow it, outside the sandbox:\n"
			   "  wks run --allow %s ...   for a new run\n"
			   "  wks net allow %s   for this one\n",
			   rule, rule);
	}
	buf_printf(&c->client.out,
		   "HTTP/1.1 %d %s\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %zu\r\n"
		   "Cache-Control: no-store\r\n%s\r\n%s",
		   f->status, phrase(f->status), body.len, closing ? "Connection: close\r\n" : "",
		   with_body ? body.data : "");
}

static char *without_secrets(struct mask *mask, const char *text)
{
	struct buf out = { 0 };

	if (!text)
		return NULL;
	mask_feed(mask, text, strlen(text), &out);
	mask_end(mask, &out);
	buf_cut(&out, EVENT_PATH_MAX);
	return buf_take(&out);
}

void conn_report(struct conn *c)
{
	const struct proxy_options *options = &c->engine->options;
	const struct exchange *x = c->exchange;
	uint64_t sent = c->client.got - c->client.in.len, received = c->client.put + c->client.out.len;
	struct mask *mask = mask_new(options->vault);
	AUTO_FREE char *path = without_secrets(mask, !x ? NULL : x->path_withheld ? "/..." : x->request.path);
	AUTO_FREE char *reason = without_secrets(mask, c->fault.reason);
	AUTO_FREE char *fix = without_secrets(mask, c->fault.fix);
	AUTO_FREE char *secrets = x && x->secrets.n ? strv_join(&x->secrets, ",") : NULL;
	struct net_event event = {
		.host = c->host,
		.port = c->port,
		.method = x ? x->request.method : NULL,
		.path = path,
		.allowed = !c->fault.status || c->fault.status == 502,
		.rule = *c->decision.rule ? c->decision.rule : NULL,
		.reason = reason,
		.fix = fix,
		.secrets = secrets,
		.status = x ? x->status : 0,
		.sent = sent - c->sent_before,
		.received = received > c->received_before ? received - c->received_before : 0,
		.started = c->started,
		.ended = clock_now(),
	};

	mask_free(mask);
	if (options->event)
		options->event(options->ctx, &event);
	c->sent_before = sent;
	c->received_before = received;
	c->reported = true;
}

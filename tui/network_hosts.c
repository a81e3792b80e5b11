#include "tui/network_hosts.h"

#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "config/host.h"

enum { SLICE_EVENTS = 2000, SLICE_MS = 5, TEXT_MAX = 400, SECRETS_MAX = 8 };
_Static_assert((int)TEXT_MAX > (int)HOST_MAX, "a name that was cut must not pass for a host's");

struct reading {
	struct hosts *all;
	int64_t deadline;
};

static void tally_free(struct host_tally *h)
{
	free(h->target);
	free(h->rule);
	free(h->reason);
	strv_free(&h->secrets);
}

static char *text_kept(struct json_object *fields, const char *key)
{
	const char *text = json_get_text(fields, key);

	return text ? xstrndup(text, strnlen(text, TEXT_MAX)) : NULL;
}

static void make_room(struct hosts *all)
{
	size_t oldest = 0;

	for (size_t i = 1; i < all->n; i++)
		if (all->v[i].recent[0] < all->v[oldest].recent[0])
			oldest = i;
	all->forgotten += all->v[oldest].allowed + all->v[oldest].denied;
	tally_free(&all->v[oldest]);
	all->n--;
	memmove(&all->v[oldest], &all->v[oldest + 1], (all->n - oldest) * sizeof(*all->v));
}

static struct host_tally *tally_of(struct hosts *all, const char *host, uint16_t port, bool inbound)
{
	AUTO_FREE char *target = inbound ? xformat("%s to port %u", host, port) : host_port_text(host, port);

	for (size_t i = 0; i < all->n; i++)
		if (all->v[i].inbound == inbound && text_is(all->v[i].target, target))
			return &all->v[i];
	if (all->n == HOSTS_MAX)
		make_room(all);
	all->v[all->n] = (struct host_tally){ .target = TAKE(target), .inbound = inbound };
	return &all->v[all->n++];
}

static void add_secrets(struct host_tally *h, struct json_object *fields)
{
	AUTO_FREE char *joined = text_kept(fields, "secret");
	AUTO_STRV struct strv names = { 0 };

	if (joined)
		strv_split(&names, joined, strlen(joined), ',');
	for (size_t i = 0; i < names.n && h->secrets.n < SECRETS_MAX; i++)
		if (!strv_has(&h->secrets, names.v[i]))
			strv_add(&h->secrets, names.v[i]);
}

static void add_decision(struct host_tally *h, int64_t seq, struct json_object *fields)
{
	h->refused = !text_is(json_get_text(fields, "verdict"), "allow");
	h->allowed += !h->refused;
	h->denied += h->refused;
	h->sent += (uint64_t)json_get_int(fields, "sent");
	h->received += (uint64_t)json_get_int(fields, "received");
	free(h->rule);
	h->rule = text_kept(fields, "rule");
	free(h->reason);
	h->reason = text_kept(fields, "reason");
	add_secrets(h, fields);
	h->recent_count = min_size(h->recent_count + 1, HOST_RECENT_MAX);
	memmove(h->recent + 1, h->recent, (h->recent_count - 1) * sizeof(*h->recent));
	h->recent[0] = seq;
}

static int add_event(void *ctx, const struct event *event)
{
	const struct reading *r = ctx;
	AUTO_JSON struct json_object *fields = event_fields(event);
	AUTO_FREE char *host = text_kept(fields, "host");
	const bool inbound = text_is(json_get_text(fields, "direction"), "in");

	if (host)
		add_decision(tally_of(r->all, host, (uint16_t)json_get_int(fields, "port"), inbound),
			     event->seq, fields);
	return clock_left(r->deadline) ? 0 : -ETIME;
}

/* These events have no index, so each query is held to a short stretch of the trace. */
int hosts_read(struct hosts *all, struct store *store, const char *run_id, struct err *e)
{
	struct reading reading = { all, clock_ms() + SLICE_MS };
	AUTO_STRV struct strv kinds = { 0 };

	strv_add(&kinds, event_kind_names[EVENT_NET]);
	do {
		struct event_query query = { .after = all->read,
					     .through = all->read + SLICE_EVENTS,
					     .kinds = &kinds,
					     .without_data = true };
		const int r = store_events(store, run_id, &query, add_event, &reading, e);

		all->read = query.after;
		if (r < 0)
			return r == -ETIME ? 1 : r;
		if (query.after < query.through)
			return 0;
	} while (clock_left(reading.deadline));
	return 1;
}

void hosts_free(struct hosts *all)
{
	while (all->n)
		tally_free(&all->v[--all->n]);
}

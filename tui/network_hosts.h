/* network_hosts.h: a run's network decisions, summed up by host in bounded memory. Their text is hostile. */
#pragma once

#include "trace/event.h"

enum { HOSTS_MAX = 500, HOST_RECENT_MAX = 20 };

struct host_tally {
	char *target; /* host:port; of a connection from outside, "ADDRESS to port N" */
	bool inbound, unfolded;
	bool refused; /* by the latest decision */
	uint64_t allowed, denied, sent, received;
	char *rule, *reason; /* of the latest decision, or NULL */
	struct strv secrets; /* names */
	int64_t recent[HOST_RECENT_MAX]; /* of events, the newest first */
	size_t recent_count;
};

/* Starts as { 0 }. Hosts are in the order of their first decision; the one unheard of for longest makes room.
 */
struct hosts {
	struct host_tally v[HOSTS_MAX];
	size_t n;
	uint64_t forgotten; /* decisions of hosts that made room */
	int64_t read; /* a seq */
};

/* Reads on for a few milliseconds. Returns 1 if there may be more, 0 at the end, or a negative errno. */
int hosts_read(struct hosts *all, struct store *store, const char *run_id, struct err *e);
void hosts_free(struct hosts *all);

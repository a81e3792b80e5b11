/* peer.h: the supervisor's side of the socket to its client. */
#pragma once

#include <pthread.h>

#include "base/progress.h"
#include "client/request.h"
#include "trace/recorder.h"

struct peer {
	int sock; /* -1 once the client has gone */
	int terminal; /* the user's, if the client puts it in raw mode; or -1 */
	struct progress progress; /* reaches the client, and notes also the trace */
	struct recorder *recorder; /* or NULL */
	struct notifier *notifier; /* or NULL */
	struct json_object *early; /* net events from before there is one */
	pthread_mutex_t sending;
	pthread_t guard;
	int guard_stop;
};

void peer_init(struct peer *p, int sock);
/* From any thread. Takes over json. A client that has gone is no failure. */
void peer_send(struct peer *p, struct json_object *json, const int *fds, size_t count);

/* Both from any thread. An alert is a note that -q does not hide. */
void peer_alert(struct peer *p, const char *text);
void peer_record(struct peer *p, enum event_kind kind, struct json_object *fields); /* takes over fields */

/* A build that no run follows leaves its net events for the repo's next run, whose recorder takes them over
 * with this process's own. */
void peer_leave_early_events(struct peer *p, const char *root);
void peer_record_early_events(struct peer *p, const char *root);

/* While guarded, the client's leaving ends this process and its sandboxes at once, however deep in a build it
 * is. For the time when there is no work of the user's to lose. */
void peer_guard(struct peer *p);
void peer_unguard(struct peer *p);

void peer_adopt(struct peer *p, int sock, int terminal); /* takes over both */
void peer_release(struct peer *p); /* hangs up */
/* The client has gone. If it was killed with the terminal still raw, the terminal gets its modes back. */
void peer_lost(struct peer *p, const struct stdio_shape *stdio);

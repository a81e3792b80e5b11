/* model_talk.h: what the parts of the reader share. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "agent/model.h"
#include "agent/model_history.h"

enum { NAME_MAX_LEN = 256 };

struct models {
	struct observer observer;
	struct vault *vault;
	/* The options that gave each hook, for its ctx. */
	struct model_options recording, pacing, budget, answering;
	unsigned turns;
	uint64_t tokens;
	bool overspent;

	struct model_history history;
	struct json_object *awaited; /* the latest calls that have no result, each with its id and name */
	size_t buffered; /* of all the replies under way */
	uint64_t stored; /* in the events' data */

	pthread_mutex_t lock; /* for the list, and for `held_turn` in it */
	LIST_HEAD(, talk) talks;
};

/* One request and its reply. */
struct turn {
	unsigned number; /* 0 while there is none */
	int64_t started, first_token; /* by the steady clock, in nanoseconds */
	struct buf body; /* as it came; a WebSocket's messages as server-sent events */
	size_t line_at, scanned; /* offsets in it */
	struct buf event; /* the data of the one that is being read */
	struct model_reply reply;
	struct mask *mask; /* for its text */
	size_t text_recorded, calls_recorded;
	int64_t text_due; /* by clock_ms() */
	size_t request_len;
	bool holds_secret, estimated;
};

struct talk {
	struct models *models;
	LIST_ENTRY(talk) link;
	const struct model_api *api;
	char *host, *path;
	bool websocket;
	struct buf warm_up; /* a request that asks for no reply, until the next one takes it in */
	bool warming; /* the server has yet to confirm that one */
	unsigned held_turn;
	int64_t held_until; /* by clock_ms(); or 0 */
	struct turn turn;
};

/* model_events.c */
void talk_record_request(struct talk *t, const char *model, struct news *news);
void talk_record_progress(struct talk *t); /* the text that is due, and the calls that are whole */
void talk_record_reply(struct talk *t, int status, bool whole);
/* Reads the data of a "reply" event: a line of JSON with `status`, and then the body. */
bool recorded_reply_read(struct buf *data, struct ruling *out);
bool body_is_json(const struct buf *body); /* rather than a stream of events */

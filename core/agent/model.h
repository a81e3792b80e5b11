/* model.h: reads the model traffic that passes the proxy, and makes `model` and `tool` events of it. All of
 * that traffic is hostile, and what cannot be parsed passes unharmed. */
#pragma once

#include "config/json.h"
#include "proxy/observer.h"
#include "proxy/vault.h"
#include "trace/event.h"

/* What a request was, in a form that two runs of the same work share. */
struct model_request {
	unsigned turn;
	const char *api, *path, *model;
	struct json_object *input; /* what no earlier request held, as in the event's data */
};

/* All are called on the proxy's thread, and must not block. Each but `record` may be NULL. */
struct model_options {
	/* Takes over the fields. */
	void (*record)(void *ctx, enum event_kind kind, struct json_object *fields, const void *data,
		       size_t len);
	/* A turn begins. If this returns true, the agent gets nothing of the reply until models_release(),
	 * or until hold_ms have passed. */
	bool (*turn)(void *ctx, unsigned turn);
	/* Once, when the tokens pass max_tokens. Every later request is refused. */
	void (*overspent)(void *ctx, uint64_t tokens);
	/* If set, no model request leaves the proxy. It gives the data of a recorded "reply" event to answer
	 * with, or returns false to refuse the request. */
	bool (*answer)(void *ctx, const struct model_request *request, struct buf *reply);
	void *ctx;
	unsigned hold_ms; /* 0: no limit */
	uint64_t max_tokens; /* 0: no limit */
	unsigned turns; /* these two: so far, for a run that is resumed or rolled back */
	uint64_t tokens;
};

struct models;
/* The vault's secrets are kept out of what is recorded. It must outlive the reader, and that the proxy. */
struct models *models_new(const struct model_options *options, struct vault *vault);
void models_free(struct models *m);
/* Before any traffic: adds the hooks and counts that are set, `record` aside. Each hook keeps its own ctx. */
void models_watch(struct models *m, const struct model_options *options);
const struct observer *models_observer(const struct models *m);
void models_release(struct models *m, unsigned turn); /* from any thread; then call proxy_wake() */

/* model_api.h: the wire formats. To add one, fill in a `struct model_api` and list it in model_api.c. */
#pragma once

#include "agent/model_json.h"
#include "config/digest.h"

enum { CALLS_MAX = 256 }; /* in one reply */

struct tool_call {
	int64_t index; /* the stream's number for it */
	char *id, *name; /* either may be NULL */
	struct buf input;
};

/* What a reply has said so far. Starts as { 0 }. */
struct model_reply {
	struct buf text, thoughts;
	struct tool_call *calls;
	size_t call_count, calls_whole;
	struct json_object *items; /* the item_identity() of each in the Responses API's output, or NULL */
	uint64_t input_tokens, output_tokens, cached_tokens;
	char *stop, *error;
	bool streams_text, ended;
};

struct tool_result {
	const char *id, *name; /* either may be NULL */
	struct json_object *output;
	bool error;
};

typedef void result_fn(void *ctx, const struct tool_result *result);

struct model_api {
	const char *name;
	const char *const *path_ends;
	const char *history; /* the request's member that lists the conversation */
	void (*results)(struct json_object *item, result_fn *fn, void *ctx); /* of an item in that list */
	void (*read)(struct model_reply *r,
		     struct json_object *json); /* a stream's event, or a whole reply */
};

extern const struct model_api responses_api;
const struct model_api *model_api_at(const char *path); /* which has no query; NULL if there is none */
void model_reply_read(struct model_reply *r, const struct model_api *api, struct json_object *json);
void model_reply_free(struct model_reply *r);

bool item_is_models(struct json_object *item); /* whether the model wrote it */
/* What stays the same when an item of output comes back as input. */
struct digest_text item_identity(struct json_object *item);
const char *item_prompt(struct json_object *item); /* the last text in it that the user wrote, or NULL */
void content_text(struct json_object *content,
		  struct buf *out); /* of a string, a list of parts, or else JSON */

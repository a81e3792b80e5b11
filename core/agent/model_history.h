/* model_history.h: tells what is new in a request. It keeps only digests of what it has seen. */
#pragma once

#include "agent/model_api.h"

/* Starts as { 0 }. When it is full it forgets all, and so a conversation is stored once more. */
struct model_history {
	struct sighting *table;
	size_t size, used;
	uint64_t salt;
	uint32_t request;
};

/* Starts as { 0 }. */
struct news {
	struct json_object *input; /* the request without all that an earlier one held */
	size_t answered; /* how many items of its conversation come before the end of the model's last */
	const char *prompt; /* lives as long as the request; or NULL */
};

/* Whether it has the shape of a request. Puts a conversation that is just a string into a list. */
bool model_history_fits(const struct model_api *api, struct json_object *request);
/* Adds to the news. Takes the marks for caching out of the request. */
void model_history_sift(struct model_history *h, const struct model_api *api, struct json_object *request,
			struct news *news);
/* The model has written the item that has this item_identity(), so it is no news when it comes back. */
void model_history_expect(struct model_history *h, const char *identity);
void model_history_free(struct model_history *h);

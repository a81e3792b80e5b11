/* The first byte picks the API. Then come requests and replies in turn, each ended by a bar. */
#include <assert.h>
#include <string.h>

#include "agent/model.h"
#include "agent/model_talk.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void on_event(void *ctx, enum event_kind kind, struct json_object *fields, const void *data,
		     size_t len)
{
	AUTO_BUF struct buf stored = { 0 };
	struct ruling answer = { 0 };

	(void)ctx;
	assert(kind == EVENT_MODEL || kind == EVENT_TOOL);
	assert(json_get_text(fields, "event") && (data || !len));
	buf_add(&stored, data ? data : "", len);
	recorded_reply_read(&stored, &answer);
	buf_free(&answer.body);
	json_object_put(fields);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const paths[] = { "/messages", "/chat/completions", "/models/m:generateContent",
					     "/responses", "/responses" };
	const size_t api = size ? data[0] % 16 % COUNT(paths) : 0;
	struct vault *vault = vault_new(&(struct strv){ 0 }, NULL, NULL, &(struct err){ 0 });
	struct models *m = models_new(&(struct model_options){ .record = on_event }, vault);
	const struct observer *o = models_observer(m);
	struct ruling ruling = { 0 };
	struct talk *t = o->open(o->ctx, "api.test", paths[api], api == COUNT(paths) - 1, &ruling.refusal);

	for (size_t at = 1, len, piece = 0; at < size; at += len + 1, piece++) {
		const char *text = (const char *)data + at, *end = memchr(text, '|', size - at);

		len = end ? (size_t)(end - text) : size - at;
		if (piece % 2)
			o->content(t, text, len);
		else
			o->request(t, text, len, &ruling);
		o->tick(t);
	}
	o->close(t, 200, size % 2);
	models_free(m);
	vault_free(vault);
	return 0;
}

/* model_events.c: the events of a turn. Whatever goes into one has its secrets blanked here. */
#include "agent/model_talk.h"
#include "base/clock.h"
#include "base/text.h"

enum { TEXT_EVERY_MS = 250, SUMMARY_MAX = 300, AWAITED_MAX = 1024, STORED_MAX = 1 << 30 };

static struct json_object *event_new(const char *name, unsigned turn)
{
	struct json_object *fields = json_object_new_object();

	json_set_text(fields, "event", name);
	if (turn)
		json_set_int(fields, "turn", turn);
	return fields;
}

static void record(struct models *m, enum event_kind kind, struct json_object *fields, const struct buf *data)
{
	size_t len = data ? data->len : 0;

	if (m->stored + len > STORED_MAX) {
		json_set_text(fields, "omitted", "the run has reached its limit of 1 GiB of model traffic");
		len = 0;
	}
	m->stored += len;
	m->recording.record(m->recording.ctx, kind, fields, len ? data->data : NULL, len);
}

struct results {
	struct models *models;
	bool latest; /* the item follows the model's last */
};

static size_t find_awaited(const struct models *m, const char *key, const char *text)
{
	size_t i = 0;

	while (i < json_length(m->awaited) && !member_is(json_item(m->awaited, i), key, text))
		i++;
	return i;
}

/* Gemini's calls may have no id, and then a client makes one up. An old result with no call in this run is
 * only history. */
static void record_result(void *ctx, const struct tool_result *result)
{
	const struct results *results = ctx;
	struct models *m = results->models;
	size_t at = find_awaited(m, "id", result->id);
	AUTO_BUF struct buf output = { 0 };
	struct json_object *fields, *call;

	if (at == json_length(m->awaited) && results->latest)
		at = find_awaited(m, "name", result->name);
	call = json_item(m->awaited, at);
	if (!call && !results->latest)
		return;
	fields = event_new("result", 0);
	content_text(result->output, &output);
	set_capped(m->vault, fields, "id", call ? json_get_text(call, "id") : result->id, NAME_MAX_LEN);
	set_capped(m->vault, fields, "output", buf_str(&output), FIELD_TEXT_MAX);
	json_set_bool(fields, "error", result->error);
	record(m, EVENT_TOOL, fields, NULL);
	if (call)
		json_object_array_del_idx(m->awaited, at, 1);
}

void talk_record_request(struct talk *t, const char *model, struct news *news)
{
	struct models *m = t->models;
	struct json_object *fields = event_new("request", t->turn.number);
	struct json_object *items = json_get(news->input, t->api->history);
	AUTO_BUF struct buf data = { 0 };

	json_set_text(fields, "api", t->api->name);
	set_capped(m->vault, fields, "host", t->host, NAME_MAX_LEN);
	set_capped(m->vault, fields, "path", t->path, FIELD_TEXT_MAX);
	set_capped(m->vault, fields, "model", model, NAME_MAX_LEN);
	set_capped(m->vault, fields, "prompt", news->prompt, FIELD_TEXT_MAX);
	scrub_strings(m->vault, news->input);
	for (size_t i = 0; i < json_length(items); i++)
		t->api->results(json_item(items, i), record_result,
				&(struct results){ m, i >= news->answered });
	buf_puts(&data, json_text(news->input));
	scrub_bytes(m->vault, &data);
	record(m, EVENT_MODEL, fields, &data);
}

static void record_text(struct talk *t, bool last)
{
	struct turn *turn = &t->turn;
	const struct buf *text = &turn->reply.text;
	AUTO_BUF struct buf clean = { 0 };

	mask_feed(turn->mask, buf_str(text) + turn->text_recorded, text->len - turn->text_recorded, &clean);
	if (last)
		mask_end(turn->mask, &clean);
	turn->text_recorded = text->len;
	turn->text_due = clock_ms() + TEXT_EVERY_MS;
	for (size_t at = 0, len; at < clean.len; at += len) {
		struct json_object *fields = event_new("text", turn->number);

		len = text_fitting(clean.data + at, clean.len - at, FIELD_TEXT_MAX);
		json_set(fields, "text", json_object_new_string_len(clean.data + at, (int)len));
		record(t->models, EVENT_MODEL, fields, NULL);
	}
}

static char *summary_of(struct json_object *input, const char *text)
{
	static const char *const keys[] = {
		"command", "cmd",      "file_path", "absolute_path", "pattern",
		"path",    "dir_path", "url",       "query",         "description"
	};
	struct json_object *value = NULL;
	struct buf line = { 0 };

	for (size_t i = 0; !value && i < COUNT(keys); i++)
		value = json_get(input, keys[i]);
	for (size_t i = 0; i < json_length(value); i++)
		if (string_of(json_item(value, i)))
			buf_printf(&line, "%s%s", i ? " " : "", string_of(json_item(value, i)));
	if (!line.len)
		buf_puts(&line, string_of(value) ? string_of(value) : text);
	buf_trim(&line);
	for (size_t i = 0; i < line.len; i++)
		if (strchr("\r\n\t", line.data[i]))
			line.data[i] = ' ';
	return buf_take(&line);
}

static void await_result(struct models *m, struct json_object *fields)
{
	struct json_object *call = json_object_new_object();

	json_set_text(call, "id", json_get_text(fields, "id"));
	json_set_text(call, "name", json_get_text(fields, "name"));
	if (json_length(m->awaited) == AWAITED_MAX)
		json_object_array_del_idx(m->awaited, 0, 1);
	json_object_array_add(m->awaited, call);
}

static void record_call(struct talk *t, size_t number)
{
	struct models *m = t->models;
	struct tool_call *call = &t->turn.reply.calls[number];
	struct json_object *fields = event_new("call", t->turn.number);
	AUTO_FREE char *made_id = xformat("turn-%u-call-%zu", t->turn.number, number + 1), *summary = NULL;
	AUTO_JSON struct json_object *input = NULL;
	const char *text;

	t->turn.holds_secret |= scrub_bytes(m->vault, &call->input);
	input = call->input.len ? model_parse(call->input.data, call->input.len) : json_object_new_object();
	t->turn.holds_secret |= scrub_strings(m->vault, input);
	text = input ? json_text(input) : buf_str(&call->input);
	summary = summary_of(input, text);
	set_capped(m->vault, fields, "id", call->id ? call->id : made_id, NAME_MAX_LEN);
	set_capped(m->vault, fields, "name", call->name ? call->name : "", NAME_MAX_LEN);
	if (input && strlen(text) <= FIELD_TEXT_MAX)
		json_set(fields, "input", TAKE(input));
	else
		set_capped(m->vault, fields, "input", text, FIELD_TEXT_MAX);
	set_capped(m->vault, fields, "summary", summary, SUMMARY_MAX);
	await_result(m, fields);
	record(m, EVENT_TOOL, fields, NULL);
}

void talk_record_progress(struct talk *t)
{
	struct turn *turn = &t->turn;
	const struct model_reply *r = &turn->reply;

	if (!turn->first_token && (r->text.len || r->thoughts.len || r->call_count))
		turn->first_token = clock_read(CLOCK_MONOTONIC);
	if (turn->text_recorded < r->text.len &&
	    (turn->calls_recorded < r->calls_whole || clock_ms() >= turn->text_due))
		record_text(t, false);
	while (turn->calls_recorded < r->calls_whole)
		record_call(t, turn->calls_recorded++);
}

/* A stream may spell a secret out over several events, where it cannot be blanked. */
static bool spells_secret(struct vault *vault, struct turn *turn)
{
	struct model_reply *r = &turn->reply;

	for (size_t i = r->calls_whole; i < r->call_count; i++)
		turn->holds_secret |= scrub_bytes(vault, &r->calls[i].input);
	return turn->holds_secret || scrub_bytes(vault, &r->text) || scrub_bytes(vault, &r->thoughts);
}

void talk_record_reply(struct talk *t, int status, bool whole)
{
	struct models *m = t->models;
	struct turn *turn = &t->turn;
	struct model_reply *r = &turn->reply;
	struct json_object *fields = event_new("reply", turn->number);
	const char *stop = r->error || status >= 400 ? "error" : whole ? "end" : "cut";
	AUTO_BUF struct buf data = { 0 };

	if (whole)
		r->calls_whole = r->call_count;
	talk_record_progress(t);
	record_text(t, true);
	json_set_int(fields, "status", status);
	set_capped(m->vault, fields, "stop", r->stop ? r->stop : stop, NAME_MAX_LEN);
	set_capped(m->vault, fields, "error", r->error, SUMMARY_MAX);
	json_set_int(fields, "input_tokens", (int64_t)r->input_tokens);
	json_set_int(fields, "output_tokens", (int64_t)r->output_tokens);
	json_set_int(fields, "cached_tokens", (int64_t)r->cached_tokens);
	if (turn->estimated)
		json_set_bool(fields, "estimated", true);
	json_set(fields, "first_token",
		 turn->first_token ? json_seconds(turn->first_token - turn->started) : NULL);
	json_set(fields, "duration", json_seconds(clock_read(CLOCK_MONOTONIC) - turn->started));
	if (spells_secret(m->vault, turn)) {
		json_set_text(fields, "omitted", "the reply holds a secret");
	} else {
		scrub_bytes(m->vault, &turn->body);
		buf_printf(&data, "{\"status\":%d}\n", status);
		buf_add(&data, buf_str(&turn->body), turn->body.len);
	}
	record(m, EVENT_MODEL, fields, &data);
}

bool body_is_json(const struct buf *body)
{
	for (size_t i = 0; i < min_size(body->len, NAME_MAX_LEN); i++)
		if (!strchr(" \t\r\n", body->data[i]))
			return body->data[i] == '{' || body->data[i] == '[';
	return false;
}

bool recorded_reply_read(struct buf *data, struct ruling *out)
{
	size_t len = strcspn(buf_str(data), "\n");
	AUTO_JSON struct json_object *head = model_parse(buf_str(data), len);
	int64_t status = json_get_int(head, "status");

	if (!json_get(head, "status") || len == data->len)
		return false;
	buf_skip(data, len + 1);
	out->status = status >= 200 && status < 600 ? (int)status : 502;
	out->type = body_is_json(data)  ? "application/json"
		    : out->status < 300 ? "text/event-stream"
					: "text/plain";
	out->body = *data;
	*data = (struct buf){ 0 };
	return true;
}

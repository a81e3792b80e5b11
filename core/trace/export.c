#include "trace/export.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"

static const char *or_null(const char *text)
{
	return text && *text ? text : NULL;
}

struct json_object *run_json(const struct run *run)
{
	struct json_object *json = json_object_new_object(), *changes = json_object_new_object();

	json_set_text(json, "id", run->id);
	json_set_text(json, "name", run->name);
	json_set_text(json, "repo", run->repo);
	json_set_text(json, "cwd", run->cwd);
	json_set_text(json, "branch", or_null(run->branch));
	json_set_text(json, "head", or_null(run->head));
	json_set_list(json, "command", &run->command);
	json_set_text(json, "tier", run->tier);
	json_set_text(json, "start", run_start_name(run->start));
	json_set_text(json, "state", run_state_name(run->state));
	json_set(json, "started", json_seconds(run->started));
	json_set(json, "ended", run->ended ? json_seconds(run->ended) : NULL);
	json_set(json, "exit_code", run->exit_code < 0 ? NULL : json_object_new_int(run->exit_code));
	json_set_text(json, "reason", run->reason);
	json_set_int(changes, "files", (int64_t)run->files);
	json_set_int(changes, "insertions", (int64_t)run->insertions);
	json_set_int(changes, "deletions", (int64_t)run->deletions);
	json_set_int(changes, "commits", (int64_t)run->commits);
	json_set(json, "changes", changes);
	json_set_int(json, "artifacts", (int64_t)run->artifacts);
	json_set_bool(json, "applied", run->applied);
	return json;
}

static void set_base64(struct json_object *json, const struct buf *data)
{
	static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
	AUTO_BUF struct buf text = { 0 };

	for (size_t at = 0; at < data->len; at += 3) {
		const size_t n = min_size(3, data->len - at);
		uint32_t bits = 0;
		char group[4];

		for (size_t i = 0; i < 3; i++)
			bits = bits << 8 | (i < n ? (uint8_t)data->data[at + i] : 0U);
		for (size_t i = 0; i < 4; i++)
			group[i] = digits[i <= n ? bits >> (18 - 6 * i) & 63 : 64];
		buf_add(&text, group, sizeof(group));
	}
	json_set_text(json, "base64", buf_str(&text));
}

static bool stream_of(const struct event *event, struct json_object *fields, enum output_stream *out)
{
	if (!text_is(event->kind, event_kind_names[EVENT_OUTPUT]))
		return false;
	for (*out = 0; *out < OUTPUT_STREAM_COUNT; (*out)++)
		if (text_is(json_get_text(fields, "stream"), output_stream_names[*out]))
			return true;
	return false;
}

bool event_stream(const struct event *event, enum output_stream *out)
{
	AUTO_JSON struct json_object *fields = event_is(event, EVENT_OUTPUT) ? event_fields(event) : NULL;

	return stream_of(event, fields, out);
}

/* Fields may come from the guest, so they never stand in for what the host has written around them. */
static void add_fields(struct json_object *json, struct json_object *fields)
{
	static const char *const reserved[] = { "run", "seq", "parent", "time", "kind", "source", "base64" };

	for (size_t i = 0; i < COUNT(reserved); i++)
		json_object_object_del(fields, reserved[i]);
	json_object_object_foreach (fields, key, value)
		json_set(json, key, json_object_get(value));
}

bool event_has_report(const struct event *event)
{
	return text_is(event->kind, event_kind_names[EVENT_DB]);
}

struct json_object *event_json(const char *run_id, const struct event *event,
			       struct output_reader readers[OUTPUT_STREAM_COUNT])
{
	AUTO_JSON struct json_object *fields = json_read_own(event->fields, strlen(event->fields));
	struct json_object *json = json_object_new_object();
	AUTO_BUF struct buf text = { 0 };
	enum output_stream stream;

	json_set_text(json, "run", run_id);
	json_set_int(json, "seq", event->seq);
	if (event->parent)
		json_set_int(json, "parent", event->parent);
	json_set(json, "time", json_seconds(event->time));
	json_set_text(json, "kind", event->kind);
	json_set_text(json, "source", event->source);
	if (fields)
		add_fields(json, fields);
	if (stream_of(event, fields, &stream)) {
		output_utf8(&readers[stream], buf_str(&event->data), event->data.len, &text);
		json_set(json, "text", json_object_new_string_len(buf_str(&text), (int)text.len));
	}
	if (event_has_report(event))
		return json;
	if (text.len != event->data.len || memcmp(buf_str(&text), buf_str(&event->data), text.len) != 0)
		set_base64(json, &event->data);
	return json;
}

/* describe.c: events in words. A kind needs an entry here only to read better than name=value. */
#include <inttypes.h>

#include "base/text.h"
#include "trace/export.h"

#define BLANKS " \t\r\n"
enum { EXCERPT_MAX = 240 };

static void describe_fields(struct buf *out, struct json_object *fields)
{
	json_object_object_foreach (fields, key, value) {
		const char *text = json_get_text(fields, key);
		const bool bare = text && *text && !strpbrk(text, " \"=") &&
				  strlen(text) == (size_t)json_object_get_string_len(value);

		if (value)
			buf_printf(out, "%s%s=%s", out->len ? " " : "", key, bare ? text : json_text(value));
	}
}

static void describe_loss(struct buf *out, struct json_object *fields)
{
	const int64_t events = json_get_int(fields, "events"), bytes = json_get_int(fields, "bytes");

	buf_puts(out, "left out of the trace: ");
	if (bytes)
		buf_printf(out, "%" PRId64 " byte%s of output%s", bytes, PLURAL(bytes),
			   events ? " and " : "");
	if (events)
		buf_printf(out, "%" PRId64 " event%s", events, PLURAL(events));
}

static void describe_start(struct buf *out, struct json_object *fields)
{
	AUTO_STRV struct strv words = { 0 };
	AUTO_FREE char *command = NULL;

	json_get_list(fields, "command", &words);
	command = text_command(strv_items(&words));
	buf_printf(out, "start%s%s", words.n ? ": " : "", command);
}

static void describe_end(struct buf *out, struct json_object *fields)
{
	const char *reason = json_get_text(fields, "reason"), *text = json_get_text(fields, "text");

	buf_puts(out, "end");
	if (json_get(fields, "exit_code") && json_get_int(fields, "exit_code") >= 0)
		buf_printf(out, ": exit %" PRId64, json_get_int(fields, "exit_code"));
	if ((text && *text) || reason)
		buf_printf(out, " (%s)", text && *text ? text : reason);
}

static void describe_run(struct buf *out, struct json_object *fields)
{
	const char *event = json_get_text(fields, "event"), *text = json_get_text(fields, "text");

	if (text_is(event, "note") && text) {
		buf_puts(out, text);
	} else if (text_is(event, "start")) {
		describe_start(out, fields);
	} else if (text_is(event, "end")) {
		describe_end(out, fields);
	} else if (text_is(event, "dropped")) {
		describe_loss(out, fields);
	} else if (text_is(event, "limit")) {
		buf_printf(out, "output has passed %s; the rest is not recorded",
			   text_size((uint64_t)json_get_int(fields, "bytes")).s);
	} else {
		if (event) {
			buf_puts(out, event);
			json_object_object_del(fields, "event");
		}
		describe_fields(out, fields);
	}
}

static void describe_net(struct buf *out, struct json_object *fields)
{
	static const char *const remarks[] = { "rule", "secret" };
	const char *method = json_get_text(fields, "method"), *path = json_get_text(fields, "path");
	const char *host = json_get_text(fields, "host"), *reason = json_get_text(fields, "reason");
	const bool allowed = text_is(json_get_text(fields, "verdict"), "allow");
	const bool inbound = text_is(json_get_text(fields, "direction"), "in");

	if (!host) {
		describe_fields(out, fields);
		return;
	}
	buf_printf(out, "%s %s%s%s%s%s%" PRId64 "%s", allowed ? "allow" : "DENY ", inbound ? "from " : "",
		   method ? method : "", method ? " " : "", host, inbound ? " to port " : ":",
		   json_get_int(fields, "port"), path ? path : "");
	if (json_get_int(fields, "status"))
		buf_printf(out, "  %" PRId64, json_get_int(fields, "status"));
	if (allowed && !inbound)
		buf_printf(
			out, "  %s out, %s in, %s", text_size((uint64_t)json_get_int(fields, "sent")).s,
			text_size((uint64_t)json_get_int(fields, "received")).s,
			text_duration((int64_t)(json_object_get_double(json_get(fields, "duration")) * 1000))
				.s);
	for (size_t i = 0; i < COUNT(remarks); i++)
		if (json_get_text(fields, remarks[i]))
			buf_printf(out, "  [%s %s]", remarks[i], json_get_text(fields, remarks[i]));
	if (reason)
		buf_printf(out, "  %s", reason);
}

static void describe_db(struct buf *out, struct json_object *fields)
{
	AUTO_STRV struct strv lines = { 0 };
	AUTO_FREE char *text = NULL;

	if (!json_get(fields, "summary")) {
		describe_fields(out, fields);
		return;
	}
	json_get_list(fields, "summary", &lines);
	text = strv_join(&lines, "; ");
	buf_puts(out, lines.n ? text : "no changes any more");
}

struct short_text event_duration(struct json_object *fields)
{
	const double seconds = json_object_get_double(json_get(fields, "duration"));

	return text_duration(seconds > 0 && seconds < 1e9 ? (int64_t)(seconds * 1000) : 0);
}

void text_excerpt(struct buf *out, const char *text)
{
	size_t kept = 0;

	for (text += strspn(text, BLANKS); *text; kept++) {
		const size_t blanks = strspn(text, BLANKS);

		if (kept >= EXCERPT_MAX && (kept > EXCERPT_MAX + 3 || (*text & 0xc0) != 0x80)) {
			buf_puts(out, "...");
			return;
		}
		if (text[blanks])
			buf_add(out, blanks ? " " : text, 1);
		text += blanks ? blanks : 1;
	}
}

static void describe_reply(struct buf *out, struct json_object *fields)
{
	const int64_t status = json_get_int(fields, "status"), cached = json_get_int(fields, "cached_tokens");

	buf_puts(out, "reply");
	if (status >= 300)
		buf_printf(out, " failed with status %" PRId64, status);
	if (*json_get_str(fields, "stop"))
		buf_printf(out, " (%s)", json_get_str(fields, "stop"));
	buf_printf(out, ": %" PRId64 " tokens in", json_get_int(fields, "input_tokens"));
	if (cached)
		buf_printf(out, " (%" PRId64 " cached)", cached);
	buf_printf(out, ", %" PRId64 " out, %s", json_get_int(fields, "output_tokens"),
		   event_duration(fields).s);
}

static void describe_model(struct buf *out, struct json_object *fields)
{
	const char *event = json_get_str(fields, "event"), *model = json_get_str(fields, "model");

	if (text_is(event, "request")) {
		buf_printf(out, "turn %" PRId64 "%s%s%s", json_get_int(fields, "turn"), *model ? ", " : "",
			   model, *json_get_str(fields, "prompt") ? ": " : "");
		text_excerpt(out, json_get_str(fields, "prompt"));
	} else if (text_is(event, "reply")) {
		describe_reply(out, fields);
	} else if (text_is(event, "text")) {
		text_excerpt(out, json_get_str(fields, "text"));
	} else {
		describe_fields(out, fields);
	}
}

static void describe_tool(struct buf *out, struct json_object *fields)
{
	const char *event = json_get_str(fields, "event");
	const bool is_call = text_is(event, "call");
	const char *text =
		json_object_get_string(json_get(fields, !is_call                           ? "output"
							: *json_get_str(fields, "summary") ? "summary"
											   : "input"));

	if (!is_call && !text_is(event, "result")) {
		describe_fields(out, fields);
		return;
	}
	buf_puts(out, is_call                          ? json_get_str(fields, "name")
		      : json_get_bool(fields, "error") ? "failed"
						       : "result");
	if (text && *text) {
		buf_puts(out, ": ");
		text_excerpt(out, text);
	}
}

static void describe_process(struct buf *out, struct json_object *fields)
{
	AUTO_STRV struct strv argv = { 0 };
	AUTO_FREE char *command = NULL;

	if (text_is(json_get_str(fields, "event"), "exec")) {
		json_get_list(fields, "argv", &argv);
		command = text_command(strv_items(&argv));
		text_excerpt(out, command);
		buf_printf(out, "  [pid %" PRId64 "%s]", json_get_int(fields, "pid"),
			   json_get_bool(fields, "container") ? ", in a container" : "");
	} else if (text_is(json_get_str(fields, "event"), "exit")) {
		buf_printf(out, "exit %" PRId64 " after %s", json_get_int(fields, "status"),
			   event_duration(fields).s);
	} else {
		describe_fields(out, fields);
	}
}

static void describe_file(struct buf *out, struct json_object *fields)
{
	const char *event = json_get_str(fields, "event"), *to = json_get_str(fields, "to");

	if (*event)
		buf_printf(out, "%s %s%s%s", event, json_get_str(fields, "path"), *to ? " to " : "", to);
	else
		describe_fields(out, fields);
}

static void describe_checkpoint(struct buf *out, struct json_object *fields)
{
	if (!text_is(json_get_str(fields, "event"), "turn"))
		describe_fields(out, fields);
	else if (*json_get_str(fields, "error"))
		buf_printf(out, "files not saved: %s", json_get_str(fields, "error"));
	else
		buf_printf(out, "files saved %s turn %" PRId64,
			   json_get_bool(fields, "late") ? "late in" : "before",
			   json_get_int(fields, "turn"));
}

static const struct {
	enum event_kind kind;
	void (*describe)(struct buf *out, struct json_object *fields); /* its text is cleaned afterwards */
} describers[] = {
	{ EVENT_RUN, describe_run },   { EVENT_NET, describe_net },
	{ EVENT_DB, describe_db },     { EVENT_MODEL, describe_model },
	{ EVENT_TOOL, describe_tool }, { EVENT_PROCESS, describe_process },
	{ EVENT_FILE, describe_file }, { EVENT_CHECKPOINT, describe_checkpoint },
};

void event_describe(struct buf *out, const struct event *event)
{
	AUTO_JSON struct json_object *fields = json_read_own(event->fields, strlen(event->fields));
	void (*describe)(struct buf *, struct json_object *) = describe_fields;
	AUTO_BUF struct buf text = { 0 };

	for (size_t i = 0; i < COUNT(describers); i++)
		if (text_is(event->kind, event_kind_names[describers[i].kind]))
			describe = describers[i].describe;
	if (fields)
		describe(&text, fields);
	else
		buf_puts(&text, event->fields);
	if (event->data.len && !event_has_report(event) && !event_is(event, EVENT_MODEL))
		buf_printf(&text, "%s(%s of data)", text.len ? " " : "", text_size(event->data.len).s);
	text_clean(out, buf_str(&text), text.len, TEXT_ONE_LINE);
}

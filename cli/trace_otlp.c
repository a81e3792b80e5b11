/* trace_otlp.c: a run as one OTLP/JSON request, in OpenTelemetry's conventions for generative AI. A span is
 * printed when it ends, so only those that are open are held. */
#include <inttypes.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/trace_format.h"

enum { KIND_INTERNAL = 1, KIND_CLIENT = 3, STATUS_ERROR = 2 };

struct span {
	int64_t seq; /* 0 for the run's own */
	struct json_object *json; /* NULL once it is printed */
	struct buf said; /* by the model */
	int64_t pid; /* of a process */
};

struct export
{
	struct span root, *spans; /* in the order of their seqs */
	size_t count, cap;
	int64_t latest; /* of all times */
	bool printed_one, has_turns;
	char trace_id[33];
};

static void print_words(const char *words)
{
	AUTO_BUF struct buf text = { 0 };

	buf_puts(&text, words);
	print_buf(&text);
}

static struct json_object *object_of(const char *key, struct json_object *value)
{
	struct json_object *json = json_object_new_object();

	json_set(json, key, value);
	return json;
}

/* OTLP writes 64-bit numbers as text. */
static struct json_object *decimal(int64_t number)
{
	AUTO_FREE char *text = xformat("%" PRId64, number);

	return json_object_new_string(text);
}

static struct json_object *scalar(struct json_object *value)
{
	if (json_object_is_type(value, json_type_int))
		return object_of("intValue", decimal(json_object_get_int64(value)));
	return object_of("stringValue", json_object_new_string(value ? json_object_get_string(value) : ""));
}

static void add_attribute(struct span *s, const char *key, struct json_object *value)
{
	struct json_object *pair = object_of("key", json_object_new_string(key));

	json_set(pair, "value", value);
	json_object_array_add(json_get(s->json, "attributes"), pair);
}

static void add_text(struct span *s, const char *key, const char *text)
{
	if (text)
		add_attribute(s, key, object_of("stringValue", json_object_new_string(text)));
}

static void add_member(struct span *s, const char *key, struct json_object *fields, const char *member)
{
	if (json_get(fields, member))
		add_attribute(s, key, scalar(json_get(fields, member)));
}

/* Of a list's items, or of one value. */
static void add_array(struct span *s, const char *key, struct json_object *value)
{
	const bool is_list = json_object_is_type(value, json_type_array);
	struct json_object *values;

	if (!value)
		return;
	values = is_list ? json_object_new_array() : json_list_of(scalar(value));
	for (size_t i = 0; is_list && i < json_object_array_length(value); i++)
		json_object_array_add(values, scalar(json_object_array_get_idx(value, i)));
	add_attribute(s, key, object_of("arrayValue", object_of("values", values)));
}

static void add_message(struct span *s, const char *key, const char *role, const char *text, const char *stop)
{
	struct json_object *part = object_of("type", json_object_new_string("text"));
	struct json_object *message = object_of("role", json_object_new_string(role));
	AUTO_JSON struct json_object *messages = json_list_of(message);

	json_set_text(part, "content", text);
	json_set(message, "parts", json_list_of(part));
	if (stop)
		json_set_text(message, "finish_reason", stop);
	if (text && *text)
		add_text(s, key, json_text(messages));
}

static void set_failed(struct span *s, const char *type)
{
	add_text(s, "error.type", type);
	json_set(s->json, "status", object_of("code", json_object_new_int(STATUS_ERROR)));
}

static void set_name(struct span *s, int kind, const char *operation, const char *target)
{
	AUTO_FREE char *name = xformat("%s%s%s", operation ? operation : "", operation && target ? " " : "",
				       target ? target : "");

	json_set_text(s->json, "name", name);
	json_set_int(s->json, "kind", kind);
}

/* No id may be zero. */
static void set_id(struct span *s, const char *key, int64_t seq)
{
	char id[17];

	snprintf(id, sizeof(id), "%016" PRIx64, (uint64_t)seq + 1);
	json_set_text(s->json, key, id);
}

static void span_start(const struct export *x, struct span *s, int64_t seq, int64_t time)
{
	*s = (struct span){ .seq = seq, .json = json_object_new_object() };
	json_set_text(s->json, "traceId", x->trace_id);
	set_id(s, "spanId", seq);
	json_set(s->json, "startTimeUnixNano", decimal(time));
	json_set(s->json, "attributes", json_object_new_array());
}

static void span_end(struct export *x, struct span *s, int64_t time)
{
	const int64_t start = json_object_get_int64(json_get(s->json, "startTimeUnixNano"));

	json_set(s->json, "endTimeUnixNano", decimal(time > start ? time : start));
	if (x->printed_one)
		print_words(",");
	x->printed_one = true;
	print_json_part(s->json);
	json_object_put(TAKE(s->json));
	buf_free(&s->said);
}

static int compare_seq(const void *seq, const void *span)
{
	const int64_t a = *(const int64_t *)seq, b = ((const struct span *)span)->seq;

	return (a > b) - (a < b);
}

static struct span *find_span(const struct export *x, int64_t seq)
{
	return x->spans ? bsearch(&seq, x->spans, x->count, sizeof(*x->spans), compare_seq) : NULL;
}

/* The parent of an event, if that has not ended. */
static struct span *open_parent(const struct export *x, const struct event *event)
{
	struct span *s = find_span(x, event->parent);

	return s && s->json ? s : NULL;
}

static struct span *new_span(struct export *x, const struct event *event, int64_t time)
{
	const int64_t parent = find_span(x, event->parent) ? event->parent : 0;
	struct span *s;

	if (!x->spans || x->count == x->cap) {
		x->cap = x->cap ? x->cap * 2 : 64;
		x->spans = xresize(x->spans, x->cap, sizeof(*x->spans));
	}
	s = &x->spans[x->count++];
	span_start(x, s, event->seq, time);
	set_id(s, "parentSpanId", parent);
	add_text(s, "wks.source", event->source);
	return s;
}

static const char *provider_of(const char *api)
{
	return text_is(api, "anthropic") ? api : text_is(api, "gemini") ? "gcp.gemini" : "openai";
}

static void on_request(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct export *x = p->state;
	struct span *s = new_span(x, event, event->time);
	const char *provider = provider_of(json_get_text(fields, "api"));
	const char *operation = text_is(provider, "gcp.gemini") ? "generate_content" : "chat";

	if (!x->has_turns)
		add_text(&x->root, "gen_ai.provider.name", provider);
	x->has_turns = true;
	set_name(s, KIND_CLIENT, operation, json_get_text(fields, "model"));
	add_text(s, "gen_ai.operation.name", operation);
	add_text(s, "gen_ai.provider.name", provider);
	add_text(s, "gen_ai.conversation.id", p->run->id);
	add_member(s, "gen_ai.request.model", fields, "model");
	add_member(s, "server.address", fields, "host");
	add_member(s, "wks.turn", fields, "turn");
	if (p->content)
		add_message(s, "gen_ai.input.messages", "user", json_get_text(fields, "prompt"), NULL);
}

static void on_text(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = open_parent(p->state, event);

	if (s && p->content && json_get_text(fields, "text"))
		buf_puts(&s->said, json_get_text(fields, "text"));
}

static void on_reply(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = open_parent(p->state, event);

	if (!s)
		return;
	add_member(s, "gen_ai.usage.input_tokens", fields, "input_tokens");
	add_member(s, "gen_ai.usage.output_tokens", fields, "output_tokens");
	add_member(s, "gen_ai.usage.cache_read.input_tokens", fields, "cached_tokens");
	add_array(s, "gen_ai.response.finish_reasons", json_get(fields, "stop"));
	add_message(s, "gen_ai.output.messages", "assistant", s->said.data, json_get_text(fields, "stop"));
	if (json_get_int(fields, "status") >= 400)
		set_failed(s, json_object_get_string(json_get(fields, "status")));
	span_end(p->state, s, event->time);
}

static void on_call(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = new_span(p->state, event, event->time);

	set_name(s, KIND_INTERNAL, "execute_tool", json_get_text(fields, "name"));
	add_text(s, "gen_ai.operation.name", "execute_tool");
	add_member(s, "gen_ai.tool.name", fields, "name");
	add_member(s, "gen_ai.tool.call.id", fields, "id");
	if (p->content)
		add_member(s, "gen_ai.tool.call.arguments", fields, "input");
}

static void on_result(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = open_parent(p->state, event);

	if (!s)
		return;
	if (p->content)
		add_member(s, "gen_ai.tool.call.result", fields, "output");
	if (json_get_bool(fields, "error"))
		set_failed(s, "tool_error");
	span_end(p->state, s, event->time);
}

static bool is_process(const struct span *s, struct json_object *fields)
{
	return s && s->pid && s->pid == json_get_int(fields, "pid");
}

static void on_exec(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = open_parent(p->state, event);
	AUTO_STRV struct strv argv = { 0 };

	/* A program that this one replaces has no exit of its own. */
	if (is_process(s, fields))
		span_end(p->state, s, event->time);
	s = new_span(p->state, event, event->time);
	s->pid = json_get_int(fields, "pid");
	json_get_list(fields, "argv", &argv);
	set_name(s, KIND_INTERNAL, "exec", argv.n ? path_base(argv.v[0]) : NULL);
	add_member(s, "process.pid", fields, "pid");
	add_member(s, "process.parent_pid", fields, "ppid");
	add_array(s, "process.command_args", json_get(fields, "argv"));
}

static void on_exit_event(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = open_parent(p->state, event);

	if (!is_process(s, fields))
		return;
	add_member(s, "process.exit.code", fields, "status");
	if (json_get_int(fields, "status"))
		set_failed(s, "_OTHER");
	span_end(p->state, s, event->time);
}

static void on_file(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = new_span(p->state, event, event->time);

	set_name(s, KIND_INTERNAL, "file", json_get_text(fields, "event"));
	add_member(s, "file.path", fields, "path");
	add_member(s, "wks.file.new_path", fields, "to");
	span_end(p->state, s, event->time);
}

static void on_net(struct printer *p, const struct event *event, struct json_object *fields)
{
	const double seconds = json_object_get_double(json_get(fields, "duration"));
	const char *method = json_get_text(fields, "method");
	struct span *s = new_span(
		p->state, event, event->time - (seconds > 0 && seconds < 1e8 ? (int64_t)(seconds * 1e9) : 0));

	set_name(s, KIND_CLIENT, method ? method : "connect", json_get_text(fields, "host"));
	add_member(s, "http.request.method", fields, "method");
	add_member(s, "server.address", fields, "host");
	add_member(s, "server.port", fields, "port");
	add_member(s, "url.path", fields, "path");
	add_member(s, "http.response.status_code", fields, "status");
	add_member(s, "wks.direction", fields, "direction");
	if (text_is(json_get_text(fields, "verdict"), "deny"))
		set_failed(s, "denied");
	span_end(p->state, s, event->time);
}

static void on_remark(struct printer *p, const struct event *event, struct json_object *fields)
{
	struct span *s = new_span(p->state, event, event->time);
	AUTO_BUF struct buf text = { 0 };

	event_describe(&text, event);
	set_name(s, KIND_INTERNAL, event->kind, json_get_text(fields, "event"));
	add_text(s, "wks.summary", buf_str(&text));
	span_end(p->state, s, event->time);
}

static int print_event(struct printer *p, const struct event *event)
{
	static const struct {
		enum event_kind kind;
		const char *event; /* NULL: any */
		void (*handle)(struct printer *p, const struct event *event, struct json_object *fields);
	} handlers[] = {
		{ EVENT_MODEL, "request", on_request },
		{ EVENT_MODEL, "text", on_text },
		{ EVENT_MODEL, "reply", on_reply },
		{ EVENT_TOOL, "call", on_call },
		{ EVENT_TOOL, "result", on_result },
		{ EVENT_PROCESS, "exec", on_exec },
		{ EVENT_PROCESS, "exit", on_exit_event },
		{ EVENT_FILE, NULL, on_file },
		{ EVENT_NET, NULL, on_net },
		{ EVENT_DB, NULL, on_remark },
		{ EVENT_RUN, "dropped", on_remark },
	};
	AUTO_JSON struct json_object *fields = event_fields(event);
	struct export *x = p->state;

	if (event->time > x->latest)
		x->latest = event->time;
	for (size_t i = 0; i < COUNT(handlers); i++)
		if (event_is(event, handlers[i].kind) &&
		    (!handlers[i].event || text_is(handlers[i].event, json_get_text(fields, "event"))))
			handlers[i].handle(p, event, fields);
	return 0;
}

static int begin(struct printer *p)
{
	struct export *x = xalloc(sizeof(*x));

	snprintf(x->trace_id, sizeof(x->trace_id), "%024" PRIx64 "%s", (uint64_t)p->run->started, p->run->id);
	span_start(x, &x->root, 0, p->run->started);
	p->state = x;
	print_words("{\"resourceSpans\":[{\"resource\":{\"attributes\":[{\"key\":\"service.name\",\"value\":"
		    "{\"stringValue\":\"wks\"}}]},\"scopeSpans\":[{\"scope\":{\"name\":\"wks\",\"version\":"
		    "\"" WKS_VERSION "\"},\"spans\":[");
	return 0;
}

static void end(struct printer *p)
{
	const char *program = p->run->command.n ? path_base(p->run->command.v[0]) : NULL;
	struct export *x = p->state;

	for (size_t i = 0; i < x->count; i++)
		if (x->spans[i].json)
			span_end(x, &x->spans[i], x->latest);
	set_name(&x->root, KIND_INTERNAL, x->has_turns ? "invoke_agent" : "run", program);
	add_text(&x->root, "wks.run", p->run->id);
	if (x->has_turns) {
		add_text(&x->root, "gen_ai.operation.name", "invoke_agent");
		add_text(&x->root, "gen_ai.agent.name", program);
	}
	if (p->run->exit_code > 0)
		set_failed(&x->root, p->run->reason ? p->run->reason : "_OTHER");
	span_end(x, &x->root, p->run->ended > x->latest ? p->run->ended : x->latest);
	print_words("]}]}]}\n");
	free(x->spans);
	free(x);
}

const struct format format_otlp = { "otlp", false, begin, print_event, end };

#include "agent/model_api.h"

#include "base/text.h"

static void add_text(struct buf *to, struct json_object *object, const char *key)
{
	const char *text = json_get_text(object, key);

	if (text)
		buf_puts(to, text);
}

static void keep(char **slot, const char *text)
{
	if (!text || !*text)
		return;
	free(*slot);
	*slot = xstrdup(text);
}

/* NULL past the limit. */
static struct tool_call *call_add(struct model_reply *r, int64_t index, const char *id, const char *name)
{
	struct tool_call *call;

	if (r->call_count == CALLS_MAX)
		return NULL;
	r->calls = xresize(r->calls, r->call_count + 1, sizeof(*r->calls));
	call = &r->calls[r->call_count++];
	*call = (struct tool_call){ .index = index };
	keep(&call->id, id);
	keep(&call->name, name);
	return call;
}

static struct tool_call *call_open_at(struct model_reply *r, int64_t index)
{
	for (size_t i = r->call_count; i > r->calls_whole; i--)
		if (r->calls[i - 1].index == index)
			return &r->calls[i - 1];
	return NULL;
}

static void call_add_whole(struct model_reply *r, const char *id, const char *name, struct json_object *input)
{
	struct tool_call *call = call_add(r, -1, id, name);

	if (call && input)
		buf_puts(&call->input, string_of(input) ? string_of(input) : json_text(input));
	r->calls_whole = r->call_count;
}

/* Anthropic Messages */

static void anthropic_results(struct json_object *item, result_fn *fn, void *ctx)
{
	struct json_object *content = json_get(item, "content");

	for (size_t i = 0; i < json_length(content); i++) {
		struct json_object *block = json_item(content, i);

		if (member_is(block, "type", "tool_result"))
			fn(ctx, &(struct tool_result){ .id = json_get_text(block, "tool_use_id"),
						       .output = json_get(block, "content"),
						       .error = json_get_bool(block, "is_error") });
	}
}

/* Each count is a total so far, and a later event may leave some out. */
static void anthropic_usage(struct model_reply *r, struct json_object *usage)
{
	uint64_t fresh =
		member_count(usage, "input_tokens") + member_count(usage, "cache_creation_input_tokens");

	fresh = max_size(fresh, r->input_tokens - r->cached_tokens);
	r->cached_tokens = max_size(r->cached_tokens, member_count(usage, "cache_read_input_tokens"));
	r->input_tokens = fresh + r->cached_tokens;
	r->output_tokens = max_size(r->output_tokens, member_count(usage, "output_tokens"));
}

static void anthropic_message(struct model_reply *r, struct json_object *message)
{
	struct json_object *content = json_get(message, "content");

	for (size_t i = 0; i < json_length(content); i++) {
		struct json_object *block = json_item(content, i);

		add_text(&r->text, block, "text");
		if (member_is(block, "type", "tool_use"))
			call_add_whole(r, json_get_text(block, "id"), json_get_text(block, "name"),
				       json_get(block, "input"));
	}
	keep(&r->stop, json_get_text(message, "stop_reason"));
	anthropic_usage(r, json_get(message, "usage"));
}

static void anthropic_read(struct model_reply *r, struct json_object *json)
{
	struct json_object *block = json_get(json, "content_block"), *delta = json_get(json, "delta");
	int64_t index = json_get_int(json, "index");
	struct tool_call *call = call_open_at(r, index);

	anthropic_message(r, member_is(json, "type", "message_start") ? json_get(json, "message") : json);
	add_text(&r->text, block, "text");
	add_text(&r->text, delta, "text");
	add_text(&r->thoughts, delta, "thinking");
	keep(&r->stop, json_get_text(delta, "stop_reason"));
	if (call)
		add_text(&call->input, delta, "partial_json");
	if (call && member_is(json, "type", "content_block_stop"))
		r->calls_whole = (size_t)(call - r->calls) + 1;
	if (member_is(block, "type", "tool_use"))
		call_add(r, index, json_get_text(block, "id"), json_get_text(block, "name"));
	r->ended |= member_is(json, "type", "message_stop");
}

/* OpenAI Responses */

static bool type_ends(struct json_object *item, const char *suffix)
{
	const char *type = json_get_text(item, "type");

	return type && text_ends(type, suffix);
}

static void responses_results(struct json_object *item, result_fn *fn, void *ctx)
{
	if (type_ends(item, "_call_output"))
		fn(ctx, &(struct tool_result){ .id = json_get_text(item, "call_id"),
					       .output = json_get(item, "output"),
					       .error = member_is(item, "status", "failed") });
}

static void responses_item(struct model_reply *r, struct json_object *item)
{
	static const char *const inputs[] = { "arguments", "input", "action", "operation" };
	struct json_object *content = json_get(item, "content"), *input = NULL;
	const char *name = json_get_text(item, "name");

	if (!r->items)
		r->items = json_object_new_array();
	if (json_length(r->items) < CALLS_MAX)
		json_object_array_add(r->items, json_object_new_string(item_identity(item).hex));
	for (size_t i = 0; !r->streams_text && type_ends(item, "message") && i < json_length(content); i++)
		add_text(&r->text, json_item(content, i), "text");
	for (size_t i = 0; !input && i < COUNT(inputs); i++)
		input = json_get(item, inputs[i]);
	if (type_ends(item, "_call") && json_get_text(item, "call_id"))
		call_add_whole(r, json_get_text(item, "call_id"), name ? name : json_get_text(item, "type"),
			       input);
	r->streams_text = false;
}

static void responses_end(struct model_reply *r, struct json_object *response)
{
	struct json_object *usage = json_get(response, "usage"), *output = json_get(response, "output");

	for (size_t i = 0, count = r->items ? 0 : json_length(output); i < count; i++)
		responses_item(r, json_item(output, i));
	r->input_tokens = member_count(usage, "input_tokens");
	r->output_tokens = member_count(usage, "output_tokens");
	r->cached_tokens = member_count(json_get(usage, "input_tokens_details"), "cached_tokens");
	keep(&r->stop, json_get_text(response, "status"));
	keep(&r->stop, json_get_text(json_get(response, "incomplete_details"), "reason"));
	keep(&r->error, json_get_text(json_get(response, "error"), "message"));
	r->ended = true;
}

static void responses_read(struct model_reply *r, struct json_object *json)
{
	const char *type = json_get_text(json, "type");

	if (!type && json_get(json, "output")) {
		responses_end(r, json);
	} else if (text_is(type, "response.output_text.delta")) {
		add_text(&r->text, json, "delta");
		r->streams_text = true;
	} else if (text_is(type, "response.output_item.done")) {
		responses_item(r, json_get(json, "item"));
	} else if (text_is(type, "response.completed") || text_is(type, "response.incomplete") ||
		   text_is(type, "response.failed")) {
		keep(&r->stop, text_after(type, "response."));
		responses_end(r, json_get(json, "response"));
	} else if (text_is(type, "error")) {
		keep(&r->error, json_get_text(json, "message"));
		r->ended = true;
	} else if (type_ends(json, ".delta")) {
		add_text(&r->thoughts, json, "delta");
	}
}

/* OpenAI Chat Completions */

static void chat_results(struct json_object *item, result_fn *fn, void *ctx)
{
	if (member_is(item, "role", "tool"))
		fn(ctx, &(struct tool_result){ .id = json_get_text(item, "tool_call_id"),
					       .output = json_get(item, "content") });
}

/* Some servers give every call the same index, or none. */
static void chat_call(struct model_reply *r, struct json_object *piece)
{
	struct json_object *custom = json_get(piece, "custom"),
			   *tool = custom ? custom : json_get(piece, "function");
	const char *id = json_get_text(piece, "id");
	int64_t index = json_get_int(piece, "index");
	struct tool_call *call = call_open_at(r, index);

	if (!call || (id && *id && !text_is(id, call->id)))
		call = call_add(r, index, id, NULL);
	if (!call)
		return;
	keep(&call->name, json_get_text(tool, "name"));
	add_text(&call->input, tool, custom ? "input" : "arguments");
}

static void chat_read(struct model_reply *r, struct json_object *json)
{
	struct json_object *choice = json_item(json_get(json, "choices"), 0),
			   *usage = json_get(json, "usage");
	struct json_object *said = json_get(choice, json_get(choice, "delta") ? "delta" : "message");
	struct json_object *calls = json_get(said, "tool_calls");

	if (usage) {
		r->input_tokens = member_count(usage, "prompt_tokens");
		r->output_tokens = member_count(usage, "completion_tokens");
		r->cached_tokens = member_count(json_get(usage, "prompt_tokens_details"), "cached_tokens");
	}
	if (json_get_int(choice, "index"))
		return;
	add_text(&r->text, said, "content");
	add_text(&r->thoughts, said, "reasoning_content");
	for (size_t i = 0; i < json_length(calls); i++)
		chat_call(r, json_item(calls, i));
	keep(&r->stop, json_get_text(choice, "finish_reason"));
	if (r->stop)
		r->calls_whole = r->call_count;
}

/* Gemini */

static void gemini_results(struct json_object *item, result_fn *fn, void *ctx)
{
	struct json_object *parts = json_get(item, "parts");

	for (size_t i = 0; i < json_length(parts); i++) {
		struct json_object *result = json_get(json_item(parts, i), "functionResponse");
		struct json_object *response = json_get(result, "response"),
				   *error = json_get(response, "error");
		struct json_object *output = error ? error : json_get(response, "output");

		if (result)
			fn(ctx,
			   &(struct tool_result){ json_get_text(result, "id"), json_get_text(result, "name"),
						  output ? output : response, error != NULL });
	}
}

static void gemini_read(struct model_reply *r, struct json_object *json)
{
	struct json_object *response = json_get(json, "response") ? json_get(json, "response") : json;
	struct json_object *candidate = json_item(json_get(response, "candidates"), 0);
	struct json_object *parts = json_get(json_get(candidate, "content"), "parts");
	struct json_object *usage = json_get(response, "usageMetadata");

	for (size_t i = 0; i < json_length(parts); i++) {
		struct json_object *part = json_item(parts, i), *call = json_get(part, "functionCall");

		add_text(json_get_bool(part, "thought") ? &r->thoughts : &r->text, part, "text");
		if (call)
			call_add_whole(r, json_get_text(call, "id"), json_get_text(call, "name"),
				       json_get(call, "args"));
	}
	keep(&r->stop, json_get_text(candidate, "finishReason"));
	r->input_tokens = max_size(r->input_tokens, member_count(usage, "promptTokenCount"));
	r->cached_tokens = max_size(r->cached_tokens, member_count(usage, "cachedContentTokenCount"));
	r->output_tokens = max_size(r->output_tokens, member_count(usage, "candidatesTokenCount") +
							      member_count(usage, "thoughtsTokenCount"));
}

static const struct model_api anthropic_api = {
	"anthropic",    ARGV("/messages", ":rawPredict", ":streamRawPredict"), "messages", anthropic_results,
	anthropic_read,
};
const struct model_api responses_api = {
	"responses", ARGV("/responses"), "input", responses_results, responses_read,
};
static const struct model_api chat_api = {
	"chat", ARGV("/chat/completions"), "messages", chat_results, chat_read,
};
static const struct model_api gemini_api = {
	"gemini", ARGV(":generateContent", ":streamGenerateContent"), "contents", gemini_results, gemini_read,
};

const struct model_api *model_api_at(const char *path)
{
	static const struct model_api *const apis[] = { &anthropic_api, &responses_api, &chat_api,
							&gemini_api, NULL };

	for (const struct model_api *const *api = apis; *api; api++)
		for (const char *const *end = (*api)->path_ends; *end; end++)
			if (text_ends(path, *end))
				return *api;
	return NULL;
}

void model_reply_read(struct model_reply *r, const struct model_api *api, struct json_object *json)
{
	keep(&r->error, json_get_text(json_get(json, "error"), "message"));
	api->read(r, json);
}

void model_reply_free(struct model_reply *r)
{
	for (size_t i = 0; i < r->call_count; i++) {
		free(r->calls[i].id);
		free(r->calls[i].name);
		buf_free(&r->calls[i].input);
	}
	free(r->calls);
	free(r->stop);
	free(r->error);
	buf_free(&r->text);
	buf_free(&r->thoughts);
	json_object_put(r->items);
	*r = (struct model_reply){ 0 };
}

bool item_is_models(struct json_object *item)
{
	return member_is(item, "role", "assistant") || member_is(item, "role", "model") ||
	       member_is(item, "type", "reasoning") || type_ends(item, "_call");
}

struct digest_text item_identity(struct json_object *item)
{
	AUTO_BUF struct buf text = { 0 };

	add_text(&text, item, "call_id");
	add_text(&text, item, "encrypted_content");
	if (!text.len)
		content_text(json_get(item, json_get(item, "summary") ? "summary" : "content"), &text);
	return digest_of(buf_str(&text), text.len);
}

/* The CLIs put notes of their own among the user's words. */
static bool is_users_text(const char *text)
{
	static const char *const notes[] = { "<system-reminder>", "<environment_context>",
					     "<session_context>", "<user_instructions>",
					     "# AGENTS.md instructions" };

	if (!text)
		return false;
	text += strspn(text, " \n");
	for (size_t i = 0; i < COUNT(notes); i++)
		if (text_after(text, notes[i]))
			return false;
	return *text;
}

const char *item_prompt(struct json_object *item)
{
	struct json_object *parts = json_get(item, "parts"),
			   *content = parts ? parts : json_get(item, "content");

	if (!member_is(item, "role", "user") && (!parts || json_get(item, "role")))
		return NULL;
	for (size_t i = json_length(content); i > 0; i--)
		if (is_users_text(json_get_text(json_item(content, i - 1), "text")))
			return json_get_text(json_item(content, i - 1), "text");
	return is_users_text(string_of(content)) ? string_of(content) : NULL;
}

void content_text(struct json_object *content, struct buf *out)
{
	if (content && !json_object_is_type(content, json_type_array))
		buf_puts(out, string_of(content) ? string_of(content) : json_text(content));
	for (size_t i = 0; i < json_length(content); i++) {
		struct json_object *part = json_item(content, i);

		if (out->len && out->data[out->len - 1] != '\n')
			buf_putc(out, '\n');
		if (json_get_text(part, "text"))
			add_text(out, part, "text");
		else if (json_get_text(part, "type"))
			buf_printf(out, "[%s]", json_get_text(part, "type"));
		else
			buf_puts(out, json_text(part));
	}
}

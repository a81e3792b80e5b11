#include "cli/mcp_rpc.h"

#include "base/text.h"

void rpc_feed(struct rpc_lines *l, const char *data, size_t len,
	      void (*fn)(void *ctx, const struct buf *line), void *ctx)
{
	while (len) {
		const char *end = memchr(data, '\n', len);
		const size_t part = end ? (size_t)(end - data) : len;

		if (!l->overlong && l->line.len + part > RPC_LINE_MAX) {
			l->overlong = true;
			buf_free(&l->line);
			fn(ctx, NULL);
		}
		if (!l->overlong)
			buf_add(&l->line, data, part);
		if (!end)
			return;
		if (text_after(buf_str(&l->line), "\xef\xbb\xbf"))
			buf_skip(&l->line, 3);
		buf_trim(&l->line);
		if (l->line.len)
			fn(ctx, &l->line);
		buf_free(&l->line);
		l->overlong = false;
		data += part + 1;
		len -= part + 1;
	}
}

const char *rpc_id(struct json_object *value)
{
	const bool fits =
		json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_string);
	const char *text = fits ? json_text(value) : NULL;

	return text && strlen(text) <= RPC_ID_MAX && utf8_valid(text, strlen(text)) ? text : NULL;
}

static int read_json(const struct buf *line, struct json_object **out, struct err *e)
{
	struct json_tokener *tokener;
	enum json_tokener_error error;

	if (!utf8_valid(buf_str(line), line->len) || strlen(buf_str(line)) != line->len)
		return err_msg(e, RPC_PARSE, "the line is not UTF-8 text");
	tokener = json_tokener_new();
	if (!tokener)
		abort();
	json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
	*out = json_tokener_parse_ex(tokener, buf_str(line), (int)line->len + 1);
	error = json_tokener_get_error(tokener);
	json_tokener_free(tokener);
	return error == json_tokener_success
		       ? 0
		       : err_msg(e, RPC_PARSE, "the line is not JSON: %s", json_tokener_error_desc(error));
}

int rpc_parse(const struct buf *line, struct rpc_request *out, struct err *e)
{
	*out = (struct rpc_request){ 0 };
	if (!line)
		return err_msg(e, RPC_INVALID, "a message may have at most %s", text_size(RPC_LINE_MAX).s);
	if (read_json(line, &out->json, e) < 0)
		return e->code;
	if (!json_object_is_type(out->json, json_type_array))
		return rpc_read(out->json, out, e);
	if (!json_object_array_length(out->json) || json_object_array_length(out->json) > RPC_BATCH_MAX)
		return err_msg(e, RPC_INVALID, "a batch must have 1 to %d messages", RPC_BATCH_MAX);
	out->batch = json_object_array_length(out->json);
	return 0;
}

int rpc_read(struct json_object *json, struct rpc_request *out, struct err *e)
{
	*out = (struct rpc_request){ .json = json };
	if (!json_object_is_type(json, json_type_object))
		return err_msg(e, RPC_INVALID, "a message must be a JSON object");
	out->id = rpc_id(json_get(out->json, "id"));
	out->method = json_get_text(out->json, "method");
	out->params = json_get(out->json, "params");
	if (!out->method && (json_get(out->json, "result") || json_get(out->json, "error")))
		return 0;
	if (!out->id && json_object_object_get_ex(out->json, "id", NULL))
		return err_msg(e, RPC_INVALID, "\"id\" must be an integer, or a string of up to %d bytes",
			       RPC_ID_MAX - 2);
	if (!text_is(json_get_text(out->json, "jsonrpc"), "2.0") || !out->method)
		return err_msg(e, RPC_INVALID, "a request needs \"jsonrpc\": \"2.0\" and a \"method\"");
	if (out->params && !json_object_is_type(out->params, json_type_object))
		return err_msg(e, RPC_INVALID, "\"params\" must be an object");
	return 0;
}

const char *rpc_version(const char *wanted)
{
	static const char *const known[] = { "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05" };

	for (size_t i = 0; i < COUNT(known); i++)
		if (text_is(wanted, known[i]))
			return known[i];
	return known[0];
}

struct json_object *rpc_string(const char *data, size_t len)
{
	AUTO_BUF struct buf text = { 0 };

	for (size_t at = 0; at < len;) {
		uint32_t code;
		const size_t n = data[at] ? utf8_next(data + at, len - at, &code) : 0;

		if (n)
			buf_add(&text, data + at, n);
		else
			buf_puts(&text, "\xef\xbf\xbd");
		at += n ? n : 1;
	}
	return json_object_new_string(buf_str(&text));
}

void rpc_result(struct buf *out, const char *id, struct json_object *result)
{
	buf_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":%s}\n", id, json_text(result));
	json_object_put(result);
}

void rpc_error(struct buf *out, const char *id, enum rpc_code code, const char *message)
{
	AUTO_JSON struct json_object *text = rpc_string(message, strlen(message));

	buf_printf(out, "{\"jsonrpc\":\"2.0\",\"id\":%s,\"error\":{\"code\":%d,\"message\":%s}}\n",
		   id ? id : "null", code, json_text(text));
}

void rpc_progress(struct buf *out, const char *token, unsigned count, const char *message)
{
	AUTO_JSON struct json_object *text = rpc_string(message, strlen(message));

	buf_printf(out,
		   "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/progress\","
		   "\"params\":{\"progressToken\":%s,\"progress\":%u,\"message\":%s}}\n",
		   token, count, json_text(text));
}

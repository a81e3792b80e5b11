/* wks mcp's input, in pieces of any size: each reply is one line of well-formed JSON, and arguments that pass
 * the check are as the tools expect. The same bytes, as a command's output, stay within their bound. */
#include <assert.h>

#include "base/text.h"
#include "cli/mcp.h"
#include "cli/mcp_rpc.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_request(const struct rpc_request *request, int r, struct err *e)
{
	AUTO_BUF struct buf reply = { 0 };
	AUTO_JSON struct json_object *again = NULL;
	const struct mcp_tool *tool = r < 0 ? NULL : mcp_tool_find(json_get_text(request->params, "name"), e);
	struct json_object *arguments = json_get(request->params, "arguments");

	if (tool && mcp_tool_check(tool, arguments, e) == 0)
		for (const struct mcp_param *p = tool->params; p->name; p++) {
			struct json_object *value = json_get(arguments, p->name);
			const int64_t number = json_object_get_int64(value);

			assert(value || !p->required);
			assert(!value || p->type != MCP_INTEGER || (number >= p->min && number <= p->max));
			assert(!value || p->type != MCP_TEXT || *json_get_text(arguments, p->name));
		}
	rpc_error(&reply, request->id, RPC_INVALID, e->msg);
	again = json_read_own(reply.data, reply.len);
	assert(again && utf8_valid(reply.data, reply.len));
	assert(strchr(reply.data, '\n') == reply.data + reply.len - 1);
	assert(!request->id || text_is(request->id, rpc_id(json_get(again, "id"))));
}

static void take_line(void *ctx, const struct buf *line)
{
	struct rpc_request whole, part;
	struct err e = { 0 };
	const int r = rpc_parse(line, &whole, &e);

	(void)ctx;
	check_request(&whole, r, &e);
	assert(whole.batch <= RPC_BATCH_MAX);
	for (size_t i = 0; i < whole.batch; i++) {
		check_request(&part, rpc_read(json_object_array_get_idx(whole.json, i), &part, &e), &e);
		assert(!part.batch);
	}
	json_object_put(whole.json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	enum { LIMIT = 41, NOTICE_MAX = 70 };
	const char *text = (const char *)data;
	const size_t piece = size % 61 + 1;
	struct rpc_lines lines = { 0 };
	struct clip clip = { .limit = LIMIT };
	AUTO_BUF struct buf kept = { 0 };

	for (size_t at = 0; at < size; at += piece) {
		rpc_feed(&lines, text + at, min_size(piece, size - at), take_line, NULL);
		clip_add(&clip, text + at, min_size(piece, size - at));
	}
	rpc_feed(&lines, "\n", 1, take_line, NULL);
	clip_take(&clip, &kept);
	assert(size > LIMIT ? kept.len <= LIMIT + NOTICE_MAX : kept.len == size);
	assert(!utf8_valid(text, size) || utf8_valid(buf_str(&kept), kept.len));
	return 0;
}

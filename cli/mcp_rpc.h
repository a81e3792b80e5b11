/* mcp_rpc.h: JSON-RPC as MCP frames it on stdio: one message to a line. */
#pragma once

#include "config/json.h"

enum { RPC_LINE_MAX = 16 << 20, RPC_ID_MAX = 256, RPC_BATCH_MAX = 64 };
enum rpc_code {
	RPC_PARSE = -32700,
	RPC_INVALID = -32600,
	RPC_NO_METHOD = -32601,
	RPC_PARAMS = -32602,
	RPC_BUSY = -32000,
};

struct rpc_lines {
	struct buf line;
	bool overlong; /* the rest of this line is being skipped */
};
/* Calls fn for each line that data completes, but for blank ones; with NULL for one past the limit. */
void rpc_feed(struct rpc_lines *l, const char *data, size_t len,
	      void (*fn)(void *ctx, const struct buf *line), void *ctx);

struct rpc_request {
	struct json_object *json;
	const char *id; /* as JSON text; NULL for a notification */
	const char *method; /* NULL for a response, which needs no answer */
	struct json_object *params; /* an object, or NULL */
	size_t batch; /* if not 0, json is an array of that many messages, each for rpc_read() */
};
/* Returns 0 or an enum rpc_code. Either way out->json is the caller's, and holds the other members. */
int rpc_parse(const struct buf *line, struct rpc_request *out, struct err *e);
/* The same for one message, which out only borrows. */
int rpc_read(struct json_object *json, struct rpc_request *out, struct err *e);
/* The JSON text of what may be an id or a progress token, or NULL. It lives as long as the value. */
const char *rpc_id(struct json_object *value);
/* The protocol version to answer with. */
const char *rpc_version(const char *wanted) NEVER_NULL;

/* A JSON string of any bytes: what is not UTF-8, and NUL, become U+FFFD. */
struct json_object *rpc_string(const char *data, size_t len);
/* Each appends a line. */
void rpc_result(struct buf *out, const char *id, struct json_object *result); /* takes over result */
void rpc_error(struct buf *out, const char *id, enum rpc_code code, const char *message);
void rpc_progress(struct buf *out, const char *token, unsigned count, const char *message);

/* mcp_call.c: one call of a tool, and its two events in the trace. */
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/mcp.h"
#include "cli/mcp_rpc.h"
#include "trace/lineage.h"

enum { FIELD_MAX = 4096, SUMMARY_MAX = 200 };

void mcp_step(struct mcp_call *c, const char *text)
{
	pthread_mutex_lock(&c->server->lock);
	snprintf(c->step, sizeof(c->step), "%s", text);
	pthread_mutex_unlock(&c->server->lock);
}

bool mcp_cancelled(const struct mcp_call *c)
{
	return c->cancel >= 0 && fd_wait(c->cancel, POLLIN, 0) > 0;
}

int64_t mcp_number(const struct mcp_call *c, const char *name, int64_t otherwise)
{
	struct json_object *value = json_get(c->arguments, name);

	return value ? json_object_get_int64(value) : otherwise;
}

void mcp_remark(struct mcp_call *c, const char *fmt, ...)
{
	AUTO_FREE char *text = NULL;
	va_list ap;

	va_start(ap, fmt);
	text = xvformat(fmt, ap);
	va_end(ap);
	buf_printf(&c->text, "%s[%s]", c->text.len && c->text.data[c->text.len - 1] != '\n' ? "\n" : "",
		   text);
}

static struct json_object *clipped(const char *data, size_t len)
{
	struct clip clip = { .limit = FIELD_MAX };
	AUTO_BUF struct buf text = { 0 };

	clip_add(&clip, data, len);
	clip_take(&clip, &text);
	return rpc_string(buf_str(&text), text.len);
}

static struct json_object *call_event(const struct mcp_call *c, const char *id)
{
	static const char *const telling[] = { "command", "path", "name", "checkpoint", "process" };
	struct json_object *fields = json_object_new_object();
	const char *input = json_object_object_length(c->arguments) ? json_text(c->arguments) : "";

	json_set_text(fields, "event", "call");
	json_set_text(fields, "id", id);
	json_set_text(fields, "name", c->tool->name);
	json_set(fields, "input",
		 *input && strlen(input) <= FIELD_MAX ? json_object_get(c->arguments)
						      : clipped(input, strlen(input)));
	for (size_t i = 0; i < COUNT(telling); i++) {
		const char *text = json_object_get_string(json_get(c->arguments, telling[i]));

		if (text)
			json_set(fields, "summary",
				 rpc_string(text, clip_whole(text, strnlen(text, SUMMARY_MAX))));
	}
	return fields;
}

static struct json_object *result_event(const struct mcp_call *c, const char *id)
{
	struct json_object *fields = json_object_new_object();

	json_set_text(fields, "event", "result");
	json_set_text(fields, "id", id);
	json_set(fields, "output", clipped(buf_str(&c->text), c->text.len));
	json_set_bool(fields, "error", c->failed);
	return fields;
}

/* Through the supervisor, whose recorder puts processes under the call. It also counts as a use of the run.
 */
static int tell_supervisor(struct mcp_call *c, struct json_object *fields, struct err *e)
{
	struct json_object *request = message_new("tool");
	AUTO_MESSAGE struct message answer = { 0 };
	AUTO_FD int sock = -1;

	json_set(request, "fields", json_object_get(fields));
	sock = control_open(c->sandbox->id, request, NULL, 0, e);
	/* A sandbox that has just served a call is not about to go, so a good result need not wait. */
	if (sock < 0 || (json_get(fields, "output") && !c->failed && c->tool->needs == MCP_NEEDS_LIVE))
		return sock < 0 ? sock : 0;
	/* One that is busy finds the request later. */
	return control_await(sock, CONTROL_QUICK, &answer, e) == -ESRCH ? -ESRCH : 0;
}

static void tell_store(const struct mcp_call *c, struct json_object *fields)
{
	AUTO_EVENT struct event event = { .time = clock_now(),
					  .kind = event_kind_names[EVENT_TOOL],
					  .source = event_source_names[SOURCE_HOST],
					  .fields = xstrdup(json_text(fields)) };
	struct lineage *lineage = lineage_new();
	struct err e;
	AUTO_STORE struct store *store = store_open(&e);

	if (!store || lineage_recall(lineage, store, c->sandbox->id, &e) < 0 ||
	    store_append(store, c->sandbox->id, &event, 1, lineage, &e) < 0)
		say("a call is missing from the trace: %s", e.msg);
	lineage_free(lineage);
}

/* Takes over fields. Returns whether the sandbox is live. */
static bool record(struct mcp_call *c, struct json_object *fields)
{
	struct err ignored;
	const bool live = tell_supervisor(c, fields, &ignored) == 0;

	if (!live)
		tell_store(c, fields);
	json_object_put(fields);
	return live;
}

static int run_in_sandbox(struct mcp_call *c, const char *id, struct err *e)
{
	struct err why;
	int r;

	if (mcp_sandbox_find(c, e) < 0)
		return e->code;
	if (!record(c, call_event(c, id)) && c->tool->needs == MCP_NEEDS_LIVE && mcp_sandbox_wake(c, e) < 0)
		return e->code;
	r = mcp_cancelled(c) ? err_msg(e, -ECANCELED, "cancelled") : c->tool->run(c, e);
	if (r == -ESRCH && mcp_sandbox_wake(c, &why) < 0)
		*e = why;
	return r;
}

struct json_object *mcp_call_run(struct mcp_call *c)
{
	static atomic_uint calls;
	AUTO_FREE char *id = xformat("mcp-%u", ++calls);
	struct json_object *result = json_object_new_object(), *content = json_object_new_array(),
			   *part = json_object_new_object();
	const bool makes = c->tool->needs == MCP_NEEDS_NOTHING;
	struct err e;

	if (mcp_tool_check(c->tool, c->arguments, &e) < 0 ||
	    (makes ? c->tool->run(c, &e) : run_in_sandbox(c, id, &e)) < 0) {
		c->failed = true;
		if (c->text.len)
			mcp_remark(c, "%s", e.msg);
		else
			buf_puts(&c->text, e.msg);
	}
	if (c->sandbox && makes)
		record(c, call_event(c, id));
	if (c->sandbox)
		record(c, result_event(c, id));
	json_set_text(part, "type", "text");
	json_set(part, "text", rpc_string(buf_str(&c->text), c->text.len));
	json_object_array_add(content, part);
	json_set(result, "content", content);
	json_set_bool(result, "isError", c->failed);
	buf_free(&c->text);
	return result;
}

/* cmd_mcp.c: the loop of wks mcp. See mcp.h. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/mcp.h"
#include "cli/mcp_rpc.h"
#include "config/settings.h"

enum { CALLS_MAX = 64, PROGRESS_MS = 1000 };

static const char instructions[] = "These tools work in disposable sandboxes, each with a copy of the user's "
				   "git repo. Call create once, then exec and "
				   "the file tools; they never touch the user's own files. Check your work "
				   "with diff, and end with destroy. Only the user "
				   "can apply the changes, allow a network host, grant a secret or trust the "
				   "repo's settings: ask when you need one.";

/* The replies to one line, which go out together. */
struct replies {
	bool batch;
	atomic_uint owed; /* by calls, and by the loop while it reads the line */
	pthread_mutex_t adding;
	struct buf text;
};

struct pending {
	struct session *session;
	struct replies *replies;
	struct mcp_call call;
	char *id, *token; /* as JSON text; token may be NULL */
	unsigned reports;
	int64_t report_at;
	pthread_t thread;
	atomic_bool done; /* changes under `sending` */
};

struct session {
	struct mcp_server server;
	int in, out;
	int ending; /* a signalfd that is never read, so that every thread can see it */
	pthread_mutex_t sending;
	struct pending *calls[CALLS_MAX]; /* the loop's own */
};

static void end_session(void)
{
	kill(getpid(), SIGTERM);
}

/* With `sending` held. In small pieces, so that a client that has stopped reading cannot hold up the end. */
static void write_out(const struct session *s, const struct buf *line)
{
	struct pollfd p[] = { { .fd = s->out, .events = POLLOUT }, { .fd = s->ending, .events = POLLIN } };

	for (size_t at = 0; at < line->len; at += PIPE_BUF)
		if (poll(p, COUNT(p), -1) < 0 || !p[0].revents ||
		    fd_write_all(s->out, line->data + at, min_size(line->len - at, PIPE_BUF)) < 0) {
			end_session();
			return;
		}
}

static void add_reply(struct replies *to, const struct buf *line)
{
	if (!line->len)
		return;
	pthread_mutex_lock(&to->adding);
	if (to->batch)
		buf_putc(&to->text, to->text.len ? ',' : '[');
	buf_add(&to->text, line->data, line->len - strlen("\n"));
	pthread_mutex_unlock(&to->adding);
}

static void settle(struct session *s, struct replies *r)
{
	if (--r->owed)
		return;
	if (r->text.len) {
		buf_puts(&r->text, r->batch ? "]\n" : "\n");
		pthread_mutex_lock(&s->sending);
		write_out(s, &r->text);
		pthread_mutex_unlock(&s->sending);
	}
	buf_free(&r->text);
	free(r);
}

static void *serve_call(void *ctx)
{
	struct pending *p = ctx;
	AUTO_BUF struct buf line = { 0 };

	rpc_result(&line, p->id, mcp_call_run(&p->call));
	json_object_put(TAKE(p->call.arguments));
	pthread_mutex_lock(&p->session->sending);
	p->done = true;
	pthread_mutex_unlock(&p->session->sending);
	if (!mcp_cancelled(&p->call))
		add_reply(p->replies, &line);
	settle(p->session, p->replies);
	return NULL;
}

static void pending_free(struct pending *p)
{
	json_object_put(p->call.arguments);
	fd_drop(&p->call.cancel);
	free(p->id);
	free(p->token);
	free(p);
}

static void reap(struct session *s, bool all)
{
	for (size_t i = 0; i < CALLS_MAX; i++)
		if (s->calls[i] && (all || s->calls[i]->done)) {
			pthread_join(s->calls[i]->thread, NULL);
			pending_free(TAKE(s->calls[i]));
		}
}

static int start_call(struct session *s, const struct rpc_request *request, struct replies *replies,
		      struct err *e)
{
	const struct mcp_tool *tool = mcp_tool_find(json_get_text(request->params, "name"), e);
	const char *token = rpc_id(json_get(json_get(request->params, "_meta"), "progressToken"));
	struct json_object *arguments = json_get(request->params, "arguments");
	struct pending *p;
	size_t at = 0;

	if (!tool)
		return RPC_PARAMS;
	reap(s, false);
	while (at < CALLS_MAX && s->calls[at])
		at++;
	if (at == CALLS_MAX)
		return err_msg(e, RPC_BUSY, "%d calls are under way, which is the limit", CALLS_MAX);
	p = xalloc(sizeof(*p));
	p->session = s;
	p->replies = replies;
	p->id = xstrdup(request->id);
	p->token = token ? xstrdup(token) : NULL;
	p->report_at = clock_ms() + PROGRESS_MS;
	p->call = (struct mcp_call){ .server = &s->server,
				     .tool = tool,
				     .cancel = eventfd(0, EFD_CLOEXEC),
				     .arguments = arguments ? json_object_get(arguments)
							    : json_object_new_object() };
	/* json-c's counts of references are not for two threads. */
	json_object_object_del(request->params, "arguments");
	snprintf(p->call.step, sizeof(p->call.step), "%s is running", tool->name);
	replies->owed++;
	if (p->call.cancel < 0 || pthread_create(&p->thread, NULL, serve_call, p) != 0) {
		replies->owed--;
		pending_free(p);
		return err_msg(e, RPC_BUSY, "the host has no thread or descriptor to spare; try again");
	}
	s->calls[at] = p;
	return 0;
}

static void cancel(const struct session *s, const char *id)
{
	for (size_t i = 0; i < CALLS_MAX; i++)
		if (s->calls[i] && (!id || text_is(s->calls[i]->id, id)))
			eventfd_write(s->calls[i]->call.cancel, 1);
}

static struct json_object *greeting(struct json_object *params)
{
	struct json_object *result = json_object_new_object(), *can = json_object_new_object(),
			   *info = json_object_new_object();

	json_set(can, "tools", json_object_new_object());
	json_set_text(info, "name", "wks");
	json_set_text(info, "version", WKS_VERSION);
	json_set_text(result, "protocolVersion", rpc_version(json_get_text(params, "protocolVersion")));
	json_set(result, "capabilities", can);
	json_set(result, "serverInfo", info);
	json_set_text(result, "instructions", instructions);
	return result;
}

static int answer(struct session *s, const struct rpc_request *request, struct replies *replies,
		  struct buf *reply, struct err *e)
{
	const char *cancelled = rpc_id(json_get(request->params, "requestId"));

	if (cancelled && text_is(request->method, "notifications/cancelled"))
		cancel(s, cancelled);
	if (!request->id || !request->method)
		return 0;
	if (text_is(request->method, "tools/call"))
		return start_call(s, request, replies, e);
	if (text_is(request->method, "initialize"))
		rpc_result(reply, request->id, greeting(request->params));
	else if (text_is(request->method, "tools/list"))
		rpc_result(reply, request->id, mcp_tools_list());
	else if (text_is(request->method, "ping"))
		rpc_result(reply, request->id, json_object_new_object());
	else
		return err_msg(e, RPC_NO_METHOD, "there is no method '%.64s'", request->method);
	return 0;
}

/* `status` and e are from reading the request. */
static void take_request(struct session *s, const struct rpc_request *request, int status,
			 struct replies *replies, struct err *e)
{
	AUTO_BUF struct buf reply = { 0 };
	const int r = status < 0 ? status : answer(s, request, replies, &reply, e);

	if (r < 0)
		rpc_error(&reply, request->id, (enum rpc_code)r, e->msg);
	add_reply(replies, &reply);
}

static void take_line(void *ctx, const struct buf *line)
{
	struct session *s = ctx;
	struct replies *replies = xalloc(sizeof(*replies));
	struct rpc_request whole, part;
	struct err e;
	int status = rpc_parse(line, &whole, &e);

	*replies = (struct replies){ .batch = whole.batch, .owed = 1, .adding = PTHREAD_MUTEX_INITIALIZER };
	if (!whole.batch)
		take_request(s, &whole, status, replies, &e);
	for (size_t i = 0; i < whole.batch; i++) {
		status = rpc_read(json_object_array_get_idx(whole.json, i), &part, &e);
		take_request(s, &part, status, replies, &e);
	}
	settle(s, replies);
	json_object_put(whole.json);
}

/* Returns when the next report is due. */
static int64_t report_progress(struct session *s)
{
	int64_t next = INT64_MAX;

	for (size_t i = 0; i < CALLS_MAX; i++) {
		struct pending *p = s->calls[i];
		AUTO_BUF struct buf line = { 0 };

		if (!p || !p->token || p->done)
			continue;
		if (!clock_left(p->report_at)) {
			pthread_mutex_lock(&s->server.lock);
			rpc_progress(&line, p->token, ++p->reports, p->call.step);
			pthread_mutex_unlock(&s->server.lock);
			pthread_mutex_lock(&s->sending);
			if (!p->done && !mcp_cancelled(&p->call))
				write_out(s, &line);
			pthread_mutex_unlock(&s->sending);
			p->report_at = clock_ms() + PROGRESS_MS;
		}
		next = p->report_at < next ? p->report_at : next;
	}
	return next;
}

static void serve(struct session *s)
{
	struct pollfd p[] = { { .fd = s->in, .events = POLLIN }, { .fd = s->ending, .events = POLLIN } };
	struct rpc_lines lines = { 0 };
	char data[64 << 10];
	ssize_t n = 1;

	while (n > 0 && poll(p, COUNT(p), clock_left(report_progress(s))) >= 0 && !p[1].revents) {
		if (!p[0].revents)
			continue;
		n = fd_read_some(s->in, data, sizeof(data));
		rpc_feed(&lines, n > 0 ? data : "\n", n > 0 ? (size_t)n : 1, take_line, s);
	}
	buf_free(&lines.line);
	end_session();
	cancel(s, NULL);
	reap(s, true);
	mcp_sandboxes_end(&s->server);
}

/* After this no other code, and no child, can read a request, prompt, or write among the replies. */
static int take_streams(struct session *s, struct err *e)
{
	AUTO_FD int null = open("/dev/null", O_RDONLY | O_CLOEXEC);
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGQUIT);
	sigprocmask(SIG_BLOCK, &set, NULL);
	s->ending = signalfd(-1, &set, SFD_CLOEXEC);
	s->in = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
	s->out = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
	if (s->ending < 0 || s->in < 0 || s->out < 0 || dup2(null, STDIN_FILENO) < 0 ||
	    dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
		return err_set(e, -errno, "take over stdin and stdout");
	return 0;
}

/* A mistake in them is the user's to see, now. */
static int check_flags(const struct args *args, struct err *e)
{
	static const char *const keys[] = { "isolation", "cpus", "memory", "disk", "allow" };
	struct settings settings = { 0 };
	int r = 0;

	for (size_t i = 0; r == 0 && i < args->names.n; i++)
		for (size_t k = 0; r == 0 && k < COUNT(keys); k++)
			if (text_is(args->names.v[i], keys[k]) &&
			    settings_set(&settings, keys[k], args->values.v[i], e) < 0)
				r = err_wrap(e, "--%s", keys[k]);
	settings_free(&settings);
	return r;
}

static int run(const struct args *args, struct err *e)
{
	static struct session s = { .server.lock = PTHREAD_MUTEX_INITIALIZER,
				    .sending = PTHREAD_MUTEX_INITIALIZER };
	const char *repo = args_value(args, "repo");
	AUTO_FREE char *top = NULL;

	if (check_flags(args, e) < 0)
		return args_refuse(args, "%s", e->msg);
	if (repo && chdir(repo) < 0)
		return err_set(e, -errno, "--repo %s", repo);
	/* Outside a repo it serves all the same, and create says what is wrong. */
	top = current_repo();
	if (top && chdir(top) < 0)
		return err_set(e, -errno, "enter %s", top);
	if (isatty(STDIN_FILENO))
		say("waiting for JSON-RPC on stdin; an agent starts this command, see wks-agents(7)");
	s.server.args = args;
	if (take_streams(&s, e) < 0)
		return e->code;
	serve(&s);
	return 0;
}

const struct command cmd_mcp = {
	.name = "mcp",
	.usage = "",
	.summary = "Serve sandboxes to an agent on the host, over MCP on stdio",
	.flags =
		(const struct flag[]){
			{ "repo", 0, "DIR", "Serve this repo, not the one around the current folder" },
			{ "isolation", 0, "TIER", "auto, vm, kvm, emulated or ns" },
			{ "recipe", 0, "NAME|PATH",
			  "Use this dev container configuration, or this built-in recipe" },
			{ "tool", 0, "PROGRAM", "Carry a program in from our PATH (may be repeated)" },
			{ "cpus", 0, "N", "Processors for each sandbox" },
			{ "memory", 0, "SIZE", "Memory for each sandbox, such as 4G" },
			{ "disk", 0, "SIZE", "Disk for each sandbox, such as 20G" },
			{ "include", 0, "PATH", "Also send these ignored files (may be repeated)" },
			{ "allow", 0, "RULE", "Let sandboxes reach a host, such as @npm (may be repeated)" },
			{ "ask", 0, NULL, "Hold a connection to a new host until 'wks net' answers" },
			{ "secret", 0, "NAME", "Give them a placeholder for this secret (may be repeated)" },
			{ "env", 'e', "NAME[=VALUE]",
			  "Set a variable inside, or pass on ours (may be repeated)" },
			{ 0 },
		},
	.run = run,
};

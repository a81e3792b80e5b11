#include "client/daemon.h"

#include <poll.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "client/slots.h"

enum { RETRY_MS = 2, REPORT_PATIENCE_MS = 10 };

/* A relative WKS_HOME would mean another folder to the daemon. */
static void anchor_home(struct strv *env)
{
	AUTO_FREE char *home = place_path(PLACE_CONFIG, "");
	const char *given = strv_getenv(env, "WKS_HOME");

	if (given && *given && *given != '/')
		strv_setenv(env, "WKS_HOME", home);
}

int daemon_spawn(const char *program, struct json_object *first, const int *fds, size_t count, struct err *e)
{
	static const char *const kept[] = { "HOME",           "PATH",
					    "WKS_HOME",       "XDG_CONFIG_HOME",
					    "XDG_STATE_HOME", "XDG_CACHE_HOME",
					    "XDG_RUNTIME_DIR" };
	AUTO_JSON struct json_object *owned = first;
	AUTO_FD int ours = -1, theirs = -1;
	AUTO_STRV struct strv env = { 0 };
	int r = sock_pair(&ours, &theirs);
	struct proc p = {
		.argv = ARGV("wks", "serve"), .program = program, .cwd = "/", .pass = theirs, .detach = true
	};

	if (r == 0)
		r = message_send(ours, TAKE(owned), fds, count);
	if (r < 0)
		return err_set(e, r, "start the daemon");
	for (size_t i = 0; i < COUNT(kept); i++) {
		const char *value = getenv(kept[i]);

		if (value)
			strv_setenv(&env, kept[i], value);
	}
	anchor_home(&env);
	p.env = strv_items(&env);
	return proc_start(&p, e) < 0 ? err_wrap(e, "cannot start the daemon") : 0;
}

/* We listen on its behalf, so that nobody has to wait for it to come up. */
static int start_daemon(const char *path, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_STATE, "daemon", e),
		       *name = place_path(PLACE_STATE, "daemon/lock");
	AUTO_FD int lock = dir ? file_lock(AT_FDCWD, name, LOCK_EX | LOCK_NB, e) : e->code, listener = -1;

	if (lock < 0)
		return lock;
	listener = sock_listen(path);
	if (listener < 0)
		return err_set(e, listener, "listen at %s", path);
	return daemon_spawn("/proc/self/exe", message_new("begin"), (const int[]){ lock, listener }, 2, e);
}

static int silent(struct err *e)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/lock");
	AUTO_BUF struct buf text = { 0 };
	uint64_t pid = 0;

	file_read(AT_FDCWD, path, 32, &text, e);
	buf_trim(&text);
	if (!parse_count(buf_str(&text), INT_MAX, &pid) || !pid)
		return err_msg(e, -ETIMEDOUT, "the daemon does not answer; runs work without it");
	return err_msg(e, -ETIMEDOUT,
		       "the daemon does not answer; runs work without it, and 'kill -KILL %d' ends it",
		       (int)pid);
}

static int reach(bool start, int patience_ms, struct err *e)
{
	AUTO_FREE char *path = place_path(PLACE_STATE, "daemon/socket");
	const int64_t deadline = clock_ms() + patience_ms;

	for (;;) {
		int r = sock_connect(path);

		if (r >= 0)
			return r;
		if (r == -EAGAIN)
			return silent(e);
		if (r != -ENOENT && r != -ECONNREFUSED)
			return err_set(e, r, "reach the daemon at %s", path);
		if (!start)
			return err_msg(e, -ESRCH, "the daemon is not running");
		r = start_daemon(path, e);
		start = r < 0;
		if (r == 0)
			continue;
		/* Whoever has the lock is about to listen, or about to leave. */
		if (r != -EWOULDBLOCK)
			return r;
		if (!clock_left(deadline))
			return silent(e);
		poll(NULL, 0, RETRY_MS);
	}
}

/* Takes over request, and returns the connection. The limit lets it fit the socket, read or not. */
static int send_request(struct json_object *request, bool start, int patience_ms, struct err *e)
{
	AUTO_FD int program = open("/proc/self/exe", O_PATH | O_CLOEXEC), sock = -1;
	AUTO_JSON struct json_object *owned = request;
	int r;

	json_set_int(request, "version", DAEMON_VERSION);
	if (strlen(json_text(request)) > DAEMON_REQUEST_MAX)
		return err_msg(e, -E2BIG, "PATH and the proxy variables exceed the pool's limit of %s",
			       text_size(DAEMON_REQUEST_MAX).s);
	sock = reach(start, patience_ms, e);
	if (sock < 0)
		return sock;
	r = message_send(sock, TAKE(owned), &program, program >= 0);
	return r < 0 ? err_set(e, r, "reach the daemon") : fd_take(&sock);
}

static struct json_object *describe(const char *op, const struct run_request *r)
{
	const struct settings shaping = { .isolation = r->flags.isolation,
					  .isolation_named = r->flags.isolation_named,
					  .cpus = r->flags.cpus,
					  .memory = r->flags.memory,
					  .disk = r->flags.disk,
					  .tools = r->flags.tools,
					  .recipe = r->flags.recipe };
	struct json_object *json = message_new(op);
	AUTO_STRV struct strv env = { 0 };

	slot_environment(&r->user_env, &env);
	for (size_t i = 0; i < r->variables.n; i++)
		if (strv_getenv(&r->user_env, r->variables.v[i]))
			strv_setenv(&env, r->variables.v[i], strv_getenv(&r->user_env, r->variables.v[i]));
	anchor_home(&env);
	json_set_text(json, "root", r->root);
	json_set(json, "flags", settings_to_json(&shaping));
	json_set_list(json, "env", &env);
	json_set_text(json, "slot", slot_of(r).hex);
	return json;
}

static void tell(struct json_object *request)
{
	struct err ignored;
	int sock = send_request(request, true, REPORT_PATIENCE_MS, &ignored);

	fd_drop(&sock);
}

void daemon_report_run(const struct run_request *request, enum run_start start)
{
	struct json_object *json;

	if (request->settings.pool.size.set && !request->settings.pool.size.value)
		return;
	json = describe("ran", request);
	json_set_int(json, "start", start);
	tell(json);
}

void daemon_wake(void)
{
	tell(message_new("wake"));
}

static int await_answer(int sock, const struct progress *progress, struct message *answer, struct err *e)
{
	for (;; message_free(answer)) {
		const char *text, *error;

		if (fd_wait(sock, POLLIN, DAEMON_PATIENCE_MS) <= 0)
			return silent(e);
		if (message_receive(sock, answer) < 0)
			return err_msg(e, -EPIPE, "the daemon left before it answered; try again");
		text = json_get_text(answer->json, "text");
		error = json_get_text(answer->json, "error");
		if (message_is(answer, "answer"))
			return error ? err_msg(e, -EIO, "%s", error) : 0;
		if (message_is(answer, "step"))
			progress_step(progress, text, (uint64_t)json_get_int(answer->json, "done"),
				      (uint64_t)json_get_int(answer->json, "total"));
		else if (message_is(answer, "note") && text)
			progress_note(progress, text);
	}
}

int daemon_warm(const struct run_request *request, const struct progress *progress, struct err *e)
{
	AUTO_FD int sock = send_request(describe("warm", request), true, DAEMON_PATIENCE_MS, e);
	AUTO_MESSAGE struct message answer = { 0 };

	return sock < 0 ? sock : await_answer(sock, progress, &answer, e);
}

int daemon_call(const char *op, struct message *answer, struct err *e)
{
	AUTO_FD int sock = send_request(message_new(op), false, 0, e);

	return sock < 0 ? sock : await_answer(sock, NULL, answer, e);
}

int daemon_look(struct err *e)
{
	AUTO_FD int sock = reach(false, 0, e);
	struct json_object *request;
	int r;

	if (sock < 0)
		return sock;
	request = message_new("status");
	json_set_int(request, "version", DAEMON_VERSION);
	r = message_send(sock, request, NULL, 0);
	return r < 0 ? err_set(e, r, "reach the daemon") : fd_take(&sock);
}

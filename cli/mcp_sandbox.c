/* mcp_sandbox.c: the sandboxes of one server, from create to destroy. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/live.h"
#include "cli/mcp.h"
#include "cli/run_flags.h"
#include "client/kept.h"
#include "client/slots.h"
#include "sandbox/scratch.h"

enum { SETTLE_MS = 60000, SETTLE_STEP_MS = 10, NOTES_MAX = 4000, CHECKPOINTS_MAX = 64 };

/* A recipe's initializeCommand is not to run twice at once. */
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;

int mcp_sandbox_find(struct mcp_call *c, struct err *e)
{
	const char *id = json_get_text(c->arguments, "sandbox");
	AUTO_STRV struct strv ids = { 0 };
	AUTO_FREE char *known = NULL;
	struct mcp_sandbox *found = NULL;

	pthread_mutex_lock(&c->server->lock);
	for (struct mcp_sandbox *sb = c->server->sandboxes; sb; sb = sb->next) {
		const bool alive = !sb->destroyed;

		if (alive)
			strv_add(&ids, sb->id);
		if (id ? text_is(id, sb->id) : alive)
			found = sb;
	}
	pthread_mutex_unlock(&c->server->lock);
	if (found && (id || ids.n == 1)) {
		c->sandbox = found;
		return 0;
	}
	known = strv_join(&ids, ", ");
	if (!ids.n)
		return err_msg(e, -ENOENT, "this server has no sandbox; call create first");
	return err_msg(e, -ENOENT, "sandbox must be one of those that this server made: %s", known);
}

int mcp_sandbox_ask(struct mcp_call *c, struct json_object *request, struct message *answer, struct err *e)
{
	AUTO_MESSAGE struct message unread = { 0 };

	return control_call(c->sandbox->id, request, CONTROL_SLOW, answer ? answer : &unread, e);
}

static int order(struct mcp_call *c, const char *op, const char *name, struct err *e)
{
	struct json_object *request = message_new(op);

	json_set_text(request, "name", name);
	return mcp_sandbox_ask(c, request, NULL, e);
}

static void pass_on(struct mcp_call *c, const struct message *m, struct clip *notes)
{
	const char *text = json_get_text(m->json, "text");

	if (text && message_is(m, "step")) {
		mcp_step(c, text);
	} else if (text && (message_is(m, "note") || message_is(m, "alert"))) {
		clip_add(notes, text, strlen(text));
		clip_add(notes, "\n", 1);
	}
}

/* After a cancellation it goes on listening: the supervisor either gives up, or names a run that must be
 * ended. */
static int converse(struct mcp_call *c, int sock, const struct run_request *request, char id[RUN_ID_LEN + 1],
		    struct clip *notes, struct err *e)
{
	struct pollfd p[] = { { .fd = sock, .events = POLLIN }, { .fd = c->cancel, .events = POLLIN } };

	if (message_send(sock, run_request_to_json(request), NULL, 0) < 0)
		return err_msg(e, -EPIPE, "the run's supervisor has died");
	for (;;) {
		AUTO_MESSAGE struct message m = { 0 };

		poll(p, COUNT(p), -1);
		if (p[1].revents) {
			shutdown(sock, SHUT_WR);
			p[1].fd = -1;
		}
		if (!p[0].revents)
			continue;
		if (message_receive(sock, &m) < 0)
			return *id && p[1].fd < 0 ? 0 : err_msg(e, -EPIPE, "the run's supervisor has died");
		pass_on(c, &m, notes);
		if (json_get_text(m.json, "id"))
			snprintf(id, RUN_ID_LEN + 1, "%s", json_get_text(m.json, "id"));
		if (message_is(&m, "done"))
			return json_get_text(m.json, "error")
				       ? err_msg(e, -EIO, "%s", json_get_text(m.json, "error"))
				       : 0;
	}
}

static int launch(struct mcp_call *c, struct run_request *request, char id[RUN_ID_LEN + 1],
		  struct clip *notes, struct err *e)
{
	AUTO_FD int sock = -1;

	*id = '\0';
	request->stdio = (struct stdio_shape){ 0 };
	if (request->purpose == PURPOSE_NEW && pool_is_on()) {
		const struct digest_text slot = slot_of(request);

		sock = slot_claim(&slot);
	}
	/* A warm supervisor may be on its way out. */
	if (sock >= 0) {
		const int r = converse(c, sock, request, id, notes, e);

		if (r != -EPIPE || *id || mcp_cancelled(c))
			return r;
	}
	fd_drop(&sock);
	sock = supervisor_spawn(e);
	return sock < 0 ? sock : converse(c, sock, request, id, notes, e);
}

static int read_run(const struct mcp_call *c, struct run *run, struct err *e)
{
	AUTO_STORE struct store *store = store_open(e);

	run_free(run);
	*run = (struct run){ 0 };
	return store ? store_find(store, c->sandbox->id, NULL, run, e) : e->code;
}

/* From a checkpoint, or without one from where the run was paused. */
static int restore(struct mcp_call *c, enum run_purpose purpose, const char *checkpoint,
		   char id[RUN_ID_LEN + 1], struct err *e)
{
	AUTO_CLIP struct clip notes = { 0 };
	AUTO_RUN struct run run = { 0 };
	struct run_request request = { .purpose = purpose,
				       .earlier = xstrdup(c->sandbox->id),
				       .origin = kept_path(c->sandbox->id, checkpoint) };
	int r = read_run(c, &run, e) < 0 ? e->code : read_visit_request(c->server->args, &run, &request, e);

	r = r < 0 ? r : launch(c, &request, id, &notes, e);
	run_request_free(&request);
	return r;
}

static int tell_death(const struct mcp_sandbox *sb, struct err *e)
{
	if (sb->last_checkpoint)
		return err_msg(e, -EOWNERDEAD,
			       "sandbox %s has died; rollback brings it back at its last checkpoint, '%s'",
			       sb->id, sb->last_checkpoint);
	return err_msg(e, -EOWNERDEAD,
		       "sandbox %s has died, and has no checkpoint; diff recovers its changes, "
		       "and create makes a new sandbox",
		       sb->id);
}

/* With `life` held. A run whose socket is gone may take a moment to record why. */
static int wake(struct mcp_call *c, struct err *e)
{
	const int64_t deadline = clock_ms() + SETTLE_MS;
	const char *id = c->sandbox->id;
	AUTO_RUN struct run run = { 0 };
	char same[RUN_ID_LEN + 1];

	if (c->sandbox->destroyed)
		return err_msg(e, -ENOENT, "sandbox %s was destroyed; create makes a new one", id);
	for (;; usleep(SETTLE_STEP_MS * 1000)) {
		int r = order(c, "status", NULL, e);

		if (r != -ESRCH || read_run(c, &run, e) < 0)
			return r == 0 ? 0 : e->code;
		if (run.state == RUN_PAUSED) {
			r = restore(c, PURPOSE_RESUME, NULL, same, e);
			/* The supervisor that paused it may not have let go yet. */
			if (r == 0 || !strstr(e->msg, "try again") || !clock_left(deadline))
				return r < 0 ? err_wrap(e, "cannot resume sandbox %s", id) : 0;
		} else if (!run_is_live(&run)) {
			break;
		}
		if (!clock_left(deadline) || mcp_cancelled(c))
			return err_msg(e, -ETIMEDOUT, "sandbox %s does not answer", id);
	}
	if (run.state == RUN_DONE && !text_is(run.reason, "error"))
		return err_msg(e, -EPERM, "the user has stopped sandbox %s", id);
	return tell_death(c->sandbox, e);
}

static int with_life(struct mcp_call *c, mcp_tool_fn *fn, struct err *e)
{
	struct mcp_sandbox *sb = c->sandbox;
	int r;

	pthread_mutex_lock(&sb->life);
	r = fn(c, e);
	pthread_mutex_unlock(&sb->life);
	return r;
}

int mcp_sandbox_wake(struct mcp_call *c, struct err *e)
{
	return with_life(c, wake, e);
}

static int destroy(struct mcp_call *c, struct err *e)
{
	AUTO_FREE char *shelf = kept_path(c->sandbox->id, NULL), *snapshots = path_parent(shelf);
	struct err later;
	int r;

	if (c->sandbox->destroyed)
		return 0;
	r = wake(c, e);
	if (r == 0) {
		struct json_object *request = message_new("stop");

		json_set_bool(request, "discard", true);
		r = mcp_sandbox_ask(c, request, NULL, e);
	} else if (r == -EPERM || r == -EOWNERDEAD || r == -ENOENT) {
		/* What is left of it is the user's: a checkpoint may hold more than was saved. */
		c->sandbox->destroyed = true;
		return 0;
	}
	if (r < 0)
		return r;
	c->sandbox->destroyed = true;
	if (scratch_discard(snapshots, &later) == 0)
		scratch_sweep();
	return 0;
}

int mcp_destroy(struct mcp_call *c, struct err *e)
{
	const char *id = c->sandbox->id;
	AUTO_RUN struct run run = { 0 };

	if (with_life(c, destroy, e) < 0 || read_run(c, &run, e) < 0)
		return e->code;
	if (run.files || run.commits)
		buf_printf(&c->text,
			   "sandbox %s is destroyed; the user can review its changes with 'wks diff %s', and "
			   "take them with 'wks apply %s'",
			   id, id, id);
	else
		buf_printf(&c->text, "sandbox %s is destroyed, with no changes", id);
	return 0;
}

static void *end_one(void *ctx)
{
	struct mcp_call *c = ctx;
	struct err e;

	say("%s", mcp_destroy(c, &e) < 0 ? e.msg : buf_str(&c->text));
	buf_free(&c->text);
	return NULL;
}

/* All at once, since a client soon kills a server that is slow to go. */
void mcp_sandboxes_end(struct mcp_server *server)
{
	struct mcp_call calls[MCP_SANDBOXES_MAX];
	pthread_t threads[MCP_SANDBOXES_MAX];
	size_t n = 0;

	for (struct mcp_sandbox *sb = server->sandboxes; sb && n < COUNT(calls); sb = sb->next) {
		if (sb->destroyed)
			continue;
		calls[n] = (struct mcp_call){ .server = server, .sandbox = sb, .cancel = -1 };
		if (pthread_create(&threads[n], NULL, end_one, &calls[n]) == 0)
			n++;
		else
			end_one(&calls[n]);
	}
	while (n)
		pthread_join(threads[--n], NULL);
}

static int reserve(struct mcp_server *server, struct err *e)
{
	unsigned count;

	pthread_mutex_lock(&server->lock);
	count = server->starting;
	for (const struct mcp_sandbox *sb = server->sandboxes; sb; sb = sb->next)
		count += !sb->destroyed;
	server->starting += count < MCP_SANDBOXES_MAX;
	pthread_mutex_unlock(&server->lock);
	return count < MCP_SANDBOXES_MAX
		       ? 0
		       : err_msg(e, -EBUSY, "there are %d sandboxes, which is the limit; destroy one first",
				 MCP_SANDBOXES_MAX);
}

/* Ends a reservation, with a sandbox unless id is NULL. */
static struct mcp_sandbox *adopt(const struct mcp_call *c, const char *id)
{
	struct mcp_server *server = c->server;
	struct mcp_sandbox *sb = id ? xalloc(sizeof(*sb)) : NULL;
	struct err ignored;

	pthread_mutex_lock(&server->lock);
	server->starting--;
	if (sb) {
		*sb = (struct mcp_sandbox){ .next = server->sandboxes,
					    .life = PTHREAD_MUTEX_INITIALIZER,
					    .editing = PTHREAD_MUTEX_INITIALIZER };
		snprintf(sb->id, sizeof(sb->id), "%s", id);
		server->sandboxes = sb;
	}
	pthread_mutex_unlock(&server->lock);
	/* Nobody will learn of it. */
	if (sb && mcp_cancelled(c))
		with_life(&(struct mcp_call){ .server = server, .sandbox = sb, .cancel = -1 }, destroy,
			  &ignored);
	return sb;
}

int mcp_create(struct mcp_call *c, struct err *e)
{
	AUTO_CLIP struct clip notes = { .limit = NOTES_MAX };
	struct run_request request = { 0 };
	char id[RUN_ID_LEN + 1];
	int r;

	if (reserve(c->server, e) < 0)
		return e->code;
	pthread_mutex_lock(&reading);
	r = read_run_request(c->server->args, ".", &request, e);
	pthread_mutex_unlock(&reading);
	r = r < 0 ? r : mcp_dotenv_check(&request, e);
	request.keep = true;
	STRV_ADD(&request.argv, "sh", "-c", ": wks mcp");
	r = r < 0 ? r : launch(c, &request, id, &notes, e);
	c->sandbox = adopt(c, r == 0 ? id : NULL);
	if (r == 0)
		buf_printf(&c->text, "sandbox %s is ready, with a copy of %s\n", id, request.root);
	clip_take(&notes, &c->text);
	run_request_free(&request);
	return r;
}

static bool has_checkpoint(const struct mcp_sandbox *sb, const char *name)
{
	AUTO_FREE char *path = kept_path(sb->id, name);

	return file_exists(AT_FDCWD, path);
}

static int check_name(const char *name, struct err *e)
{
	if (*name != '.' && (text_is(name, "last") || run_name_check(name, e) == 0))
		return 0;
	return err_msg(e, -EINVAL, "'%s' cannot name a checkpoint: use letters, digits, '.', '_' and '-'",
		       name);
}

static int find_checkpoint(const struct mcp_sandbox *sb, const char *name, struct err *e)
{
	AUTO_FREE char *dir = kept_path(sb->id, ""), *list = NULL;
	AUTO_STRV struct strv names = { 0 };

	if (name && check_name(name, e) < 0)
		return e->code;
	if (name && has_checkpoint(sb, name))
		return 0;
	dir_list(AT_FDCWD, dir, &names);
	list = strv_join(&names, ", ");
	return err_msg(e, -ENOENT, "sandbox %s has no such checkpoint; it has: %s", sb->id,
		       names.n ? list : "none");
}

static void note_checkpoint(struct mcp_sandbox *sb, const char *name)
{
	char *copy = xstrdup(name);

	free(sb->last_checkpoint);
	sb->last_checkpoint = copy;
}

static int checkpoint(struct mcp_call *c, struct err *e)
{
	struct mcp_sandbox *sb = c->sandbox;
	const char *given = json_get_text(c->arguments, "name");
	AUTO_FREE char *name = given ? xstrdup(given) : NULL;
	bool is_new;

	for (unsigned number = 1; !name || (!given && has_checkpoint(sb, name)); number++) {
		free(name);
		name = xformat("%u", number);
	}
	if (check_name(name, e) < 0)
		return e->code;
	is_new = !has_checkpoint(sb, name);
	if (is_new && sb->checkpoints == CHECKPOINTS_MAX)
		return err_msg(e, -EBUSY,
			       "it has %d checkpoints, which is the limit; give the name of one to replace",
			       CHECKPOINTS_MAX);
	if (order(c, "collect", NULL, e) < 0 || order(c, "checkpoint", name, e) < 0)
		return e->code;
	sb->checkpoints += is_new;
	note_checkpoint(sb, name);
	buf_printf(&c->text, "checkpoint '%s' saved", name);
	return 0;
}

int mcp_checkpoint(struct mcp_call *c, struct err *e)
{
	return with_life(c, checkpoint, e);
}

static int rollback(struct mcp_call *c, struct err *e)
{
	struct mcp_sandbox *sb = c->sandbox;
	const char *given = json_get_text(c->arguments, "checkpoint"),
		   *name = given ? given : sb->last_checkpoint;
	const int woken = wake(c, e);
	char same[RUN_ID_LEN + 1];

	if ((woken < 0 && (woken != -EOWNERDEAD || !name)) || find_checkpoint(sb, name, e) < 0)
		return e->code;
	if ((woken == 0 ? order(c, "rollback", name, e) : restore(c, PURPOSE_RESUME, name, same, e)) < 0)
		return e->code;
	buf_printf(&c->text, "sandbox %s is back at checkpoint '%s'", sb->id, name);
	if (woken == 0)
		buf_puts(&c->text, "; a rollback to '" KEPT_UNDO "' undoes that");
	return 0;
}

int mcp_rollback(struct mcp_call *c, struct err *e)
{
	return with_life(c, rollback, e);
}

static int fork_sandbox(struct mcp_call *c, struct err *e)
{
	const char *given = json_get_text(c->arguments, "checkpoint"), *from = given ? given : ".fork-mcp";
	AUTO_FREE char *origin = kept_path(c->sandbox->id, from);
	char id[RUN_ID_LEN + 1];
	struct err later;
	int r = wake(c, e);

	if ((r < 0 && (r != -EOWNERDEAD || !given)) || reserve(c->server, e) < 0)
		return e->code;
	r = given ? find_checkpoint(c->sandbox, given, e) : order(c, "checkpoint", from, e);
	r = r < 0 ? r : restore(c, PURPOSE_FORK, from, id, e);
	if (!given && scratch_discard(origin, &later) == 0)
		scratch_sweep();
	if (adopt(c, r == 0 ? id : NULL))
		buf_printf(&c->text, "sandbox %s is ready, as a copy of %s", id, c->sandbox->id);
	return r;
}

int mcp_fork(struct mcp_call *c, struct err *e)
{
	return with_life(c, fork_sandbox, e);
}

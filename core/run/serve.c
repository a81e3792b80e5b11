#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "run/agent.h"
#include "run/databases.h"
#include "run/turns.h"

enum { EXECS_MAX = 128, EXEC_END_MS = 1000, ANSWERED = 1 };

struct call {
	struct supervisor *s;
	int caller; /* a handler that takes it answers by itself */
	struct message request;
	struct json_object *answer;
	int fd; /* to send along, or -1 */
};

static int serve_net(struct call *c, struct err *e)
{
	struct supervisor *s = c->s;
	const char *action = json_get_text(c->request.json, "action"),
		   *rule = json_get_text(c->request.json, "rule");

	if (network_obey(s->network, c->request.json, c->answer, e) < 0)
		return e->code;
	/* So that it still holds after a pause or a rollback. */
	if (text_is(action, "block") || text_is(action, "unblock"))
		s->blocked = text_is(action, "block");
	else if (rule && !json_get_bool(c->request.json, "once"))
		return settings_set(&s->request.settings, action, rule, e);
	return 0;
}

static int serve_status(struct call *c, struct err *e)
{
	const struct supervisor *s = c->s;
	AUTO_STRV struct strv waiting = { 0 };

	(void)e;
	if (s->network)
		network_waiting(s->network, &waiting);
	json_set_list(c->answer, "waiting", &waiting);
	json_set_bool(c->answer, "blocked", s->blocked);
	json_set_bool(c->answer, "keeps", s->request.keep);
	if (!s->commanding && !s->execs)
		json_set_int(c->answer, "idle", clock_ms() - s->idle_since);
	if (json_get_bool(c->request.json, "load")) {
		const struct sandbox_load load = sandbox_load(s->site.sandbox);

		json_set_int(c->answer, "memory", (int64_t)load.memory);
		json_set_int(c->answer, "cpu", (int64_t)load.cpu_ms);
	}
	return 0;
}

struct exec {
	struct supervisor *s;
	struct peer peer;
	struct run_request request;
	struct strv env;
	struct command_run command;
};

static void *run_exec(void *ctx)
{
	struct exec *x = ctx;
	struct supervisor *s = x->s;
	AUTO_FREE char *remark = NULL;
	struct err e;
	int status = command_start(&x->command, &s->site, s->run.id, &e) < 0 ? e.code
									     : command_wait(&x->command, &e);

	peer_send(&x->peer, message_new("exited"), NULL, 0);
	command_drain(&x->command, -1);
	remark = turns_overspent(s);
	if (remark)
		status = STATUS_TOKENS;
	else
		remark = command_remark(&x->command, &s->plan.spec);
	peer_send(
		&x->peer,
		run_outcome_to_json(&(struct run_outcome){
			.exit_code = x->command.end == END_TIMEOUT ? STATUS_TIMEOUT : status,
			.hurried = x->command.hurried || status < 0,
			.remark = remark,
			.error = status < 0
					 ? "the sandbox has gone: the run ended, or was paused or rolled back"
					 : NULL,
		}),
		NULL, 0);
	peer_release(&x->peer);
	command_close(&x->command);
	run_request_free(&x->request);
	strv_free(&x->env);
	free(x);
	s->execs--;
	eventfd_write(s->exec_ended, 1);
	return NULL;
}

static int serve_exec(struct call *c, struct err *e)
{
	struct supervisor *s = c->s;
	struct exec *x = xalloc(sizeof(*x));
	AUTO_FREE char *shown = NULL, *text = NULL;
	pthread_t thread;
	int r = run_request_from_json(c->request.json, &x->request, e);

	if (r == 0 && s->execs >= EXECS_MAX)
		r = err_msg(e, -EBUSY, "%d commands are running in it, which is the limit", EXECS_MAX);
	if (r == 0) {
		AUTO_STRV struct strv given = x->request.argv;

		x->request.argv = (struct strv){ 0 };
		r = agent_command(s, &given, &x->request.argv, e);
	}
	if (r == 0) {
		shown = text_command(strv_items(&x->request.argv));
		text = xformat("exec: %s", shown);
		if (!json_get_bool(c->request.json, "for_tool"))
			record_note(s, EVENT_RUN, "note", text);
		x->s = s;
		peer_init(&x->peer, c->caller);
		x->peer.terminal = c->request.fd_count ? c->request.fds[0] : -1;
		x->peer.recorder = json_get_bool(c->request.json, "unrecorded") ? NULL : s->peer.recorder;
		strv_merge_env(&x->env, &s->env);
		strv_merge_env(&x->env, &s->request.env);
		strv_merge_env(&x->env, &x->request.env);
		x->command = (struct command_run){
			.peer = &x->peer, .request = &x->request, .env = &x->env, .drained = -1
		};
		s->execs++;
		r = -pthread_create(&thread, NULL, run_exec, x);
		if (r == 0) {
			pthread_detach(thread);
			c->request.fd_count = 0;
			fd_take(&c->caller);
			return ANSWERED;
		}
		s->execs--;
		err_set(e, r, "start the command");
	}
	run_request_free(&x->request);
	strv_free(&x->env);
	free(x);
	return r;
}

static int serve_attach(struct call *c, struct err *e)
{
	struct supervisor *s = c->s;

	if (!s->commanding)
		return err_msg(e, -ESRCH, "its command has ended; 'wks shell %s' opens a shell in it",
			       s->run.id);
	if (!s->command.detachable)
		return err_msg(e, -EBUSY,
			       "it belongs to the terminal that started it, without --keep or --detach");
	/* As in screen -d -r, the newcomer takes over. */
	peer_send(&s->peer, message_new("detached"), NULL, 0);
	peer_release(&s->peer);
	peer_adopt(&s->peer, fd_take(&c->caller), -1);
	if (command_attach(&s->command, s->run.id, e) < 0) {
		control_answer(s->peer.sock, message_new("answer"), e, NULL, 0);
		peer_release(&s->peer);
	}
	return ANSWERED;
}

static int serve_files(struct call *c, struct err *e)
{
	c->fd = site_open_files(&c->s->site, e);
	json_set_text(c->answer, "workspace", c->s->plan.workspace);
	return c->fd < 0 ? c->fd : 0;
}

static int serve_collect(struct call *c, struct err *e)
{
	return record_collect(c->s, e) < 0 ? e->code : record_update(c->s, c->s->run.state, e);
}

static int serve_tool(struct call *c, struct err *e)
{
	const char *text = json_text(json_get(c->request.json, "fields"));
	struct json_object *fields =
		json_read_own(text, strlen(text)); /* a copy, for the recorder's thread */

	if (!fields)
		return err_msg(e, -EINVAL, "the event has no fields");
	/* The processes of a call come before its result. */
	if (text_is(json_get_text(fields, "event"), "result"))
		probes_flush(c->s->probes);
	peer_record(&c->s->peer, EVENT_TOOL, fields);
	return 0;
}

static void add_note(void *ctx, const char *text)
{
	strv_add(ctx, text);
}

static int serve_artifact(struct call *c, struct err *e)
{
	const char *glob = json_get_text(c->request.json, "glob");
	AUTO_STRV struct strv notes = { 0 };
	uint64_t count = 0;

	if (record_publish(c->s, glob ? glob : "", &count,
			   &(struct progress){ .note = add_note, .ctx = &notes }, e) < 0)
		return e->code;
	json_set_int(c->answer, "count", (int64_t)count);
	json_set_list(c->answer, "notes", &notes);
	return 0;
}

static int serve_sync(struct call *c, struct err *e)
{
	struct supervisor *s = c->s;
	AUTO_STRV struct strv sent = { 0 }, conflicts = { 0 };
	struct err later;
	int r;

	if (s->request.staged)
		return err_msg(e, -EINVAL,
			       "it holds what was staged, and takes no edits from the working tree; start "
			       "another run");
	r = mirror_update(s->site.mirror, s->site.files, s->run.id, s->plan.spec.disk, &sent, &conflicts, e);
	if (link_check(s->site.sandbox->link, &later) == 0)
		rescue_insure(s);
	if (r < 0)
		return sandbox_blame(s->site.sandbox, e);
	record_note(s, EVENT_RUN, "note", "wks sync");
	json_set_list(c->answer, "sent", &sent);
	json_set_list(c->answer, "conflicts", &conflicts);
	return serve_collect(c, e);
}

static int serve_database(struct call *c, struct err *e)
{
	return databases_serve(c->s, c->request.json, c->answer, &c->fd, e);
}

static int serve_stop(struct call *c, struct err *e)
{
	struct supervisor *s = c->s;

	if (s->stopper >= 0)
		return err_msg(e, -EALREADY, "it is being stopped already");
	s->stopper = fd_take(&c->caller);
	s->stopping = true;
	if (json_get_bool(c->request.json, "discard"))
		s->request.keep = false;
	if (s->commanding)
		command_end(&s->command, SIGTERM);
	return ANSWERED;
}

static int serve_pause(struct call *c, struct err *e)
{
	if (c->s->stopper >= 0)
		return err_msg(e, -EALREADY, "it is being stopped");
	if (keep_pause(c->s, e) < 0)
		return e->code;
	c->s->stopper = fd_take(&c->caller);
	return ANSWERED;
}

/* After a visit to an agent: pauses the run, unless it is in use or was to be kept. */
static int serve_rest(struct call *c, struct err *e)
{
	/* The visit's thread answers its client before it ends. */
	if (c->s->request.rests && c->s->execs)
		fd_wait(c->s->exec_ended, POLLIN, EXEC_END_MS);
	return c->s->request.rests && !c->s->commanding && !c->s->execs ? serve_pause(c, e) : 0;
}

static const char *checkpoint_name(const struct call *c, struct err *e)
{
	const char *name = json_get_text(c->request.json, "name");

	if (name && path_is_plain(name) && !strchr(name, '/'))
		return name;
	err_msg(e, -EINVAL, "that cannot name a checkpoint");
	return NULL;
}

static int serve_checkpoint(struct call *c, struct err *e)
{
	const char *name = checkpoint_name(c, e);

	return name ? keep_checkpoint(c->s, name, e) : e->code;
}

static int serve_rollback(struct call *c, struct err *e)
{
	const char *name = checkpoint_name(c, e);

	if (!name || keep_rollback(c->s, name, e) < 0 || record_collect(c->s, e) < 0)
		return e->code;
	return record_update(c->s, c->s->commanding ? RUN_RUNNING : RUN_KEPT, e);
}

int serve_control(struct supervisor *s, struct err *e)
{
	static const struct {
		const char *op;
		int (*serve)(struct call *c, struct err *e);
	} handlers[] = {
		{ "net", serve_net },           { "exec", serve_exec },
		{ "attach", serve_attach },     { "files", serve_files },
		{ "collect", serve_collect },   { "sync", serve_sync },
		{ "db_diff", serve_database },  { "db_shell", serve_database },
		{ "stop", serve_stop },         { "pause", serve_pause },
		{ "rest", serve_rest },         { "checkpoint", serve_checkpoint },
		{ "rollback", serve_rollback }, { "status", serve_status },
		{ "tool", serve_tool },         { "artifact", serve_artifact },
	};
	struct call c = { .s = s, .fd = -1 };
	int r = err_msg(e, -ENOSYS, "it runs under an older wks, which cannot do that");

	c.caller = warden_take(s->warden, &c.request);
	c.answer = message_new("answer");
	for (size_t i = 0; c.caller >= 0 && i < COUNT(handlers); i++)
		if (message_is(&c.request, handlers[i].op))
			r = handlers[i].serve(&c, e);
	if (c.caller >= 0 && r != ANSWERED)
		control_answer(c.caller, TAKE(c.answer), r < 0 ? e : NULL, &c.fd, c.fd >= 0);
	json_object_put(c.answer);
	/* An open dashboard asks these two without end, and must not keep the run from pausing. */
	if (!message_is(&c.request, "status") && !message_is(&c.request, "collect"))
		s->idle_since = clock_ms();
	message_free(&c.request);
	fd_drop(&c.caller);
	fd_drop(&c.fd);
	return s->site.sandbox ? 0 : e->code;
}

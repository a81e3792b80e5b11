#include "run/supervisor.h"

#include "base/fs.h"
#include "base/text.h"
#include "client/control.h"
#include "run/artifacts.h"
#include "run/command.h"
#include "run/network.h"
#include "run/template.h"

enum { STATUS_TIMEOUT = 124, STATUS_WKS = 125 };

struct supervisor {
	struct peer peer;
	struct run_request request;
	struct plan plan;
	struct site site;
	struct network *network;
	struct strv env; /* the command's */
	struct store *store;
	struct run run;
	struct command_run command;
	char *remark;
};

static int prepare(struct supervisor *s, struct err *e)
{
	const struct run_request *r = &s->request;

	if (r->name && run_name_check(r->name, e) < 0)
		return e->code;
	s->network = network_new(&s->peer, r, e);
	s->store = s->network ? store_open(e) : NULL;
	if (!s->store || plan_make(&s->plan, r->root, &r->settings, &s->peer.progress, e) < 0)
		return e->code;
	s->plan.clean_dotenv = network_clean_dotenv;
	s->plan.dotenv_ctx = s->network;
	return template_clone(&s->plan, &s->site, &s->run.start, e);
}

static int begin_record(struct supervisor *s, struct err *e)
{
	const struct mirror_facts facts = mirror_facts(s->site.mirror);
	const struct run_request *r = &s->request;
	struct json_object *event;
	struct run *run = &s->run;

	run->name = r->name ? xstrdup(r->name) : NULL;
	run->repo = xstrdup(r->root);
	run->cwd = xstrdup(r->prefix);
	run->branch = xstrdup(facts.branch);
	run->head = xstrdup(facts.head);
	run->tier = xstrdup(s->plan.spec.tier->name);
	run->exit_code = -1;
	strv_add_all(&run->command, strv_items(&r->argv));
	if (store_begin(s->store, run, e) < 0)
		return e->code;
	s->peer.recorder = recorder_new(s->store, run->id, e);
	if (!s->peer.recorder)
		return e->code;
	event = json_object_new_object();
	json_set_text(event, "event", "start");
	json_set_list(event, "command", &r->argv);
	json_set_text(event, "tier", run->tier);
	json_set_text(event, "head", run->head);
	if (r->stdio.terminals) {
		json_set_int(event, "cols", r->stdio.cols);
		json_set_int(event, "rows", r->stdio.rows);
	}
	recorder_event(s->peer.recorder, EVENT_RUN, SOURCE_HOST, event);
	for (size_t i = 0; i < s->site.sandbox->warnings.n; i++)
		progress_note(&s->peer.progress, s->site.sandbox->warnings.v[i]);
	return 0;
}

static void name_end(struct supervisor *s)
{
	const struct sandbox_spec *spec = &s->plan.spec;

	switch (s->command.end) {
	case END_EXITED:
		if (s->site.mirror && mirror_facts(s->site.mirror).lost_commits)
			s->remark = xstrdup("the run's commits could not be saved, only its files");
		break;
	case END_TIMEOUT:
		s->run.exit_code = STATUS_TIMEOUT;
		s->run.reason = xstrdup("timeout");
		s->remark = xformat("timed out after %s", text_duration(s->request.timeout_ms).s);
		break;
	case END_MEMORY:
		s->run.reason = xstrdup("memory");
		s->remark = xformat("the sandbox ran out of memory (%s); give it more with --memory",
				    text_size(spec->memory).s);
		break;
	case END_DISK:
		s->run.reason = xstrdup("disk");
		s->remark = xformat("the sandbox ran out of disk space (%s); give it more with --disk",
				    text_size(spec->disk).s);
		break;
	}
}

static int collect(struct supervisor *s, struct err *e)
{
	const struct strv *globs = &s->request.settings.artifacts;
	AUTO_FREE char *dest = run_path(s->run.id, "artifacts");
	struct change_count count = { 0 };
	int r = mirror_collect(s->site.mirror, s->site.files, s->run.id, s->plan.spec.disk, &count, e);
	struct err later;

	/* The command may have killed the file service. */
	if (r < 0 && site_connect(&s->site, &later) == 0)
		r = mirror_collect(s->site.mirror, s->site.files, s->run.id, s->plan.spec.disk, &count, e);
	s->run.files = count.files;
	s->run.insertions = count.insertions;
	s->run.deletions = count.deletions;
	s->run.commits = count.commits;
	if (r < 0) {
		sandbox_blame(s->site.sandbox, e);
		err_wrap(e, "cannot save the run's changes");
	}
	if (globs->n &&
	    artifacts_collect(s->site.files, s->plan.workspace, globs, dest, s->plan.spec.disk,
			      &s->run.artifacts, &s->peer.progress, r < 0 ? &later : e) < 0 &&
	    r == 0)
		r = err_wrap(e, "cannot keep the artifacts");
	return r;
}

static void serve_control(void *ctx)
{
	struct supervisor *s = ctx;
	AUTO_MESSAGE struct message request = { 0 };
	AUTO_FD int caller = control_accept(s->command.control, &request);
	struct json_object *answer;
	struct err e;
	int r = err_msg(&e, -ENOSYS, "it runs under an older wks, which cannot do that");

	if (caller < 0)
		return;
	answer = message_new("answer");
	if (message_is(&request, "net"))
		r = network_obey(s->network, request.json, answer, &e);
	control_answer(caller, answer, r < 0 ? &e : NULL, NULL, 0);
}

static int run_command(struct supervisor *s, struct err *e)
{
	AUTO_FD int control = control_listen(s->run.id, e);
	int status = control < 0 ? control : network_attach(s->network, &s->site, &s->env, e);

	strv_merge_env(&s->env, &s->request.env);
	s->command = (struct command_run){
		.peer = &s->peer,
		.request = &s->request,
		.env = &s->env,
		.control = control,
		.serve_control = serve_control,
		.ctx = s,
	};
	if (status == 0)
		status = command_start(&s->command, &s->site, s->run.id, e) < 0
				 ? e->code
				 : command_wait(&s->command, e);
	control_unlisten(s->run.id);
	network_detach(s->network);
	return status;
}

static int execute(struct supervisor *s, struct err *e)
{
	int status = run_command(s, e), r;

	if (status < 0)
		return sandbox_blame(s->site.sandbox, e);
	s->run.exit_code = status;
	peer_send(&s->peer, message_new("exited"), NULL, 0);
	r = collect(s, e);
	command_drain(&s->command);
	name_end(s);
	return r;
}

/* `result` is the run's so far. */
static int end_record(struct supervisor *s, int result, struct err *e)
{
	struct json_object *event = json_object_new_object();
	struct err later;

	/* Output that is still on its way must not meet a closed recorder. */
	if (s->command.open_streams)
		site_close(&s->site);
	if (result < 0) {
		s->run.state = s->run.exit_code < 0 ? RUN_INTERRUPTED : RUN_DONE;
		s->run.exit_code = STATUS_WKS;
		free(s->run.reason);
		s->run.reason = xstrdup("error");
	}
	json_set_text(event, "event", "end");
	json_set_int(event, "exit_code", s->run.exit_code);
	json_set_text(event, "reason", s->run.reason);
	json_set_text(event, "text", result < 0 ? e->msg : s->remark);
	recorder_event(s->peer.recorder, EVENT_RUN, SOURCE_HOST, event);
	if (recorder_close(TAKE(s->peer.recorder), &later) < 0)
		progress_note(&s->peer.progress, later.msg);
	if (store_end(s->store, &s->run, result < 0 ? &later : e) < 0 && result == 0)
		return err_wrap(e, "cannot record the run's end");
	return result;
}

static int serve(struct supervisor *s, struct json_object *request, struct err *e)
{
	int r = run_request_from_json(request, &s->request, e);

	if (r < 0)
		return r;
	peer_guard(&s->peer);
	r = prepare(s, e);
	peer_unguard(&s->peer);
	if (r < 0 || begin_record(s, e) < 0)
		return e->code;
	return end_record(s, execute(s, e), e);
}

static void report(struct supervisor *s, const char *error)
{
	const struct run_outcome outcome = {
		.exit_code = error ? STATUS_WKS : s->run.exit_code,
		.hurried = s->command.hurried,
		.remark = s->remark,
		.error = error,
		.files = s->run.files,
		.insertions = s->run.insertions,
		.deletions = s->run.deletions,
		.commits = s->run.commits,
		.artifacts = s->run.artifacts,
	};

	struct json_object *json = run_outcome_to_json(&outcome);
	AUTO_STRV struct strv denied = { 0 };

	if (s->network)
		network_summary(s->network, &denied);
	json_set_list(json, "denied", &denied);
	peer_send(&s->peer, json, NULL, 0);
}

void supervise(int sock)
{
	AUTO_MESSAGE struct message first = { 0 };
	struct supervisor s = { 0 };
	struct err e;

	peer_init(&s.peer, sock);
	if (message_receive(sock, &first) == 0) {
		s.peer.terminal = first.fd_count ? fd_take(&first.fds[0]) : -1;
		report(&s, serve(&s, first.json, &e) < 0 ? e.msg : NULL);
	}
	fd_drop(&s.peer.terminal);
	network_free(s.network);
	strv_free(&s.env);
	site_close(&s.site);
	store_close(s.store);
	plan_free(&s.plan);
	run_free(&s.run);
	run_request_free(&s.request);
	free(s.remark);
	scratch_sweep();
}

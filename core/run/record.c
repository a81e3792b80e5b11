#include <poll.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "client/kept.h"
#include "repo/run_refs.h"
#include "run/artifacts.h"
#include "run/databases.h"
#include "trace/forget.h"

static int begin_new(struct supervisor *s, struct err *e)
{
	const struct run_request *r = &s->request;
	struct run *run = &s->run;

	run->name = r->name ? xstrdup(r->name) : NULL;
	run->repo = xstrdup(r->root);
	run->cwd = xstrdup(r->prefix);
	run->tier = xstrdup(s->plan.spec.tier->name);
	run->exit_code = -1;
	strv_add_all(&run->command, strv_items(&r->argv));
	if (s->site.mirror) {
		run->branch = xstrdup(mirror_facts(s->site.mirror).branch);
		run->head = xstrdup(mirror_facts(s->site.mirror).head);
	} else {
		AUTO_RUN struct run parent = { 0 };

		if (store_find(s->store, r->earlier, NULL, &parent, e) < 0)
			return e->code;
		run->branch = TAKE(parent.branch);
		run->head = TAKE(parent.head);
	}
	return store_begin(s->store, run, e);
}

int record_begin(struct supervisor *s, struct err *e)
{
	const struct run_request *r = &s->request;
	const bool resuming = r->purpose == PURPOSE_RESUME;
	struct json_object *event;

	if ((resuming ? store_resume(s->store, r->earlier, &s->run, e) : begin_new(s, e)) < 0)
		return e->code;
	s->peer.recorder = recorder_new(s->store, s->run.id, e);
	if (!s->peer.recorder)
		return e->code;
	if (resuming) {
		record_note(s, EVENT_CHECKPOINT, "resume", NULL);
		return 0;
	}
	event = json_object_new_object();
	json_set_text(event, "event", "start");
	json_set_list(event, "command", &r->argv);
	json_set_text(event, "tier", s->run.tier);
	json_set_text(event, "head", s->run.head);
	json_set_text(event, "workspace", s->plan.workspace);
	if (s->asked && !r->origin && !r->turn)
		recorder_hold(s->peer.recorder);
	if (r->earlier)
		json_set_text(event, "from", r->earlier);
	if (r->rerun)
		json_set_text(event, "rerun_of", r->rerun);
	if (r->stdio.terminals) {
		json_set_int(event, "cols", r->stdio.cols);
		json_set_int(event, "rows", r->stdio.rows);
	}
	peer_record(&s->peer, EVENT_RUN, event);
	peer_record_early_events(&s->peer, r->root);
	return 0;
}

void record_startup(struct supervisor *s)
{
	recorder_release(s->peer.recorder, "startup", json_seconds(clock_read(CLOCK_MONOTONIC) - s->asked));
}

void record_note(struct supervisor *s, enum event_kind kind, const char *event, const char *text)
{
	struct json_object *json = json_object_new_object();

	json_set_text(json, "event", event);
	if (text)
		json_set_text(json, kind == EVENT_CHECKPOINT ? "name" : "text", text);
	peer_record(&s->peer, kind, json);
}

void record_name_end(struct supervisor *s)
{
	const struct sandbox_spec *spec = &s->plan.spec;

	free(TAKE(s->remark));
	free(TAKE(s->run.reason));
	switch (s->command.end) {
	case END_EXITED:
		if (s->site.mirror && mirror_facts(s->site.mirror).lost_commits)
			s->remark = xstrdup("the run's commits could not be saved, only its files");
		return;
	case END_TIMEOUT:
		s->run.exit_code = STATUS_TIMEOUT;
		s->run.reason = xstrdup("timeout");
		break;
	case END_MEMORY:
		s->run.reason = xstrdup("memory");
		break;
	case END_DISK:
		s->run.reason = xstrdup("disk");
		break;
	}
	s->remark = command_remark(&s->command, spec);
}

/* The counts may be the same for a result that is not. */
static int forget_applied(const struct supervisor *s, struct err *e)
{
	AUTO_STORE struct store *second = store_open_again(e);

	return second ? store_clear_applied(second, s->run.id, e) : e->code;
}

int record_count(struct supervisor *s, const struct change_count *count, bool is_new, struct err *e)
{
	const bool had_changes = s->run.files || s->run.commits;

	s->run.files = count->files;
	s->run.insertions = count->insertions;
	s->run.deletions = count->deletions;
	s->run.commits = count->commits;
	return had_changes && is_new ? forget_applied(s, e) : 0;
}

int record_collect(struct supervisor *s, struct err *e)
{
	struct change_count count = { 0 };
	const bool last = s->over || (s->stopping && !s->commanding);
	struct err later;
	int r;

	/* Or a rescue could replace this result by an older one. A sync would slow the end of every run. */
	if (s->site.sandbox->dir.has_heir && last)
		mirror_expect_end(s->site.mirror);
	else if (s->site.sandbox->dir.has_heir)
		sandbox_sync(s->site.sandbox, &later);
	r = mirror_collect(s->site.mirror, s->site.files, s->run.id, s->plan.spec.disk, &count, e);
	/* The command may have killed the file service. */
	if (r < 0 && r != -ECANCELED && site_connect(&s->site, &later) == 0)
		r = mirror_collect(s->site.mirror, s->site.files, s->run.id, s->plan.spec.disk, &count, e);
	s->uncollected = false;
	s->unsaved = r < 0;
	if (r < 0) {
		sandbox_blame(s->site.sandbox, e);
		return err_wrap(e, "cannot save the run's changes");
	}
	if (last)
		rescue_waive(s);
	return record_count(s, &count, mirror_take_news(s->site.mirror), e);
}

int record_publish(struct supervisor *s, const char *glob, uint64_t *count, const struct progress *notes,
		   struct err *e)
{
	AUTO_FREE char *dest = run_path(s->run.id, "artifacts"), *mark = run_path(s->run.id, "published");
	const uint64_t used = artifacts_measure(dest).bytes, limit = s->plan.spec.disk;
	AUTO_STRV struct strv globs = { 0 };
	int r;

	strv_add(&globs, glob);
	r = artifacts_collect(s->site.files, s->plan.workspace, &globs, dest, used < limit ? limit - used : 0,
			      count, notes, e);
	if (*count)
		file_put(AT_FDCWD, mark, "");
	s->run.artifacts = artifacts_measure(dest).files;
	return r < 0 ? r : record_update(s, s->run.state, e);
}

int record_results(struct supervisor *s, struct err *e)
{
	const struct strv *globs = &s->request.settings.artifacts;
	AUTO_FREE char *dest = run_path(s->run.id, "artifacts"), *mark = run_path(s->run.id, "published");
	const bool published = file_exists(AT_FDCWD, mark);
	struct err later;
	int r;

	if (s->request.remove && !s->pin_from)
		return s->request.apply ? record_collect(s, e) : 0;
	r = record_collect(s, e);
	databases_record(s, s->request.keep && !s->stopping);
	if (!globs->n)
		return r;
	/* A kept run has been here before. */
	if (!published)
		tree_remove(AT_FDCWD, dest);
	if (artifacts_collect(s->site.files, s->plan.workspace, globs, dest, s->plan.spec.disk,
			      &s->run.artifacts, &s->peer.progress, r < 0 ? &later : e) < 0 &&
	    r == 0)
		r = err_wrap(e, "cannot keep the artifacts");
	if (published)
		s->run.artifacts = artifacts_measure(dest).files;
	return r;
}

int record_update(struct supervisor *s, enum run_state state, struct err *e)
{
	AUTO_STORE struct store *second = store_open_again(e);

	s->run.state = state;
	return second ? store_update(second, &s->run, e) : e->code;
}

int record_end(struct supervisor *s, int result, struct err *e)
{
	struct err later;

	probes_detach(s->probes);
	/* Output that is still on its way must not meet a closed recorder. */
	if (s->command.open_streams || s->execs)
		supervisor_close_site(s);
	if (result < 0) {
		s->run.state = s->run.exit_code < 0 ? RUN_INTERRUPTED : RUN_DONE;
		s->run.exit_code = STATUS_WKS;
		free(s->run.reason);
		s->run.reason = xstrdup("error");
	}
	if (s->run.state != RUN_PAUSED) {
		struct json_object *event = json_object_new_object();

		json_set_text(event, "event", "end");
		json_set_int(event, "exit_code", s->run.exit_code);
		json_set_text(event, "reason", s->run.reason);
		json_set_text(event, "text", result < 0 ? e->msg : s->remark);
		peer_record(&s->peer, EVENT_RUN, event);
	}
	if (recorder_close(TAKE(s->peer.recorder), &later) < 0)
		progress_note(&s->peer.progress, later.msg);
	if (store_end(s->store, &s->run, result < 0 ? &later : e) < 0 && result == 0)
		return err_wrap(e, "cannot record the run's end");
	return result;
}

static bool client_waits(const struct peer *peer)
{
	return peer->sock >= 0 && fd_wait(peer->sock, POLLRDHUP, 0) == 0;
}

static int remove_traces(struct supervisor *s, struct err *e)
{
	AUTO_FREE char *own = run_path(s->run.id, ""), *disk = kept_path(s->run.id, NULL),
		       *kept = path_parent(disk);
	/* Asking git takes longer than all the rest. */
	const bool has_refs =
		!s->site.mirror || mirror_facts(s->site.mirror).has_refs || file_exists(AT_FDCWD, kept);
	int r;

	if (has_refs && run_refs_remove(s->run.repo, s->run.id, e) < 0)
		return e->code;
	r = tree_remove(AT_FDCWD, kept);
	r = r < 0 ? r : tree_remove(AT_FDCWD, own);
	return r < 0 ? err_set(e, r, "remove its files") : store_forget(s->store, s->run.id, e);
}

/* A fan-out makes its table from the record. */
static void let_client_read(struct supervisor *s)
{
	struct json_object *json = message_new("recorded");

	json_set_text(json, "id", s->run.id);
	peer_send(&s->peer, json, NULL, 0);
	while (s->peer.sock >= 0) {
		AUTO_MESSAGE struct message m = { 0 };

		if (message_receive(s->peer.sock, &m) < 0 || message_is(&m, "noted"))
			return;
	}
}

void record_remove(struct supervisor *s)
{
	struct err e;

	if (!s->request.remove || !*s->run.id || s->run.state == RUN_PAUSED ||
	    (s->request.apply && (s->unsaved || (s->run.files && client_waits(&s->peer)))))
		return;
	if (s->pin_from)
		let_client_read(s);
	s->removed = remove_traces(s, &e) == 0;
	if (!s->removed) {
		err_wrap(&e, "cannot remove run %s", s->run.id);
		peer_alert(&s->peer, e.msg);
	}
}

void record_report(struct supervisor *s, const char *error)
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
	json_set_list(json, "data", &s->data_lines);
	json_set_bool(json, "rests", s->request.rests && s->run.exit_code >= 0);
	json_set_bool(json, "removed", s->removed);
	if (s->pin_to)
		json_set_int(json, "memory", (int64_t)s->plan.spec.memory);
	json_set_text(json, "id", s->run.id);
	json_set_text(json, "state", run_state_name(s->run.state));
	peer_send(&s->peer, json, NULL, 0);
	peer_release(&s->peer);
}

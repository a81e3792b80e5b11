#include "cli/launch.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/apply.h"
#include "cli/ephemeral.h"
#include "cli/follow.h"
#include "cli/relay.h"
#include "client/control.h"
#include "client/slots.h"

static void say_changes(const struct run_outcome *o, const char *run, bool applying)
{
	AUTO_STRV struct strv what = { 0 }, next = { 0 };
	AUTO_FREE char *summary = NULL, *steps = NULL;

	if (o->files)
		strv_addf(&what, "%" PRIu64 " file%s changed (+%" PRIu64 " -%" PRIu64 ")", o->files,
			  PLURAL(o->files), o->insertions, o->deletions);
	if (o->commits)
		strv_addf(&what, "%" PRIu64 " commit%s", o->commits, PLURAL(o->commits));
	if (o->artifacts)
		strv_addf(&what, "%" PRIu64 " artifact%s", o->artifacts, PLURAL(o->artifacts));
	if (o->files && !applying) {
		strv_addf(&next, "wks diff %s", run);
		strv_addf(&next, "wks apply %s", run);
	}
	if (o->commits && !o->files)
		strv_addf(&next, "wks apply %s --branch NAME", run);
	if (o->artifacts)
		strv_addf(&next, "wks artifacts %s", run);
	summary = strv_join(&what, ", ");
	steps = strv_join(&next, ", ");
	if (what.n)
		note("run %s: %s%s%s", run, summary, next.n ? "; next: " : "", steps);
}

static void say_data(struct json_object *done, const char *run)
{
	AUTO_STRV struct strv lines = { 0 };

	json_get_list(done, "data", &lines);
	for (size_t i = 0; i < lines.n; i++)
		if (i + 1 < lines.n)
			note("run %s: %s", run, lines.v[i]);
		else
			note("run %s: %s; next: wks db diff %s", run, lines.v[i], run);
}

static int apply_changes(const char *id, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	return open_run(id, &store, &run, e) < 0 ? e->code : apply_run(store, &run, e);
}

/* The relay's threads may be blocked on our streams, and only an exec gets rid of them. */
static int attach_anew(const char *id, struct err *e)
{
	note("run %s was rolled back", id);
	execv("/proc/self/exe", (char *const *)ARGV("wks", "attach", id));
	return err_set(e, -errno, "attach to run %s", id);
}

static int say_left(const struct followed *f)
{
	if (f->detached)
		note("run %s goes on in the background; 'wks attach %s' returns to it", f->id, f->id);
	else if (*f->id)
		note("run %s: its changes are being saved; see 'wks show %s'", f->id, f->id);
	return f->signal ? 128 + f->signal : 0;
}

static int conclude(const struct followed *f, bool applying, struct err *e)
{
	const struct run_outcome outcome = run_outcome_from_json(f->done.json);
	const char *state = json_get_text(f->done.json, "state");
	const bool paused = !outcome.error && text_is(state, run_state_name(RUN_PAUSED));
	AUTO_STRV struct strv denied = { 0 };
	int applied = 0;

	if (f->reattach)
		return attach_anew(f->id, e);
	if (!f->done.json)
		return say_left(f);
	if (paused && !json_get_bool(f->done.json, "rests"))
		return err_msg(e, -EINTR, "run %s was paused; 'wks continue %s' picks it up", f->id, f->id);
	json_get_list(f->done.json, "denied", &denied);
	for (size_t i = 0; i < denied.n; i++)
		note("%s", denied.v[i]);
	if (outcome.remark)
		say("%s", outcome.remark);
	say_changes(&outcome, f->id, applying && !outcome.error);
	say_data(f->done.json, f->id);
	if (!outcome.error && text_is(state, run_state_name(RUN_KEPT)))
		note("run %s keeps its sandbox; next: wks shell %s, wks stop %s", f->id, f->id, f->id);
	if (paused)
		note("run %s is paused; 'wks continue %s' returns to it", f->id, f->id);
	if (outcome.error)
		return err_msg(e, -EIO, "%s", outcome.error);
	if (f->lost_output.code) {
		*e = f->lost_output;
		return e->code;
	}
	if (applying && outcome.files)
		applied = apply_changes(f->id, e);
	return applied < 0 ? applied : applied && !outcome.exit_code ? EXIT_WKS : outcome.exit_code;
}

/* For --rm. A run that has removed itself is not named. */
static int conclude_briefly(const struct followed *f, bool applying, struct err *e)
{
	const struct run_outcome outcome = run_outcome_from_json(f->done.json);
	const bool removed = json_get_bool(f->done.json, "removed");
	AUTO_STRV struct strv denied = { 0 };
	int applied = 0;

	if (!f->done.json && !f->reattach && !f->detached)
		return 128 + f->signal;
	if (!removed && (outcome.error || !outcome.files || !applying))
		return conclude(f, false, e);
	json_get_list(f->done.json, "denied", &denied);
	for (size_t i = 0; i < denied.n; i++)
		note("%s", denied.v[i]);
	if (outcome.remark)
		say("%s", outcome.remark);
	if (outcome.error)
		return err_msg(e, -EIO, "%s", outcome.error);
	if (!removed && (applied = ephemeral_finish(f->id, e)) < 0)
		return applied;
	if (outcome.commits && !applied)
		say("the commits made inside are not kept, because of --rm");
	if (f->lost_output.code) {
		*e = f->lost_output;
		return e->code;
	}
	return f->signal ? 128 + f->signal : applied && !outcome.exit_code ? EXIT_WKS : outcome.exit_code;
}

/* For a client that has work left after a signal. Another signal ends it, and the run then removes itself. */
static void await_end(int sock, struct followed *f)
{
	while (!message_is(&f->done, "done")) {
		message_free(&f->done);
		if (message_receive(sock, &f->done) < 0)
			return;
	}
}

static struct json_object *dated(const struct run_request *request, int64_t asked)
{
	struct json_object *json = run_request_to_json(request);

	json_set_int(json, "asked", asked);
	return json;
}

static int offer_rescue(const struct followed *f, struct err *e)
{
	if (e->code != -EPIPE || !*f->id)
		return e->code;
	return err_msg(e, e->code, "%s; 'wks diff %s' recovers the run's changes", e->msg, f->id);
}

static int ask_supervisor(int sock, const struct run_request *request, int64_t asked, struct followed *out,
			  struct err *e)
{
	const int terminal = STDIN_FILENO;
	const int r = sock < 0 ? sock
			       : message_send(sock, dated(request, asked), &terminal,
					      request->stdio.raw && !request->detach);

	*out = (struct followed){ 0 };
	if (r < 0)
		return sock < 0 ? sock : err_set(e, r, "reach the run's supervisor");
	if (follow_run(sock, &request->stdio, NULL, out, e) < 0)
		return request->remove ? e->code : offer_rescue(out, e);
	if (request->remove && out->signal && *out->id && !out->detached)
		await_end(sock, out);
	return 0;
}

static int submit(const struct run_request *request, struct followed *out, struct err *e)
{
	const int64_t asked = clock_read(CLOCK_MONOTONIC);
	AUTO_FD int sock = -1;

	if (request->purpose == PURPOSE_NEW && !request->cold && pool_is_on()) {
		const struct digest_text slot = slot_of(request);

		sock = slot_claim(&slot);
	}
	/* A warm supervisor may be on its way out. As long as nothing has run, another will do. */
	if (sock >= 0) {
		const int r = ask_supervisor(sock, request, asked, out, e);

		if (r == 0 || *out->id)
			return r;
	}
	fd_drop(&sock);
	sock = supervisor_spawn(e);
	return ask_supervisor(sock, request, asked, out, e);
}

int launch_detached(const struct run_request *request, char id[RUN_ID_LEN + 1], struct err *e)
{
	struct followed f;
	int r = submit(request, &f, e);
	const char *error = json_get_text(f.done.json, "error"), *given = json_get_text(f.done.json, "id");

	if (r == 0 && (error || !given))
		r = err_msg(e, -EIO, "%s", error ? error : "interrupted");
	snprintf(id, RUN_ID_LEN + 1, "%s", r == 0 ? given : "");
	message_free(&f.done);
	return r;
}

int launch_to_end(struct run_request *request, char id[RUN_ID_LEN + 1], struct err *e)
{
	AUTO_STRV struct strv denied = { 0 };
	struct run_outcome outcome;
	struct followed f;
	int r;

	request->stdio = stdio_shape_now();
	r = submit(request, &f, e);
	outcome = run_outcome_from_json(f.done.json);
	json_get_list(f.done.json, "denied", &denied);
	if (denied.n)
		note("some requests were denied; see 'wks net log %s'", f.id);
	if (outcome.remark)
		say("%s", outcome.remark);
	if (r == 0 && (outcome.error || !f.done.json))
		r = err_msg(e, -EIO, "%s", outcome.error ? outcome.error : "interrupted");
	memcpy(id, f.id, sizeof(f.id));
	message_free(&f.done);
	return r;
}

int launch_run(const struct args *args, const struct run_request *request, struct err *e)
{
	AUTO_BUF struct buf line = { 0 };
	struct followed f;
	int r;

	if (request->detach) {
		r = launch_detached(request, f.id, e);
		buf_printf(&line, "%s\n", f.id);
		if (r == 0)
			print_buf(&line);
		return r;
	}
	r = submit(request, &f, e);
	if (r >= 0)
		r = (request->remove ? conclude_briefly : conclude)(&f, args_has(args, "apply"), e);
	message_free(&f.done);
	return r;
}

/* Takes over request. */
static int join(const char *run_id, struct json_object *request, const struct stdio_shape *stdio,
		struct err *e)
{
	const int terminal = STDIN_FILENO;
	AUTO_FD int sock = control_open(run_id, request, &terminal, stdio->raw, e);
	struct followed f = { 0 };
	const int r = sock < 0                                   ? sock
		      : follow_run(sock, stdio, NULL, &f, e) < 0 ? offer_rescue(&f, e)
								 : conclude(&f, false, e);

	message_free(&f.done);
	return r;
}

int launch_exec(const char *run_id, const struct run_request *request, struct err *e)
{
	struct json_object *json = run_request_to_json(request);

	json_set_text(json, "op", "exec");
	return join(run_id, json, &request->stdio, e);
}

int launch_attach(const char *run_id, struct err *e)
{
	const struct stdio_shape stdio = stdio_shape_now();

	return join(run_id, message_new("attach"), &stdio, e);
}

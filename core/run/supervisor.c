#include "run/supervisor.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "client/daemon.h"
#include "client/kept.h"
#include "client/slots.h"
#include "run/agent.h"
#include "run/databases.h"
#include "run/leftovers.h"
#include "run/notifier.h"
#include "run/setup.h"
#include "run/turns.h"

enum {
	REPORT_MS = 100, /* the refill waits this long, so that it does not slow a short run */
	COLLECT_MS = 2000, /* after an exec, until its changes are saved */
	IDLE_PAUSE_MS = 30 * 60 * 1000,
};

static void clean_dotenv(void *ctx, const char *path, struct buf *text)
{
	network_clean_dotenv(((struct supervisor *)ctx)->network, path, text);
}

static int make_plan(struct supervisor *s, struct json_object *saved_recipe, bool cached_only, struct err *e)
{
	int r;

	plan_free(&s->plan);
	r = plan_make(&s->plan, &s->peer, &s->request, saved_recipe, cached_only, e);
	s->plan.clean_dotenv = clean_dotenv;
	s->plan.ctx = s;
	return r;
}

int supervisor_plan(struct supervisor *s, bool cached_only, struct err *e)
{
	return make_plan(s, NULL, cached_only, e);
}

int supervisor_plan_saved(struct supervisor *s, struct json_object *recipe, struct err *e)
{
	return make_plan(s, recipe, false, e);
}

int supervisor_connect(struct supervisor *s, struct err *e)
{
	warden_watch(s->warden, s->site.sandbox);
	mirror_cancel_on(s->site.mirror, warden_force_fd(s->warden));
	if (!s->network)
		s->network = network_new(&s->peer, &s->request, e);
	if (!s->network)
		return e->code;
	if (turns_watch(s, e) < 0)
		return e->code;
	rerun_connect(s);
	if (s->blocked)
		network_block(s->network, true);
	strv_free(&s->env);
	for (size_t i = 0; i < s->site.sandbox->warnings.n; i++)
		progress_note(&s->peer.progress, s->site.sandbox->warnings.v[i]);
	strv_merge_env(&s->env, &s->site.session.env);
	agent_connect(s);
	return network_attach(s->network, s->site.sandbox, s->site.files, &s->env, e);
}

void supervisor_close_site(struct supervisor *s)
{
	eventfd_t count;

	network_free(TAKE(s->network));
	probes_detach(s->probes);
	if (s->site.sandbox)
		link_close(s->site.sandbox->link);
	databases_drop_turn();
	while (s->execs)
		eventfd_read(s->exec_ended, &count);
	command_close(&s->command);
	warden_watch(s->warden, NULL);
	site_close(&s->site);
	s->commanding = false;
}

/* Returns 1 if the warm sandbox will not do after all. */
static int use_warm(struct supervisor *s, struct err *e)
{
	if ((s->plan.recipe.compose && s->request.flags.include.n) || plan_is_stale(&s->plan) ||
	    sandbox_idle(s->site.sandbox, false, e) < 0)
		return 1;
	s->run.start = START_WARM;
	mirror_include(s->site.mirror, &s->request.settings.include);
	return template_refresh(&s->plan, &s->site, e) != 0 || setup_catch_up(&s->plan, &s->site, e) < 0;
}

static void tell_repo_once(const struct plan *plan, const char *text)
{
	struct digest d;

	digest_start(&d);
	digest_text(&d, plan->root);
	digest_text(&d, text);
	plan_tell_once(plan, digest_end(&d).hex, text);
}

static void tell_choice(const struct plan *plan)
{
	const struct recipe *recipe = &plan->recipe;
	AUTO_FREE char *text = NULL;

	if (!recipe->builtin || !recipe->reason)
		return;
	text = xformat("using the built-in recipe '%s' (%s); 'wks init' writes it out for editing",
		       recipe->builtin, recipe->reason);
	tell_repo_once(plan, text);
}

static void tell_notes(const struct supervisor *s)
{
	tell_choice(&s->plan);
	for (size_t i = 0; i < s->site.session.notes.n; i++)
		tell_repo_once(&s->plan, s->site.session.notes.v[i]);
	for (size_t i = 0; i < s->plan.recipe.warnings.n; i++)
		progress_note(&s->peer.progress, s->plan.recipe.warnings.v[i]);
}

static int clone_anew(struct supervisor *s, struct err *e)
{
	cache_free(TAKE(s->cache));
	site_close(&s->site);
	if (supervisor_plan(s, false, e) < 0)
		return e->code;
	tell_choice(&s->plan);
	if (template_clone(&s->plan, &s->site, &s->run.start, e) < 0)
		return e->code;
	s->cache = cache_new(&s->plan, s->site.template);
	return 0;
}

static int take_over_work(struct supervisor *s, struct err *e)
{
	AUTO_RUN struct run earlier = { 0 };
	AUTO_FREE char *name = NULL;

	if (store_find(s->store, s->request.earlier, NULL, &earlier, e) < 0)
		return e->code;
	name = s->request.turn ? xformat("%s/%u", earlier.id, s->request.turn) : xstrdup(earlier.id);
	return mirror_continue(s->site.mirror, s->site.files, name, earlier.branch, e);
}

static int prepare(struct supervisor *s, struct err *e)
{
	const struct run_request *r = &s->request;
	bool warm;

	if (r->name && run_name_check(r->name, e) < 0)
		return e->code;
	s->network = network_new(&s->peer, r, e);
	if (s->network && !s->store)
		s->store = store_open(e);
	if (!s->network || !s->store)
		return e->code;
	s->run.start = START_RESTORED;
	if (r->origin)
		return supervisor_plan_saved(s, r->recipe, e);
	if (s->pin_from)
		return keep_from_pin(s, e);
	warm = s->site.sandbox && use_warm(s, e) == 0;
	if (!warm && clone_anew(s, e) < 0)
		return e->code;
	tell_notes(s);
	if (site_check_recipe(&s->site, e) < 0 || rerun_prepare(s, e) < 0)
		return e->code;
	if (r->purpose == PURPOSE_CONTINUE && take_over_work(s, e) < 0)
		return e->code;
	/* The mirror does not know a continued workspace file by file, so times could not be trusted. */
	if (r->cold || r->purpose == PURPOSE_CONTINUE)
		cache_free(TAKE(s->cache));
	if (cache_bring(s->cache, &s->site, e) < 0)
		return e->code;
	if (s->pin_to) {
		cache_free(TAKE(s->cache));
		return keep_pin(s, e);
	}
	return warm ? 0 : setup_start(&s->plan, &s->site, false, e);
}

static int start(struct supervisor *s, struct err *e)
{
	const struct run_request *r = &s->request;
	AUTO_STRV struct strv env = { 0 }, argv = { 0 };

	notifier_name(s->peer.notifier, s->run.id);
	s->warden = warden_new(s->run.id, e);
	if (!s->warden)
		return e->code;
	warden_expect_end(s->warden, r->timeout_ms && !r->origin ? clock_ms() + r->timeout_ms : INT64_MAX);
	s->probes = probes_new(&s->peer, &r->user_env);
	s->command = (struct command_run){
		.peer = &s->peer,
		.request = r,
		.env = &env,
		.argv = &argv,
		.detachable = r->keep || r->detach,
		.last = !r->keep,
		.no_input = s->pin_from,
		.drained = -1,
	};
	if (r->origin) {
		if (keep_restore(s, r->origin, e) < 0 ||
		    record_update(s, s->commanding ? RUN_RUNNING : RUN_KEPT, e) < 0)
			return e->code;
	} else if (r->turn) {
		if (keep_from_turn(s, e) < 0)
			return e->code;
	} else {
		if (supervisor_connect(s, e) < 0 || agent_furnish(s, e) < 0 ||
		    agent_command(s, &r->argv, &argv, e) < 0)
			return e->code;
		probes_attach(s->probes, s->site.sandbox->link);
		strv_merge_env(&env, &s->env);
		strv_merge_env(&env, &r->env);
		rescue_insure(s);
		if (command_start(&s->command, &s->site, s->run.id, e) < 0) {
			rescue_waive(s);
			return sandbox_blame(s->site.sandbox, e);
		}
		s->commanding = true;
		record_startup(s);
		rerun_keep_inputs(s);
	}
	s->command.env = s->command.argv = NULL;
	if (r->detach)
		record_report(s, NULL);
	return 0;
}

static int end_command(struct supervisor *s, struct err *e)
{
	const int status = command_status(&s->command, e);
	const bool stays = s->request.keep && !s->stopping;
	int r;

	s->commanding = false;
	if (status < 0)
		return sandbox_blame(s->site.sandbox, e);
	s->run.exit_code = status;
	s->over = !stays;
	if (s->over)
		network_detach(s->network);
	peer_send(&s->peer, message_new("exited"), NULL, 0);
	probes_flush(s->probes);
	r = record_results(s, e);
	s->command.hurried |= s->stopping;
	command_drain(&s->command, warden_stop_fd(s->warden));
	record_name_end(s);
	turns_name_end(s);
	if (!s->stopping || s->run.exit_code == STATUS_TOKENS)
		notifier_ended(s->peer.notifier, s->run.exit_code);
	if (s->over)
		return r;
	/* The sandbox is still there, so a failure to save is not the last word. */
	if (r < 0)
		peer_alert(&s->peer, e->msg);
	if (s->request.rests && !s->execs) {
		if (keep_pause(s, e) == 0)
			return 0;
		peer_alert(&s->peer, e->msg);
	}
	s->idle_since = clock_ms();
	r = record_update(s, RUN_KEPT, e);
	if (r == 0)
		record_report(s, NULL);
	return r;
}

static int watch_for_shutdown(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	return signalfd(-1, &set, SFD_CLOEXEC);
}

/* As when the user logs out, or the machine shuts down: nothing that they did is to be lost. */
static void shut_down(struct supervisor *s, int signals)
{
	struct signalfd_siginfo info;
	struct err e;

	if (fd_read_exact(signals, &info, sizeof(info)) < 0 || (s->request.keep && keep_pause(s, &e) == 0))
		return;
	s->stopping = true;
	if (s->commanding)
		command_end(&s->command, SIGHUP);
}

/* When a sandbox with no command next needs attention. */
static int64_t idle_deadline(const struct supervisor *s)
{
	if (s->uncollected)
		return s->idle_since + COLLECT_MS;
	return s->commanding || s->execs || s->request.publish.n ? INT64_MAX : s->idle_since + IDLE_PAUSE_MS;
}

static void attend_idle(struct supervisor *s)
{
	struct err e;
	const int r = !s->uncollected             ? keep_pause(s, &e)
		      : record_collect(s, &e) < 0 ? e.code
						  : record_update(s, s->run.state, &e);

	if (r < 0)
		progress_note(&s->peer.progress, e.msg);
	s->idle_since = clock_ms();
}

static void report_to_pool(const struct supervisor *s, int64_t *report_at)
{
	if (*report_at != INT64_MAX)
		daemon_report_run(&s->request, s->run.start);
	*report_at = INT64_MAX;
}

/* From when the run should be ending. */
static int64_t end_due(const struct supervisor *s)
{
	if (s->stopping || (s->commanding && s->command.stage != STAGE_RUNNING))
		return 0;
	return s->commanding ? s->command.limit : INT64_MAX;
}

static int live(struct supervisor *s, int64_t *report_at, struct err *e)
{
	AUTO_FD int signals = watch_for_shutdown(), clock = sandbox_watch_clock();

	while (!s->over) {
		enum { CONTROL = COMMAND_FDS, SIGNALS, EXEC_ENDED, TURNS, CLOCK, LINK, FDS };
		struct pollfd p[FDS] = {
			{ .fd = -1 },
			{ .fd = -1 },
			[CONTROL] = { .fd = warden_fd(s->warden), .events = POLLIN },
			[SIGNALS] = { .fd = signals, .events = POLLIN },
			[EXEC_ENDED] = { .fd = s->exec_ended, .events = POLLIN },
			[TURNS] = { .fd = turns_fd(s->turns), .events = POLLIN },
			[CLOCK] = { .fd = clock, .events = POLLIN },
			[LINK] = { .fd = s->commanding ? -1 : link_failed_fd(s->site.sandbox->link),
				   .events = POLLIN },
		};
		const int64_t next = min_time(*report_at, idle_deadline(s));
		eventfd_t count;
		int r = 0;

		warden_expect_end(s->warden, end_due(s));
		if (s->stopping && !s->commanding) {
			network_detach(s->network);
			return record_results(s, e);
		}
		poll(p, FDS,
		     clock_left(s->commanding ? min_time(next, command_waiting(&s->command, p)) : next));
		warden_expect_end(s->warden, end_due(s));
		if (p[EXEC_ENDED].revents && eventfd_read(s->exec_ended, &count) == 0) {
			s->uncollected = true;
			s->idle_since = clock_ms();
		}
		if (p[CLOCK].revents)
			sandbox_follow_clock(s->site.sandbox, clock);
		if (p[TURNS].revents)
			turns_attend(s);
		if (s->commanding && command_step(&s->command, p))
			r = end_command(s, e);
		else if (p[LINK].revents)
			r = sandbox_blame(s->site.sandbox, e);
		else if (p[CONTROL].revents)
			r = serve_control(s, e);
		else if (p[SIGNALS].revents)
			shut_down(s, signals);
		else if (!clock_left(idle_deadline(s)))
			attend_idle(s);
		else if (!clock_left(*report_at))
			report_to_pool(s, report_at);
		if (r < 0)
			return r;
	}
	return 0;
}

/* A run that could not be brought back stays as it was. */
static int give_up_resuming(struct supervisor *s, struct err *e)
{
	struct err later;

	supervisor_close_site(s);
	s->run.state = RUN_PAUSED;
	record_end(s, 0, &later);
	return e->code;
}

/* The disk of a kept run stays, and so does one that holds the only copy of the run's changes. */
static int shelve(struct supervisor *s, int result, struct err *e)
{
	struct err later;

	if (!(s->request.keep || s->unsaved) || s->run.state == RUN_PAUSED || !s->site.mirror ||
	    link_check(s->site.sandbox->link, &later) < 0 || s->command.stage == STAGE_SILENT)
		return result;
	if (result == 0)
		return keep_disk(s, e);
	/* Once there is room again, `wks diff` gets them from its remains. */
	if (result == -ENOSPC && !s->request.keep && s->site.sandbox->dir.has_heir)
		return result;
	if (keep_disk(s, &later) == 0)
		err_msg(e, result, "%s; its disk is kept, and 'wks shell %s' opens it", e->msg, s->run.id);
	return result;
}

static int carry_out(struct supervisor *s, int64_t *report_at, struct err *e)
{
	sigset_t shutdown;
	struct err later;
	int r = s->request.origin ? keep_read_request(s, e) : 0;

	/* Whoever forks or resumes a run wants it. */
	s->request.remove &= !s->request.origin;
	s->peer.notifier = notifier_new(&s->peer, &s->request);
	peer_guard(&s->peer);
	r = r < 0 ? r : prepare(s, e);
	peer_unguard(&s->peer);
	if (r < 0 || s->pin_to)
		return r;
	if (record_begin(s, e) < 0)
		return e->code;
	sigemptyset(&shutdown);
	sigaddset(&shutdown, SIGTERM);
	sigprocmask(SIG_BLOCK, &shutdown, NULL);
	if (!s->request.origin && !s->pin_from && !s->request.cold && pool_is_on())
		*report_at = clock_ms() + REPORT_MS;
	if (s->request.keep || s->request.detach)
		report_to_pool(s, report_at);
	r = start(s, e);
	if (r < 0 && s->request.purpose == PURPOSE_RESUME)
		return give_up_resuming(s, e);
	/* Should this process die, going back to that snapshot would undo what has been saved since. */
	if (s->request.purpose == PURPOSE_RESUME) {
		AUTO_FREE char *shelf = kept_path(s->run.id, NULL); /* a checkpoint that it came from stays */

		scratch_discard(shelf, &later);
		rescue_forget(s->run.id);
	}
	r = r < 0 ? r : live(s, report_at, e);
	network_detach(s->network);
	if (r < 0)
		warden_expect_end(s->warden, 0);
	r = shelve(s, r, e);
	if (r < 0)
		rescue_leave_remains(s, e);
	else
		rescue_waive(s);
	if (r < 0 || s->request.keep || s->run.state == RUN_PAUSED || s->command.end != END_EXITED ||
	    cache_is_read_only(&s->request.argv))
		cache_free(TAKE(s->cache));
	cache_reserve(s->cache);
	return record_end(s, r, e);
}

static void serve_run(struct supervisor *s, struct message *request)
{
	int64_t report_at = INT64_MAX;
	struct err e, later;
	int r;

	s->peer.terminal = request->fd_count ? fd_take(&request->fds[0]) : -1;
	run_request_free(&s->request);
	r = run_request_from_json(request->json, &s->request, &e);
	s->asked = json_get_int(request->json, "asked");
	s->pin_to = json_get_text(request->json, "pin_to");
	s->pin_from = json_get_text(request->json, "pin_from");
	s->plan.root = s->request.root;
	if (r == 0)
		r = carry_out(s, &report_at, &e);
	if (r < 0)
		notifier_ended(s->peer.notifier, STATUS_WKS);
	peer_leave_early_events(&s->peer, s->request.root);
	warden_unlisten(s->warden);
	/* Before the client hears, or the report would undo a `wks daemon stop` that follows the run. */
	report_to_pool(s, &report_at);
	record_remove(s);
	/* The client's next command may be to rescue it, to resume it, or to remove it. */
	if (s->wrecked)
		supervisor_close_site(s);
	if (s->request.keep || s->request.remove || s->pin_from || s->unsaved || s->run.state == RUN_PAUSED)
		store_close(TAKE(s->store));
	record_report(s, r < 0 ? e.msg : NULL);
	if (s->site.sandbox)
		cache_save(s->cache, &s->site, &later);
	cache_free(TAKE(s->cache));
	supervisor_close_site(s);
	store_close(TAKE(s->store)); /* from here on the run can be resumed or removed */
	warden_free(TAKE(s->warden), r < 0 ? &e : NULL);
	if (s->stopper >= 0)
		control_answer(s->stopper, message_new("answer"), r < 0 ? &e : NULL, NULL, 0);
}

/* With no client there, the variables that git and apt get are those that came with the request. */
static void adopt_environment(const struct strv *variables)
{
	clearenv();
	for (size_t i = 0; i < variables->n; i++)
		putenv(xstrdup(
			variables->v[i])); /* NOLINT(clang-analyzer-unix.Malloc): the environment keeps it */
}

static void serve_pool(struct supervisor *s, const struct message *order)
{
	AUTO_MESSAGE struct message claim = { 0 };
	struct err e;
	int r = run_request_from_json(order->json, &s->request, &e);

	adopt_environment(&s->request.user_env);
	if (r == 0)
		r = message_is(order, "build") ? warm_build(s, json_get_bool(order->json, "awaited"), &e)
					       : warm_wait(s, &claim, &e);
	if (r > 0)
		serve_run(s, &claim);
	else
		record_report(s, r < 0 ? e.msg : NULL);
}

void supervise(int sock)
{
	struct supervisor s = { .stopper = -1, .exec_ended = eventfd(0, EFD_CLOEXEC), .command.drained = -1 };
	AUTO_MESSAGE struct message first = { 0 };

	peer_init(&s.peer, sock);
	if (message_receive(sock, &first) == 0 && message_is(&first, "run"))
		serve_run(&s, &first);
	else if (message_is(&first, "rescue"))
		rescue_serve(&s, &first);
	else if (first.json)
		serve_pool(&s, &first);
	json_object_put(s.peer.early);
	cache_free(s.cache);
	supervisor_close_site(&s);
	notifier_free(s.peer.notifier);
	store_close(s.store);
	probes_free(s.probes);
	turns_free(s.turns);
	rerun_free(s.rerun);
	plan_free(&s.plan);
	run_free(&s.run);
	run_request_free(&s.request);
	strv_free(&s.env);
	strv_free(&s.data_lines);
	free(s.remark);
	fd_drop(&s.stopper);
	leftovers_sweep();
	scratch_sweep();
}

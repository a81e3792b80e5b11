/* A warm sandbox follows the user's edits while it waits, so that little is left to do when it is claimed. */
#include <poll.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "client/slots.h"
#include "proxy/secret_store.h"
#include "run/data_steps.h"
#include "run/inputs.h"
#include "run/setup.h"
#include "run/state.h"
#include "sandbox/task.h"

enum {
	QUIET_MS = 250, /* after the last edit, until it is synced */
	RESTLESS_MS = 3000, /* the longest that edits without a pause put that off */
	CLAIM_MS = 5000,
	NOTES_MAX = 50,
	IOPRIO_OF_PROCESS = 1,
	IOPRIO_IDLE = 3 << 13,
};

/* Stands in for the peer's progress while that peer is the daemon, which may have stopped reading. */
struct hush {
	struct peer *peer;
	struct progress aloud;
	struct strv notes; /* for the client that will come */
};

/* A socket that polls as writable has room for this message, and for the few that must not be dropped. */
static bool daemon_listens(const struct peer *peer)
{
	return fd_wait(peer->sock, POLLOUT, 0) > 0;
}

static void hushed_step(void *ctx, const char *step, uint64_t done, uint64_t total)
{
	const struct hush *h = ctx;

	if (daemon_listens(h->peer))
		progress_step(&h->aloud, step, done, total);
}

static void passed_note(void *ctx, const char *text)
{
	const struct hush *h = ctx;

	if (daemon_listens(h->peer))
		progress_note(&h->aloud, text);
}

static void kept_note(void *ctx, const char *text)
{
	struct hush *h = ctx;

	if (h->notes.n < NOTES_MAX && !strv_has(&h->notes, text))
		strv_add(&h->notes, text);
}

static void hush_begin(struct hush *h, struct peer *peer, void (*note)(void *ctx, const char *text))
{
	*h = (struct hush){ .peer = peer, .aloud = peer->progress };
	peer->progress = (struct progress){ .step = hushed_step, .note = note, .ctx = h };
}

static void hush_end(struct hush *h, bool claimed)
{
	h->peer->progress = h->aloud;
	for (size_t i = 0; claimed && i < h->notes.n; i++)
		progress_note(&h->aloud, h->notes.v[i]);
	strv_free(&h->notes);
}

/* The daemon knows the flags of a past run. The files may have changed since. */
static int load_settings(struct run_request *r, struct err *e)
{
	const struct recipe_query query = { .root = r->root, .flags = &r->flags, .env = &r->user_env };
	AUTO_RECIPE struct recipe recipe = { 0 };
	struct trust_request trust = { 0 };
	int result;

	settings_free(&r->settings);
	json_object_put(TAKE(r->recipe));
	result = recipe_load(&query, &recipe, &r->settings, &trust, e);
	if (result == 0 && !trust.granted)
		result = err_msg(e, -EPERM, "its settings wait for 'wks trust'");
	if (result == 0)
		r->recipe = recipe_to_json(&recipe);
	trust_request_free(&trust);
	return result;
}

/* Keeping the user's secrets out of a build takes all of the user's variables, which the daemon lacks. */
static int leave_to_client(const char *why, struct err *e)
{
	AUTO_STRV struct strv secrets = { 0 };

	if (secret_names(&secrets, e) == 0 && !secrets.n)
		return 0;
	return err_msg(e, -EPERM, "%s, so a run or 'wks recipe build' builds it", why);
}

static int check_build_arguments(const struct run_request *r, struct err *e)
{
	AUTO_RECIPE struct recipe recipe = { 0 };

	if (recipe_from_json(r->recipe, &recipe, e) < 0)
		return e->code;
	return recipe.build_variables.n ? leave_to_client("its image is built with variables of yours", e)
					: 0;
}
static int prepare_includes(struct supervisor *s, bool has_variables, struct err *e)
{
	AUTO_STRV struct strv includes = { 0 };

	setup_includes(&s->plan, &includes);
	if (includes.n && !has_variables && leave_to_client("its set-up reads included files", e) < 0)
		return e->code;
	if (!s->request.settings.include.n)
		return 0;
	s->network = network_before_run(&s->peer, &s->request, "set-up", false, e);
	return s->network ? 0 : e->code;
}

/* For good: an ordinary user cannot take it back, which is why no run is served by this process. */
static void lower_priority(void)
{
	setpriority(PRIO_PROCESS, 0, 19);
	syscall(SYS_ioprio_set, IOPRIO_OF_PROCESS, 0, IOPRIO_IDLE);
	file_put(AT_FDCWD, "/proc/self/autogroup", "19");
}

int warm_build(struct supervisor *s, bool awaited, struct err *e)
{
	/* Only a client sends its recipe along. */
	const bool has_variables = s->request.recipe;
	struct hush hush;
	int r;

	if (!awaited)
		lower_priority();
	hush_begin(&hush, &s->peer, passed_note);
	peer_guard(&s->peer);
	r = load_settings(&s->request, e) < 0 ||
			    (!has_variables && check_build_arguments(&s->request, e) < 0) ||
			    supervisor_plan(s, false, e) < 0 || prepare_includes(s, has_variables, e) < 0
		    ? e->code
		    : 0;
	s->plan.runless = true;
	if (r == 0)
		r = template_clone(&s->plan, &s->site, &s->run.start, e);
	peer_leave_early_events(&s->peer, s->request.root);
	peer_unguard(&s->peer);
	hush_end(&hush, false);
	return r;
}

static int ignore_entry(void *ctx, const struct entry *entry, struct err *e)
{
	(void)ctx;
	(void)entry;
	(void)e;
	return 0;
}

/* An emulated guest translates its code the first time that it runs it. */
static int exercise(struct supervisor *s, struct err *e)
{
	const struct task task = {
		.argv = ARGV("true"), .user = s->plan.spec.user, .cwd = s->plan.workspace, .input = -1
	};

	data_warm(&(struct stepper){ &s->plan, &s->site, &s->env });
	return task_run(s->site.sandbox, &task, e) < 0 ? e->code
						       : files_changes(s->site.files, ignore_entry, NULL, e);
}

/* Returns 1 if the template is no longer the right one. */
static int catch_up(struct supervisor *s, struct err *e)
{
	int r = plan_is_stale(&s->plan)                       ? 1
		: sandbox_idle(s->site.sandbox, false, e) < 0 ? e->code
							      : template_refresh(&s->plan, &s->site, e);

	if (r != 0)
		return r;
	if (cache_bring(s->cache, &s->site, e) < 0 || rescue_prepare(s, e) < 0)
		return e->code;
	return sandbox_idle(s->site.sandbox, true, e);
}

/* Whether clients would look in another slot by now, as after a pull that changed devcontainer.json. */
static bool settings_changed(const struct supervisor *s, const struct digest_text *slot)
{
	struct run_request now = { .root = s->request.root,
				   .flags = s->request.flags,
				   .user_env = s->request.user_env };
	struct err ignored;
	const bool changed = load_settings(&now, &ignored) < 0 || !text_is(slot_of(&now).hex, slot->hex);

	settings_free(&now.settings);
	json_object_put(now.recipe);
	return changed;
}

static void announce(struct supervisor *s, const struct digest_text *slot)
{
	const struct sandbox_cost cost = sandbox_cost(s->site.sandbox);
	struct json_object *json = message_new("ready");

	json_set_text(json, "slot", slot->hex);
	json_set_text(json, "tier", s->plan.spec.tier->name);
	json_set_int(json, "memory", (int64_t)cost.memory);
	json_set_int(json, "disk", (int64_t)cost.disk);
	peer_send(&s->peer, json, NULL, 0);
}

static bool take_claim(struct supervisor *s, int listener, struct message *claim)
{
	AUTO_FD int client = sock_accept(listener);

	/* A client that lost the race for this sandbox hangs up without a word. */
	if (client < 0 || fd_wait(client, POLLIN, CLAIM_MS) <= 0 || message_receive(client, claim) < 0) {
		message_free(claim);
		return false;
	}
	peer_send(&s->peer, message_new("claimed"), NULL, 0);
	peer_release(&s->peer);
	peer_adopt(&s->peer, fd_take(&client), -1);
	return true;
}

/* Returns 1 for a claim, and 0 when the sandbox is no longer wanted. */
static int wait_for_claim(struct supervisor *s, int listener, const char *path,
			  const struct digest_text *slot, struct message *claim, struct err *e)
{
	int64_t sync_at = INT64_MAX, first_edit = 0;

	for (;;) {
		struct pollfd p[] = {
			{ .fd = listener, .events = POLLIN },
			{ .fd = s->peer.sock, .events = POLLIN },
			{ .fd = mirror_watch_fd(s->site.mirror), .events = POLLIN },
			{ .fd = cache_watch_fd(s->cache), .events = POLLIN },
			{ .fd = link_failed_fd(s->site.sandbox->link), .events = POLLIN },
		};
		AUTO_MESSAGE struct message order = { 0 };
		int r;

		poll(p, COUNT(p), clock_left(sync_at));
		if (p[0].revents && take_claim(s, listener, claim))
			return 1;
		if (p[4].revents)
			return link_check(s->site.sandbox->link, e);
		/* A client may have taken its name and died. */
		if ((p[1].revents && message_receive(s->peer.sock, &order) < 0) ||
		    (p[0].revents && !file_exists(AT_FDCWD, path) &&
		     fd_wait(listener, POLLIN, CLAIM_MS) == 0))
			return 0;
		if (p[2].revents && mirror_notice(s->site.mirror)) {
			first_edit = sync_at == INT64_MAX ? clock_ms() : first_edit;
			sync_at = clock_ms() - first_edit > RESTLESS_MS ? 0 : clock_ms() + QUIET_MS;
		}
		if (!p[3].revents && !message_is(&order, "sync") && clock_left(sync_at))
			continue;
		sync_at = INT64_MAX;
		r = catch_up(s, e);
		/* After the sync, so that an edit is either seen here or still to be noticed. */
		if (r == 0 && settings_changed(s, slot))
			r = 1;
		if (r > 0)
			peer_send(&s->peer, message_new("stale"), NULL, 0);
		if (r != 0)
			return r < 0 ? r : 0;
		if (daemon_listens(&s->peer))
			announce(s, slot);
	}
}

/* Returns 1 if there is no template to clone. */
static int prepare(struct supervisor *s, struct err *e)
{
	int r = supervisor_plan(s, true, e);

	s->plan.watch = s->plan.runless = true;
	if (r == 0)
		r = template_try(&s->plan, &s->site, e);
	if (r != 0)
		return r;
	s->cache = cache_new(&s->plan, s->site.template);
	s->store = store_open(e);
	if (!s->store || cache_bring(s->cache, &s->site, e) < 0 ||
	    setup_start(&s->plan, &s->site, false, e) < 0 || exercise(s, e) < 0)
		return e->code;
	return catch_up(s, e);
}

static int prepare_and_wait(struct supervisor *s, struct message *claim, struct err *e)
{
	AUTO_FREE char *path = NULL;
	AUTO_FD int listener = -1;
	struct digest_text slot;
	int r = load_settings(&s->request, e);

	if (r < 0)
		return r;
	peer_guard(&s->peer);
	r = prepare(s, e);
	peer_unguard(&s->peer);
	if (r > 0)
		peer_send(&s->peer, message_new("unbuilt"), NULL, 0);
	if (r != 0)
		return r < 0 ? r : 0;
	slot = slot_of(&s->request);
	if (settings_changed(s, &slot)) {
		peer_send(&s->peer, message_new("stale"), NULL, 0);
		return 0;
	}
	listener = slot_listen(&slot, &path, e);
	if (listener < 0)
		return listener;
	announce(s, &slot);
	r = wait_for_claim(s, listener, path, &slot, claim, e);
	unlink(path);
	*strrchr(path, '/') = '\0';
	rmdir(path);
	return r;
}

int warm_wait(struct supervisor *s, struct message *claim, struct err *e)
{
	struct hush hush;
	int r;

	hush_begin(&hush, &s->peer, kept_note);
	r = prepare_and_wait(s, claim, e);
	hush_end(&hush, r > 0);
	return r;
}

#include <stdio.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "client/kept.h"
#include "run/agent.h"
#include "run/data_steps.h"
#include "run/databases.h"
#include "run/setup.h"
#include "run/state.h"

int keep_write_request(const struct supervisor *s, const char *dir, struct err *e)
{
	AUTO_JSON struct json_object *json = run_request_to_json(&s->request);
	AUTO_FREE char *path = xformat("%s/run.json", dir);
	struct recipe recipe = s->plan.recipe;
	const char *text;

	/* The user's variables may hold secrets. Whoever resumes the run brings their own. */
	json_object_object_del(json, "user_env");
	/* No command will run in remains. */
	if (text_is(dir, s->site.sandbox->dir.path))
		json_object_object_del(json, "env");
	json_set_text(json_get(json, "settings"), "isolation", s->plan.spec.tier->name);
	recipe.remote_user = (char *)s->plan.spec.user;
	json_set(json, "recipe", recipe_to_json(&recipe));
	json_set_bool(json, "blocked", s->blocked);
	if (s->pin_to)
		json_set_text(json, "image", s->plan.baked.image.id.hex);
	if (s->commanding)
		json_set(json, "command", command_to_json(&s->command));
	text = json_text(json);
	return file_replace(AT_FDCWD, path, text, strlen(text), 0600, e);
}

static struct json_object *read_run_file(const char *dir, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/run.json", dir);
	AUTO_BUF struct buf text = { 0 };
	struct json_object *json;

	if (file_read(AT_FDCWD, path, MESSAGE_MAX, &text, e) < 0)
		return NULL;
	json = json_read_own(buf_str(&text), text.len);
	if (!json)
		err_msg(e, -EBADMSG, "%s is damaged", path);
	return json;
}

int keep_read_own_request(struct supervisor *s, const char *dir, struct err *e)
{
	AUTO_JSON struct json_object *json = read_run_file(dir, e);

	return json ? run_request_from_json(json, &s->request, e) : e->code;
}

static int snapshot(struct supervisor *s, const char *dest, unsigned how, struct err *e)
{
	int r;

	probes_flush(s->probes);
	r = sandbox_snapshot(s->site.sandbox, dest, how, e);
	if (r == 0 && (how & SNAPSHOT_LAST))
		probes_hang_up(s->probes);
	return r;
}

static int save_as_it_is(struct supervisor *s, const char *dest, unsigned how, struct err *e)
{
	AUTO_FREE char *made = NULL, *machine = NULL, *mirror = NULL, *parent = path_parent(dest);
	AUTO_SCRATCH struct scratch work = { 0 };

	if (scratch_new(&work, e) < 0)
		return e->code;
	made = scratch_path(&work, "snapshot");
	machine = xformat("%s/machine", made);
	mirror = xformat("%s/mirror", made);
	if (dir_make(AT_FDCWD, mirror, 0700, e) < 0 || dir_make(AT_FDCWD, parent, 0700, e) < 0 ||
	    mirror_suspend(s->site.mirror, mirror, e) < 0 || keep_write_request(s, made, e) < 0 ||
	    session_save(&s->site.session, made, e) < 0 || snapshot(s, machine, how, e) < 0)
		return err_wrap(e, "cannot save the sandbox");
	/* An earlier one changes places with it, and goes with the scratch folder. */
	if (renameat2(AT_FDCWD, made, AT_FDCWD, dest, RENAME_EXCHANGE) < 0 &&
	    (errno != ENOENT || rename(made, dest) < 0))
		return err_set(e, -errno, "store %s", dest);
	return 0;
}

static int save(struct supervisor *s, const char *dest, unsigned how, struct err *e)
{
	/* Even a machine may come back without its memory. */
	if (data_flush(&(struct stepper){ &s->plan, &s->site, &s->env }, e) < 0)
		progress_note(&s->peer.progress, e->msg);
	return save_as_it_is(s, dest, how, e);
}

/* The start commands run once for each clone: here if their processes can be saved, and otherwise there. */
int keep_pin(struct supervisor *s, struct err *e)
{
	if (!s->plan.spec.tier->backend->needs_kernel)
		return setup_catch_up(&s->plan, &s->site, e) < 0
			       ? e->code
			       : save_as_it_is(s, s->pin_to, SNAPSHOT_LAST, e);
	if (setup_start(&s->plan, &s->site, false, e) < 0)
		return e->code;
	return save(s, s->pin_to, SNAPSHOT_MEMORY | SNAPSHOT_LAST, e);
}

int keep_from_pin(struct supervisor *s, struct err *e)
{
	AUTO_JSON struct json_object *saved = read_run_file(s->pin_from, e);
	struct digest_text *image = &s->plan.baked.image.id;

	if (!saved || supervisor_plan_saved(s, json_get(saved, "recipe"), e) < 0)
		return e->code;
	/* A rerun is compared with the image that this one really had. */
	snprintf(image->hex, sizeof(image->hex), "%s", json_get_str(saved, "image"));
	if (site_restore(&s->site, &s->plan, s->pin_from, NULL, e) < 0)
		return err_wrap(e, "cannot clone the sandbox");
	return s->site.sandbox->booted ? setup_start(&s->plan, &s->site, true, e) : 0;
}

int keep_checkpoint(struct supervisor *s, const char *name, struct err *e)
{
	AUTO_FREE char *dest = kept_path(s->run.id, name);

	if (save(s, dest, SNAPSHOT_MEMORY, e) < 0)
		return e->code;
	record_note(s, EVENT_CHECKPOINT, "checkpoint", name);
	return 0;
}

int keep_restore(struct supervisor *s, const char *dir, struct err *e)
{
	AUTO_JSON struct json_object *saved = read_run_file(dir, e);
	struct json_object *command = json_get(saved, "command");
	struct rejoin rejoin;

	if (!saved)
		return e->code;
	if (command && command_expect(&s->command, command, &rejoin, e) < 0)
		return e->code;
	if (site_restore(&s->site, &s->plan, dir, command ? &rejoin : NULL, e) < 0)
		return err_wrap(e, "cannot bring the sandbox back");
	warden_watch(s->warden, s->site.sandbox);
	rescue_insure(s);
	probes_attach(s->probes, s->site.sandbox->link);
	s->commanding = command && command_rejoin(&s->command, &s->site, &rejoin);
	if (command && !s->commanding)
		progress_note(
			&s->peer.progress,
			"its files are back, but not its processes; 'wks continue' starts the command again");
	s->request.keep |= !s->commanding;
	s->idle_since = clock_ms();
	s->uncollected = true;
	/* Its files matter more than its services. */
	if (s->site.sandbox->booted && setup_start(&s->plan, &s->site, true, e) < 0)
		peer_alert(&s->peer, e->msg);
	return supervisor_connect(s, e);
}

int keep_from_turn(struct supervisor *s, struct err *e)
{
	AUTO_FREE char *text =
		xformat("forked from run %s before turn %u", s->request.earlier, s->request.turn);

	record_note(s, EVENT_RUN, "note", text);
	rescue_insure(s);
	if (supervisor_connect(s, e) < 0 || agent_furnish(s, e) < 0 || record_collect(s, e) < 0)
		return e->code;
	probes_attach(s->probes, s->site.sandbox->link);
	s->idle_since = clock_ms();
	return record_update(s, RUN_KEPT, e);
}

/* The client comes back by itself, to whatever runs then. */
static void leave_sandbox(struct supervisor *s)
{
	peer_send(&s->peer, message_new("reattach"), NULL, 0);
	peer_release(&s->peer);
	supervisor_close_site(s);
}

int keep_rollback(struct supervisor *s, const char *name, struct err *e)
{
	AUTO_FREE char *target = kept_path(s->run.id, name), *undo = kept_path(s->run.id, KEPT_UNDO);
	AUTO_FREE char *now = kept_path(s->run.id, KEPT_UNDO ".new");
	struct err later;
	int r;

	if (!file_exists(AT_FDCWD, target))
		return err_msg(e, -ENOENT, "it has no checkpoint '%s'; 'wks checkpoint %s --list' shows them",
			       name, s->run.id);
	record_collect(s, &later);
	if (save(s, now, SNAPSHOT_MEMORY | SNAPSHOT_LAST, e) < 0)
		return e->code;
	leave_sandbox(s);
	s->request.keep = true;
	r = keep_restore(s, target, e);
	if (r < 0) {
		supervisor_close_site(s);
		if (keep_restore(s, now, &later) < 0) {
			AUTO_FREE char *shelf = kept_path(s->run.id, NULL);

			supervisor_close_site(s);
			if (rename(now, shelf) == 0)
				return err_msg(e, r, "%s; 'wks resume %s' brings the run back as it was",
					       e->msg, s->run.id);
		}
	} else {
		record_note(s, EVENT_CHECKPOINT, "rollback", name);
	}
	scratch_discard(undo, &later);
	rename(now, undo);
	return r;
}

int keep_pause(struct supervisor *s, struct err *e)
{
	AUTO_FREE char *dest = kept_path(s->run.id, NULL);

	databases_record(s, true);
	/* If the changes cannot be saved, the snapshot is needed all the more. */
	if (record_collect(s, e) < 0)
		progress_note(&s->peer.progress, e->msg);
	if (save(s, dest, SNAPSHOT_MEMORY | SNAPSHOT_LAST, e) < 0)
		return e->code;
	rescue_waive(s);
	record_note(s, EVENT_CHECKPOINT, "pause", NULL);
	s->run.state = RUN_PAUSED;
	s->over = true;
	return 0;
}

int keep_disk(struct supervisor *s, struct err *e)
{
	AUTO_FREE char *dest = kept_path(s->run.id, NULL);

	if (save(s, dest, SNAPSHOT_LAST, e) < 0)
		return e->code;
	rescue_waive(s);
	return 0;
}

#define SWAP(a, b) \
	do { \
		__typeof__(a) held_ = (a); \
		(a) = (b); \
		(b) = held_; \
	} while (0)

/* What the user has forbidden since the snapshot holds for it too. */
static int apply_new_limits(struct run_request *saved, const struct strv *env, struct err *e)
{
	struct trust_request trust = { 0 };
	struct settings today = { 0 };
	const struct recipe_query query = { .root = saved->root, .flags = &saved->flags, .env = env };
	AUTO_RECIPE struct recipe recipe = { 0 };
	int r = recipe_load(&query, &recipe, &today, &trust, e);

	if (r == 0 && !trust.granted)
		r = err_msg(e, -EPERM, "the repo's settings are not trusted now; run 'wks trust'");
	for (size_t i = 0; r == 0 && i < today.deny.n; i++)
		r = settings_set(&saved->settings, "deny", today.deny.v[i], e);
	trust_request_free(&trust);
	settings_free(&today);
	return r;
}

int keep_read_request(struct supervisor *s, struct err *e)
{
	AUTO_JSON struct json_object *json = read_run_file(s->request.origin, e);
	struct run_request saved = { 0 }, *r = &s->request;
	int result = json ? run_request_from_json(json, &saved, e) : e->code;

	if (result == 0)
		result = apply_new_limits(&saved, &r->user_env, e);
	if (result == 0) {
		SWAP(saved.user_env, r->user_env);
		SWAP(saved.origin, r->origin);
		SWAP(saved.earlier, r->earlier);
		SWAP(saved.name, r->name);
		saved.purpose = r->purpose;
		saved.detach = true;
		if (r->max_tokens)
			saved.max_tokens = r->max_tokens;
		saved.keep |= saved.purpose == PURPOSE_FORK;
		/* The run that it is forked from has the ports. */
		if (saved.purpose != PURPOSE_RESUME) {
			strv_free(&saved.publish);
			strv_free(&saved.publish_from);
		}
		SWAP(saved, *r);
		s->blocked = json_get_bool(json, "blocked");
	}
	run_request_free(&saved);
	return result;
}

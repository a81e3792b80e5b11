#include "client/request.h"

#include "base/fs.h"
#include "base/proc.h"
#include "wire/frame.h"

static char *copy_text(struct json_object *json, const char *key)
{
	const char *text = json_get_text(json, key);

	return text ? xstrdup(text) : NULL;
}

struct json_object *run_request_to_json(const struct run_request *r)
{
	struct json_object *json = message_new("run");
	AUTO_STRV struct strv modes = { 0 };

	json_set_int(json, "version", REQUEST_VERSION);
	json_set_text(json, "root", r->root);
	json_set_text(json, "prefix", r->prefix);
	json_set(json, "settings", settings_to_json(&r->settings));
	json_set(json, "flags", settings_to_json(&r->flags));
	json_set(json, "recipe", json_object_get(r->recipe));
	json_set_list(json, "variables", &r->variables);
	json_set_bool(json, "refresh", r->refresh);
	json_set_int(json, "purpose", r->purpose);
	json_set_text(json, "earlier", r->earlier);
	json_set_text(json, "origin", r->origin);
	json_set_bool(json, "keep", r->keep);
	json_set_bool(json, "rests", r->rests);
	json_set_bool(json, "detach", r->detach);
	json_set_text(json, "staged", r->staged);
	json_set_bool(json, "remove", r->remove);
	json_set_bool(json, "apply", r->apply);
	json_set_bool(json, "cold", r->cold);
	json_set_text(json, "name", r->name);
	json_set_text(json, "rerun", r->rerun);
	json_set_list(json, "env_given", &r->env_given);
	json_set_list(json, "env_bare", &r->env_bare);
	json_set_list(json, "argv", &r->argv);
	json_set_list(json, "env", &r->env);
	json_set_list(json, "user_env", &r->user_env);
	json_set_list(json, "login", &r->login);
	json_set_list(json, "publish", &r->publish);
	json_set_list(json, "publish_from", &r->publish_from);
	json_set_int(json, "ask", r->ask_ms);
	json_set_int(json, "timeout", r->timeout_ms);
	json_set_int(json, "max_tokens", (int64_t)r->max_tokens);
	json_set_int(json, "turn", r->turn);
	json_set_int(json, "terminals", r->stdio.terminals);
	json_set_bool(json, "raw", r->stdio.raw);
	json_set_bool(json, "merged", r->stdio.merged);
	json_set_int(json, "rows", r->stdio.rows);
	json_set_int(json, "cols", r->stdio.cols);
	fields_add_bytes(&modes, "termios", &r->stdio.modes, sizeof(r->stdio.modes));
	json_set_list(json, "modes", &modes);
	return json;
}

int run_request_from_json(struct json_object *json, struct run_request *out, struct err *e)
{
	AUTO_STRV struct strv modes = { 0 };

	*out = (struct run_request){
		.root = copy_text(json, "root"),
		.prefix = copy_text(json, "prefix"),
		.purpose = (enum run_purpose)json_get_int(json, "purpose"),
		.earlier = copy_text(json, "earlier"),
		.origin = copy_text(json, "origin"),
		.keep = json_get_bool(json, "keep"),
		.rests = json_get_bool(json, "rests"),
		.detach = json_get_bool(json, "detach"),
		.staged = copy_text(json, "staged"),
		.remove = json_get_bool(json, "remove"),
		.apply = json_get_bool(json, "apply"),
		.cold = json_get_bool(json, "cold"),
.refresh = json_get_bool(json, "refresh"),
.recipe = json_object_get(json_get(json, "recipe")),
		.name = copy_text(json, "name"),
		.rerun = copy_text(json, "rerun"),
		.ask_ms = json_get_int(json, "ask"),
		.timeout_ms = json_get_int(json, "timeout"),
		.max_tokens = (uint64_t)json_get_int(json, "max_tokens"),
		.turn = (unsigned)json_get_int(json, "turn"),
		.stdio = {
			.terminals = (unsigned)json_get_int(json, "terminals"),
			.raw = json_get_bool(json, "raw"),
			.merged = json_get_bool(json, "merged"),
			.rows = (unsigned)json_get_int(json, "rows"),
			.cols = (unsigned)json_get_int(json, "cols"),
		},
	};
	json_get_list(json, "variables", &out->variables);
	json_get_list(json, "env_given", &out->env_given);
	json_get_list(json, "env_bare", &out->env_bare);
	json_get_list(json, "argv", &out->argv);
	json_get_list(json, "env", &out->env);
	json_get_list(json, "user_env", &out->user_env);
	json_get_list(json, "login", &out->login);
	json_get_list(json, "publish", &out->publish);
	json_get_list(json, "publish_from", &out->publish_from);
	json_get_list(json, "modes", &modes);
	if (json_get_int(json, "version") != REQUEST_VERSION || !out->root || !out->prefix ||
	    !fields_bytes(&modes, "termios", &out->stdio.modes, sizeof(out->stdio.modes)))
		return err_msg(e, -EPROTO, "the request comes from another version of wks");
	if (settings_from_json(json_get(json, "flags"), &out->flags, e) < 0)
		return e->code;
	return settings_from_json(json_get(json, "settings"), &out->settings, e);
}

void run_request_free(struct run_request *r)
{
	free(r->root);
	free(r->prefix);
	free(r->name);
	free(r->earlier);
	free(r->origin);
	free(r->staged);
	json_object_put(r->recipe);
	strv_free(&r->variables);
	settings_free(&r->flags);
	settings_free(&r->settings);
	free(r->rerun);
	strv_free(&r->env_given);
	strv_free(&r->env_bare);
	strv_free(&r->argv);
	strv_free(&r->env);
	strv_free(&r->user_env);
	strv_free(&r->login);
	strv_free(&r->publish);
	strv_free(&r->publish_from);
	*r = (struct run_request){ 0 };
}

struct termios stdio_raw_modes(const struct stdio_shape *shape)
{
	struct termios raw = shape->modes;

	cfmakeraw(&raw);
	return raw;
}

struct json_object *run_outcome_to_json(const struct run_outcome *o)
{
	struct json_object *json = message_new("done");

	json_set_int(json, "exit_code", o->exit_code);
	json_set_bool(json, "hurried", o->hurried);
	json_set_text(json, "remark", o->remark);
	json_set_text(json, "error", o->error);
	json_set_int(json, "files", (int64_t)o->files);
	json_set_int(json, "insertions", (int64_t)o->insertions);
	json_set_int(json, "deletions", (int64_t)o->deletions);
	json_set_int(json, "commits", (int64_t)o->commits);
	json_set_int(json, "artifacts", (int64_t)o->artifacts);
	return json;
}

struct run_outcome run_outcome_from_json(struct json_object *json)
{
	return (struct run_outcome){
		.exit_code = (int)json_get_int(json, "exit_code"),
		.hurried = json_get_bool(json, "hurried"),
		.remark = json_get_text(json, "remark"),
		.error = json_get_text(json, "error"),
		.files = (uint64_t)json_get_int(json, "files"),
		.insertions = (uint64_t)json_get_int(json, "insertions"),
		.deletions = (uint64_t)json_get_int(json, "deletions"),
		.commits = (uint64_t)json_get_int(json, "commits"),
		.artifacts = (uint64_t)json_get_int(json, "artifacts"),
	};
}

int supervisor_start(pid_t *pid, struct err *e)
{
	AUTO_FD int ours = -1, theirs = -1;
	int r = sock_pair(&ours, &theirs);
	const struct proc p = {
		.argv = ARGV("wks", "supervise"),
		.program = "/proc/self/exe",
		.pass = theirs,
		.detach = true,
	};

	if (r < 0)
		return err_set(e, r, "start a supervisor");
	*pid = proc_start(&p, e);
	return *pid < 0 ? e->code : fd_take(&ours);
}

int supervisor_spawn(struct err *e)
{
	pid_t pid;

	return supervisor_start(&pid, e);
}

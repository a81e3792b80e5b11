#include "run/rerun.h"

#include "agent/profile.h"
#include "agent/replay.h"
#include "base/fs.h"
#include "base/text.h"
#include "config/url.h"
#include "proxy/scan.h"
#include "run/state.h"

struct rerun {
	struct transcript transcript; /* the proxy's thread's, once connected */
};

static struct digest_text recipe_digest(const struct run_request *r)
{
	const char *text = json_text(r->recipe);

	return digest_of(text, strlen(text));
}

static void add_kept_variables(const struct supervisor *s, struct strv *out)
{
	const struct run_request *r = &s->request;

	for (size_t i = 0; i < r->settings.secrets.n; i++) {
		const char *name = r->settings.secrets.v[i], *value = strv_getenv(&s->env, name);

		if (value && strstr(value, PLACEHOLDER_MARK))
			strv_setenv(out, name, value);
	}
	for (size_t i = 0; i < r->env.n; i++) {
		AUTO_FREE char *name = xstrndup(r->env.v[i], strcspn(r->env.v[i], "="));

		if (!strv_has(&r->env_given, name))
			strv_setenv(out, name, strv_getenv(&r->env, name));
	}
}

/* Without its login, query and fragment, any of which may hold a key. */
static void keep_url(struct strv *variables, const char *name, const char *text)
{
	AUTO_FREE char *place = NULL, *plain = NULL;
	struct url url;

	if (url_parse(text, &url, &(struct err){ 0 }) < 0)
		return;
	place = host_port_text(url.host, url.has_port ? url.port : 0);
	plain = xformat("http%s://%s%.*s", url.tls ? "s" : "", place, (int)strcspn(url.path, "?#"), url.path);
	strv_setenv(variables, name, plain);
}

/* An agent logs in again with its server's address and a placeholder, in place of the user's variables. */
static void keep_login(const struct supervisor *s, struct strv *variables, struct strv *given)
{
	const struct run_request *r = &s->request;
	AUTO_PROFILE struct profile profile = { 0 };
	AUTO_LOGIN struct login login = { 0 };
	const char *url_name, *url, *placeholder;
	struct err ignored;
	const bool is_agent =
		profile_load(strv_items(&r->argv)[0], &profile, &ignored) > 0 &&
		profile_login(&profile, &r->user_env, &r->settings.secrets, &r->login, &login, &ignored) == 0;

	for (size_t i = 0; i < r->env_given.n; i++)
		if (!is_agent || !profile_reads(&profile, r->env_given.v[i]))
			strv_add(given, r->env_given.v[i]);
	if (!is_agent)
		return;
	url_name = json_get_text(profile.json, "baseUrlVariable");
	url = url_name ? strv_getenv(&login.variables, url_name) : NULL;
	if (url && login.base_url)
		keep_url(variables, url_name, url);
	placeholder = login.secret.name ? strv_getenv(&s->env, login.secret.name) : NULL;
	if (placeholder && strstr(placeholder, PLACEHOLDER_MARK) && login.secret.source == SECRET_FROM_ENV)
		strv_setenv(variables, login.secret.from ? login.secret.from : login.secret.name,
			    placeholder);
}

void rerun_keep_inputs(struct supervisor *s)
{
	AUTO_FREE char *dir = run_path(s->run.id, ""), *path = run_path(s->run.id, "inputs.json");
	AUTO_JSON struct json_object *json = NULL;
	struct run_request kept = s->request;
	AUTO_STRV struct strv env = { 0 }, login = { 0 }, given = { 0 };
	struct err e;
	int r;

	add_kept_variables(s, &env);
	kept.env = env;
	keep_login(s, &login, &given);
	kept.user_env = login;
	kept.env_given = given;
	kept.settings = (struct settings){ 0 };
	kept.recipe = NULL;
	json = run_request_to_json(&kept);
	json_set_text(json, "recipe_digest", recipe_digest(&s->request).hex);
	json_set_text(json, "image", s->plan.baked.image.id.hex);
	r = dir_make(AT_FDCWD, dir, 0700, &e);
	r = r < 0 ? r : file_put(AT_FDCWD, path, json_text(json));
	if (r < 0) {
		err_set(&e, r, "this run cannot be rerun: write %s", path);
		progress_note(&s->peer.progress, e.msg);
	}
}

static void read_digest(struct json_object *json, const char *key, struct digest_text *out)
{
	const char *text = json_get_text(json, key);

	if (text && strlen(text) < sizeof(out->hex))
		memcpy(out->hex, text, strlen(text) + 1);
}

int kept_inputs_read(const char *run_id, struct kept_inputs *out, struct err *e)
{
	AUTO_FREE char *path = run_path(run_id, "inputs.json");
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };

	*out = (struct kept_inputs){ 0 };
	if (!file_exists(AT_FDCWD, path))
		return err_msg(
			e, -ENOENT,
			"run %s kept no inputs: it began from a snapshot, or its command never started",
			run_id);
	if (file_read(AT_FDCWD, path, MESSAGE_MAX, &text, e) < 0)
		return e->code;
	json = json_read_own(buf_str(&text), text.len);
	if (!json)
		return err_msg(e, -EBADMSG, "%s is damaged", path);
	read_digest(json, "recipe_digest", &out->recipe);
	read_digest(json, "image", &out->image);
	return run_request_from_json(json, &out->request, e) < 0 ? err_wrap(e, "%s", path) : 0;
}

void kept_inputs_free(struct kept_inputs *k)
{
	run_request_free(&k->request);
}

int rerun_prepare(struct supervisor *s, struct err *e)
{
	AUTO_RUN struct run was = { 0 };
	int r;

	if (!s->request.rerun)
		return 0;
	s->rerun = xalloc(sizeof(*s->rerun));
	if (store_find(s->store, s->request.rerun, NULL, &was, e) < 0 ||
	    transcript_read(s->store, was.id, &s->rerun->transcript, e) < 0)
		return e->code;
	r = mirror_rewind(s->site.mirror, s->site.files, was.id, was.head, was.branch, e);
	if (r > 0 && s->request.purpose == PURPOSE_NEW)
		progress_note(
			&s->peer.progress,
			"that run changed nothing and asked no model, so its working tree was not saved; "
			"starting from its commit, without what was uncommitted then");
	return r < 0 ? err_wrap(e, "cannot go back to the start of run %s", was.id) : 0;
}

static bool answer(void *ctx, const struct model_request *request, struct buf *reply)
{
	struct rerun *r = ctx;
	const struct exchange *x =
		transcript_match(&r->transcript, request->api, request->path, request->model, request->input);

	if (x)
		buf_add(reply, buf_str(&x->reply), x->reply.len);
	return x && x->reply.len;
}

void rerun_connect(struct supervisor *s)
{
	if (s->rerun)
		network_watch_models(s->network,
				     &(struct model_options){ .answer = answer, .ctx = s->rerun });
}

void rerun_free(struct rerun *r)
{
	if (r)
		transcript_free(&r->transcript);
	free(r);
}

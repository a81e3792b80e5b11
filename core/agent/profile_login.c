#include "agent/profile.h"
#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "config/url.h"
#include "proxy/secret_value.h"

static const char *variable(const struct login *l, const char *name)
{
	const char *value = name ? strv_getenv(&l->variables, name) : NULL;

	return value && *value ? value : NULL;
}

static void add_variables(struct json_object *object, struct strv *env)
{
	if (!json_object_is_type(object, json_type_object))
		return;
	json_object_object_foreach (object, name, value) {
		if (json_object_is_type(value, json_type_string))
			strv_setenv(env, name, json_object_get_string(value));
	}
}

static void gather_variables(const struct profile *p, const struct strv *user_env, struct login *l)
{
	const char *file = json_get_text(p->json, "variablesFile");
	AUTO_FREE char *path = file ? profile_host_path(p, user_env, file) : NULL;
	struct err ignored;
	AUTO_JSON struct json_object *env = path ? secret_member(path, "env", &ignored) : NULL;

	strv_add_all(&l->variables, strv_items(user_env));
	/* The file wins, as it does for the agent itself. */
	add_variables(env, &l->variables);
}

/* With another provider the user's key may be that one's, so `lack` is set. */
static int read_server_file(const struct profile *p, struct login *l, struct err *e)
{
	const char *file = json_get_text(p->json, "serverFile"),
		   *name = json_get_text(p->json, "baseUrlVariable");
	const char *url_key = json_get_text(p->json, "baseUrlKey"),
		   *provider_key = json_get_text(p->json, "providerKey");
	AUTO_FREE char *path = NULL, *provider = NULL, *text = NULL;
	AUTO_BUF struct buf toml = { 0 };
	struct url url;

	if (!file || !name)
		return 0;
	path = profile_host_path(p, &l->variables, file);
	if (file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &toml, e) < 0)
		return e->code == -ENOENT ? 0 : e->code;
	provider = profile_toml_text(&toml, provider_key);
	if (provider && !text_is(provider, json_get_text(p->json, "provider"))) {
		if (!variable(l, name))
			l->lack =
				xformat("%s in %s names a provider that wks does not read; set %s to its URL",
					provider_key, path, name);
		return 0;
	}
	text = profile_toml_text(&toml, url_key);
	if (!text)
		return 0;
	if (url_parse(text, &url, e) < 0)
		return err_wrap(e, "correct %s in %s", url_key, path);
	strv_setenv(&l->variables, name, text);
	return 0;
}

static const char *source_variable(struct json_object *credential)
{
	return json_get_text(credential, "from") ?: json_get_text(credential, "variable");
}

static const char *source_name(struct json_object *credential)
{
	return json_get_text(credential, "file") ?: source_variable(credential);
}

static bool offers_file(const struct profile *p, struct json_object *credential, struct login *l)
{
	const char *member = json_get_text(credential, "member"),
		   *expiry = json_get_text(credential, "expiry");
	AUTO_FREE char *path = profile_host_path(p, &l->variables, json_get_text(credential, "file"));
	struct err ignored;
	AUTO_JSON struct json_object *value = member ? secret_member(path, member, &ignored) : NULL;
	AUTO_JSON struct json_object *end = expiry ? secret_member(path, expiry, &ignored) : NULL;

	if (member ? json_object_get_string_len(value) == 0 : !file_exists(AT_FDCWD, path))
		return false;
	if (json_object_get_int64(end) > 0 && json_object_get_int64(end) / 1000 < time(NULL))
		l->lack = xformat("the login in %s has expired, and only %s outside wks can renew it", path,
				  p->name);
	l->secret.source = SECRET_FROM_FILE;
	l->secret.from = TAKE(path);
	l->secret.member = member ? xstrdup(member) : NULL;
	return true;
}

/* If `only` is not NULL, no other source is tried. */
static struct json_object *choose(const struct profile *p, const struct strv *secrets, const char *only,
				  struct login *l)
{
	struct json_object *list = json_get(p->json, "credentials");

	for (size_t i = 0; i < json_length(list); i++) {
		l->stored = strv_has(secrets, json_get_text(json_object_array_get_idx(list, i), "variable"));
		if (l->stored)
			return json_object_array_get_idx(list, i);
	}
	for (size_t i = 0; i < json_length(list); i++) {
		struct json_object *credential = json_object_array_get_idx(list, i);

		if (only && !text_is(only, source_name(credential)))
			continue;
		if (json_get(credential, "file")) {
			if (offers_file(p, credential, l))
				return credential;
		} else if (variable(l, source_variable(credential))) {
			l->secret.from = xstrdup(source_variable(credential));
			return credential;
		}
	}
	return json_length(list) ? json_object_array_get_idx(list, 0) : NULL;
}

static int read_base_url(const struct profile *p, struct login *l, struct strv *hosts, struct err *e)
{
	const char *name = json_get_text(p->json, "baseUrlVariable"), *text = variable(l, name);
	AUTO_FREE char *place = NULL;
	struct url url;

	if (!text) {
		text = json_get_text(p->json, "baseUrl");
		l->base_url = text ? xstrdup(text) : NULL;
		json_get_list(p->json, "hosts", hosts);
		return 0;
	}
	if (url_parse(text, &url, e) < 0)
		return err_wrap(e, "correct %s", name);
	place = host_port_text(url.host, url.has_port ? url.port : 0);
	strv_addf(&l->memo, "url=http%s://%s%.*s", url.tls ? "s" : "", place, (int)strcspn(url.path, "?#"),
		  url.path);
	l->secret.in_clear = !url.tls;
	l->base_url = url_for_guest(&url);
	strv_setenv(&l->env, name, l->base_url);
	strv_own(hosts, host_port_text(host_is_loopback(url.host) ? "localhost" : url.host, url.port));
	return 0;
}

static void describe_lack(const struct profile *p, struct json_object *credential, struct login *l)
{
	const char *name = json_get_text(credential, "variable");
	const char *advice = json_get_text(p->json, "advice");
	AUTO_FREE char *cause = TAKE(l->lack);

	/* A server of the user's own may need no key. */
	if (!cause && name && !l->secret.from && !l->stored &&
	    !variable(l, json_get_text(p->json, "baseUrlVariable")))
		cause = xformat("%s has no key or login to use", p->name);
	if (cause)
		l->lack = advice ? xformat("%s; %s", cause, advice) : xformat("%s; set %s", cause, name);
}

/* A key must not go to another server than the one it was used with, nor another key to that server. */
static struct json_object *find_credential(const struct profile *p, const struct strv *secrets,
					   const struct strv *memo, struct login *l)
{
	const char *name = json_get_text(p->json, "baseUrlVariable"), *url = strv_getenv(memo, "url");
	const char *only = strv_getenv(memo, "credential") ?: "";
	struct json_object *credential;

	if (!name || !url || variable(l, name) || l->lack) {
		AUTO_FREE char *refusal = TAKE(l->lack);

		credential = choose(p, secrets, refusal ? "" : NULL, l);
		if (refusal)
			l->lack = xformat("%s, and %s to its key", refusal,
					  json_get_text(credential, "variable") ?: "a variable");
		else
			describe_lack(p, credential, l);
		return credential;
	}
	strv_setenv(&l->variables, name, url);
	credential = choose(p, secrets, only, l);
	if (*only && !l->secret.from && !l->stored)
		l->lack = xformat("%s used %s with %s, which you do not have now; provide it, or name "
				  "another server in %s",
				  p->name, url, only, name);
	else
		describe_lack(p, credential, l);
	return credential;
}

int profile_login(const struct profile *p, const struct strv *user_env, const struct strv *secrets,
		  const struct strv *memo, struct login *out, struct err *e)
{
	AUTO_STRV struct strv hosts = { 0 }, passed = { 0 };
	struct json_object *credential;

	*out = (struct login){ 0 };
	gather_variables(p, user_env, out);
	if (read_server_file(p, out, e) < 0)
		return e->code;
	credential = find_credential(p, secrets, memo, out);
	out->secret.name = credential ? xstrdup(json_get_text(credential, "variable")) : NULL;
	out->kind = json_get_text(credential, "kind");
	json_get_list(credential, "hosts", &hosts);
	if (!hosts.n && read_base_url(p, out, &hosts, e) < 0)
		return e->code;
	for (size_t i = 0; i < hosts.n; i++)
		if (secret_add_host(&out->secret, hosts.v[i], e) < 0)
			return e->code;
	strv_add_all(&out->rules, strv_items(&hosts));
	json_get_list(p->json, "allow", &out->rules);
	add_variables(json_get(p->json, "env"), &out->env);
	add_variables(json_get(credential, "env"), &out->env);
	json_get_list(p->json, "pass", &passed);
	for (size_t i = 0; i < passed.n; i++)
		if (variable(out, passed.v[i]) && !profile_reads(p, passed.v[i]))
			strv_setenv(&out->env, passed.v[i], variable(out, passed.v[i]));
	if (out->memo.n && out->secret.from)
		strv_setenv(&out->memo, "credential", source_name(credential));
	else if (out->memo.n && out->lack && strv_getenv(memo, "credential"))
		strv_setenv(&out->memo, "credential", strv_getenv(memo, "credential"));
	return 0;
}

void profile_keys_held(const struct profile *p, const struct strv *env, struct strv *out)
{
	struct json_object *list = json_get(p->json, "credentials");

	for (size_t i = 0; i < json_length(list); i++) {
		struct json_object *credential = json_object_array_get_idx(list, i);
		const char *file = json_get_text(credential, "file");
		AUTO_FREE char *from =
			file ? profile_host_path(p, env, file) : xstrdup(source_variable(credential));
		const struct secret secret = {
			.name = from,
			.source = file ? SECRET_FROM_FILE : SECRET_FROM_ENV,
			.from = from,
			.member = file ? (char *)json_get_text(credential, "member") : NULL,
		};
		struct err ignored;
		char *value = secret_read(&secret, &(struct secret_caller){ .env = env }, &ignored);

		if (value)
			strv_own(out, value);
	}
}

bool profile_reads(const struct profile *p, const char *name)
{
	struct json_object *list = json_get(p->json, "credentials");

	for (size_t i = 0; i < json_length(list); i++)
		if (text_is(name, source_variable(json_object_array_get_idx(list, i))))
			return true;
	return text_is(name, json_get_text(p->json, "baseUrlVariable"));
}

void login_free(struct login *l)
{
	strv_free(&l->variables);
	secret_free(&l->secret);
	free(l->lack);
	free(l->base_url);
	strv_free(&l->rules);
	strv_free(&l->env);
	strv_free(&l->memo);
	*l = (struct login){ 0 };
}

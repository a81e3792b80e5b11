#include "run/agent.h"

#include "agent/profile.h"
#include "base/clock.h"
#include "base/text.h"
#include "proxy/scan.h"
#include "proxy/secret_value.h"

#define INSTALLED ".local/share/wks-agent" /* in the sandbox's home */

char *agent_install_line(const char *program, const char *package)
{
	AUTO_FREE char *look = text_command(ARGV("command", "-v", program));
	AUTO_FREE char *what = text_command(ARGV(package));

	return xformat(
		"%s || npm install --global --no-audit --no-fund --cache /tmp/wks-npm --prefix ~/" INSTALLED
		" %s; rm -rf /tmp/wks-npm",
		look, what);
}

bool agent_is_installed_by(const struct settings *settings)
{
	return settings->setup.n && strstr(settings->setup.v[settings->setup.n - 1], "~/" INSTALLED " ");
}

/* Returns 1 for an agent's run. */
static int find(const struct run_request *r, struct profile *profile, struct login *login, struct err *e)
{
	const int found = profile_load(strv_items(&r->argv)[0], profile, e);

	if (found <= 0)
		return found;
	return profile_login(profile, &r->user_env, &r->settings.secrets, &r->login, login, e) < 0 ? e->code
												   : 1;
}

static int admit_credential(const struct login *l, struct vault *vault, struct strv *env, struct err *e)
{
	const struct secret *s = &l->secret;
	const char *value =
		s->from && s->source == SECRET_FROM_ENV ? strv_getenv(&l->variables, s->from) : NULL;
	AUTO_FREE char *nothing = NULL;

	if (!s->name || l->stored)
		return 0;
	/* One as short as "x" is there to please a local server that takes any. A rerun has a placeholder. */
	if (s->from && (!value || (strlen(value) >= SECRET_VALUE_MIN && !strstr(value, PLACEHOLDER_MARK))))
		return vault_add(vault, s, &l->variables, e);
	nothing = secret_placeholder(s->name, "");
	strv_setenv(env, s->name, value ? value : nothing);
	return 0;
}

int agent_admit(const struct run_request *r, struct policy *policy, struct vault *vault, struct strv *env,
		struct err *e)
{
	AUTO_PROFILE struct profile profile = { 0 };
	AUTO_LOGIN struct login login = { 0 };
	const int found = find(r, &profile, &login, e);

	if (found <= 0)
		return found;
	for (size_t i = 0; i < login.rules.n; i++)
		if (policy_add(policy, VERDICT_ALLOW, login.rules.v[i], e) < 0)
			return e->code;
	strv_merge_env(env, &login.env);
	return admit_credential(&login, vault, env, e);
}

static void remember_login(struct supervisor *s)
{
	AUTO_PROFILE struct profile profile = { 0 };
	AUTO_LOGIN struct login login = { 0 };
	struct err ignored;

	if (find(&s->request, &profile, &login, &ignored) <= 0)
		return;
	/* A new run's client has refused already, but a paused run may be wanted for its files alone. */
	if (s->request.origin && login.lack)
		peer_alert(&s->peer, login.lack);
	if (!login.memo.n)
		return;
	strv_free(&s->request.login);
	strv_add_all(&s->request.login, strv_items(&login.memo));
}

void agent_connect(struct supervisor *s)
{
	AUTO_FREE char *path = NULL;

	remember_login(s);
	if (!agent_is_installed_by(&s->request.settings))
		return;
	path = xformat("%s:%s/" INSTALLED "/bin", strv_getenv(&s->env, "PATH") ?: GUEST_PATH,
		       s->site.session.home);
	strv_setenv(&s->env, "PATH", path);
}

static int put(void *ctx, const char *path, bool executable, const struct buf *body, struct err *e)
{
	const struct entry entry = {
		.kind = ENTRY_FILE, .mode = executable ? 0755 : 0644, .mtime = clock_now(), .path = path
	};

	return files_store_data(ctx, &entry, buf_str(body), body->len, e);
}

int agent_furnish(struct supervisor *s, struct err *e)
{
	AUTO_PROFILE struct profile profile = { 0 };
	AUTO_LOGIN struct login login = { 0 };
	const int found = find(&s->request, &profile, &login, e);
	const char *placeholder = login.secret.name ? strv_getenv(&s->env, login.secret.name) : NULL;
	const struct furnishing f = {
		.profile = &profile,
		.login = &login,
		.user_env = &s->request.user_env,
		.vault = network_vault(s->network),
		.workspace = s->plan.workspace,
		.placeholder = placeholder ? placeholder : "",
		.mcp = &s->request.settings.mcp,
		.progress = &s->peer.progress,
		.put = put,
		.ctx = s->site.files,
	};

	if (found <= 0)
		return found;
	if (files_store_begin(s->site.files, s->site.session.home, e) < 0 ||
	    files_store_finish(s->site.files, profile_furnish(&f, e), e) < 0)
		return err_wrap(e, "cannot give %s its settings", profile.name);
	return 0;
}

int agent_command(const struct supervisor *s, const struct strv *argv, struct strv *out, struct err *e)
{
	const char *name = strv_items(argv)[0];
	AUTO_PROFILE struct profile profile = { 0 };
	const int found =
		text_is(name, strv_items(&s->request.argv)[0]) ? profile_load(name, &profile, e) : 0;

	if (found > 0)
		profile_command(&profile, argv, out);
	else
		strv_add_all(out, strv_items(argv));
	return found < 0 ? found : 0;
}

#include "cli/agent.h"

#include <errno.h>

#include "agent/profile.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/tools_parcel.h"
#include "run/agent.h"
#include "run/rerun.h"

/* Also as a flag, from which the pool learns what to keep warm. */
static int add_setting(struct run_request *r, const struct strv *now, const char *key, const char *value,
		       struct err *e)
{
	if (strv_has(now, value))
		return 0;
	return settings_set(&r->flags, key, value, e) < 0 ? e->code
							  : settings_set(&r->settings, key, value, e);
}

static int provide_program(const struct profile *p, struct run_request *r, struct err *e)
{
	const struct tool_query query = { .env = &r->user_env, .root = r->root };
	const char *package = json_get_text(p->json, "npm");
	AUTO_FREE char *installed = NULL, *line = NULL;
	struct err ignored;

	for (size_t i = 0; i < r->settings.tools.n; i++)
		if (text_is(path_base(r->settings.tools.v[i]), p->name))
			return 0;
	installed = tool_find(&query, p->name, &ignored);
	if (installed)
		return add_setting(r, &r->settings.tools, "tools", p->name, e);
	/* The recipe may provide it. */
	if (!package)
		return 0;
	line = agent_install_line(p->name, package);
	if (add_setting(r, &r->settings.packages, "packages", "nodejs", e) < 0 ||
	    add_setting(r, &r->settings.packages, "packages", "npm", e) < 0)
		return e->code;
	return add_setting(r, &r->settings.setup, "setup", line, e);
}

/* A key that is given with -e stays outside like any other. */
static void hold_back_variables(const struct profile *p, struct run_request *r)
{
	struct strv passed = { 0 };

	for (size_t i = 0; i < r->env.n; i++) {
		AUTO_FREE char *name = xstrndup(r->env.v[i], strcspn(r->env.v[i], "="));

		strv_setenv(profile_reads(p, name) ? &r->user_env : &passed, name,
			    strv_getenv(&r->env, name));
	}
	strv_free(&r->env);
	r->env = passed;
}

int agent_hold_back(const struct strv *command, struct run_request *r, struct err *e)
{
	AUTO_PROFILE struct profile profile = { 0 };
	const int found = profile_load(strv_items(command)[0], &profile, e);

	if (found > 0)
		hold_back_variables(&profile, r);
	return found < 0 ? found : 0;
}

void agent_inherit_login(const char *earlier, struct run_request *r)
{
	AUTO_KEPT_INPUTS struct kept_inputs kept = { 0 };
	struct err ignored;

	if (kept_inputs_read(earlier, &kept, &ignored) == 0 && r->argv.n &&
	    text_is(strv_items(&kept.request.argv)[0], r->argv.v[0]))
		strv_add_all(&r->login, strv_items(&kept.request.login));
}

static int check_login(const struct profile *p, const struct run_request *r, struct err *e)
{
	AUTO_LOGIN struct login login = { 0 };

	if (profile_login(p, &r->user_env, &r->settings.secrets, &r->login, &login, e) < 0)
		return e->code;
	return login.lack ? err_msg(e, -ENOKEY, "%s", login.lack) : 0;
}

int agent_prepare(struct run_request *r, bool needs_login, struct err *e)
{
	AUTO_PROFILE struct profile profile = { 0 };
	const int found = profile_load(strv_items(&r->argv)[0], &profile, e);
	enum profile_mode mode;

	if (found <= 0)
		return found;
	mode = profile_mode(&profile, &r->argv);
	hold_back_variables(&profile, r);
	if (needs_login && mode != PROFILE_PLAIN && check_login(&profile, r, e) < 0)
		return e->code;
	if (mode == PROFILE_INTERACTIVE && r->stdio.raw && !r->keep && !r->remove)
		r->keep = r->rests = true;
	return provide_program(&profile, r, e);
}

int agent_continuation(const struct strv *command, struct strv *out, struct err *e)
{
	AUTO_PROFILE struct profile profile = { 0 };
	const int found = profile_load(strv_items(command)[0], &profile, e);

	if (found <= 0 || profile_mode(&profile, command) != PROFILE_INTERACTIVE)
		return found < 0 ? found : 0;
	profile_continuation(&profile, command, out);
	return 1;
}

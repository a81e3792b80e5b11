#include "cli/run_flags.h"

#include "agent/profile.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/agent.h"
#include "cli/initialize.h"
#include "cli/relay.h"
#include "cli/trust.h"
#include "repo/apply_swap.h"
#include "repo/repo.h"
#include "run/rerun.h"

const struct flag run_flags[] = {
	{ "count", 'n', "N", "Run it in N clones of one state, and end with a table" },
	{ "json", 0, NULL, "With -n, print JSON in place of the table" },
	{ "staged", 0, NULL, "Give it what is about to be committed, not the working tree" },
	{ "rm", 0, NULL, "Keep nothing of the run: no record, ref or file" },
	{ "isolation", 0, "TIER", "auto, vm, kvm, emulated or ns" },
	{ "recipe", 0, "NAME|PATH", "Use this dev container configuration, or this built-in recipe" },
	{ "tool", 0, "PROGRAM", "Carry a program in from our PATH (may be repeated)" },
	{ "name", 0, "NAME", "Give the run a name" },
	{ "keep", 0, NULL, "Keep the sandbox when the command ends, or the terminal closes" },
	{ "detach", 'd', NULL, "Run in the background, and print the run's id" },
	{ "cold", 0, NULL, "Use neither a warm sandbox nor the cached folders" },
	{ "timeout", 0, "TIME", "End the command after this long, such as 90s or 1h30m" },
	{ "max-tokens", 0, "N", "Stop the run once its model calls pass this many tokens, such as 200k" },
	{ "cpus", 0, "N", "Processors for the sandbox" },
	{ "memory", 0, "SIZE", "Memory for the sandbox, such as 4G" },
	{ "disk", 0, "SIZE", "Disk for the sandbox, such as 20G" },
	{ "apply", 0, NULL, "Apply the run's changes to the working tree when it ends" },
	{ "include", 0, "PATH", "Also send these ignored files (may be repeated)" },
	{ "artifact", 0, "GLOB", "Keep these files for 'wks artifacts' (may be repeated)" },
	{ "allow", 0, "RULE", "Let it reach a host, such as example.com or @npm (may be repeated)" },
	{ "ask", 0, NULL, "Hold a connection to a new host until 'wks net' answers" },
	{ "secret", 0, "NAME", "Give it a placeholder for this secret (may be repeated)" },
	{ "publish", 0, "[HOSTPORT:]PORT", "Reach a port inside from 127.0.0.1 (may be repeated)" },
	{ "publish-from", 0, "CIDR", "Who may connect to a port published as ADDRESS:HOSTPORT:PORT" },
	{ "env", 'e', "NAME[=VALUE]", "Set a variable inside, or pass on ours (may be repeated)" },
	{ "quiet", 'q', NULL, "Say nothing but errors" },
	{ 0 },
};

const struct flag exec_flags[] = {
	{ "timeout", 0, "TIME", "End the command after this long" },
	{ "env", 'e', "NAME[=VALUE]", "Set a variable inside, or pass on ours (may be repeated)" },
	{ "quiet", 'q', NULL, "Say nothing but errors" },
	{ 0 },
};

/* A path on the command line starts at the current folder; in the settings it starts at the top. */
static char *from_top(const struct repo *repo, const char *path)
{
	AUTO_STRV struct strv parts = { 0 };
	AUTO_BUF struct buf kept = { 0 }, here = { 0 };
	const char *inside = text_after(path, repo->root);
	AUTO_FREE char *joined = NULL;

	if (path[0] == '/' && (!inside || *inside != '/'))
		return NULL;
	if (path[0] != '/' && !*repo->prefix && !strstr(path, ".."))
		return xstrdup(path);
	for (const char *at = repo->prefix; *at; at++)
		buf_printf(&here, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
	/* A bare name or pattern matches at any depth, below here. */
	joined = path[0] == '/' ? xstrdup(inside)
				: xformat("%s/%s%s", buf_str(&here), strchr(path, '/') ? "" : "**/", path);
	strv_split(&parts, joined, strlen(joined), '/');
	buf_putc(&kept, '.');
	for (size_t i = 0; i < parts.n; i++) {
		const char *slash = strrchr(buf_str(&kept), '/');

		if (text_is(parts.v[i], "..") && !slash)
			return NULL;
		if (text_is(parts.v[i], ".."))
			buf_cut(&kept, (size_t)(slash - kept.data));
		else if (!text_is(parts.v[i], "."))
			buf_printf(&kept, "/%s", parts.v[i]);
	}
	buf_puts(&kept, kept.len == 1 ? "/*" : "");
	return buf_take(&kept);
}

static int read_settings(const struct args *args, const struct repo *repo, struct run_request *out,
			 struct err *e)
{
	static const struct {
		const char *flag, *key;
		bool path;
	} keys[] = {
		{ "isolation", "isolation", false }, { "cpus", "cpus", false },
		{ "memory", "memory", false },       { "disk", "disk", false },
		{ "include", "include", true },      { "artifact", "artifacts", true },
		{ "allow", "allow", false },         { "secret", "secrets", false },
		{ "recipe", "recipe", false },       { "tool", "tools", false },
	};
	int r = 0;

	for (size_t i = 0; r == 0 && i < args->names.n; i++)
		for (size_t k = 0; r == 0 && k < COUNT(keys); k++) {
			const char *value = args->values.v[i];
			AUTO_FREE char *path = NULL;

			if (!text_is(args->names.v[i], keys[k].flag))
				continue;
			path = keys[k].path ? from_top(repo, value) : xstrdup(value);
			if (!path)
				r = err_msg(e, -EINVAL, "--%s: %s is outside the repo", keys[k].flag,
					    args->values.v[i]);
			else if (settings_set(&out->flags, keys[k].key, path, e) < 0)
				r = err_wrap(e, "--%s", keys[k].flag);
		}
	return r;
}

static int read_recipe(const struct args *args, struct run_request *out, struct err *e)
{
	AUTO_RECIPE struct recipe recipe = { 0 };
	int r = settings_for_run(out->root, &out->flags, &out->settings, &recipe, e);

	if (r == 0)
		r = initialize_host(out->root, &recipe,
				    out->cold || text_is(args->command->name, "recipe build"), e);
	/* It may have written files that the recipe reads. */
	if (r > 0) {
		recipe_free(&recipe);
		settings_free(&out->settings);
		r = settings_for_run(out->root, &out->flags, &out->settings, &recipe, e);
	}
	if (r < 0)
		return r;
	out->recipe = recipe_to_json(&recipe);
	strv_add_all(&out->variables, strv_items(&recipe.host_variables));
	return 0;
}

static void add_time_zone(struct strv *env)
{
	const char *zone = getenv("TZ"), *name;
	char target[PATH_MAX] = "";

	if (!zone && readlink("/etc/localtime", target, sizeof(target) - 1) > 0)
		zone = target;
	name = zone ? strstr(zone, "zoneinfo/") : NULL;
	if (name || (zone && zone != target))
		strv_setenv(env, "TZ", name ? name + strlen("zoneinfo/") : zone);
}

/* The sandbox gets the terminal's type, the locale, the time zone, and what -e names. Nothing else. */
static int read_environment(const struct args *args, struct strv *env, struct strv *names, struct err *e)
{
	static const char *const passed[] = { "TERM",        "COLORTERM",   "NO_COLOR",   "LANG",
					      "LANGUAGE",    "LC_ALL",      "LC_COLLATE", "LC_CTYPE",
					      "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME" };
	AUTO_STRV struct strv given = { 0 };

	for (size_t i = 0; i < COUNT(passed); i++) {
		const char *value = getenv(passed[i]);

		if (value)
			strv_setenv(env, passed[i], value);
	}
	add_time_zone(env);
	args_values(args, "env", &given);
	for (size_t i = 0; i < given.n; i++) {
		const size_t len = strcspn(given.v[i], "=");
		AUTO_FREE char *name = xstrndup(given.v[i], len);
		const char *value = given.v[i][len] ? given.v[i] + len + 1 : getenv(name);

		if (!len)
			return err_msg(e, -EINVAL, "-e needs a name, as in -e NAME=VALUE");
		strv_add(names, name);
		if (value)
			strv_setenv(env, name, value);
		else
			note("-e %s: it is not set here, so it is not set inside", name);
	}
	return 0;
}

/* Of several -e for one name, the last decides. */
static void note_bare_names(const struct args *args, struct strv *bare)
{
	AUTO_STRV struct strv given = { 0 };

	args_values(args, "env", &given);
	for (size_t i = 0; i < given.n; i++) {
		AUTO_FREE char *name = xstrndup(given.v[i], strcspn(given.v[i], "="));
		AUTO_STRV struct strv before = *bare;

		*bare = (struct strv){ 0 };
		for (size_t j = 0; j < before.n; j++)
			if (!text_is(before.v[j], name))
				strv_add(bare, before.v[j]);
		if (text_is(given.v[i], name))
			strv_add(bare, name);
	}
}

static int read_network(const struct args *args, struct run_request *r, struct err *e)
{
	const char *patience = getenv("WKS_ASK_TIMEOUT");

	args_values(args, "publish", &r->publish);
	args_values(args, "publish-from", &r->publish_from);
	if (args_has(args, "ask") && (!parse_duration(patience ? patience : "2m", &r->ask_ms) || !r->ask_ms))
		return err_msg(e, -EINVAL, "WKS_ASK_TIMEOUT is not a time such as 30s or 5m");
	return 0;
}

static int read_max_tokens(const char *text, uint64_t *out, struct err *e)
{
	const size_t digits = strspn(text, "0123456789");
	const char *unit = text + digits;
	const uint64_t scale = !*unit                   ? 1
			       : !strcasecmp(unit, "k") ? 1000
			       : !strcasecmp(unit, "m") ? 1000000
							: 0;
	AUTO_FREE char *number = xstrndup(text, digits);

	if (!scale || !parse_count(number, INT64_MAX / scale, out) || !*out)
		return err_msg(
			e, -EINVAL,
			"--max-tokens: '%.40s' is not a whole number above 0, such as 50000, 200k or 2M",
			text);
	*out *= scale;
	return 0;
}

static int read_command_options(const struct args *args, struct run_request *r, struct err *e)
{
	const char *timeout = args_value(args, "timeout");

	cli_set_quiet(args_has(args, "quiet"));
	if (timeout && (!parse_duration(timeout, &r->timeout_ms) || !r->timeout_ms))
		return err_msg(e, -EINVAL, "--timeout: '%s' is not a time such as 90s, 10m or 1h30m",
			       timeout);
	if (args_has(args, "max-tokens") &&
	    read_max_tokens(args_value(args, "max-tokens"), &r->max_tokens, e) < 0)
		return e->code;
	r->stdio = stdio_shape_now();
	note_bare_names(args, &r->env_bare);
	if (read_environment(args, &r->env, &r->env_given, e) < 0)
		return e->code;
	repo_leave_hook();
	strv_add_all(&r->user_env, (const char *const *)environ);
	return 0;
}

static int read_commit_options(const struct args *args, struct run_request *r, struct err *e)
{
	r->remove = args_has(args, "rm");
	r->apply = args_has(args, "apply");
	if (r->remove && (r->keep || args_has(args, "artifact")))
		return err_msg(e, -EINVAL, "--rm keeps nothing, so it does not go with --%s",
			       r->keep ? "keep" : "artifact");
	if (args_has(args, "staged") && !(r->staged = repo_index(r->root, e)))
		return e->code;
	return 0;
}

/* A run is not to get a working tree that is half merged. */
static void mend_apply(const char *root)
{
	AUTO_STRV struct strv notes = { 0 };
	struct err e;

	if (swap_recover(root, &notes, &e) < 0)
		strv_add(&notes, e.msg);
	for (size_t i = 0; i < notes.n; i++)
		say("%s", notes.v[i]);
}

int read_run_request(const struct args *args, const char *dir, struct run_request *out, struct err *e)
{
	const char *name = args_value(args, "name");
	struct repo repo = { 0 };

	out->keep = args_has(args, "keep");
	out->detach = args_has(args, "detach");
	out->cold = args_has(args, "cold");
	if (out->detach && args_has(args, "apply"))
		return err_msg(e, -EINVAL,
			       "--apply does not go with --detach; use 'wks apply' when the run has ended");
	if ((name && run_name_check(name, e) < 0) || repo_find(dir, &repo, e) < 0)
		return e->code;
	out->root = repo.root;
	out->prefix = repo.prefix;
	mend_apply(repo.root);
	if (read_commit_options(args, out, e) < 0 || read_command_options(args, out, e) < 0)
		return e->code;
	out->name = name ? xstrdup(name) : NULL;
	/* From a terminal it gets a whole one to be attached to, even while its id goes down a pipe. */
	if (out->detach) {
		out->stdio.raw = out->stdio.terminals & 1;
		out->stdio.terminals = out->stdio.raw ? 7 : 0;
		out->stdio.merged = false;
	}
	if (read_settings(args, &repo, out, e) < 0 || read_recipe(args, out, e) < 0)
		return e->code;
	return read_network(args, out, e);
}

int read_visit_request(const struct args *args, const struct run *run, struct run_request *out, struct err *e)
{
	struct repo here = { 0 };
	const bool inside = repo_find(".", &here, e) == 0 && text_is(here.root, run->repo);

	out->root = xstrdup(run->repo);
	out->prefix = xstrdup(inside ? here.prefix : run->cwd);
	repo_free(&here);
	return read_command_options(args, out, e);
}

/* What the run was given with -e comes from -e again. Our own variables renew only a bare name: a value
 * may have been given to keep ours out. */
static int renew_variables(const struct args *args, struct run_request *r, struct err *e)
{
	AUTO_STRV struct strv today = { 0 }, names = { 0 };

	if (read_environment(args, &today, &names, e) < 0)
		return e->code;
	strv_add_all(&r->env_given, strv_items(&names));
	strv_sort(&r->env_given);
	note_bare_names(args, &r->env_bare);
	for (size_t i = 0; i < r->env_given.n; i++) {
		const char *name = r->env_given.v[i];
		const char *value = strv_has(&r->env_bare, name) ? getenv(name) : NULL;

		if (strv_has(&names, name))
			value = strv_getenv(&today, name);
		if (value)
			strv_setenv(&r->env, name, value);
		else if (!strv_has(&names, name))
			say("the value of %s was not kept; give it with -e %s=VALUE", name, name);
	}
	return 0;
}

/* Our own variables, but for an agent's key and address, which are as the run kept them. */
static int renew_user_env(struct run_request *r, struct err *e)
{
	AUTO_PROFILE struct profile profile = { 0 };
	const int is_agent = profile_load(strv_items(&r->argv)[0], &profile, e);

	for (char **v = environ; is_agent >= 0 && *v; v++) {
		AUTO_FREE char *name = xstrndup(*v, strcspn(*v, "="));

		if (!is_agent || !profile_reads(&profile, name))
			strv_add(&r->user_env, *v);
	}
	return is_agent;
}

int read_rerun_request(const struct args *args, const struct run *run, struct run_request *r, struct err *e)
{
	if (!file_exists(AT_FDCWD, r->root))
		return err_msg(e, -ENOENT, "the repo of run %s is no longer at %s", run->id, r->root);
	if (r->staged)
		return err_msg(e, -EINVAL,
			       "run %s held what was staged, so it cannot be rerun; use 'wks run --staged'",
			       run->id);
	r->remove = false;
	free(TAKE(r->name));
	free(r->rerun);
	r->rerun = xstrdup(run->id);
	r->cold = false; /* or the recipe's initializeCommand would run anew */
	r->ask_ms = 0;
	strv_free(&r->publish);
	strv_free(&r->variables);
	/* Code that was given a VM does not get less. */
	if (!text_is(run->tier, isolation_name(ISOLATION_NS)) && r->flags.isolation == ISOLATION_AUTO &&
	    settings_set(&r->flags, "isolation", "vm", e) < 0)
		return e->code;
	if (renew_user_env(r, e) < 0 || renew_variables(args, r, e) < 0 || read_recipe(args, r, e) < 0 ||
	    agent_prepare(r, false, e) < 0)
		return e->code;
	strv_free(&r->settings.secrets);
	r->keep = r->rests = r->detach = false;
	r->cold = true;
	return 0;
}

void inherit_flags(const struct args *args, const char *run_id, struct settings *flags)
{
	AUTO_KEPT_INPUTS struct kept_inputs kept = { 0 };
	struct err ignored;

	if (kept_inputs_read(run_id, &kept, &ignored) < 0)
		return;
	if (!args_has(args, "recipe"))
		flags->recipe = TAKE(kept.request.flags.recipe);
	strv_add_all(&flags->tools, strv_items(&kept.request.flags.tools));
}

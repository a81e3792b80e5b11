#include <inttypes.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/apply.h"
#include "cli/cli.h"
#include "cli/follow.h"
#include "cli/relay.h"
#include "cli/trust.h"
#include "repo/repo.h"

static const struct flag flags[] = {
	{ "isolation", 0, "TIER", "auto, vm, kvm, emulated or ns" },
	{ "name", 0, "NAME", "Give the run a name" },
	{ "timeout", 0, "TIME", "End the command after this long, such as 90s or 1h30m" },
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

static int read_settings(const struct args *args, const struct repo *repo, struct settings *out,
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
	};
	struct settings given = { 0 };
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
			else if (settings_set(&given, keys[k].key, path, e) < 0)
				r = err_wrap(e, "--%s", keys[k].flag);
		}
	if (r == 0)
		r = settings_for_run(repo->root, &given, out, e);
	settings_free(&given);
	return r;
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
static int read_environment(const struct args *args, struct strv *env, struct err *e)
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
		if (value)
			strv_setenv(env, name, value);
		else
			note("-e %s: it is not set here, so it is not set inside", name);
	}
	return 0;
}

static int read_network(const struct args *args, struct run_request *r, struct err *e)
{
	const char *patience = getenv("WKS_ASK_TIMEOUT");

	strv_add_all(&r->user_env, (const char *const *)environ);
	args_values(args, "publish", &r->publish);
	args_values(args, "publish-from", &r->publish_from);
	if (args_has(args, "ask") && (!parse_duration(patience ? patience : "2m", &r->ask_ms) || !r->ask_ms))
		return err_msg(e, -EINVAL, "WKS_ASK_TIMEOUT is not a time such as 30s or 5m");
	return 0;
}

static int read_request(const struct args *args, struct run_request *r, struct err *e)
{
	const char *timeout = args_value(args, "timeout"), *name = args_value(args, "name");
	struct repo repo = { 0 };

	if (timeout && (!parse_duration(timeout, &r->timeout_ms) || !r->timeout_ms))
		return err_msg(e, -EINVAL, "--timeout: '%s' is not a time such as 90s, 10m or 1h30m",
			       timeout);
	if ((name && run_name_check(name, e) < 0) || repo_find(".", &repo, e) < 0)
		return e->code;
	r->root = repo.root;
	r->prefix = repo.prefix;
	r->name = name ? xstrdup(name) : NULL;
	strv_add_all(&r->argv, strv_items(&args->words));
	if (read_settings(args, &repo, &r->settings, e) < 0 || read_environment(args, &r->env, e) < 0 ||
	    read_network(args, r, e) < 0)
		return e->code;
	r->stdio = stdio_shape_now();
	return 0;
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void say_changes(const struct run_outcome *o, const char *run, bool applying)
{
	AUTO_STRV struct strv what = { 0 }, next = { 0 };
	AUTO_FREE char *summary = NULL, *steps = NULL;

	if (o->files)
		strv_addf(&what, "%" PRIu64 " file%s changed (+%" PRIu64 " -%" PRIu64 ")", o->files,
			  plural(o->files), o->insertions, o->deletions);
	if (o->commits)
		strv_addf(&what, "%" PRIu64 " commit%s", o->commits, plural(o->commits));
	if (o->artifacts)
		strv_addf(&what, "%" PRIu64 " artifact%s", o->artifacts, plural(o->artifacts));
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

static int apply_changes(const char *id, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	return open_run(id, &store, &run, e) < 0 ? e->code : apply_run(store, &run, e);
}

static int conclude(const struct args *args, const struct followed *f, struct err *e)
{
	const struct run_outcome outcome = run_outcome_from_json(f->done.json);
	const bool applying = args_has(args, "apply");
	AUTO_STRV struct strv denied = { 0 };
	int applied = 0;

	if (!f->done.json) {
		if (*f->id)
			note("run %s: its changes are being saved; see 'wks show %s'", f->id, f->id);
		return 128 + f->signal;
	}
	json_get_list(f->done.json, "denied", &denied);
	for (size_t i = 0; i < denied.n; i++)
		note("%s", denied.v[i]);
	if (outcome.remark)
		say("%s", outcome.remark);
	say_changes(&outcome, f->id, applying && !outcome.error);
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

static int run(const struct args *args, struct err *e)
{
	struct run_request request = { 0 };
	struct followed followed = { 0 };
	const int terminal = STDIN_FILENO;
	AUTO_FD int sock = -1;
	int r;

	cli_set_quiet(args_has(args, "quiet"));
	r = read_request(args, &request, e);
	if (r == 0)
		r = sock = supervisor_spawn(e);
	if (r >= 0 &&
	    (r = message_send(sock, run_request_to_json(&request), &terminal, request.stdio.raw)) < 0)
		err_set(e, r, "reach the run's supervisor");
	if (r >= 0)
		r = follow_run(sock, &request.stdio, &followed, e);
	fd_drop(&sock);
	if (r >= 0)
		r = conclude(args, &followed, e);
	message_free(&followed.done);
	run_request_free(&request);
	return r;
}

const struct command cmd_run = {
	.name = "run",
	.usage = "[--] CMD...",
	.summary = "Run a command in a sandbox that holds this repo",
	.flags = flags,
	.min_words = 1,
	.max_words = SIZE_MAX,
	.runs_command = true,
	.run = run,
};

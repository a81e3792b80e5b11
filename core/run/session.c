#include "run/session.h"

#include "base/fs.h"
#include "base/text.h"
#include "sandbox/task.h"

enum { PROBE_MS = 10000, PROBE_MAX = 256 << 10, SAVED_MAX = 8 << 20 };

static int collect(void *ctx, const char *data, size_t len, struct err *e)
{
	struct buf *out = ctx;

	if (out->len + len > PROBE_MAX)
		return err_msg(e, -EFBIG, "the shell printed more than the limit of %s",
			       text_size(PROBE_MAX).s);
	buf_add(out, data, len);
	return 0;
}

/* A remoteEnv that spells out its whole PATH knows nothing of them. */
static void keep_tools(struct session *s)
{
	const char *own = strv_getenv(&s->container, "PATH"), *now = strv_getenv(&s->env, "PATH");
	AUTO_FREE char *path = xformat(TOOLS_BIN ":%s", now ? now : GUEST_PATH);

	if (own && text_after(own, TOOLS_BIN ":") && !(now && strstr(now, TOOLS_BIN)))
		strv_setenv(&s->env, "PATH", path);
}

static void settle(struct session *s, const struct plan *plan, const struct strv *probed)
{
	strv_free(&s->env);
	recipe_remote_env(&plan->recipe, probed, &s->env);
	keep_tools(s);
}

static int make_folders(const struct session *s, const struct plan *plan, struct sandbox *sb, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };

	strv_add(&request, "op=folders");
	strv_addf(&request, "path=%s", s->home);
	for (size_t i = 0; i < plan->recipe.volumes.n; i++)
		strv_addf(&request, "path=%s", plan->recipe.volumes.v[i]);
	return link_call(sb->link, &request, sb->spec.tier->boot_ms, e);
}

int session_begin(struct session *s, const struct plan *plan, struct sandbox *sb, struct err *e)
{
	AUTO_BUF struct buf home = { 0 };
	struct task task = {
		.argv = ARGV("/bin/sh", "-c", "printf %s \"$HOME\""),
		.user = plan->spec.user,
		.input = -1,
		.output = collect,
		.ctx = &home,
	};

	*s = (struct session){ .folder =
				       xstrdup(plan->recipe.folder ? plan->recipe.folder : plan->workspace) };
	strv_merge_env(&s->container, &plan->baked.env);
	services_variables(&plan->services, plan->workspace, &s->container);
	strv_merge_env(&s->container, &plan->recipe.container_env);
	/* So that remoteEnv can build on it. */
	if (!strv_getenv(&s->container, "PATH"))
		strv_setenv(&s->container, "PATH", GUEST_PATH);
	settle(s, plan, &s->container);
	task.env = strv_items(&s->env);
	if (task_run(sb, &task, e) < 0)
		return err_wrap(e, "the image needs a working /bin/sh");
	s->home = xstrdup(home.len > 1 && home.data[0] == '/' && path_is_plain(home.data + 1) ? home.data
											      : "/tmp");
	return make_folders(s, plan, sb, e);
}

void session_add_tools(struct session *s, const struct strv *env)
{
	AUTO_FREE char *path = xformat(TOOLS_BIN ":%s", strv_getenv(&s->container, "PATH"));

	strv_merge_env(&s->container, env);
	strv_setenv(&s->container, "PATH", path);
}

/* Login profiles tend to reset PATH. What they add comes first, after the host's tools, and nothing of the
 * image's is lost. */
static char *merged_path(const char *probed, const char *own)
{
	AUTO_STRV struct strv found = { 0 }, kept = { 0 }, all = { 0 }, late = { 0 };

	strv_split(&found, probed, strlen(probed), ':');
	strv_split(&kept, own, strlen(own), ':');
	if (strv_has(&kept, TOOLS_BIN))
		strv_add(&all, TOOLS_BIN);
	for (size_t i = 0, seen = 0; i < found.n; i++) {
		if (strv_has(&kept, found.v[i]))
			seen++;
		else
			strv_add(seen ? &late : &all, found.v[i]);
	}
	for (size_t i = 0; i < kept.n; i++)
		if (!strv_has(&all, kept.v[i]))
			strv_add(&all, kept.v[i]);
	strv_add_all(&all, strv_items(&late));
	return strv_join(&all, ":");
}

static void take_variables(const char *text, size_t len, struct strv *env)
{
	static const char *const passing[] = { "PWD", "OLDPWD", "SHLVL", "_", "PS1", "TERM" };
	AUTO_STRV struct strv found = { 0 };

	strv_split(&found, text, len, '\0');
	for (size_t i = 0; i < found.n; i++) {
		char *name = found.v[i], *value = strchr(name, '=');
		AUTO_FREE char *path = NULL;
		bool wanted = value && value != name;

		if (wanted)
			*value++ = '\0';
		for (size_t k = 0; k < COUNT(passing); k++)
			wanted &= !text_is(name, passing[k]);
		if (wanted && text_is(name, "PATH"))
			path = merged_path(value, strv_getenv(env, "PATH"));
		if (wanted)
			strv_setenv(env, name, path ? path : value);
	}
}

/* NULL for none. The default image's own profiles add nothing, so it is probed only if the recipe may have.
 */
static const char *probe_flags(const struct recipe *r)
{
	static const char *const flags[] = {
		[PROBE_LOGIN] = "-lc", [PROBE_INTERACTIVE] = "-ic", [PROBE_LOGIN_INTERACTIVE] = "-lic"
	};
	bool shaped = r->image || r->build.file || r->features;

	for (enum stage stage = STAGE_ON_CREATE; stage <= STAGE_POST_CREATE; stage++)
		shaped |= r->file && r->steps[stage].n;
	return flags[r->probe == PROBE_UNSET && shaped ? PROBE_LOGIN_INTERACTIVE : r->probe];
}

void session_probe(struct session *s, const struct plan *plan, struct sandbox *sb)
{
	const char *flags = probe_flags(&plan->recipe), *start, *end;
	AUTO_STRV struct strv env = { 0 };
	AUTO_BUF struct buf said = { 0 };
	unsigned char id[16];
	char mark[2 * sizeof(id) + 1];
	AUTO_FREE char *script = NULL;
	struct err why;

	random_bytes(id, sizeof(id));
	text_hex(id, sizeof(id), mark);
	script = xformat("echo %s; cat /proc/self/environ; echo %s", mark, mark);
	strv_merge_env(&env, &s->container);
	if (flags && task_run(sb,
			      &(struct task){ .argv = ARGV("/bin/sh", "-c", "exec \"$SHELL\" \"$@\"", "sh",
							   flags, script),
					      .env = strv_items(&env),
					      .user = plan->spec.user,
					      .input = -1,
					      .limit_ms = PROBE_MS + sb->spec.tier->boot_ms / 6,
					      .tolerated = 255,
					      .output = collect,
					      .ctx = &said },
			      &why) < 0) {
		err_wrap(&why, "userEnvProbe");
		progress_note(plan->progress, why.msg);
	}
	start = memmem(buf_str(&said), said.len, mark, strlen(mark));
	start = start && start[strlen(mark)] == '\n' ? start + sizeof(mark) : NULL;
	end = start ? memmem(start, said.len - (size_t)(start - said.data), mark, strlen(mark)) : NULL;
	if (end)
		take_variables(start, (size_t)(end - start), &env);
	settle(s, plan, &env);
}

int session_save(const struct session *s, const char *dir, struct err *e)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	AUTO_FREE char *path = xformat("%s/session.json", dir);
	const char *text;

	json_set_text(json, "home", s->home);
	json_set_text(json, "folder", s->folder);
	json_set_list(json, "container", &s->container);
	json_set_list(json, "env", &s->env);
	json_set_list(json, "notes", &s->notes);
	text = json_text(json);
	return file_replace(AT_FDCWD, path, text, strlen(text), 0600, e);
}

int session_load(struct session *s, const struct plan *plan, const char *dir, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/session.json", dir);
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	const int r = file_read(AT_FDCWD, path, SAVED_MAX, &text, e);
	const char *home = GUEST_HOME, *folder = plan->workspace;

	if (r < 0 && r != -ENOENT)
		return r;
	if (r == 0) {
		json = json_read_own(buf_str(&text), text.len);
		home = json_get_text(json, "home");
		folder = json_get_text(json, "folder");
	}
	if (!home || !folder)
		return err_msg(e, -EBADMSG, "%s is damaged", path);
	*s = (struct session){ .home = xstrdup(home), .folder = xstrdup(folder) };
	json_get_list(json, "container", &s->container);
	json_get_list(json, "env", &s->env);
	json_get_list(json, "notes", &s->notes);
	return 0;
}

void session_free(struct session *s)
{
	free(s->home);
	free(s->folder);
	strv_free(&s->container);
	strv_free(&s->env);
	strv_free(&s->notes);
	*s = (struct session){ 0 };
}

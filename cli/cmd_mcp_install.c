/* cmd_mcp_install.c: tells an agent on the host about `wks mcp`. */
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "cli/help.h"
#include "config/jsonc.h"

enum { OUTPUT_MAX = 1 << 20, CLAUDE_FILE_MAX = 256 << 20 };

struct server {
	char *program;
	struct strv args, env;
};

/* An agent may start its servers with few of the user's variables, and these say where the user's rules are.
 */
static void add_places(struct strv *env)
{
	static const char *const names[] = { "XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME" };
	const char *own = getenv("WKS_HOME");

	if (own && *own) {
		AUTO_FREE char *absolute = place_path(PLACE_CONFIG, "");

		strv_setenv(env, "WKS_HOME", absolute);
		return;
	}
	for (size_t i = 0; i < COUNT(names); i++) {
		const char *value = getenv(names[i]);

		if (value && *value == '/')
			strv_setenv(env, names[i], value);
	}
}

static struct json_object *server_json(const struct server *s)
{
	struct json_object *json = json_object_new_object(), *env = json_object_new_object();

	for (size_t i = 0; i < s->env.n; i++) {
		AUTO_FREE char *name = xstrndup(s->env.v[i], strcspn(s->env.v[i], "="));

		json_set_text(env, name, strv_getenv(&s->env, name));
	}
	json_set_text(json, "command", s->program);
	json_set_list(json, "args", &s->args);
	json_set(json, "env", env);
	return json;
}

/* Whatever the user has added to the entry does not count. */
static bool is_entered(const struct server *s, struct json_object *entry)
{
	AUTO_JSON struct json_object *wanted = server_json(s);

	for (size_t i = 0; i < s->env.n; i++) {
		AUTO_FREE char *name = xstrndup(s->env.v[i], strcspn(s->env.v[i], "="));

		if (!text_is(json_get_text(json_get(entry, "env"), name), strv_getenv(&s->env, name)))
			return false;
	}
	return text_is(json_get_text(entry, "command"), s->program) &&
	       json_object_equal(json_get(entry, "args"), json_get(wanted, "args"));
}

/* Away from the repo, whose own settings for the agent have no say in this. */
static int call(const char *const *argv, struct buf *output, struct err *e)
{
	AUTO_BUF struct buf unread = { 0 };

	return proc_check(&(struct proc){ .argv = argv, .cwd = "/" }, NULL, output ? output : &unread,
			  OUTPUT_MAX, e);
}

static int call_add(const char *const *start, const struct server *s, struct err *e)
{
	AUTO_STRV struct strv argv = { 0 };

	strv_add_all(&argv, start);
	for (size_t i = 0; i < s->env.n; i++)
		STRV_ADD(&argv, "--env", s->env.v[i]);
	STRV_ADD(&argv, "--", s->program);
	strv_add_all(&argv, strv_items(&s->args));
	return call(strv_items(&argv), NULL, e);
}

static const char *folder_from(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : home_dir();
}

static int install_claude(const struct server *s, struct err *e)
{
	AUTO_FREE char *path = xformat("%s/.claude.json", folder_from("CLAUDE_CONFIG_DIR"));
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct json_object *entry;

	if (file_read(AT_FDCWD, path, CLAUDE_FILE_MAX, &text, e) == 0)
		json = json_read_own(buf_str(&text), text.len);
	entry = json_get(json_get(json, "mcpServers"), "wks");
	if (is_entered(s, entry))
		return 1;
	if (entry && call(ARGV("claude", "mcp", "remove", "--scope", "user", "wks"), NULL, e) < 0)
		return e->code;
	return call_add(ARGV("claude", "mcp", "add", "--scope", "user", "wks"), s, e);
}

static int install_codex(const struct server *s, struct err *e)
{
	AUTO_JSON struct json_object *json = NULL;
	AUTO_BUF struct buf text = { 0 };

	if (call(ARGV("codex", "mcp", "get", "wks", "--json"), &text, e) == 0)
		json = json_read_own(buf_str(&text), text.len);
	return is_entered(s, json_get(json, "transport"))
		       ? 1
		       : call_add(ARGV("codex", "mcp", "add", "wks"), s, e);
}

static char *gemini_file(void)
{
	return xformat("%s/.gemini/settings.json", folder_from("GEMINI_CLI_HOME"));
}

/* `gemini mcp add` would write the values of the $VARIABLES that other servers' entries name into the file.
 */
static int install_gemini(const struct server *s, struct err *e)
{
	AUTO_FREE char *named = gemini_file(), *linked = realpath(named, NULL), *folder = path_parent(named);
	AUTO_JSON struct json_object *json = NULL, *entry = server_json(s);
	const char *path = linked ? linked : named;
	struct stat st = { .st_mode = 0600 };
	AUTO_BUF struct buf text = { 0 };
	const int r = file_read(AT_FDCWD, path, JSONC_SIZE_MAX, &text, e);

	if ((r < 0 && r != -ENOENT) || jsonc_parse(path, text.data, text.len, NULL, &json, e) < 0)
		return e->code;
	if (is_entered(s, json_get(json_get(json, "mcpServers"), "wks")))
		return 1;
	if (r == 0 && (stat(path, &st) < 0 || access(path, W_OK) < 0))
		return err_set(e, -errno, "cannot change %s", path);
	if (jsonc_put(path, &text, "mcpServers", "wks", entry, e) < 0 ||
	    dir_make(AT_FDCWD, folder, 0700, e) < 0)
		return e->code;
	return file_replace(AT_FDCWD, path, text.data, text.len, st.st_mode & 0777, e);
}

static const struct agent {
	const char *name;
	int (*install)(const struct server *s, struct err *e); /* returns 1 if it was there already */
	const char *removal; /* a command; or NULL, for gemini_file() */
} agents[] = {
	{ "claude", install_claude, "claude mcp remove --scope user wks" },
	{ "codex", install_codex, "codex mcp remove wks" },
	{ "gemini", install_gemini, NULL },
};

static int install(const struct agent *agent, const struct server *s, struct err *e)
{
	AUTO_FREE char *found = proc_which(agent->name), *file = gemini_file(), *line = NULL;
	AUTO_STRV struct strv words = { 0 };
	int r;

	if (!found)
		return err_msg(e, -ENOENT, "%s is not on your PATH; install it first", agent->name);
	if (!s->program)
		return err_msg(e, -ENOENT, "this wks has been moved or replaced; try again");
	r = agent->install(s, e);
	if (r < 0)
		return err_wrap(e, "cannot register wks with %s", agent->name);
	strv_add(&words, s->program);
	strv_add_all(&words, strv_items(&s->args));
	line = text_command(strv_items(&words));
	say("%s %s has the MCP server 'wks', in all projects: %s", agent->name, r ? "already" : "now", line);
	if (agent->removal)
		say("to remove it: %s", agent->removal);
	else
		say("to remove it: delete \"wks\" under \"mcpServers\" in %s", file);
	return 0;
}

/* A mistake would otherwise show only as a server that the agent cannot start. */
static int check_flags(const char *const *flags, struct err *e)
{
	size_t used;
	struct args parsed;
	int r = args_parse(command_find(commands, ARGV("mcp"), &used), flags, &parsed, e);

	if (r == 0 && parsed.wants_help)
		r = err_msg(e, -EINVAL, "'wks mcp --help' lists them");
	args_free(&parsed);
	return r < 0 ? err_wrap(e, "the options for 'wks mcp'") : 0;
}

static int run(const struct args *args, struct err *e)
{
	const char *const *flags = strv_items(&args->words) + 1;
	const struct agent *agent = NULL;
	struct server server = { 0 };
	int r;

	for (size_t i = 0; i < COUNT(agents); i++)
		if (text_is(agents[i].name, args->words.v[0]))
			agent = &agents[i];
	if (!agent || args->before_dashes != 1)
		return args_refuse(args,
				   "name one of claude, codex and gemini; options for 'wks mcp' follow --");
	if (check_flags(flags, e) < 0)
		return args_refuse(args, "%s", e->msg);
	server.program = proc_own_path();
	strv_add(&server.args, "mcp");
	strv_add_all(&server.args, flags);
	add_places(&server.env);
	r = install(agent, &server, e);
	free(server.program);
	strv_free(&server.args);
	strv_free(&server.env);
	return r;
}

const struct command cmd_mcp_install = {
	.name = "mcp install",
	.usage = "claude|codex|gemini [-- OPTIONS...]",
	.summary = "Register 'wks mcp' with an agent on this machine",
	.min_words = 1,
	.max_words = SIZE_MAX,
	.run = run,
};

#include "proxy/tool_settings.h"

#include <ctype.h>
#include <strings.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/digest.h"
#include "config/url.h"

/* NULL for an empty one too, as these tools have it. */
static const char *variable(const struct user *user, const char *name)
{
	const char *value = strv_getenv(&user->env, name);

	return value && *value ? value : NULL;
}

static char *in_home(const struct user *user, const char *name)
{
	return xformat("%s/%s", variable(user, "HOME") ? variable(user, "HOME") : home_dir(), name);
}

static char *in_config_home(const struct user *user, const char *name)
{
	const char *folder = variable(user, "XDG_CONFIG_HOME");
	AUTO_FREE char *usual = in_home(user, ".config");

	return xformat("%s/%s", folder && *folder == '/' ? folder : usual, name);
}

/* A file that the tool could not read either counts as empty. So does a relative path, which would lead into
 * the repo. */
static int read_tool_file(const char *path, struct buf *out, struct err *e)
{
	buf_cut(out, 0);
	if (*path == '/' && file_read(AT_FDCWD, path, TOOL_FILE_MAX, out, e) == -EFBIG)
		return e->code;
	return 0;
}

static bool in_repo(const struct user *user, const char *path)
{
	const char *rest = user->repo_root ? text_after(path, user->repo_root) : NULL;

	return rest && *rest == '/' && !text_is(user->repo_root, variable(user, "HOME"));
}

/* On the user's PATH, but not in the repo, whose node_modules/.bin is often on it. */
static char *find_program(const struct user *user, const char *name)
{
	const char *search = variable(user, "PATH");
	AUTO_STRV struct strv folders = { 0 };

	if (search)
		strv_split(&folders, search, strlen(search), ':');
	for (size_t i = 0; i < folders.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", folders.v[i], name);
		AUTO_FREE char *real = *path == '/' && access(path, X_OK) == 0 ? realpath(path, NULL) : NULL;

		if (real && !in_repo(user, path) && !in_repo(user, real))
			return TAKE(path);
	}
	return NULL;
}

/* For /usr/bin/node and "etc/npmrc", /usr/etc/npmrc. */
static char *beside_bin(const char *program, const char *name)
{
	AUTO_FREE char *real = program ? realpath(program, NULL) : NULL;
	AUTO_FREE char *bin = path_parent(real ? real : ""), *top = path_parent(bin);

	return xformat("%s/%s", top, name);
}

void npm_variables(const struct user *user, struct strv *out)
{
	for (size_t i = 0; i < user->env.n; i++) {
		AUTO_FREE char *key = NULL;
		char *value;

		if (strncasecmp(user->env.v[i], "npm_config_", 11) != 0)
			continue;
		value = key = xstrdup(user->env.v[i] + 11);
		for (char *c = strsep(&value, "="); *c; c++)
			*c = (char)tolower((unsigned char)*c);
		if (value && *value)
			strv_setenv(out, key, value);
	}
}

static int read_npmrc(const struct user *user, const char *path, struct strv *out, struct err *e)
{
	AUTO_FREE char *full = text_after(path, "~/") ? in_home(user, path + 2) : xstrdup(path);
	AUTO_BUF struct buf text = { 0 };

	if (read_tool_file(full, &text, e) < 0)
		return e->code;
	npmrc_parse(buf_str(&text), &user->env, out);
	return 0;
}

static char *global_npmrc(const struct user *user, const struct strv *known)
{
	const char *file = strv_getenv(known, "globalconfig"), *prefix = strv_getenv(known, "prefix");
	AUTO_FREE char *node = NULL;

	if (file)
		return xstrdup(file);
	if (prefix || (prefix = variable(user, "PREFIX")))
		return xformat("%s/etc/npmrc", prefix);
	node = find_program(user, "node");
	return beside_bin(node, "etc/npmrc");
}

/* Starting npm takes a third of a second, so its answer is kept for as long as it is the same program. */
static int ask_npm(const struct user *user, const char *npm, struct strv *out, struct err *e)
{
	const struct proc p = { .argv = ARGV(npm, "config", "get", "registry", "--no-update-notifier"),
				.env = strv_items(&user->env),
				.cwd = "/" };
	AUTO_FREE char *folder = NULL, *path = NULL;
	AUTO_BUF struct buf answer = { 0 };
	struct digest digest;
	struct err ignored;
	struct url url;

	digest_start(&digest);
	digest_text(&digest, npm);
	digest_file_stamp(&digest, npm);
	folder = place_dir(PLACE_CACHE, "npm", &ignored);
	path = folder ? xformat("%s/%.32s", folder, digest_end(&digest).hex) : xstrdup("");
	if (read_tool_file(path, &answer, &ignored) == 0 &&
	    url_parse(buf_str(&answer), &url, &ignored) == 0) {
		strv_setenv(out, "registry", buf_str(&answer));
		return 0;
	}
	buf_cut(&answer, 0);
	if (proc_check(&p, NULL, &answer, TOOL_FILE_MAX, e) < 0)
		return err_wrap(e, "set NPM_CONFIG_REGISTRY, since npm cannot tell its registry");
	buf_trim(&answer);
	if (url_parse(buf_str(&answer), &url, e) < 0)
		return err_wrap(e, "set NPM_CONFIG_REGISTRY, since `npm config get registry` gave no URL");
	strv_setenv(out, "registry", buf_str(&answer));
	if (folder && !strchr(buf_str(&answer), '@'))
		file_replace(AT_FDCWD, path, answer.data, answer.len, 0600, &ignored);
	return 0;
}

int npm_settings(const struct user *user, struct strv *out, struct err *e)
{
	AUTO_FREE char *npm = find_program(user, "npm"), *builtin = beside_bin(npm, "npmrc"), *global = NULL;
	AUTO_STRV struct strv variables = { 0 }, own = { 0 };
	const char *file;

	npm_variables(user, &variables);
	file = strv_getenv(&variables, "userconfig");
	if (read_npmrc(user, builtin, out, e) < 0 || read_npmrc(user, file ? file : "~/.npmrc", &own, e) < 0)
		return e->code;
	strv_merge_env(&own, &variables);
	strv_merge_env(out, &own);
	global = global_npmrc(user, out);
	if (read_npmrc(user, global, out, e) < 0)
		return e->code;
	strv_merge_env(out, &own);
	if (strv_getenv(out, "registry"))
		return 0;
	if (npm)
		return ask_npm(user, npm, out, e);
	return err_msg(e, -ENOENT,
		       "npm is not installed here and no setting names its registry; set the variable "
		       "NPM_CONFIG_REGISTRY, or put registry=URL in ~/.npmrc");
}

static void pip_files(const struct user *user, struct strv *out)
{
	const char *shared = variable(user, "XDG_CONFIG_DIRS"), *named = variable(user, "PIP_CONFIG_FILE");
	AUTO_STRV struct strv folders = { 0 };

	if (text_is(named, "/dev/null"))
		return;
	shared = shared ? shared : "/etc/xdg";
	strv_split(&folders, shared, strlen(shared), ':');
	for (size_t i = 0; i < folders.n; i++)
		strv_addf(out, "%s/pip/pip.conf", folders.v[i]);
	strv_add(out, "/etc/pip.conf");
	if (!named || !file_exists(AT_FDCWD, named)) {
		strv_own(out, in_home(user, ".pip/pip.conf"));
		strv_own(out, in_config_home(user, "pip/pip.conf"));
	}
	if (named)
		strv_add(out, named);
}

int pip_settings(const struct user *user, struct strv *out, struct err *e)
{
	static const char *const names[][2] = { { "index-url", "PIP_INDEX_URL" },
						{ "extra-index-url", "PIP_EXTRA_INDEX_URL" } };
	AUTO_STRV struct strv files = { 0 }, all = { 0 };
	AUTO_BUF struct buf text = { 0 };

	pip_files(user, &files);
	for (size_t i = 0; i < files.n; i++) {
		if (read_tool_file(files.v[i], &text, e) < 0)
			return e->code;
		pip_conf_parse(buf_str(&text), &all);
	}
	for (size_t i = 0; i < COUNT(names); i++) {
		AUTO_FREE char *install = xformat("install.%s", names[i][0]),
			       *global = xformat("global.%s", names[i][0]);
		const char *choices[] = { strv_getenv(&all, global), strv_getenv(&all, install),
					  variable(user, names[i][1]) };

		for (size_t c = 0; c < COUNT(choices); c++)
			if (choices[c] && *choices[c])
				strv_setenv(out, names[i][0], choices[c]);
	}
	return 0;
}

static void add_go_variables(const struct strv *lines, struct strv *out)
{
	for (size_t i = 0; i < lines->n; i++) {
		AUTO_FREE char *name = xstrdup(lines->v[i]);
		char *rest = name;

		strsep(&rest, "=");
		if (rest && text_after(name, "GO") && strcspn(rest, "\r"))
			strv_setenv(out, name, strsep(&rest, "\r"));
	}
}

int go_settings(const struct user *user, struct strv *out, struct err *e)
{
	AUTO_FREE char *usual = in_config_home(user, "go/env");
	AUTO_STRV struct strv lines = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (read_tool_file(variable(user, "GOENV") ? variable(user, "GOENV") : usual, &text, e) < 0)
		return e->code;
	strv_split(&lines, buf_str(&text), text.len, '\n');
	add_go_variables(&lines, out);
	add_go_variables(&user->env, out);
	return 0;
}

static void add_cargo_variable(const char *line, struct strv *out)
{
	const char *name = text_after(line, "CARGO_REGISTRIES_"),
		   *end = name ? strstr(name, "_INDEX=") : NULL;
	AUTO_FREE char *key = NULL;

	if (!end || end + 6 != strchr(line, '='))
		return;
	key = xformat("registries.%.*s.index", (int)(end - name), name);
	for (char *c = key; *c; c++)
		*c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
	strv_setenv(out, key, end + 7);
}

int cargo_settings(const struct user *user, struct strv *out, struct err *e)
{
	AUTO_FREE char *usual = in_home(user, ".cargo");
	const char *folder = variable(user, "CARGO_HOME") ? variable(user, "CARGO_HOME") : usual;
	AUTO_FREE char *old = xformat("%s/config", folder), *path = xformat("%s.toml", old);
	AUTO_BUF struct buf text = { 0 };

	if (read_tool_file(file_exists(AT_FDCWD, old) ? old : path, &text, e) < 0)
		return e->code;
	cargo_toml_parse(buf_str(&text), out);
	for (size_t i = 0; i < user->env.n; i++)
		add_cargo_variable(user->env.v[i], out);
	return 0;
}

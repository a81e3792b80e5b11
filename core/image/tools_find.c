/* tools_find.c: from a name to the host's program. */
#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/proc.h"
#include "config/repo_file.h"
#include "image/tools_parcel.h"

enum { SHEBANG_MAX = 256 };

/* Each answers `NAME which PROGRAM`. */
static const struct manager {
	const char *name;
	const char *variable, *home; /* its folder: named by that, or else this one in the user's */
	const char *state[3]; /* in its folder: what changes with its choice */
	const char *pins[4]; /* in the repo or a folder above */
} managers[] = {
	{ "rustup",
	  "RUSTUP_HOME",
	  ".rustup",
	  { "settings.toml", "toolchains" },
	  { "rust-toolchain", "rust-toolchain.toml" } },
	{ "pyenv", "PYENV_ROOT", ".pyenv", { "version", "versions" }, { ".python-version" } },
	{ "nodenv", "NODENV_ROOT", ".nodenv", { "version", "versions" }, { ".node-version" } },
	{ "asdf",
	  "ASDF_DATA_DIR",
	  ".asdf",
	  { "shims", "../.asdfrc" },
	  { ".tool-versions", ".nvmrc", ".python-version" } },
	{ "mise",
	  "MISE_DATA_DIR",
	  ".local/share/mise",
	  { "shims", "installs", "../../../.config/mise/config.toml" },
	  { ".tool-versions", "mise.toml", ".mise.toml", "mise.local.toml" } },
	{ "volta",
	  "VOLTA_HOME",
	  ".volta",
	  { "tools/user/platform.json", "tools/user/bins" },
	  { "package.json" } },
};

bool tool_in_repo(const struct tool_query *q, const char *path)
{
	AUTO_FREE char *real = realpath(path, NULL);

	return path_below(real ? real : path, q->root);
}

void digest_identity(struct digest *d, const char *path)
{
	struct stat st;

	if (stat(path, &st) < 0)
		st = (struct stat){ 0 };
	digest_text(d, path);
	digest_number(d, st.st_ino);
	digest_number(d, (uint64_t)st.st_size);
	digest_number(d, (uint64_t)timespec_ns(st.st_ctim));
}

static bool is_program(const char *path)
{
	struct stat st;

	return stat(path, &st) == 0 && S_ISREG(st.st_mode) && access(path, X_OK) == 0;
}

static void split_path(const struct tool_query *q, struct strv *out)
{
	const char *path = strv_getenv(q->env, "PATH");

	path = path ? path : "/usr/local/bin:/usr/bin:/bin";
	strv_split(out, path, strlen(path), ':');
}

static char *search_path(const struct tool_query *q, const char *name)
{
	AUTO_STRV struct strv folders = { 0 };

	split_path(q, &folders);
	for (size_t i = 0; i < folders.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", folders.v[i], name);

		if (*path == '/' && is_program(path) && !tool_in_repo(q, folders.v[i]) &&
		    !tool_in_repo(q, path))
			return TAKE(path);
	}
	return NULL;
}

static bool same_file(const char *a, const char *b)
{
	struct stat x, y;

	return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static bool is_shim_of(const struct manager *m, const char *path, const char *home)
{
	AUTO_FREE char *folder = path_parent(path), *shims = xformat("%s/shims", home);
	AUTO_FREE char *twin = xformat("%s/%s", folder, m->name), *real = realpath(path, NULL);
	const char *rest = real ? text_after(path_base(real), m->name) : NULL;

	if (text_is(path_base(path), m->name))
		return false;
	return text_is(rest, "") || text_is(rest, "-shim") || same_file(path, twin) ||
	       same_file(folder, shims);
}

static char *manager_home(const struct tool_query *q, const struct manager *m)
{
	const char *named = strv_getenv(q->env, m->variable), *home = strv_getenv(q->env, "HOME");

	return named && *named ? xstrdup(named) : xformat("%s/%s", home ? home : home_dir(), m->home);
}

/* Names all that the manager's answer depends on. */
static struct digest_text choice_key(const struct tool_query *q, const struct manager *m, const char *shim,
				     const char *home)
{
	AUTO_FREE char *folder = xstrdup(q->root ? q->root : "");
	struct digest d;

	digest_start(&d);
	digest_identity(&d, shim);
	for (size_t i = 0; i < q->env->n; i++)
		if (strncasecmp(q->env->v[i], m->name, strlen(m->name)) == 0)
			digest_text(&d, q->env->v[i]);
	for (size_t i = 0; i < COUNT(m->state) && m->state[i]; i++) {
		AUTO_FREE char *path = xformat("%s/%s", home, m->state[i]);

		digest_identity(&d, path);
	}
	for (char *slash; (slash = strrchr(folder, '/')); *slash = '\0')
		for (size_t i = 0; i < COUNT(m->pins) && m->pins[i]; i++) {
			AUTO_FREE char *path = xformat("%s/%s", folder, m->pins[i]);

			digest_identity(&d, path);
		}
	return digest_end(&d);
}

static char *manager_program(const struct tool_query *q, const struct manager *m, const char *shim,
			     const char *home)
{
	AUTO_FREE char *own = xformat("%s/bin/%s", home, m->name);
	AUTO_FREE char *twin = xformat("%.*s%s", (int)(path_base(shim) - shim), shim, m->name);

	if (is_program(twin) && !tool_in_repo(q, twin))
		return TAKE(twin);
	return is_program(own) && !tool_in_repo(q, own) ? TAKE(own) : search_path(q, m->name);
}

static char *ask_manager(const struct tool_query *q, const struct manager *m, const char *shim,
			 const char *home, struct err *e)
{
	AUTO_FREE char *program = manager_program(q, m, shim, home);
	AUTO_STRV struct strv env = { 0 }, folders = { 0 };
	AUTO_BUF struct buf path = { 0 }, answer = { 0 };
	struct proc p = { .argv = ARGV(program, "which", path_base(shim)), .cwd = q->root };

	if (!program) {
		err_msg(e, -ENOENT,
			"%s is a shim of %s, which is not on your PATH; give the real program's path", shim,
			m->name);
		return NULL;
	}
	/* It starts in the repo, and must run nothing from there. */
	split_path(q, &folders);
	for (size_t i = 0; i < folders.n; i++)
		if (*folders.v[i] == '/' && !tool_in_repo(q, folders.v[i]))
			buf_printf(&path, "%s:", folders.v[i]);
	buf_puts(&path, "/bin");
	strv_add_all(&env, strv_items(q->env));
	strv_setenv(&env, "PATH", path.data);
	strv_setenv(&env, "RUSTUP_AUTO_INSTALL", "0");
	p.env = strv_items(&env);
	if (proc_check(&p, NULL, &answer, PATH_MAX, e) < 0) {
		err_wrap(e, "%s cannot tell which %s this repo uses", m->name, path_base(shim));
		return NULL;
	}
	buf_trim(&answer);
	if (*buf_str(&answer) == '/' && is_program(answer.data) && !tool_in_repo(q, answer.data))
		return buf_take(&answer);
	err_msg(e, -ENOENT, "%s takes '%.300s' for %s, and that is no program outside the repo", m->name,
		buf_str(&answer), path_base(shim));
	return NULL;
}

/* Asking takes up to a tenth of a second, so the last answer for each shim and repo is kept. */
static char *see_through(const struct tool_query *q, const struct manager *m, const char *shim,
			 const char *home, struct err *e)
{
	const struct digest_text key = choice_key(q, m, shim, home);
	AUTO_FREE char *who = xformat("%s %s", shim, q->root ? q->root : ""), *real = NULL;
	AUTO_FREE char *folder = place_dir(PLACE_CACHE, "shims", e), *file = NULL;
	AUTO_BUF struct buf memo = { 0 };
	const char *known;

	if (!folder)
		return NULL;
	file = xformat("%s/%.32s", folder, digest_of(who, strlen(who)).hex);
	known = file_read(AT_FDCWD, file, (size_t)2 * PATH_MAX, &memo, e) < 0
			? NULL
			: text_after(buf_str(&memo), key.hex);
	if (known && is_program(known))
		return xstrdup(known);
	real = ask_manager(q, m, shim, home, e);
	if (!real)
		return NULL;
	buf_cut(&memo, 0);
	buf_printf(&memo, "%s%s", key.hex, real);
	return file_replace(AT_FDCWD, file, memo.data, memo.len, 0600, e) < 0 ? NULL : TAKE(real);
}

char *tool_find(const struct tool_query *q, const char *name, struct err *e)
{
	AUTO_FREE char *path = *name == '/' ? xstrdup(name) : strchr(name, '/') ? NULL : search_path(q, name);

	if (!path || !is_program(path)) {
		err_msg(e, -ENOENT,
			*name == '/'
				? "the tool %s is not an executable file; check its path"
				: "the tool %s is not on your PATH; install it, or give its absolute path",
			name);
		return NULL;
	}
	if (q->root && repo_links_out(q->root, path)) {
		err_msg(e, -EPERM, "the tool %s is reached by a symlink in the repo; give its real path",
			name);
		return NULL;
	}
	if (tool_in_repo(q, path)) {
		err_msg(e, -EINVAL, "the tool %s lies in the repo; use --include if git ignores it", name);
		return NULL;
	}
	for (size_t i = 0; i < COUNT(managers); i++) {
		AUTO_FREE char *home = manager_home(q, &managers[i]);

		if (is_shim_of(&managers[i], path, home))
			return see_through(q, &managers[i], path, home, e);
	}
	return TAKE(path);
}

static char *take_word(char **rest)
{
	char *word = *rest + strspn(*rest, " \t");

	*rest = word + strcspn(word, " \t");
	if (**rest)
		*(*rest)++ = '\0';
	*rest += strspn(*rest, " \t");
	return word;
}

struct shebang shebang_read(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	char line[SHEBANG_MAX + 1] = "", *rest = line + 2, *word;

	if (fd < 0 || fd_read_some(fd, line, SHEBANG_MAX) < 2 || !text_after(line, "#!"))
		return (struct shebang){ 0 };
	line[strcspn(line, "\r\n")] = '\0';
	word = take_word(&rest);
	if (text_is(path_base(word), "env")) {
		word = take_word(&rest);
		if (text_is(word, "-S"))
			word = take_word(&rest);
		/* With variables or further options, the line is left to the image's env. */
		if (*word == '-' || strchr(word, '='))
			return (struct shebang){ xstrdup("sh"), xstrdup("") };
	}
	return *word ? (struct shebang){ xstrdup(word), xstrdup(rest) } : (struct shebang){ 0 };
}

void shebang_free(struct shebang *s)
{
	free(s->interpreter);
	free(s->arguments);
}

char *package_around(const char *path)
{
	const char *name = NULL, *end;

	for (const char *at = path; (at = strstr(at, "/node_modules/")); at++)
		name = at + strlen("/node_modules/");
	end = name ? strchr(name, '/') : NULL;
	if (end && *name == '@')
		end = strchr(end + 1, '/');
	return end ? xstrndup(path, (size_t)(end - path)) : NULL;
}

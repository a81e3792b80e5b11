/* builtin_pins.c: the version of a language that a repo pins, and where the host has it. */
#include <ctype.h>
#include <glob.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "config/jsonc.h"
#include "recipe/builtin.h"

enum { PARTS_MAX = 3, ANSWER_MAX = 4096, CANDIDATES_MAX = 64 };

struct version {
	unsigned long part[PARTS_MAX];
	size_t n;
};

struct pin {
	const char *file;
	char text[40]; /* digits and dots, or the name of a Rust channel */
	bool at_least;
};

struct language {
	const char *name;
	const char *in_image; /* as far as Debian's release keeps it the same */
	const char *const *files;
	const char *const *programs; /* the first tells the version */
	const char *ask;
	/* Patterns for folders of programs: a variable that names the manager's folder, its default, the
	 * rest. */
	const char *const *managers;
};

#define ASDF_AND_MISE(asdf, mise) "ASDF_DATA_DIR", ".asdf", asdf, "MISE_DATA_DIR", ".local/share/mise", mise

static const struct language languages[] = {
	{ "node", "20.19", ARGV(".nvmrc", ".node-version", "package.json"), ARGV("node", "npm", "npx"),
	  "--version",
	  ARGV("NVM_DIR", ".nvm", "versions/node/*/bin", "FNM_DIR", ".local/share/fnm",
	       "node-versions/*/installation/bin", "VOLTA_HOME", ".volta", "tools/image/node/*/bin",
	       "NODENV_ROOT", ".nodenv", "versions/*/bin",
	       ASDF_AND_MISE("installs/nodejs/*/bin", "installs/node/*/bin")) },
	{ "python", "3.13", ARGV(".python-version"), ARGV("python3"), "--version",
	  ARGV("PYENV_ROOT", ".pyenv", "versions/*/bin", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python",
	       "cpython-*/bin", ASDF_AND_MISE("installs/python/*/bin", "installs/python/*/bin")) },
	{ "go", "1.24", ARGV("go.mod"), ARGV("go", "gofmt"), "version",
	  ARGV("", "sdk", "go*/bin", "GOENV_ROOT", ".goenv", "versions/*/bin",
	       ASDF_AND_MISE("installs/golang/*/go/bin", "installs/go/*/bin")) },
	{ "rust", "1.85", ARGV("rust-toolchain", "rust-toolchain.toml"), ARGV("rustc", "cargo", "rustdoc"),
	  "--version", ARGV("RUSTUP_HOME", ".rustup", "toolchains/*/bin") },
};

static const struct language *language_of(const char *recipe)
{
	for (size_t i = 0; i < COUNT(languages); i++)
		if (text_is(languages[i].name, text_is(recipe, "browser") ? "node" : recipe))
			return &languages[i];
	return NULL;
}

/* The first number in the text, with those that dots join to it. */
static struct version version_in(const char *text)
{
	struct version v = { 0 };
	char *end;

	for (text += strcspn(text, "0123456789"); v.n < PARTS_MAX && isdigit((unsigned char)*text);
	     text = end + (*end == '.'))
		v.part[v.n++] = strtoul(text, &end, 10);
	return v;
}

/* By the parts that both have. */
static int compare(struct version a, struct version b)
{
	for (size_t i = 0; i < min_size(a.n, b.n); i++)
		if (a.part[i] != b.part[i])
			return a.part[i] < b.part[i] ? -1 : 1;
	return 0;
}

static bool is_channel(const struct pin *pin)
{
	return !isdigit((unsigned char)pin->text[0]);
}

static bool suits(const struct pin *pin, struct version v)
{
	const int order = compare(v, version_in(pin->text));

	return v.n && !is_channel(pin) && (order == 0 || (order > 0 && pin->at_least));
}

static void take_number(const char *text, struct pin *pin)
{
	size_t len = min_size(strspn(text, "0123456789."), sizeof(pin->text) - 1);

	while (len && text[len - 1] == '.')
		len--;
	if (isdigit((unsigned char)*text))
		memcpy(pin->text, text, len);
}

/* What follows `start` on the first line that begins with it and is no comment; or NULL. */
static const char *line_after(const char *text, const char *start)
{
	for (; *(text += strspn(text, " \t\r\n")); text = strchrnul(text, '\n'))
		if (*text != '#' && text_after(text, start))
			return text + strlen(start);
	return NULL;
}

static void read_engines(const struct buf *text, struct pin *pin)
{
	AUTO_JSON struct json_object *manifest = NULL;
	struct err ignored;
	const char *range;

	if (jsonc_parse("", buf_str(text), text->len, ARGV("engines"), &manifest, &ignored) < 0)
		return;
	range = json_get_text(json_get(manifest, "volta"), "node")
			?: json_get_text(json_get(manifest, "engines"), "node");
	if (!range || strchr(range, '|') || strstr(range, " - "))
		return;
	pin->at_least = *range == '>';
	take_number(range + strspn(range, ">=^~v "), pin);
	if (*range == '^')
		*strchrnul(pin->text, '.') = '\0';
}

static void read_go(const char *text, struct pin *pin)
{
	char *dot;

	take_number(line_after(text, "toolchain go") ?: line_after(text, "go ") ?: "", pin);
	pin->at_least = !line_after(text, "toolchain go");
	/* The go command itself fetches a later patch. */
	dot = strchr(pin->text, '.');
	if (dot)
		*strchrnul(dot + 1, '.') = '\0';
}

static void read_word(const char *text, struct pin *pin)
{
	static const char *const node_names[][2] = { { "lts/gallium", "16" },
						     { "lts/hydrogen", "18" },
						     { "lts/iron", "20" },
						     { "lts/jod", "22" },
						     { "lts/krypton", "24" } };
	const char *word = line_after(text, "channel") ?: line_after(text, "") ?: "";

	word += strspn(word, " \t=\"'v");
	for (size_t i = 0; i < COUNT(node_names); i++)
		if (text_after(word, node_names[i][0]))
			word = node_names[i][1];
	if (text_after(word, "nightly") || text_after(word, "beta"))
		memcpy(pin->text, word,
		       min_size(strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789-"),
				sizeof(pin->text) - 1));
	else
		take_number(word, pin);
}

static bool find_pin(const struct language *language, const char *root, struct pin *pin)
{
	AUTO_FD int dir = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);

	for (const char *const *file = language->files; *file; file++) {
		AUTO_BUF struct buf text = { 0 };
		struct err ignored;

		*pin = (struct pin){ .file = *file };
		if (file_read(dir, *file, JSONC_SIZE_MAX, &text, &ignored) < 0)
			continue;
		if (text_after(buf_str(&text), "\xef\xbb\xbf"))
			buf_skip(&text, 3);
		if (text_is(*file, "package.json"))
			read_engines(&text, pin);
		else if (text_is(*file, "go.mod"))
			read_go(buf_str(&text), pin);
		else
			read_word(buf_str(&text), pin);
		if (pin->text[0])
			return true;
	}
	return false;
}

/* A shim answers by the folder that it is run in, and may download what it lacks. */
static bool is_shim(const char *dir)
{
	return text_ends(dir, "/shims") || text_ends(dir, "/.cargo/bin") || text_ends(dir, "/.volta/bin");
}

static char *manager_pattern(const char *const *row, const struct strv *env)
{
	const char *own = strv_getenv(env, row[0]);

	return own ? xformat("%s/%s", own, row[2])
		   : xformat("%s/%s/%s", strv_getenv(env, "HOME"), row[1], row[2]);
}

static void list_folders(const struct language *language, const struct strv *env, struct strv *out)
{
	const char *path = strv_getenv(env, "PATH") ?: "", *home = strv_getenv(env, "HOME");

	strv_split(out, path, strlen(path), ':');
	for (const char *const *row = language->managers; home && *row; row += 3) {
		AUTO_FREE char *pattern = manager_pattern(row, env);
		glob_t found = { 0 };

		if (glob(pattern, 0, NULL, &found) == 0)
			for (size_t i = 0; i < min_size(found.gl_pathc, CANDIDATES_MAX); i++)
				strv_add(out, found.gl_pathv[i]);
		globfree(&found);
	}
}

/* Nothing of the repo's is run, or is in sight of what is. */
static struct version ask_version(const struct language *language, const char *dir, const char *root)
{
	AUTO_FREE char *program = xformat("%s/%s", dir, language->programs[0]);
	AUTO_FREE char *real = realpath(program, NULL), *real_root = realpath(root, NULL);
	const char *in_repo = real && real_root ? text_after(real, real_root) : NULL;
	const struct proc proc = { .argv = ARGV(program, language->ask),
				   .env = ARGV("GOTOOLCHAIN=local", "PATH=/usr/bin:/bin"),
				   .cwd = "/" };
	AUTO_BUF struct buf answer = { 0 };
	struct err ignored;

	if (*dir != '/' || is_shim(dir) || !real || text_is(path_base(real), "rustup") ||
	    (in_repo && *in_repo == '/') || proc_check(&proc, NULL, &answer, ANSWER_MAX, &ignored) < 0)
		return (struct version){ 0 };
	return version_in(buf_str(&answer));
}

/* The folder on PATH that suits, or else a manager's latest that does. */
static char *find_on_host(const struct language *language, const struct pin *pin, const char *root,
			  const struct strv *env)
{
	AUTO_FREE char *channel = xformat("/toolchains/%s-x86_64-", pin->text);
	AUTO_STRV struct strv dirs = { 0 }, path = { 0 };
	struct version best = { 0 };
	const char *found = NULL, *search = strv_getenv(env, "PATH") ?: "";

	strv_split(&path, search, strlen(search), ':');
	list_folders(language, env, &dirs);
	for (size_t i = 0; i < dirs.n; i++) {
		const struct version v = ask_version(language, dirs.v[i], root);

		if (!(suits(pin, v) || (v.n && strstr(dirs.v[i], channel))) ||
		    (found && compare(v, best) <= 0))
			continue;
		found = dirs.v[i];
		best = v;
		if (i < path.n)
			break;
	}
	return found ? xstrdup(found) : NULL;
}

static bool has_tool(const struct strv *tools, const char *program)
{
	for (size_t i = 0; i < tools->n; i++)
		if (text_is(path_base(tools->v[i]), program))
			return true;
	return false;
}

void builtin_pins(const char *name, const char *root, const struct strv *user_env, struct strv *tools,
		  struct strv *notes)
{
	const struct language *language = language_of(name);
	AUTO_FREE char *dir = NULL, *said = NULL;
	struct pin pin;

	if (!language || has_tool(tools, language->programs[0]) || !find_pin(language, root, &pin) ||
	    suits(&pin, version_in(language->in_image)))
		return;
	said = xformat("%s asks for %s %s%s, and the image has %s", pin.file, language->name, pin.text,
		       pin.at_least ? " or later" : "", language->in_image);
	dir = find_on_host(language, &pin, root, user_env);
	if (!dir) {
		strv_addf(notes, "%s; to use that version, install it on the host and pass --tool %s", said,
			  language->programs[0]);
		return;
	}
	strv_addf(notes, "%s; using yours from %s", said, dir);
	for (const char *const *program = language->programs; *program; program++) {
		AUTO_FREE char *path = xformat("%s/%s", dir, *program);

		if (!has_tool(tools, *program) && access(path, X_OK) == 0)
			strv_add(tools, path);
	}
}

void builtin_pins_digest(const char *name, const char *root, const struct strv *user_env, struct digest *d)
{
	const struct language *language = language_of(name);
	struct pin pin;

	if (!language || !find_pin(language, root, &pin))
		return;
	digest_text(d, pin.text);
	digest_number(d, pin.at_least);
	if (suits(&pin, version_in(language->in_image)) || !strv_getenv(user_env, "HOME"))
		return;
	for (const char *const *row = language->managers; *row; row += 3) {
		AUTO_FREE char *pattern = manager_pattern(row, user_env), *versions = NULL;

		strrchr(pattern, '*')[1] = '\0';
		versions = path_parent(pattern);
		digest_file_stamp(d, versions);
	}
}

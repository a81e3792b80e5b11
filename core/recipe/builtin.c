#include "recipe/builtin.h"

#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"

#define RECIPES(X) X(base) X(node) X(python) X(go) X(rust) X(c) X(browser)

#define SOURCE(name) EMBED(builtin_##name, "recipes/" #name ".json");
#define NAME(name) #name,
#define TEXT(name) builtin_##name,

RECIPES(SOURCE)
const char *const builtin_names[] = { RECIPES(NAME) NULL };

const char *builtin_text(const char *name)
{
	static const char *const texts[] = { RECIPES(TEXT) };

	for (size_t i = 0; i < COUNT(texts); i++)
		if (text_is(name, builtin_names[i]))
			return texts[i];
	return NULL;
}

static bool is_node_workspace(const struct buf *text, int dir)
{
	AUTO_JSON struct json_object *manifest = NULL;
	struct err ignored;
	bool locked = false;

	for (const char *const *lock =
		     ARGV("package-lock.json", "npm-shrinkwrap.json", "yarn.lock", "pnpm-lock.yaml");
	     *lock; lock++)
		locked |= file_exists(dir, *lock);
	return locked &&
	       jsonc_parse("", buf_str(text), text->len, ARGV("workspaces"), &manifest, &ignored) == 0 &&
	       json_get(manifest, "workspaces");
}

/* The file may hold no more than a linter's settings. */
static bool is_python_project(const struct buf *text, int dir)
{
	(void)dir;
	for (const char *line = text_after(buf_str(text), "\xef\xbb\xbf") ?: buf_str(text);
	     *(line += strspn(line, " \t\r\n")); line = strchrnul(line, '\n'))
		for (const char *const *table = ARGV("project", "build-system", "tool.poetry");
		     *line == '[' && *table; table++) {
			const char *rest = text_after(line + strspn(line, "[ \t"), *table);

			if (rest && strspn(rest, "]. \t"))
				return true;
		}
	return false;
}

/* The first that is there decides. Projects in every language have a package.json or a requirements.txt for
 * their tools, so those come late. A Makefile needs nothing that "base" lacks. */
static const struct sign {
	const char *file, *recipe;
	bool (*counts)(const struct buf *text, int dir); /* NULL: whatever it holds */
} signs[] = {
	{ "karma.conf.js", "browser", NULL },
	{ ".puppeteerrc.cjs", "browser", NULL },
	{ "pnpm-workspace.yaml", "node", NULL },
	{ "package.json", "node", is_node_workspace },
	{ "Cargo.toml", "rust", NULL },
	{ "go.mod", "go", NULL },
	{ "go.work", "go", NULL },
	{ "pyproject.toml", "python", is_python_project },
	{ "setup.py", "python", NULL },
	{ "package.json", "node", NULL },
	{ "CMakeLists.txt", "c", NULL },
	{ "meson.build", "c", NULL },
	{ "configure.ac", "c", NULL },
	{ "requirements.txt", "python", NULL },
};

static bool shows(const struct sign *sign, int dir)
{
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;

	if (!sign->counts)
		return file_exists(dir, sign->file);
	return file_read(dir, sign->file, JSONC_SIZE_MAX, &text, &ignored) == 0 && sign->counts(&text, dir);
}

/* The one that `wks init` has written out, or NULL. */
static const char *written_out(int dir)
{
	AUTO_JSON struct json_object *file = NULL;
	AUTO_BUF struct buf text = { 0 };
	struct err ignored;
	const char *name;

	if (file_read(dir, BUILTIN_WRITTEN, JSONC_SIZE_MAX, &text, &ignored) < 0 ||
	    jsonc_parse("", buf_str(&text), text.len, ARGV("name"), &file, &ignored) < 0)
		return NULL;
	name = text_after(json_get_str(file, "name"), "wks ");
	for (size_t i = 0; builtin_names[i]; i++)
		if (text_is(name, builtin_names[i]))
			return builtin_names[i];
	return NULL;
}

const char *builtin_choose(const char *root, const char **reason)
{
	AUTO_FD int dir = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	const char *written = written_out(dir);

	for (size_t i = 0; !written && i < COUNT(signs); i++)
		if (shows(&signs[i], dir)) {
			*reason = signs[i].file;
			return signs[i].recipe;
		}
	*reason = NULL;
	return written ?: "base";
}

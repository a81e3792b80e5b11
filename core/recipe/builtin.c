#include "recipe/builtin.h"

#include "base/fs.h"
#include "base/text.h"
#include "config/jsonc.h"

#define RECIPES(X) X(base) X(node) X(python) X(go) X(rust) X(c) X(browser)

#define EMBED(name) \
	__asm__(".pushsection .rodata\n" \
		".globl builtin_" #name "\n" \
		".hidden builtin_" #name "\n" \
		"builtin_" #name ": .incbin \"recipes/" #name ".json\"\n" \
		".byte 0\n" \
		".popsection\n"); \
	extern const char builtin_##name[];
#define NAME(name) #name,
#define TEXT(name) builtin_##name,

RECIPES(EMBED)
const char *const builtin_names[] = { RECIPES(NAME) NULL };

const char *builtin_text(const char *name)
{
	static const char *const texts[] = { RECIPES(TEXT) };

	for (size_t i = 0; i < COUNT(texts); i++)
		if (text_is(name, builtin_names[i]))
			return texts[i];
	return NULL;
}

/* The first that is there decides. Projects in every language have a package.json or a requirements.txt for
 * their tools, so those come late. A Makefile needs nothing that "base" lacks. */
static const struct {
	const char *file, *recipe;
} signs[] = {
	{ "karma.conf.js", "browser" },
	{ ".puppeteerrc.cjs", "browser" },
	{ "pnpm-workspace.yaml", "node" },
	{ "Cargo.toml", "rust" },
	{ "go.mod", "go" },
	{ "go.work", "go" },
	{ "pyproject.toml", "python" },
	{ "setup.py", "python" },
	{ "package.json", "node" },
	{ "CMakeLists.txt", "c" },
	{ "meson.build", "c" },
	{ "configure.ac", "c" },
	{ "requirements.txt", "python" },
};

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
	name = text_after(json_get_text(file, "name") ?: "", "wks ");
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
		if (file_exists(dir, signs[i].file)) {
			*reason = signs[i].file;
			return signs[i].recipe;
		}
	*reason = NULL;
	return written ?: "base";
}

#include "run/inputs.h"

#include "base/fs.h"
#include "base/text.h"
#include "repo/git.h"

enum { INPUT_MAX = 256 << 20 };

static const char *const lockfiles[] = {
	"package-lock.json",
	"npm-shrinkwrap.json",
	"pnpm-lock.yaml",
	"yarn.lock",
	"bun.lock",
	"bun.lockb",
	"deno.lock",
	"Cargo.lock",
	"go.mod",
	"go.sum",
	"poetry.lock",
	"uv.lock",
	"pdm.lock",
	"Pipfile.lock",
	"requirements*.txt",
	"Gemfile.lock",
	"composer.lock",
	"mix.lock",
	"gradle.lockfile",
	"pom.xml",
	"packages.lock.json",
	"pubspec.lock",
	"Package.resolved",
	"conan.lock",
	"flake.lock",
	NULL,
};

/* Without a lockfile, the manifest says what is installed. */
static const char *const manifests[][6] = {
	{ "package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock" },
	{ "pyproject.toml", "uv.lock", "poetry.lock", "pdm.lock" },
	{ "Cargo.toml", "Cargo.lock" },
	{ "Gemfile", "Gemfile.lock" },
};

static void list_commands(const struct plan *plan, struct strv *words)
{
	strv_add_all(words, strv_items(&plan->settings->setup));
	for (size_t i = 0; i < plan->services.n; i++)
		if (json_get_text(plan->services.v[i].options, "migrate"))
			strv_add(words, json_get_text(plan->services.v[i].options, "migrate"));
	for (enum stage stage = STAGE_ON_CREATE; stage <= STAGE_POST_CREATE; stage++)
		for (size_t i = 0; i < plan->recipe.steps[stage].n; i++) {
			const struct step *step = &plan->recipe.steps[stage].v[i];

			for (size_t k = 0; k < step->names.n; k++)
				strv_add_all(words, strv_items(&step->argv[k]));
		}
}

bool has_setup(const struct plan *plan)
{
	AUTO_STRV struct strv commands = { 0 };

	list_commands(plan, &commands);
	return commands.n || plan->settings->health.n || plan->recipe.compose || plan->services.n;
}

static void add_manifests(const struct plan *plan, struct strv *globs)
{
	for (size_t i = 0; i < COUNT(manifests); i++) {
		bool locked = false;

		for (const char *const *name = manifests[i] + 1; *name; name++) {
			AUTO_FREE char *path = xformat("%s/%s", plan->root, *name);

			locked |= file_exists(AT_FDCWD, path);
		}
		if (!locked)
			strv_add(globs, manifests[i][0]);
	}
}

void setup_includes(const struct plan *plan, struct strv *globs)
{
	for (size_t i = 0; has_setup(plan) && i < plan->settings->include.n; i++)
		if (plan->recipe.compose ||
		    !strv_has(&plan->request->flags.include, plan->settings->include.v[i]))
			strv_add(globs, plan->settings->include.v[i]);
}

void setup_inputs(const struct plan *plan, struct strv *globs)
{
	AUTO_STRV struct strv words = { 0 };
	const struct strv *commands = &words;

	services_inputs(&plan->services, globs);
	list_commands(plan, &words);
	if (commands->n) {
		strv_add_all(globs, lockfiles);
		add_manifests(plan, globs);
	}
	for (size_t i = 0; i < commands->n; i++)
		for (const char *at = commands->v[i]; *at;) {
			const size_t len = strcspn(at, " \t\n;&|<>()'\"=");
			AUTO_FREE char *word = xstrndup(at, len), *path = NULL;
			const char *name = text_after(word, "./") ? word + 2 : word;
			struct stat st;

			at += len ? len : 1;
			path = xformat("%s/%s", plan->root, name);
			if (path_is_plain(name) && !strpbrk(name, "*?[\\") && lstat(path, &st) == 0 &&
			    S_ISREG(st.st_mode))
				strv_addf(globs, "/%s", name);
		}
}

static void digest_steps(const struct plan *plan, struct digest *d)
{
	AUTO_STRV struct strv includes = { 0 };
	const struct strv *lists[] = { &plan->settings->setup, &plan->settings->health,
				       &plan->settings->exclude, &includes };

	setup_includes(plan, &includes);
	for (size_t i = 0; has_setup(plan) && i < COUNT(lists); i++)
		digest_list(d, lists[i]);
}

int setup_digest(const struct plan *plan, struct digest *d, struct err *e)
{
	AUTO_STRV struct strv globs = { 0 }, argv = { 0 }, tracked = { 0 }, paths = { 0 };
	const struct git git = { .dir = plan->root, .env = ARGV("GIT_LITERAL_PATHSPECS=0") };
	AUTO_BUF struct buf text = { 0 };

	digest_steps(plan, d);
	setup_inputs(plan, &globs);
	if (!globs.n)
		return 0;
	STRV_ADD(&argv, "ls-files", "-z", "--others", "--exclude-standard", "--");
	for (size_t i = 0; i < globs.n; i++)
		strv_addf(&argv, ":(glob)%s%s", globs.v[i][0] == '/' ? "" : "**/",
			  globs.v[i] + (globs.v[i][0] == '/'));
	if (git_check(&git, strv_items(&argv), NULL, &text, e) < 0)
		return e->code;
	/* git enters submodules only for tracked files. */
	STRV_ADD(&tracked, "ls-files", "-z", "--cached", "--recurse-submodules");
	strv_add_all(&tracked, strv_items(&argv) + tracked.n);
	if (git_check(&git, strv_items(&tracked), NULL, &text, e) < 0)
		return e->code;
	strv_split(&paths, buf_str(&text), text.len, '\0');
	strv_sort(&paths);
	for (size_t i = 0; i < paths.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", plan->root, paths.v[i]);
		int r;

		buf_cut(&text, 0);
		r = file_read(AT_FDCWD, path, INPUT_MAX, &text, e);
		if (r == -EFBIG)
			return r;
		if (r < 0)
			continue;
		digest_text(d, paths.v[i]);
		digest_number(d, text.len);
		digest_add(d, text.data, text.len);
	}
	return 0;
}

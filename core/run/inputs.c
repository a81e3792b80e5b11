#include "run/inputs.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/git.h"
#include "repo/staged.h"

enum { INPUT_MAX = 256 << 20, SEED_READ_MAX = 1 << 20 };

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

/* The services' inputs, and what those that are symlinks lead to. */
static void data_inputs(const struct plan *plan, struct strv *globs)
{
	AUTO_STRV struct strv named = { 0 };

	services_inputs(&plan->services, &named);
	for (size_t i = 0; i < named.n; i++) {
		AUTO_FREE char *path = xformat("%s%s", plan->root, named.v[i]);
		AUTO_FREE char *real = *named.v[i] == '/' ? realpath(path, NULL) : NULL;
		const char *target = real ? text_after(real, plan->root) : NULL;

		strv_add(globs, named.v[i]);
		if (target && *target == '/' && !text_is(target, named.v[i]))
			strv_add(globs, target);
	}
}

void setup_inputs(const struct plan *plan, struct strv *globs)
{
	AUTO_STRV struct strv words = { 0 };
	const struct strv *commands = &words;

	data_inputs(plan, globs);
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
			if (text_is(path_base(word), "pre-commit"))
				strv_add(globs, "/.pre-commit-config.yaml");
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

/* Adds the files that `git ls-files` finds with these flags. index is NULL for the repo's own. */
static int list_files(const struct plan *plan, const char *index, const char *const *flags,
		      const struct strv *globs, struct strv *paths, struct err *e)
{
	AUTO_FREE char *variable = index ? xformat("GIT_INDEX_FILE=%s", index) : NULL;
	const struct git git = { .dir = plan->root, .env = ARGV("GIT_LITERAL_PATHSPECS=0", variable) };
	AUTO_STRV struct strv argv = { 0 };
	AUTO_BUF struct buf text = { 0 };

	STRV_ADD(&argv, "ls-files", "-z");
	strv_add_all(&argv, flags);
	strv_add(&argv, "--");
	for (size_t i = 0; i < globs->n; i++) {
		const char *glob = globs->v[i], *depth = *glob == '/' ? "" : "**/";

		strv_addf(&argv, ":(glob)%s%s", depth, glob + !*depth);
		/* git looks into a folder only if it is named without a wildcard. */
		if (strpbrk(glob, "*?["))
			strv_addf(&argv, ":(glob)%s%s/**", depth, glob + !*depth);
	}
	if (git_check(&git, strv_items(&argv), NULL, &text, e) < 0)
		return e->code;
	strv_split(paths, buf_str(&text), text.len, '\0');
	return 0;
}

static bool digest_stamp(const char *name, const char *path, off_t above, struct digest *d)
{
	struct stat st;

	if (stat(path, &st) < 0 || st.st_size <= above)
		return false;
	digest_text(d, name);
	digest_file_stamp(d, path);
	digest_number(d, (uint64_t)timespec_ns(st.st_ctim));
	return true;
}

static int digest_included(const struct plan *plan, const struct strv *data, struct digest *d, struct err *e)
{
	AUTO_STRV struct strv includes = { 0 }, paths = { 0 };

	setup_includes(plan, &includes);
	if (includes.n && data->n &&
	    list_files(plan, NULL, ARGV("--others", "--ignored", "--exclude-standard"), data, &paths, e) < 0)
		return e->code;
	for (size_t i = 0; i < paths.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", plan->root, paths.v[i]);

		if (globs_cover(&includes, paths.v[i]))
			digest_stamp(paths.v[i], path, -1, d);
	}
	return 0;
}

int setup_digest(const struct plan *plan, const char *index, struct digest *d, struct err *e)
{
	AUTO_STAGED_INPUTS struct staged_inputs staged = { 0 };
	AUTO_STRV struct strv globs = { 0 }, data = { 0 }, paths = { 0 };
	AUTO_BUF struct buf text = { 0 };

	digest_steps(plan, d);
	setup_inputs(plan, &globs);
	if (!globs.n)
		return 0;
	data_inputs(plan, &data);
	/* git enters submodules only for tracked files. */
	if ((!index &&
	     list_files(plan, NULL, ARGV("--others", "--exclude-standard"), &globs, &paths, e) < 0) ||
	    list_files(plan, index, ARGV("--cached", "--recurse-submodules"), &globs, &paths, e) < 0 ||
	    (index && staged_inputs_read(plan->root, index, &paths, &staged, e) < 0) ||
	    digest_included(plan, &data, d, e) < 0)
		return e->code;
	strv_sort(&paths);
	if (staged.submodules.n)
		digest_list(d, &staged.submodules);
	for (size_t i = 0; i < paths.n; i++) {
		const bool differs = strv_has(&staged.changed, paths.v[i]);
		AUTO_FREE char *path = xformat("%s/%s", differs ? staged.dir.path : plan->root, paths.v[i]);
		int r;

		if (!differs && globs_cover(&data, paths.v[i]) &&
		    digest_stamp(paths.v[i], path, SEED_READ_MAX, d))
			continue;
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

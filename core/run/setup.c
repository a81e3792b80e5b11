#include "run/setup.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/git.h"
#include "run/network.h"
#include "sandbox/task.h"

enum { INPUT_MAX = 256 << 20, HEALTH_MS = 60000, HEALTH_PAUSE_US = 250000, LINE_SHOWN = 60 };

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

void setup_inputs(const struct plan *plan, struct strv *globs)
{
	const struct strv *commands = &plan->settings->setup;

	if (commands->n)
		strv_add_all(globs, lockfiles);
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

int setup_digest(const struct plan *plan, struct digest *d, struct err *e)
{
	AUTO_STRV struct strv globs = { 0 }, argv = { 0 }, tracked = { 0 }, paths = { 0 };
	const struct git git = { .dir = plan->root, .env = ARGV("GIT_LITERAL_PATHSPECS=0") };
	AUTO_BUF struct buf text = { 0 };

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

struct step {
	const struct progress *progress;
	const char *command;
};

static int show_last_line(void *ctx, const char *data, size_t len, struct err *e)
{
	const struct step *step = ctx;
	AUTO_FREE char *text = NULL;
	size_t start;

	(void)e;
	while (len && strchr("\r\n", data[len - 1]))
		len--;
	for (start = len; start && !strchr("\r\n", data[start - 1]); start--)
		;
	text = xformat("%.40s: %.*s", step->command, (int)min_size(len - start, LINE_SHOWN), data + start);
	progress_step(step->progress, text, 0, 0);
	return 0;
}

static int run_step(const struct plan *plan, struct site *site, const struct strv *env, const char *command,
		    struct err *e)
{
	struct step step = { plan->progress, command };
	const struct task task = {
		.argv = ARGV("sh", "-ec", command),
		.env = strv_items(env),
		.user = GUEST_USER,
		.cwd = plan->workspace,
		.input = -1,
		.merged = true,
		.output = show_last_line,
		.ctx = &step,
	};

	progress_step(plan->progress, command, 0, 0);
	return task_run(site->sandbox, &task, e);
}

static int run_steps(const struct plan *plan, struct site *site, const struct strv *env, struct err *e)
{
	const struct settings *settings = plan->settings;

	for (size_t i = 0; i < settings->setup.n; i++)
		if (run_step(plan, site, env, settings->setup.v[i], e) < 0)
			return err_wrap(e, "set-up step %zu of %zu failed", i + 1, settings->setup.n);
	for (size_t i = 0; i < settings->health.n; i++) {
		const int64_t deadline = clock_ms() + HEALTH_MS;

		for (; run_step(plan, site, env, settings->health.v[i], e) < 0; usleep(HEALTH_PAUSE_US))
			if (!clock_left(deadline) || link_check(site->sandbox->link, e) < 0)
				return err_wrap(e, "health check %zu did not pass within %s", i + 1,
						text_duration(HEALTH_MS).s);
	}
	return 0;
}

int setup_run(const struct plan *plan, struct site *site, struct peer *peer,
	      const struct run_request *request, struct err *e)
{
	struct run_request bare = { .root = request->root,
				    .settings = request->settings,
				    .user_env = request->user_env };
	AUTO_STRV struct strv env = { 0 }, denied = { 0 };
	struct network *network;
	int r;

	bare.settings.secrets = (struct strv){ 0 };
	network = network_new(peer, &bare, e);
	if (!network)
		return e->code;
	STRV_ADD(&env, "LANG=C.UTF-8", "DEBIAN_FRONTEND=noninteractive");
	r = network_attach(network, site, &env, e) < 0 ? e->code : run_steps(plan, site, &env, e);
	network_detach(network);
	network_summary(network, &denied);
	for (size_t i = 0; i < denied.n; i++)
		progress_note(plan->progress, denied.v[i]);
	network_free(network);
	return r;
}

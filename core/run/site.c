#include "run/site.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "data/dbfile.h"
#include "repo/git.h"
#include "repo/sources.h"
#include "repo/staged.h"
#include "run/beside.h"
#include "run/inputs.h"
#include "sandbox/remains.h"

int site_open_files(struct site *s, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };
	int fd;

	strv_add(&request, "op=files");
	fd = link_open(s->sandbox->link, &request, e);
	return fd < 0 ? sandbox_blame(s->sandbox, e) : fd;
}

bool site_is_cached(const struct strv *folders, const char *path)
{
	for (size_t i = 0; i < folders->n; i++)
		if (path_below(path, folders->v[i]))
			return true;
	return false;
}

static bool is_tracked(const struct site *s, const char *path)
{
	const struct git git = { .dir = s->plan->root };
	AUTO_BUF struct buf listed = { 0 };
	struct err e;

	return sources_reach(s->mirror, path) &&
	       (git_check(&git, ARGV("ls-files", "--cached", "--recurse-submodules", "--", path), NULL,
			  &listed, &e) < 0 ||
		listed.len);
}

/* The reference may differ from what git has, and that is not the run's doing. */
static bool is_reference(struct site *s, const char *path)
{
	const struct data_site d = site_for_data(s, s->plan, NULL);

	for (size_t i = 0; i < s->services->n; i++) {
		const struct service *service = &s->services->v[i];
		AUTO_STRV struct strv paths = { 0 };

		if (service->engine->own_files)
			service->engine->own_files(service, &paths);
		if (strv_has(&paths, path))
			return dbfile_is_untouched(&d, service);
	}
	return false;
}

/* Of cached folders and databases, only tracked files count among a run's changes. In a template no
 * database does, or the mirror would undo its seeding. */
static bool is_hidden(void *ctx, const char *path)
{
	struct site *s = ctx;

	if (strv_has(&s->dropped, path))
		return true;
	if (site_is_cached(&s->databases, path))
		return s->is_template || !is_tracked(s, path) || is_reference(s, path);
	return site_is_cached(&s->copies, path) ||
	       (site_is_cached(&s->cached, path) && !sources_reach(s->mirror, path));
}

int site_connect(struct site *s, struct err *e)
{
	const int fd = site_open_files(s, e);

	if (fd < 0)
		return fd;
	files_free(s->files);
	s->files = files_new(fd);
	files_count_waits(s->files, link_waiters(s->sandbox->link));
	files_hide(s->files, is_hidden, s);
	return 0;
}

/* The host's file and its log are wanted only where they are the reference. */
static void note_database(struct site *s, const struct service *service, struct strv *exclude)
{
	AUTO_STRV struct strv paths = { 0 };

	if (!service->engine->own_files)
		return;
	service->engine->own_files(service, &paths);
	strv_add_all(&s->databases, strv_items(&paths));
	for (size_t i = dbfile_is_repos_own(service) ? 2 : 0; i < paths.n; i++)
		strv_addf(exclude, "/%s", paths.v[i]);
}

/* `options` has what depends on the caller. */
static int open_mirror(struct site *s, const struct plan *plan, struct mirror_options options,
		       struct mirror *(*make)(const struct mirror_options *options, struct err *e),
		       struct err *e)
{
	AUTO_STRV struct strv inputs = { 0 }, exclude = { 0 };
	AUTO_FREE char *scratch = NULL;

	s->services = &plan->services;
	s->plan = plan;
	if (!s->sandbox || site_connect(s, e) < 0)
		return e->code;
	scratch = scratch_path(&s->sandbox->dir, "mirror");
	if (dir_make(AT_FDCWD, scratch, 0700, e) < 0)
		return e->code;
	setup_inputs(plan, &inputs);
	strv_add_all(&exclude, strv_items(options.exclude));
	/* What the host has built there would pass for the sandbox's own work. */
	for (const char *const *folder = strv_items(&plan->settings->cache); *folder; folder++)
		if (!text_after(*folder, "~/")) {
			strv_add(&s->cached, *folder);
			strv_addf(&exclude, "/%s", *folder);
		}
	for (size_t i = 0; i < plan->services.n; i++)
		note_database(s, &plan->services.v[i], &exclude);
	options.exclude = &exclude;
	options.root = plan->root;
	options.guest_root = plan->workspace;
	options.scratch = scratch;
	options.inputs = &inputs;
	options.watch = plan->watch;
	options.progress = plan->progress;
	options.clean_dotenv = plan->clean_dotenv;
	options.ctx = plan->ctx;
	s->mirror = make(&options, e);
	return s->mirror ? 0 : e->code;
}

int site_open(struct site *out, const struct plan *plan, const char *template, const struct strv *include,
	      const struct strv *exclude, struct err *e)
{
	AUTO_FREE char *saved = template ? xformat("%s/mirror", template) : NULL;

	*out = (struct site){ .sandbox = sandbox_start(&plan->spec, template, e),
			      .template = template ? xstrdup(template) : NULL,
			      .is_template = !template };
	if (out->sandbox && (template ? session_load(&out->session, plan, template, e)
				      : session_begin(&out->session, plan, out->sandbox, e)) < 0)
		return e->code;
	return open_mirror(out, plan,
			   (struct mirror_options){ .saved = saved, .include = include, .exclude = exclude },
			   mirror_new, e);
}

static int reopen(struct site *out, const struct plan *plan, const char *dir,
		  struct mirror *(*make)(const struct mirror_options *options, struct err *e), struct err *e)
{
	AUTO_FREE char *saved = xformat("%s/mirror", dir);
	const struct mirror_options options = { .saved = saved,
						.include = &plan->settings->include,
						.exclude = &plan->settings->exclude };

	if (out->sandbox && session_load(&out->session, plan, dir, e) < 0)
		return e->code;
	if (open_mirror(out, plan, options, make, e) < 0)
		return e->code;
	beside_recall(plan, out);
	return 0;
}

int site_restore(struct site *out, const struct plan *plan, const char *dir, struct rejoin *rejoin,
		 struct err *e)
{
	AUTO_FREE char *machine = xformat("%s/machine", dir);

	*out = (struct site){ .sandbox = sandbox_restore(&plan->spec, machine, rejoin, e) };
	return reopen(out, plan, dir, mirror_resume, e);
}

int site_rescue(struct site *out, const struct plan *plan, const char *dir, struct err *e)
{
	AUTO_FREE char *store = xformat("%s/store", dir);

	*out = (struct site){ .sandbox = remains_boot(&plan->spec, dir, e) };
	remains_dropped(store, &out->dropped);
	return reopen(out, plan, dir, mirror_rescue, e);
}

static void add_git_value(struct buf *config, const char *key, const char *value)
{
	if (!*value)
		return;
	buf_printf(config, "\t%s = \"", key);
	for (; *value; value++) {
		if (*value == '"' || *value == '\\' || *value == '\n')
			buf_putc(config, '\\');
		buf_putc(config, *value == '\n' ? (char)'n' : *value);
	}
	buf_puts(config, "\"\n");
}

/* In the file that leaves ~/.gitconfig to the image, and that every repo inside sees. */
static int store_identity(struct site *s, struct err *e)
{
	const struct mirror_facts facts = mirror_facts(s->mirror);
	const struct entry entry = {
		.kind = ENTRY_FILE, .mode = 0644, .mtime = clock_now(), .path = SITE_GIT_CONFIG
	};
	AUTO_BUF struct buf config = { 0 };

	buf_puts(&config, "[user]\n");
	add_git_value(&config, "name", facts.user_name);
	add_git_value(&config, "email", facts.user_email);
	if (text_is(digest_of(config.data, config.len).hex, s->identity.hex))
		return 0;
	s->identity = digest_of(config.data, config.len);
	if (files_store_begin(s->files, s->session.home, e) < 0 ||
	    files_store_data(s->files, &entry, config.data, config.len, e) < 0)
		return e->code;
	return files_store_end(s->files, e);
}

static size_t count_held(const struct site *s, bool *resent)
{
	size_t held = 0;
	struct source source;

	for (size_t i = 0; i < s->databases.n; i++)
		held += sources_reach(s->mirror, s->databases.v[i]);
	for (size_t i = 0; resent && held && i < sources_count(s->mirror); i++)
		*resent |= sources_get(s->mirror, i, &source) && source.resent &&
			   strv_has(&s->databases, source.path);
	return held;
}

/* A run starts from the reference, whatever a sync has done to a database that git tracks. */
static int restore_databases(struct site *s, size_t held_before, struct err *e)
{
	const struct data_site d = site_for_data(s, s->plan, NULL);
	bool resent = false;

	if (!s->template || (count_held(s, &resent) == held_before && !resent))
		return 0;
	for (size_t i = 0; i < s->services->n; i++)
		if (s->services->v[i].engine->own_files && dbfile_restore(&d, &s->services->v[i], e) < 0)
			return e->code;
	return 0;
}

int site_sync(struct site *s, struct err *e)
{
	const size_t held = count_held(s, NULL);

	if (mirror_sync(s->mirror, s->files, e) == 0 && restore_databases(s, held, e) == 0 &&
	    store_identity(s, e) == 0)
		return 0;
	sandbox_blame(s->sandbox, e);
	return err_wrap(e, "cannot copy the repo into the sandbox");
}

static bool is_at(const char *file, const char *root, const char *path)
{
	const char *rest = file ? text_after(file, root) : NULL;

	return rest && *rest == '/' && text_is(rest + 1, path);
}

static bool is_of_recipe(const struct plan *plan, const char *path)
{
	const struct recipe *r = &plan->recipe;
	bool found = text_is(path, ".devcontainer.json") ||
		     text_is(path, ".devcontainer/devcontainer.json") || is_at(r->file, plan->root, path) ||
		     is_at(r->build.file, plan->root, path);

	for (size_t i = 0; i < r->compose_files.n; i++)
		found |= is_at(r->compose_files.v[i], plan->root, path);
	return found;
}

int site_check_recipe(const struct site *s, struct err *e)
{
	const struct plan *plan = s->plan;

	for (const char *const *path = strv_items(mirror_checked_out(s->mirror)); *path; path++) {
		/* It may differ only by its line ends. */
		const int r = is_of_recipe(plan, *path)
				      ? staged_differs(plan->root, plan->request->staged, *path, e)
				      : 0;

		if (r > 0)
			return err_msg(e, -EINVAL,
				       "%s has edits that are not staged, and they would shape the sandbox; "
				       "stage or stash them",
				       *path);
		if (r < 0)
			return r;
	}
	return 0;
}

void site_close(struct site *s)
{
	if (s->services)
		services_release(s->services);
	beside_free(s->beside);
	strv_free(&s->copies);
	strv_free(&s->dropped);
	mirror_free(s->mirror);
	files_free(s->files);
	sandbox_free(s->sandbox);
	session_free(&s->session);
	strv_free(&s->cached);
	strv_free(&s->databases);
	free(s->template);
	*s = (struct site){ 0 };
}

struct data_site site_for_data(struct site *s, const struct plan *plan, const struct strv *env)
{
	return (struct data_site){
		.sandbox = s->sandbox,
		.files = s->files,
		.root = plan->root,
		.workspace = plan->workspace,
		.user = plan->spec.user,
		.env = env,
		.progress = plan->progress,
	};
}

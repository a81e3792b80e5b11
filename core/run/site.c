#include "run/site.h"

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "repo/sources.h"
#include "run/beside.h"
#include "run/inputs.h"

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
	for (size_t i = 0; i < folders->n; i++) {
		const char *rest = text_after(path, folders->v[i]);

		if (rest && (!*rest || *rest == '/'))
			return true;
	}
	return false;
}

/* Of the cached folders, only tracked files count among a run's changes. */
static bool is_hidden(void *ctx, const char *path)
{
	const struct site *s = ctx;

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
	files_hide(s->files, is_hidden, s);
	return 0;
}

/* `options` has what depends on the caller. */
static int open_mirror(struct site *s, const struct plan *plan, struct mirror_options options,
		       struct mirror *(*make)(const struct mirror_options *options, struct err *e),
		       struct err *e)
{
	AUTO_STRV struct strv inputs = { 0 }, exclude = { 0 };
	AUTO_FREE char *scratch = NULL;

	s->services = &plan->services;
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
	for (size_t i = 0, known = s->cached.n; i < plan->services.n; i++) {
		const struct service *service = &plan->services.v[i];

		if (service->engine->own_files)
			service->engine->own_files(service, &s->cached);
		for (; known < s->cached.n; known++)
			strv_addf(&exclude, "/%s", s->cached.v[known]);
	}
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
			      .template = template ? xstrdup(template) : NULL };
	if (out->sandbox && (template ? session_load(&out->session, plan, template, e)
				      : session_begin(&out->session, plan, out->sandbox, e)) < 0)
		return e->code;
	return open_mirror(out, plan,
			   (struct mirror_options){ .saved = saved, .include = include, .exclude = exclude },
			   mirror_new, e);
}

int site_restore(struct site *out, const struct plan *plan, const char *dir, struct rejoin *rejoin,
		 struct err *e)
{
	AUTO_FREE char *machine = xformat("%s/machine", dir), *saved = xformat("%s/mirror", dir);
	const struct mirror_options options = { .saved = saved,
						.include = &plan->settings->include,
						.exclude = &plan->settings->exclude };

	*out = (struct site){ .sandbox = sandbox_restore(&plan->spec, machine, rejoin, e) };
	if (out->sandbox && session_load(&out->session, plan, dir, e) < 0)
		return e->code;
	if (open_mirror(out, plan, options, mirror_resume, e) < 0)
		return e->code;
	beside_recall(plan, out);
	return 0;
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

int site_sync(struct site *s, struct err *e)
{
	if (mirror_sync(s->mirror, s->files, e) == 0 && store_identity(s, e) == 0)
		return 0;
	sandbox_blame(s->sandbox, e);
	return err_wrap(e, "cannot copy the repo into the sandbox");
}

void site_close(struct site *s)
{
	if (s->services)
		services_release(s->services);
	beside_free(s->beside);
	strv_free(&s->copies);
	mirror_free(s->mirror);
	files_free(s->files);
	sandbox_free(s->sandbox);
	session_free(&s->session);
	strv_free(&s->cached);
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

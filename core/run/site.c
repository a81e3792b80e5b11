#include "run/site.h"

#include "base/clock.h"
#include "base/fs.h"

int site_connect(struct site *s, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };
	int fd;

	strv_add(&request, "op=files");
	fd = link_open(s->sandbox->link, &request, e);
	if (fd < 0)
		return sandbox_blame(s->sandbox, e);
	files_free(s->files);
	s->files = files_new(fd);
	return 0;
}

int site_open(struct site *out, const struct plan *plan, const char *template, const struct strv *include,
	      const struct strv *exclude, struct err *e)
{
	AUTO_FREE char *saved = template ? xformat("%s/mirror", template) : NULL, *scratch = NULL;

	*out = (struct site){ .sandbox = sandbox_start(&plan->spec, template, e) };
	if (!out->sandbox || site_connect(out, e) < 0)
		return e->code;
	scratch = scratch_path(&out->sandbox->dir, "mirror");
	if (dir_make(AT_FDCWD, scratch, 0700, e) < 0)
		return e->code;
	out->mirror = mirror_new(
		&(struct mirror_options){
			.root = plan->root,
			.guest_root = plan->workspace,
			.scratch = scratch,
			.saved = saved,
			.include = include,
			.exclude = exclude,
			.progress = plan->progress,
			.clean_dotenv = plan->clean_dotenv,
			.ctx = plan->dotenv_ctx,
		},
		e);
	return out->mirror ? 0 : e->code;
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
		.kind = ENTRY_FILE, .mode = 0644, .mtime = clock_now(), .path = ".config/git/config"
	};
	AUTO_BUF struct buf config = { 0 };

	buf_puts(&config, "[user]\n");
	add_git_value(&config, "name", facts.user_name);
	add_git_value(&config, "email", facts.user_email);
	if (files_store_begin(s->files, GUEST_HOME, e) < 0 ||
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
	mirror_free(s->mirror);
	files_free(s->files);
	sandbox_free(s->sandbox);
	*s = (struct site){ 0 };
}

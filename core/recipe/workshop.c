#include "recipe/workshop.h"

#include "base/clock.h"
#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/builder.h"
#include "sandbox/task.h"

#define SCRIPT "workshop.sh"

enum { LINE_KEPT = 100 };

EMBED(workshop_sh, "core/recipe/" SCRIPT);

int workshop_store_text(struct workshop *w, const char *path, const char *text, struct err *e)
{
	const struct entry entry = { ENTRY_FILE, 0644, clock_now(), strlen(text), path };

	return files_store_data(w->files, &entry, text, entry.size, e);
}

int workshop_store_file(struct workshop *w, const char *path, const char *source, struct err *e)
{
	AUTO_FD int fd = open(source, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return err_set(e, -errno, "open %s", source);
	return files_store_fd(w->files, &(struct entry){ ENTRY_FILE, 0644, clock_now(), 0, path }, fd, e);
}

static int tell_init(struct workshop *w, const char *argument, struct err *e)
{
	return task_run(w->sandbox, &(struct task){ .argv = ARGV(GUEST_SELF, argument), .input = -1 }, e);
}

static int furnish(struct workshop *w, struct err *e)
{
	AUTO_STRV struct strv request = { 0 };
	int fd;

	strv_add(&request, "op=files");
	fd = link_open(w->sandbox->link, &request, e);
	if (fd < 0)
		return fd;
	w->files = files_new(fd);
	if (files_store_begin(w->files, GUEST_BUILD, e) < 0 ||
	    workshop_store_text(w, SCRIPT, workshop_sh, e) < 0 || files_store_end(w->files, e) < 0 ||
	    tell_init(w, GUEST_BEFORE_ANCHORS, e) < 0 || w->b->connect(w->b->ctx, w->sandbox, &w->env, e) < 0)
		return e->code;
	w->connected = true;
	return tell_init(w, GUEST_AFTER_ANCHORS, e);
}

int workshop_open(struct workshop *w, const struct bake_step *from, bool machine, struct err *e)
{
	const struct bakery *b = from->b;
	struct sandbox_spec spec;

	*w = (struct workshop){ .b = b };
	if (b->builder(b->ctx, machine, &spec, e) < 0 || bake_obtain(from, spec.tier, &w->image, e) < 0)
		return e->code;
	w->notes = bake_notes(from, &w->image, e);
	/* Asked again, since the steps below may have had builders of another kind. */
	if (!w->notes || b->builder(b->ctx, machine, &spec, e) < 0)
		return e->code;
	spec.image = w->image.path;
	spec.workspace =
		GUEST_BUILD "/workspace"; /* without one, a sandbox has no network and no file service */
	progress_step(b->oci.progress, "Starting the builder", 0, 0);
	w->sandbox = sandbox_start(&spec, NULL, e);
	return w->sandbox ? furnish(w, e) : e->code;
}

struct follower {
	const struct progress *progress;
	const char *title;
	struct buf line;
};

static int follow(void *ctx, const char *data, size_t len, struct err *e)
{
	struct follower *f = ctx;
	AUTO_BUF struct buf step = { 0 };

	(void)e;
	for (size_t i = 0; i < len; i++) {
		if (data[i] != '\n' && data[i] != '\r') {
			if (f->line.len < LINE_KEPT)
				buf_putc(&f->line, data[i]);
		} else if (f->line.len) {
			buf_cut(&step, 0);
			buf_printf(&step, "%s: ", f->title);
			text_clean(&step, f->line.data, f->line.len, TEXT_ONE_LINE);
			buf_cut(&f->line, 0);
		}
	}
	if (step.len)
		progress_step(f->progress, step.data, 0, 0);
	return 0;
}

int workshop_run(struct workshop *w, const char *title, const char *const *args, const struct strv *env,
		 struct err *e)
{
	struct follower f = { .progress = w->b->oci.progress, .title = title };
	struct task task = { .input = -1, .merged = true, .output = follow, .ctx = &f };
	AUTO_STRV struct strv argv = { 0 }, all = { 0 };
	AUTO_FREE char *why = NULL;
	const char *status;
	int r;

	STRV_ADD(&argv, "/bin/sh", GUEST_BUILD "/" SCRIPT);
	strv_add_all(&argv, args);
	json_get_list(w->notes, "env", &all);
	strv_merge_env(&all, &w->env);
	if (env)
		strv_merge_env(&all, env);
	task.argv = strv_items(&argv);
	task.env = strv_items(&all);
	progress_step(f.progress, title, 0, 0);
	r = task_run(w->sandbox, &task, e);
	buf_free(&f.line);
	/* The script's command line means nothing to the user. */
	status = r < 0 ? strstr(e->msg, " ended with status ") : NULL;
	why = status ? xstrdup(status) : NULL;
	return why ? err_msg(e, r, "it%s", why) : r;
}

int workshop_export(struct workshop *w, struct image_work *work, struct err *e)
{
	files_free(TAKE(w->files));
	work->notes = json_object_get(w->notes);
	return builder_export(w->sandbox, work->tar, &work->id, w->b->oci.progress, e);
}

void workshop_close(struct workshop *w)
{
	if (w->connected)
		w->b->disconnect(w->b->ctx);
	if (w->files)
		files_free(w->files);
	sandbox_free(w->sandbox);
	json_object_put(w->notes);
	strv_free(&w->env);
	free(w->image.path);
	*w = (struct workshop){ 0 };
}

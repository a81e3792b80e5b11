#include "image/builder.h"

#include "base/fs.h"
#include "base/text.h"
#include "sandbox/task.h"
#include "wire/layout.h"

enum { FETCH_MAX = 64 << 20, LINE_KEPT = 200 };

struct download {
	int fd;
	uint64_t size, limit;
	struct digest digest;
	const struct progress *progress;
};

static int save(void *ctx, const char *data, size_t len, struct err *e)
{
	struct download *d = ctx;
	int r;

	if (len > d->limit - d->size)
		return err_msg(e, -EFBIG, "the builder sent more than the limit of %s",
			       text_size(d->limit).s);
	r = fd_write_all(d->fd, data, len);
	if (r < 0)
		return err_set(e, r, "write to the cache");
	digest_add(&d->digest, data, len);
	if (d->size >> 24 != (d->size + len) >> 24) {
		AUTO_FREE char *step = xformat("Saving the image (%s)", text_size(d->size + len).s);

		progress_step(d->progress, step, 0, 0);
	}
	d->size += len;
	return 0;
}

static int download(struct sandbox *sb, const char *const *argv, const char *dest, struct download *d,
		    struct err *e)
{
	AUTO_FD int fd = open(dest, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	const struct task task = { .argv = argv, .input = -1, .output = save, .ctx = d };

	if (fd < 0)
		return err_set(e, -errno, "create %s", dest);
	d->fd = fd;
	digest_start(&d->digest);
	return task_run(sb, &task, e);
}

int builder_fetch(struct sandbox *sb, const char *path, const char *dest, struct err *e)
{
	return download(sb, ARGV("cat", path), dest, &(struct download){ .limit = FETCH_MAX }, e);
}

int builder_save(struct sandbox *sb, const char *const *argv, const char *dest, struct digest_text *id,
		 const struct progress *progress, struct err *e)
{
	struct download d = { .limit = sb->spec.disk, .progress = progress };

	if (download(sb, argv, dest, &d, e) < 0)
		return e->code;
	*id = digest_end(&d.digest);
	return 0;
}

int builder_export(struct sandbox *sb, const char *dest, struct digest_text *id,
		   const struct progress *progress, struct err *e)
{
	return builder_save(sb, ARGV(GUEST_SELF, GUEST_EXPORT), dest, id, progress, e);
}

struct install {
	struct buf line;
	const struct progress *progress;
};

static int follow(void *ctx, const char *data, size_t len, struct err *e)
{
	struct install *install = ctx;

	(void)e;
	for (size_t i = 0; i < len; i++) {
		const char *numbers;
		char *rest;

		if (data[i] != '\n') {
			if (install->line.len < LINE_KEPT)
				buf_putc(&install->line, data[i]);
			continue;
		}
		numbers = text_after(buf_str(&install->line), "wks-step ");
		if (numbers) {
			uint64_t done = strtoull(numbers, &rest, 10);

			progress_step(install->progress, "Installing packages", done,
				      strtoull(rest, NULL, 10));
		}
		buf_cut(&install->line, 0);
	}
	return 0;
}

int builder_install(struct sandbox *sb, const char *kit, const struct progress *progress, struct err *e)
{
	AUTO_FD int fd = open(kit, O_RDONLY | O_CLOEXEC);
	struct install install = { .progress = progress };
	const struct task unpack = { .argv = ARGV("tar", "-x", "-b", "256", "-B", "-C", "/"), .input = fd };
	const struct task run = {
		.argv = ARGV("/.wks-kit/install"),
		.input = -1,
		.merged = true,
		.output = follow,
		.ctx = &install,
	};
	int r;

	if (fd < 0)
		return err_set(e, -errno, "open %s", kit);
	progress_step(progress, "Copying packages to the builder", 0, 0);
	r = task_run(sb, &unpack, e) < 0 ? e->code : task_run(sb, &run, e);
	buf_free(&install.line);
	return r;
}

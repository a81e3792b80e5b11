#include "image/kit.h"

#include <stdio.h>

#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "image/deb.h"
#include "image/seed.h"

#define KIT ".wks-kit"

EMBED(kit_install_sh, "core/image/kit_install.sh");

const char *kit_script(void)
{
	return kit_install_sh;
}

/* Neighbouring steps of one action share a line, and so a start of dpkg. */
static void plan_add(struct buf *out, const char **last, const char *action, const char *name,
		     const char *suffix)
{
	if (!text_is(*last, action))
		buf_printf(out, "%s%s", *last ? "\n" : "", action);
	*last = action;
	buf_printf(out, " %s%s", name, suffix);
}

/* The seed's packages are unpacked already. Their preinst scripts may count on the essential ones. */
static size_t plan_seed(const struct kit *kit, struct buf *out)
{
	static const struct {
		const char *action;
		bool essential;
	} passes[] = { { "preinst", true }, { "essential", true }, { "preinst", false } };
	const char *last = NULL;
	size_t steps = 0;

	for (size_t p = 0; p < COUNT(passes); p++) {
		for (size_t i = 0; i < kit->plan->n; i++) {
			const struct apt_step *step = &kit->plan->v[i];

			if (step->action != APT_UNPACK ||
			    strv_has(kit->essential, step->name) != passes[p].essential)
				continue;
			plan_add(out, &last, passes[p].action, step->name, "");
			steps += p > 0;
		}
	}
	return steps;
}

static size_t plan_additions(const struct apt_plan *plan, struct buf *out)
{
	static const char *const actions[] = {
		[APT_UNPACK] = "unpack", [APT_CONFIGURE] = "configure", [APT_REMOVE] = "remove"
	};
	const char *last = NULL;
	size_t end = plan->n;

	/* The script ends by configuring all that is pending. */
	while (end && plan->v[end - 1].action == APT_CONFIGURE)
		end--;
	for (const struct apt_step *step = plan->v; end--; step++)
		plan_add(out, &last, actions[step->action], step->name,
			 step->action == APT_UNPACK ? ".deb" : "");
	return plan->n;
}

size_t kit_plan_text(const struct kit *kit, struct buf *out)
{
	size_t steps = kit->essential ? plan_seed(kit, out) : plan_additions(kit->plan, out);

	if (out->len)
		buf_putc(out, '\n');
	return steps;
}

/* A tar under way, beside the name that it gets when whole. */
struct output {
	char *partial;
	int fd;
	struct archive *tar;
};

static int output_start(struct output *o, const char *path, struct err *e)
{
	o->partial = xformat("%s.partial", path);
	o->fd = open(o->partial, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
	if (o->fd < 0)
		return err_set(e, -errno, "create %s", path);
	o->tar = tar_writer(o->fd, e);
	return o->tar ? 0 : e->code;
}

static int output_finish(struct output *o, const char *path, struct err *e)
{
	if (tar_finish(o->tar, e) < 0)
		return err_wrap(e, "write %s", path);
	return rename(o->partial, path) < 0 ? err_set(e, -errno, "create %s", path) : 0;
}

static void output_drop(struct output *o)
{
	tar_writer_drop(&o->tar);
	fd_drop(&o->fd);
	if (o->partial)
		unlink(o->partial);
	free(o->partial);
}
#define AUTO_OUTPUT __attribute__((cleanup(output_drop)))

static int add_instructions(struct archive *tar, const struct kit *kit, struct err *e)
{
	AUTO_BUF struct buf plan = { 0 };
	AUTO_FREE char *total = xformat("%zu\n", kit_plan_text(kit, &plan));

	if (tar_add_dir(tar, KIT, 0755, e) < 0 ||
	    tar_add_text(tar, KIT "/install", 0755, kit_script(), e) < 0 ||
	    tar_add_text(tar, KIT "/plan", 0644, buf_str(&plan), e) < 0 ||
	    tar_add_text(tar, KIT "/total", 0644, total, e) < 0)
		return e->code;
	return kit->sources ? tar_add_text(tar, KIT "/sources.list", 0644, kit->sources, e) : 0;
}

/* The package goes into the seed if there is one, and otherwise into the kit. */
static int add_package(const struct apt *apt, const struct apt_step *step, struct archive *tar,
		       struct seed *seed, struct err *e)
{
	AUTO_FREE char *name = xformat(KIT "/%s.deb", step->name);
	AUTO_FD int deb = apt_package_open(apt, step, e);
	AUTO_FD int slim = -1;

	if (deb < 0)
		return deb;
	/* The state is locked, so one name is enough. O_TMPFILE would rule out NFS. */
	slim = openat(apt->dir, "repacked", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (slim < 0)
		return err_set(e, -errno, "create a file in %s", apt->path);
	unlinkat(apt->dir, "repacked", 0);
	if (deb_repack(deb, slim, e) < 0) {
		if (e->code != -EBADMSG)
			return e->code;
		apt_package_forget(apt, step);
		return err_wrap(e, "the download is dropped, so try again");
	}
	return seed ? seed_add_package(seed, slim, e) : tar_add_file(tar, name, slim, e);
}

static int add_packages(const struct apt *apt, const struct kit *kit, struct archive *tar, struct seed *seed,
			struct err *e)
{
	size_t done = 0, total = 0;

	for (size_t i = 0; i < kit->plan->n; i++)
		total += kit->plan->v[i].action == APT_UNPACK;
	for (size_t i = 0; i < kit->plan->n; i++) {
		const struct apt_step *step = &kit->plan->v[i];

		if (step->action != APT_UNPACK)
			continue;
		if (add_package(apt, step, tar, seed, e) < 0)
			return err_wrap(e, "package %s", step->name);
		progress_step(apt->progress, "Preparing packages", ++done, total);
	}
	return seed ? seed_finish(seed, e) : 0;
}

int kit_write(const struct apt *apt, const struct kit *kit, struct err *e)
{
	AUTO_OUTPUT struct output kit_out = { .fd = -1 };
	AUTO_OUTPUT struct output seed_out = { .fd = -1 };
	__attribute__((cleanup(seed_free))) struct seed seed = { 0 };

	if (output_start(&kit_out, kit->path, e) < 0 ||
	    (kit->seed_path && output_start(&seed_out, kit->seed_path, e) < 0))
		return e->code;
	seed.tar = seed_out.tar;
	if (add_instructions(kit_out.tar, kit, e) < 0 ||
	    add_packages(apt, kit, kit_out.tar, kit->seed_path ? &seed : NULL, e) < 0 ||
	    (kit->seed_path && output_finish(&seed_out, kit->seed_path, e) < 0))
		return e->code;
	return output_finish(&kit_out, kit->path, e);
}

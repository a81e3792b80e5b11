#include "run/plan.h"

#include <sched.h>

#include "base/fs.h"
#include "base/paths.h"

enum { CPUS_DEFAULT_MAX = 4 };
static const uint64_t MEMORY_DEFAULT = 2ULL << 30, DISK_DEFAULT = 20ULL << 30;

static unsigned default_cpus(void)
{
	cpu_set_t set;
	int count = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : CPUS_DEFAULT_MAX;

	return count < CPUS_DEFAULT_MAX ? (unsigned)count : CPUS_DEFAULT_MAX;
}

/* For what stays true of a machine, and would be tiresome on every run. */
static void tell_once(const struct plan *p, const char *topic, const char *text)
{
	struct err why;
	AUTO_FREE char *dir = place_dir(PLACE_STATE, "told", &why);
	AUTO_FREE char *marker = dir ? xformat("%s/%s-%s", dir, topic, p->spec.tier->name) : NULL;

	if (marker && !file_exists(AT_FDCWD, marker) && file_put(AT_FDCWD, marker, "") == 0)
		progress_note(p->progress, text);
}

static void tell_tier(const struct plan *p)
{
	const char *lack = tier_lacks_root(p->spec.tier);
	AUTO_FREE char *tier =
		xformat("KVM is not usable here, so runs use the '%s' tier; 'wks doctor' says why",
			p->spec.tier->name);
	AUTO_FREE char *root = lack ? xformat("sudo does not work in the sandbox: %s", lack) : NULL;

	if (p->settings->isolation == ISOLATION_AUTO && p->spec.tier != tiers[0])
		tell_once(p, "tier", tier);
	if (root)
		tell_once(p, "root", root);
}

static int fit_kernel(struct plan *p, struct sandbox_spec *spec, const struct debian_source *source,
		      struct err *e)
{
	if (spec->tier->backend->needs_kernel && kernel_get(source, p->settings->kernel, &p->kernel, e) < 0)
		return e->code;
	spec->kernel = p->kernel.image;
	spec->modules = p->kernel.modules;
	return 0;
}

/* The builder is of the run's own tier, or a VM if that has no root: never a weaker one. It has the default
 * size, since a small --memory is meant for the run. */
static int provide_image(struct plan *p, const struct debian_source *source, struct err *e)
{
	const struct strv *packages = &p->settings->packages;
	struct sandbox_spec builder = p->spec;

	if (tier_lacks_root(builder.tier) && !image_is_built(packages)) {
		builder.tier = tier_choose(ISOLATION_VM, e);
		if (!builder.tier)
			return err_wrap(e, "building the image takes a VM, since %s",
					tier_lacks_root(p->spec.tier));
		if (fit_kernel(p, &builder, source, e) < 0 ||
		    image_get(&builder, source, packages, &p->image, e) < 0)
			return e->code;
		free(TAKE(p->image.path));
		kernel_free(&p->kernel);
		p->kernel = (struct kernel){ 0 };
	}
	return image_get(&p->spec, source, packages, &p->image, e);
}

int plan_make(struct plan *out, const char *root, const struct settings *settings,
	      const struct progress *progress, struct err *e)
{
	const struct debian_source source = { settings->mirror, progress };
	const char *name = path_base(root);

	*out = (struct plan){
		.root = root,
		.settings = settings,
		.progress = progress,
		.workspace = xformat("/workspaces/%s", *name ? name : "repo"),
		.spec = {
			.tier = tier_choose(settings->isolation, e),
			.cpus = default_cpus(),
			.memory = MEMORY_DEFAULT,
			.disk = DISK_DEFAULT,
		},
	};
	if (!out->spec.tier)
		return e->code;
	tell_tier(out);
	if (fit_kernel(out, &out->spec, &source, e) < 0 || provide_image(out, &source, e) < 0)
		return e->code;
	out->spec.image = out->image.path;
	out->spec.workspace = out->workspace;
	out->spec.cpus = settings->cpus ? settings->cpus : out->spec.cpus;
	out->spec.memory = settings->memory ? settings->memory : out->spec.memory;
	out->spec.disk = settings->disk ? settings->disk : out->spec.disk;
	out->spec.asked = (settings->cpus ? LIMIT_CPUS : 0U) | (settings->memory ? LIMIT_MEMORY : 0U) |
			  (settings->disk ? LIMIT_DISK : 0U);
	return 0;
}

void plan_free(struct plan *p)
{
	kernel_free(&p->kernel);
	free(p->image.path);
	free(p->workspace);
	*p = (struct plan){ 0 };
}

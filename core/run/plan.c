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

/* Said once for each tier, and not again. */
static void tell_tier(const struct plan *p)
{
	AUTO_FREE char *dir = NULL, *marker = NULL, *text = NULL;
	struct err why = { 0 };

	if (p->settings->isolation != ISOLATION_AUTO || p->spec.tier == tiers[0])
		return;
	dir = place_dir(PLACE_STATE, "told", &why);
	marker = dir ? xformat("%s/tier-%s", dir, p->spec.tier->name) : NULL;
	if (!marker || file_exists(AT_FDCWD, marker) || file_put(AT_FDCWD, marker, "") < 0)
		return;
	text = xformat("KVM is not usable here, so runs use the '%s' tier; 'wks doctor' says why",
		       p->spec.tier->name);
	progress_note(p->progress, text);
}

int plan_make(struct plan *out, const char *root, const struct settings *settings,
	      const struct progress *progress, struct err *e)
{
	const struct debian_source source = { settings->mirror, progress };
	const char *name = path_base(root);
	struct sandbox_spec builder;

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
	if (out->spec.tier->backend->needs_kernel &&
	    kernel_get(&source, settings->kernel, &out->kernel, e) < 0)
		return e->code;
	out->spec.kernel = out->kernel.image;
	out->spec.modules = out->kernel.modules;
	/* The run's limits are for the run: a small --memory must not break the build of its image. */
	builder = out->spec;
	if (image_get(&builder, &source, &settings->packages, &out->image, e) < 0)
		return e->code;
	out->spec.image = out->image.path;
	out->spec.workspace = out->workspace;
	out->spec.cpus = settings->cpus ? settings->cpus : out->spec.cpus;
	out->spec.memory = settings->memory ? settings->memory : out->spec.memory;
	out->spec.disk = settings->disk ? settings->disk : out->spec.disk;
	return 0;
}

void plan_free(struct plan *p)
{
	kernel_free(&p->kernel);
	free(p->image.path);
	free(p->workspace);
	*p = (struct plan){ 0 };
}

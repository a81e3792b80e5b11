#include "run/plan.h"

#include <sched.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "recipe/builtin.h"
#include "recipe/docker.h"
#include "run/network.h"

enum { CPUS_DEFAULT_MAX = 4 };
static const uint64_t MEMORY_DEFAULT = 2ULL << 30, DISK_DEFAULT = 20ULL << 30;

static unsigned host_cpus(void)
{
	cpu_set_t set;

	return sched_getaffinity(0, sizeof(set), &set) == 0 ? (unsigned)CPU_COUNT(&set) : CPUS_DEFAULT_MAX;
}

void plan_tell_once(const struct plan *p, const char *topic, const char *text)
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

	if (p->settings->isolation == ISOLATION_AUTO && p->spec.tier != tiers[0] && !p->recipe.docker)
		plan_tell_once(p, "tier", tier);
	if (root)
		plan_tell_once(p, "root", root);
}

static int fit_kernel(struct plan *p, struct sandbox_spec *spec, struct err *e)
{
	const struct debian_source source = { p->settings->mirror, p->progress };

	if (!spec->tier->backend->needs_kernel)
		return 0;
	if (!p->kernel.image && kernel_get(&source, p->settings->kernel, &p->kernel, e) < 0)
		return e->code;
	spec->kernel = p->kernel.image;
	spec->modules = p->kernel.modules;
	return 0;
}

static int choose_tier(struct plan *p, struct err *e)
{
	enum isolation isolation = p->settings->isolation;

	if (p->recipe.docker && isolation == ISOLATION_NS)
		return err_msg(e, -ENOTSUP,
			       "this recipe needs Docker, which runs only in a VM; use --isolation vm");
	if (p->recipe.docker && isolation == ISOLATION_AUTO)
		isolation = ISOLATION_VM;
	p->spec.tier = tier_choose(isolation, e);
	if (!p->spec.tier)
		return p->recipe.docker ? err_wrap(e, "this recipe needs Docker, which runs only in a VM")
					: e->code;
	tell_tier(p);
	return fit_kernel(p, &p->spec, e);
}

struct oven {
	struct plan *plan;
	struct network *network;
};

/* The builder is of the run's own tier, or a VM: never a weaker one. It has the default size at the least,
 * since a small --memory is meant for the run. */
static int describe_builder(void *ctx, bool machine, struct sandbox_spec *out, struct err *e)
{
	struct plan *p = ((struct oven *)ctx)->plan;
	const struct tier *tier = p->spec.tier;
	const char *lack = tier_lacks_root(tier);

	if (lack || (machine && !tier->backend->needs_kernel))
		tier = tier_choose(ISOLATION_VM, e);
	if (!tier)
		return lack ? err_wrap(e, "building the image takes a VM, since %s", lack)
			    : err_wrap(e, "building a Dockerfile takes a VM");
	*out = (struct sandbox_spec){
		.tier = tier,
		.cpus = (unsigned)min_size(host_cpus(), CPUS_DEFAULT_MAX),
		.memory = p->settings->memory > MEMORY_DEFAULT ? p->settings->memory : MEMORY_DEFAULT,
		.disk = p->settings->disk > DISK_DEFAULT ? p->settings->disk : DISK_DEFAULT,
	};
	return fit_kernel(p, out, e);
}

static void disconnect_builder(void *ctx)
{
	network_finish(TAKE(((struct oven *)ctx)->network));
}

static int connect_builder(void *ctx, struct sandbox *sb, struct strv *env, struct err *e)
{
	struct oven *oven = ctx;
	AUTO_STRV struct strv request = { 0 };
	struct files *guest;
	int r;

	disconnect_builder(oven);
	oven->network = network_before_run(oven->plan->peer, oven->plan->request, "build", true, e);
	strv_add(&request, "op=files");
	r = oven->network ? link_open(sb->link, &request, e) : e->code;
	if (r < 0)
		return r;
	guest = files_new(r);
	r = network_attach(oven->network, sb, guest, env, e);
	files_free(guest);
	return r;
}

static int provide_image(struct plan *p, struct err *e)
{
	AUTO_STRV struct strv apt = { 0 }, apk = { 0 }, dnf = { 0 };
	struct oven oven = { .plan = p };
	const struct bakery bakery = {
		.root = p->root,
		.recipe = &p->recipe,
		.settings = p->settings,
		.oci = p->oci,
		.debian = { p->settings->mirror, p->progress },
		.tier = p->spec.tier,
		.apt_packages = &apt,
		.apk_packages = &apk,
		.dnf_packages = &dnf,
		.builder = describe_builder,
		.connect = connect_builder,
		.disconnect = disconnect_builder,
		.ctx = &oven,
	};
	int r;

	for (size_t i = 0; i < p->services.n; i++) {
		strv_add_all(&apt, p->services.v[i].engine->apt);
		strv_add_all(&apk, p->services.v[i].engine->apk);
		strv_add_all(&dnf, p->services.v[i].engine->dnf);
	}
	baked_free(&p->baked);
	p->baked = (struct baked){ 0 };
	r = bake(&bakery, &p->baked, e);
	disconnect_builder(&oven);
	return r;
}

static int provide_recipes_image(struct plan *p, struct err *e)
{
	const bool had_docker = p->recipe.docker;

	if (provide_image(p, e) < 0 || recipe_merge(&p->recipe, p->baked.fragments, e) < 0)
		return e->code;
	if (p->recipe.docker == had_docker)
		return 0;
	return choose_tier(p, e) < 0 ? e->code : provide_image(p, e);
}

/* A snapshot knows its image, and its recipe is merged already. Today's image is only a stand-in. */
static void offer_image(struct plan *p)
{
	struct err ignored;

	p->oci.cached_only |=
		p->recipe.image || p->recipe.build.file || p->recipe.features || p->recipe.docker;
	provide_image(p, &ignored);
}

/* hostRequirements raises the defaults, as far as this machine goes. */
static void choose_size(struct plan *p)
{
	const uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	const struct settings *settings = p->settings;
	const struct recipe *recipe = &p->recipe;
	struct sandbox_spec *spec = &p->spec;

	spec->cpus = settings->cpus
			     ? settings->cpus
			     : (unsigned)min_size(host_cpus(), max_size(CPUS_DEFAULT_MAX, recipe->cpus));
	spec->memory = settings->memory ? settings->memory
					: max_size(MEMORY_DEFAULT, min_size(memory, recipe->memory));
	spec->disk = settings->disk ? settings->disk : max_size(DISK_DEFAULT, recipe->disk);
	spec->asked = (settings->cpus ? LIMIT_CPUS : 0U) | (settings->memory ? LIMIT_MEMORY : 0U) |
		      (settings->disk ? LIMIT_DISK : 0U);
	if (spec->cpus < recipe->cpus || spec->memory < recipe->memory || spec->disk < recipe->disk) {
		AUTO_FREE char *text =
			xformat("hostRequirements asks for more than the sandbox gets (%u processors, %s of "
				"memory, %s of disk)",
				spec->cpus, text_size(spec->memory).s, text_size(spec->disk).s);

		strv_add(&p->recipe.warnings, text);
	}
}

static int digest_inputs(const struct plan *p, struct digest_text *out, struct err *e)
{
	const struct tool_query tools = { &p->settings->tools, &p->request->user_env, p->root };
	AUTO_SERVICES struct services services = { 0 };
	struct digest d;

	/* Anew, for an import that has come since. */
	if (services_resolve(p->root, p->settings, &p->recipe, &services, e) < 0)
		return e->code;
	digest_start(&d);
	services_digest(&services, &d);
	if (p->recipe.builtin)
		builtin_pins_digest(p->recipe.builtin, p->root, &p->request->user_env, &d);
	if (bake_inputs(p->root, &p->recipe, &d, e) < 0 || tools_digest(&tools, &d, e) < 0 ||
	    (p->recipe.compose && docker_inputs(p->root, &p->recipe, &p->oci, &d, e) < 0))
		return e->code;
	*out = digest_end(&d);
	return 0;
}

bool plan_is_stale(const struct plan *p)
{
	struct digest_text now;
	struct err ignored;

	return digest_inputs(p, &now, &ignored) < 0 || !text_is(now.hex, p->inputs.hex);
}

int plan_make(struct plan *out, struct peer *peer, const struct run_request *request,
	      struct json_object *saved_recipe, bool cached_only, struct err *e)
{
	const struct recipe *recipe = &out->recipe;
	const char *name = path_base(request->root);

	*out = (struct plan){
		.peer = peer,
		.request = request,
		.root = request->root,
		.settings = &request->settings,
		.progress = &peer->progress,
		.oci = { &request->user_env, request->settings.ca_file, &peer->progress, request->refresh,
			 cached_only, NULL },
	};
	if (recipe_from_json(saved_recipe ?: request->recipe, &out->recipe, e) < 0 ||
	    services_resolve(out->root, out->settings, recipe, &out->services, e) < 0 ||
	    choose_tier(out, e) < 0)
		return e->code;
	if (saved_recipe)
		offer_image(out);
	else if (digest_inputs(out, &out->inputs, e) < 0 || provide_recipes_image(out, e) < 0)
		return cached_only && e->code == -ENOENT ? 1 : e->code;
	out->oci.refresh = false;
	out->workspace = recipe->workspace ? xstrdup(recipe->workspace)
					   : xformat("/workspaces/%s", *name ? name : "repo");
	out->spec.image = out->baked.image.path;
	out->spec.workspace = out->workspace;
	out->spec.data = out->services.n;
	out->spec.user = recipe->remote_user      ? recipe->remote_user
			 : recipe->container_user ? recipe->container_user
			 : out->baked.user        ? out->baked.user
						  : GUEST_USER;
	choose_size(out);
	return 0;
}

void plan_free(struct plan *p)
{
	services_free(&p->services);
	kernel_free(&p->kernel);
	baked_free(&p->baked);
	recipe_free(&p->recipe);
	free(p->workspace);
	*p = (struct plan){ 0 };
}

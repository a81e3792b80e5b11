#include "run/setup.h"

#include "agent/mcp.h"
#include "base/fs.h"
#include "base/text.h"
#include "recipe/builtin.h"
#include "recipe/docker.h"
#include "recipe/docker_services.h"
#include "run/anchors.h"
#include "run/beside.h"
#include "run/data_steps.h"
#include "run/inputs.h"
#include "run/network.h"
#include "run/steps.h"
#include "sandbox/task.h"

typedef int work_fn(const struct stepper *s, struct err *e);

static int connected(const struct plan *plan, struct site *site, const char *during, bool open, work_fn *work,
		     struct err *e)
{
	struct network *network = network_before_run(plan->peer, plan->request, during, open, e);
	AUTO_STRV struct strv env = { 0 };
	int r;

	if (!network)
		return e->code;
	r = network_attach(network, site->sandbox, site->files, &env, e);
	if (r == 0)
		r = work(&(struct stepper){ plan, site, &env }, e);
	network_finish(network);
	return r;
}

static struct docker_site docker_of(const struct stepper *s)
{
	return (struct docker_site){
		.sandbox = s->site->sandbox,
		.files = s->site->files,
		.root = s->plan->root,
		.recipe = &s->plan->recipe,
		.oci = &s->plan->oci,
		.user = s->plan->spec.user,
		.env = s->env,
	};
}

static bool has_services(const struct plan *plan)
{
	return plan->recipe.docker || plan->services.n;
}

static int prepare_docker(const struct stepper *s, struct err *e)
{
	const struct docker_site docker = docker_of(s);

	return docker_prepare(&docker, e);
}

static int start_docker(const struct stepper *s, struct err *e)
{
	const struct docker_site docker = docker_of(s);

	return s->plan->recipe.docker ? docker_start(&docker, e) : 0;
}

/* Containers may depend on the databases. */
static int start_services(const struct stepper *s, struct err *e)
{
	return data_start(s, e) < 0 ? e->code : start_docker(s, e);
}

static int stop_services(const struct stepper *s, struct err *e)
{
	const struct docker_site docker = docker_of(s);

	return s->plan->recipe.docker && docker_stop(&docker, e) < 0 ? e->code : data_settle(s, e);
}

static bool has_start_commands(const struct recipe *r)
{
	return r->entrypoints.n || r->steps[STAGE_POST_START].n;
}

static int run_setup(const struct stepper *s, struct err *e)
{
	if (data_create(s, e) < 0 || start_docker(s, e) < 0)
		return e->code;
	for (enum stage stage = STAGE_ON_CREATE; stage <= STAGE_POST_CREATE; stage++) {
		if (!s->plan->recipe.steps[stage].n)
			continue;
		if (steps_run_stage(s, stage, e) < 0)
			return e->code;
		session_probe(&s->site->session, s->plan, s->site->sandbox);
	}
	/* Where there are start commands, the checks are likely to be about what those start. */
	if (steps_run_setup(s, e) < 0 || data_migrate(s, e) < 0 ||
	    (!has_start_commands(&s->plan->recipe) && steps_await_health(s, e) < 0))
		return e->code;
	return stop_services(s, e);
}

static int install_tools(const struct plan *plan, struct site *site, struct err *e)
{
	AUTO_STRV struct strv names = { 0 }, env = { 0 };
	const struct tool_query tools = { &names, &plan->request->user_env, plan->root };

	strv_add_all(&names, strv_items(&plan->settings->tools));
	if (plan->recipe.builtin)
		builtin_pins(plan->recipe.builtin, plan->root, tools.env, &names, &site->session.notes);
	if (!names.n)
		return 0;
	if (tools_install(&tools, site->sandbox, site->files, &env, plan->progress, e) < 0)
		return e->code;
	session_add_tools(&site->session, &env);
	return 0;
}

int setup_catch_up(const struct plan *plan, struct site *site, struct err *e)
{
	const struct beside beside = {
		.root = plan->root,
		.workspace = plan->workspace,
		.repos = &plan->settings->repos,
		.binds = &plan->recipe.binds,
		.user = plan->spec.user,
		.progress = plan->progress,
	};

	return beside_sync(&beside, site, e);
}

/* Included files are for the set-up to read, not for the template to hold. What the set-up did to the user's
 * own files is undone. */
static int tidy_workspace(const struct plan *plan, struct site *site, struct err *e)
{
	AUTO_STRV struct strv includes = { 0 };

	setup_includes(plan, &includes);
	if (includes.n) {
		mirror_include(site->mirror, &(struct strv){ 0 });
		if (mirror_doubt(site->mirror, site->files, e) < 0 || site_sync(site, e) < 0)
			return e->code;
	}
	return mirror_doubt(site->mirror, site->files, e);
}

/* A build reaches any public host, so it runs before the user's tools, mounts and further repos come, and
 * with the included files held back. */
static int provide_docker(const struct plan *plan, struct site *site, struct err *e)
{
	const bool builds = services_need_building(&plan->recipe);
	AUTO_STRV struct strv includes = { 0 };

	if (builds)
		setup_includes(plan, &includes);
	if (includes.n) {
		mirror_include(site->mirror, &(struct strv){ 0 });
		if (site_sync(site, e) < 0)
			return e->code;
	}
	if (connected(plan, site, "build", builds, prepare_docker, e) < 0)
		return e->code;
	if (!includes.n)
		return 0;
	mirror_include(site->mirror, &includes);
	return site_sync(site, e);
}

int setup_template(const struct plan *plan, struct site *site, struct err *e)
{
	const struct recipe *recipe = &plan->recipe;

	if ((recipe->docker && provide_docker(plan, site, e) < 0) || install_tools(plan, site, e) < 0 ||
	    setup_catch_up(plan, site, e) < 0)
		return e->code;
	session_probe(&site->session, plan, site->sandbox);
	if ((has_setup(plan) || has_services(plan)) &&
	    (connected(plan, site, "set-up", false, run_setup, e) < 0 || tidy_workspace(plan, site, e) < 0))
		return e->code;
	if (anchors_prepare(site->sandbox, site->files, e) < 0)
		return e->code;
	files_free(TAKE(site->files));
	if (sandbox_seal(site->sandbox, e) < 0)
		return e->code;
	if (!has_services(plan) || !plan->spec.tier->backend->needs_kernel)
		return 0;
	if (site_connect(site, e) < 0 || connected(plan, site, "set-up", false, start_services, e) < 0)
		return e->code;
	files_free(TAKE(site->files));
	return 0;
}

static int start_mcp_servers(const struct stepper *s, struct err *e)
{
	AUTO_STRV struct strv env = { 0 };
	const struct mcp_site site = { s->site->sandbox, s->plan->spec.user, s->site->session.folder, &env };

	if (!s->plan->settings->mcp.n)
		return 0;
	steps_env(s, &env);
	progress_step(s->plan->progress, "Starting the MCP servers", 0, 0);
	return mcp_start(&s->plan->settings->mcp, &site, e);
}

static int run_start_commands(const struct stepper *s, struct err *e)
{
	if (has_start_commands(&s->plan->recipe) &&
	    (steps_run_entrypoints(s, e) < 0 || steps_run_stage(s, STAGE_POST_START, e) < 0 ||
	     steps_await_health(s, e) < 0))
		return e->code;
	return steps_run_stage(s, STAGE_POST_ATTACH, e) < 0 ? e->code : start_mcp_servers(s, e);
}

static int start_all(const struct stepper *s, struct err *e)
{
	return start_services(s, e) < 0 ? e->code : run_start_commands(s, e);
}

int setup_start(const struct plan *plan, struct site *site, bool restored, struct err *e)
{
	const bool services = has_services(plan) && (restored || !plan->spec.tier->backend->needs_kernel);

	if (!restored && setup_catch_up(plan, site, e) < 0)
		return e->code;
	if (!services && !has_start_commands(&plan->recipe) && !plan->recipe.steps[STAGE_POST_ATTACH].n &&
	    !plan->settings->mcp.n)
		return 0;
	return connected(plan, site, "start", false, services ? start_all : run_start_commands, e);
}

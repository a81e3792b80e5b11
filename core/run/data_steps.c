#include "run/data_steps.h"

enum moment { CREATE, CATCH_UP, SETTLE, START, FLUSH, WARM };

static int tell_all(const struct stepper *s, enum moment moment, struct err *e)
{
	static const char *const verbs[] = {
		"Seeding", "Seeding", "Saving", "Starting", "Saving", "Starting"
	};
	AUTO_STRV struct strv env = { 0 };
	const struct data_site d = site_for_data(s->site, s->plan, &env);

	steps_env(s, &env);
	if ((moment == CREATE || moment == START) && services_name(&s->plan->services, &d, e) < 0)
		return e->code;
	if (moment == CREATE)
		services_compare_versions(&s->plan->services, &d);
	for (size_t i = 0; i < s->plan->services.n; i++) {
		struct service *service = &s->plan->services.v[i];
		const struct engine *engine = service->engine;
		const __typeof__(engine->start) acts[] = { engine->create, engine->catch_up, engine->settle,
							   engine->start,  engine->flush,    NULL };
		AUTO_FREE char *step = xformat("%s %s", verbs[moment], service->name);

		if (moment < FLUSH)
			progress_step(d.progress, step, 0, 0);
		if (moment == WARM && engine->warm)
			engine->warm(&d, service);
		if (acts[moment] && acts[moment](&d, service, e) < 0)
			return err_wrap(e, "service %s", service->name);
	}
	return 0;
}

int data_create(const struct stepper *s, struct err *e)
{
	return tell_all(s, CREATE, e);
}

int data_migrate(const struct stepper *s, struct err *e)
{
	if (tell_all(s, CATCH_UP, e) < 0)
		return e->code;
	for (size_t i = 0; i < s->plan->services.n; i++) {
		const struct service *service = &s->plan->services.v[i];
		const char *line = json_get_text(service->options, "migrate");

		if (line && steps_run_line(s, line, e) < 0)
			return err_wrap(e, "the migration of %s failed", service->name);
	}
	return 0;
}

int data_settle(const struct stepper *s, struct err *e)
{
	return tell_all(s, SETTLE, e);
}

int data_start(const struct stepper *s, struct err *e)
{
	return tell_all(s, START, e);
}

int data_flush(const struct stepper *s, struct err *e)
{
	return tell_all(s, FLUSH, e);
}

void data_warm(const struct stepper *s)
{
	struct err ignored;

	tell_all(s, WARM, &ignored);
}

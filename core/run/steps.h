/* steps.h: the repo's commands that run before the user's own: `setup`, `health` and the recipe's lifecycle.
 */
#pragma once

#include "run/site.h"

/* `env` is what the network and the services add to the session's variables. */
struct stepper {
	const struct plan *plan;
	struct site *site;
	const struct strv *env;
};

void steps_env(const struct stepper *s, struct strv *out); /* all that a step gets */
int steps_run_setup(const struct stepper *s, struct err *e);
int steps_run_line(const struct stepper *s, const char *line, struct err *e);
int steps_run_stage(const struct stepper *s, enum stage stage, struct err *e);
int steps_run_entrypoints(const struct stepper *s, struct err *e);
int steps_await_health(const struct stepper *s, struct err *e);

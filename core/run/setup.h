/* setup.h: what happens in a sandbox before the user's command, under the request's network policy but with
 * no secrets and no questions.
 *
 * Set-up runs once, in the template. A machine's template keeps its processes, so its services start there
 * too; elsewhere they start in each clone. The recipe's start commands always run in the clone. */
#pragma once

#include "run/site.h"

/* In a future template that holds the repo. It is sealed afterwards, and ready to be frozen. */
int setup_template(const struct plan *plan, struct site *site, struct err *e);
/* In a clone, or in a sandbox that came back without its processes. */
int setup_start(const struct plan *plan, struct site *site, bool restored, struct err *e);
/* Brings what a clone holds of the host besides the repo up to date. */
int setup_catch_up(const struct plan *plan, struct site *site, struct err *e);

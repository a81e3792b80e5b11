/* agent.h: a run whose command is an agent with a profile (agent/profile.h). For any other run these do
 * nothing. The supervisor goes by the command alone, so that a resumed run gets the resumer's credential. */
#pragma once

#include "proxy/vault.h"
#include "run/state.h"

/* The line for the setting `setup` that installs a program from npm, unless the image has it. */
char *agent_install_line(const char *program, const char *package) NEVER_NULL;
bool agent_is_installed_by(const struct settings *settings);

/* Adds the agent's hosts, its credential and its variables. Without a credential it gets a placeholder that
 * stands for nothing. */
int agent_admit(const struct run_request *r, struct policy *policy, struct vault *vault, struct strv *env,
		struct err *e);
/* Notes the login in the request, for a snapshot, and adds to PATH where agent_install_line() puts the
 * program. */
void agent_connect(struct supervisor *s);
/* Puts the user's instructions, skills and settings in a new sandbox, once it is connected. */
int agent_furnish(struct supervisor *s, struct err *e);
/* Adds the command as it is to be run: the run's own, or an exec's. */
int agent_command(const struct supervisor *s, const struct strv *argv, struct strv *out, struct err *e);

/* agent.h: the client's part in running an agent that has a profile (agent/profile.h). */
#pragma once

#include "client/request.h"

/* For a request that has its command and settings. If that is an agent's, has the template hold its program.
 * With `needs_login` it fails when the agent would have no credential. */
int agent_prepare(struct run_request *r, bool needs_login, struct err *e);
/* For a request that visits or wakes the run of `command`: an agent's key from -e stays outside. */
int agent_hold_back(const struct strv *command, struct run_request *r, struct err *e);
/* If the earlier run had the same agent, the request falls back on that one's server. */
void agent_inherit_login(const char *earlier, struct run_request *r);
/* If `command` began an agent's conversation, adds the command that returns to it, and returns 1. */
int agent_continuation(const struct strv *command, struct strv *out, struct err *e);

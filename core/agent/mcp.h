/* mcp.h: starts the servers of the setting `mcp` in a sandbox, and tells an agent how to reach them. */
#pragma once

#include "config/json.h"
#include "sandbox/sandbox.h"

struct mcp_site {
	struct sandbox *sandbox;
	const char *user, *folder;
	const struct strv *env;
};

/* Starts them all at once, and waits until each is up. One that fails adds to the sandbox's warnings, which
 * the run that gets the sandbox shows; the run goes on without it. */
int mcp_start(const struct strv *servers, const struct mcp_site *site, struct err *e);

/* Adds them to the text of an agent's settings file. `rule` is that file's in the profile: "mcpMember" names
 * the object or table of servers, and "mcpStdio" and "mcpHttp" are what one looks like. */
void mcp_register(struct json_object *rule, const struct strv *servers, struct buf *file);

/* tools.h: programs from the host's PATH, carried into a sandbox with what they need to run there, whatever
 * its C library, and with none of their settings or credentials. */
#pragma once

#include "base/progress.h"
#include "config/digest.h"
#include "sandbox/sandbox.h"
#include "wire/files.h"

#define TOOLS_BIN "/opt/wks/tools/bin" /* leads the sandbox's PATH */

struct tool_query {
	const struct strv *names; /* each a name on the user's PATH, or an absolute path */
	const struct strv *env; /* the user's variables */
	const char *root; /* the repo, for version managers whose shims look at it */
};

/* Adds which programs they are now. On the hot path: a few system calls each. Fails for one that is not
 * there. */
int tools_digest(const struct tool_query *q, struct digest *d, struct err *e);
/* Copies them into a future template, and adds to `env` the variables that they need besides PATH. */
int tools_install(const struct tool_query *q, struct sandbox *sb, struct files *guest, struct strv *env,
		  const struct progress *progress, struct err *e);

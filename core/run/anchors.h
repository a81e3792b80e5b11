/* anchors.h: makes a sandbox's programs trust the proxy's authority, and those that the user trusts. */
#pragma once

#include "base/buf.h"
#include "sandbox/sandbox.h"
#include "wire/files.h"

/* `user_env` holds the user's variables. Adds to `env` those that commands in the sandbox need. */
int anchors_install(struct sandbox *sb, struct files *guest, const struct settings *settings,
		    const struct strv *user_env, struct strv *env, struct err *e);

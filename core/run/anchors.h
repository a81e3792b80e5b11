/* anchors.h: makes a sandbox's programs trust the proxy's authority, and those that the user trusts. */
#pragma once

#include "base/buf.h"
#include "sandbox/sandbox.h"
#include "wire/files.h"

/* For a template, before it is frozen: adds what every run needs, which is the proxy's authority and those of
 * the host's system store. The template depends on what anchors_fingerprint() adds. */
int anchors_prepare(struct sandbox *sb, struct files *guest, struct err *e);
void anchors_fingerprint(struct digest *d);

/* For a sandbox in which no command has run yet. `user_env` holds the user's variables. Adds to `env` those
 * that commands in the sandbox need. */
int anchors_install(struct sandbox *sb, struct files *guest, const struct settings *settings,
		    const struct strv *user_env, struct strv *env, struct err *e);

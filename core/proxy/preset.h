/* preset.h: what @npm and its kind stand for on this machine. */
#pragma once

#include "config/rule.h"
#include "proxy/tool_settings.h"

/* Starts as { 0 }. */
struct expansion {
	struct strv rules; /* for public services */
	struct strv mirror_rules; /* for what the user's own settings name, which may be private */
	struct strv replaced; /* for public services that a mirror may stand in for: only to be denied */
	struct strv guest_env;
};

int preset_expand(enum preset preset, const struct user *user, struct expansion *out, struct err *e);
void expansion_free(struct expansion *x);

/* session.h: how commands start in a sandbox. It is found out in the template, and kept with it and with
 * snapshots. */
#pragma once

#include "run/plan.h"

struct session {
	char *home, *folder;
	struct strv container; /* the variables of the image, the recipe's containerEnv and the tools */
	struct strv env; /* those, with what the user's shell and remoteEnv add */
	struct strv notes; /* for the user, once */
};

/* For a sandbox that has just booted. */
int session_begin(struct session *s, const struct plan *plan, struct sandbox *sb, struct err *e);
void session_add_tools(struct session *s, const struct strv *env);
/* Works out `env` anew, since a step of the set-up may have changed the shell's profile. */
void session_probe(struct session *s, const struct plan *plan, struct sandbox *sb);

int session_save(const struct session *s, const char *dir, struct err *e);
/* A folder without one gives that of the default image. */
int session_load(struct session *s, const struct plan *plan, const char *dir, struct err *e);
void session_free(struct session *s);

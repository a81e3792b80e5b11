/* profile.h: what wks knows of an agent's CLI: recipes/agents/NAME.json, or in its place the user's
 * agents/NAME.json under PLACE_CONFIG. wks-agents(7) describes the keys.
 *   profile.c         reading one, and what it makes of a command line
 *   profile_login.c   the user's credential and base URL
 *   profile_files.c   the user's instructions, skills and settings */
#pragma once

#include "base/progress.h"
#include "config/json.h"
#include "proxy/vault.h"

struct profile {
	char *name; /* also that of its program */
	struct json_object *json; /* every key is known, and of the right type */
};

bool profile_exists(const char *name);
/* Returns 1, or 0 if no profile has that name, which may be any word or NULL. */
int profile_load(const char *name, struct profile *out, struct err *e);
int profile_parse(const char *file, const char *text, size_t len, struct json_object **out, struct err *e);
void profile_free(struct profile *p);
#define AUTO_PROFILE __attribute__((cleanup(profile_free)))

enum profile_mode {
	PROFILE_PLAIN, /* it calls no model, as for --version */
	PROFILE_HEADLESS,
	PROFILE_INTERACTIVE, /* given a terminal */
};

enum profile_mode profile_mode(const struct profile *p, const struct strv *argv);
/* Adds the user's command with the profile's arguments in it. */
void profile_command(const struct profile *p, const struct strv *argv, struct strv *out);
/* Adds the command that returns to the conversation which argv began. */
void profile_continuation(const struct profile *p, const struct strv *argv, struct strv *out);

/* The place on the host of a path that starts at the home folder. */
char *profile_host_path(const struct profile *p, const struct strv *env, const char *path) NEVER_NULL;

struct login {
	struct strv variables; /* the user's, from which `secret` is read */
	struct secret
		secret; /* it has a name if the profile has credentials, and `from` if the user has one */
	bool stored; /* it is among the run's own secrets instead */
	const char *kind; /* lives in the profile; or NULL */
	char *lack; /* for the user, if the agent could not work as things are; or NULL */
	char *base_url; /* as the sandbox writes it, or NULL */
	struct strv rules, env; /* for the sandbox; without the placeholder */
	struct strv
		memo; /* if the server is the user's own: its "url", and the "credential" for it by name */
};

/* `secrets` are the names of the run's own. Having no credential is no failure. `memo` is that of the
 * run's earlier login, and holds unless the user names a server now. */
int profile_login(const struct profile *p, const struct strv *user_env, const struct strv *secrets,
		  const struct strv *memo, struct login *out, struct err *e);
/* Adds the value of each of the profile's credentials that is in these variables or in its file. */
void profile_keys_held(const struct profile *p, const struct strv *env, struct strv *out);
/* Whether the variable holds a credential or the base URL. */
bool profile_reads(const struct profile *p, const char *variable);
void login_free(struct login *l);
#define AUTO_LOGIN __attribute__((cleanup(login_free)))

struct furnishing {
	const struct profile *profile;
	const struct login *login;
	const struct strv *user_env;
	struct vault *vault; /* the run's */
	const char *workspace, *placeholder;
	const struct strv *mcp; /* the setting, or NULL */
	const struct progress *progress;
	/* Gets each file for the sandbox's home. */
	int (*put)(void *ctx, const char *path, bool executable, const struct buf *body, struct err *e);
	void *ctx;
};

/* What cannot be read, is too big or holds a credential is left out, with a note. */
int profile_furnish(const struct furnishing *f, struct err *e);
/* Adds the text that one member of "settings" makes of the user's file. */
int profile_settings(const struct furnishing *f, struct json_object *rule, const struct buf *users,
		     struct buf *out, struct err *e);

/* The text of a top-level key in TOML, or NULL if it is not there. It is "" unless it is a plain string. */
char *profile_toml_text(const struct buf *toml, const char *key);

/* tool_settings.h: what the user's own package tools are set to. Each function fills a list of KEY=value, in
 * which the setting that the tool would obey has won. Values may hold passwords. No file of a repo is read.
 */
#pragma once

#include "base/buf.h"

enum { TOOL_FILE_MAX = 1 << 20 };

struct user {
	struct strv env;
	char *repo_root; /* or NULL */
	char *apt_mirror; /* the setting `mirror`, or NULL */
};

/* registry and @SCOPE:registry. Fails if neither a setting nor npm itself names a registry. */
int npm_settings(const struct user *user, struct strv *out, struct err *e);
/* Those of them that come from variables, and so beat a repo's .npmrc. */
void npm_variables(const struct user *user, struct strv *out);
/* index-url and extra-index-url */
int pip_settings(const struct user *user, struct strv *out, struct err *e);
/* The variables that begin with GO. */
int go_settings(const struct user *user, struct strv *out, struct err *e);
/* Dotted keys, such as registries.NAME.index */
int cargo_settings(const struct user *user, struct strv *out, struct err *e);

/* The parsers behind them. Lines that they do not understand are skipped. `env` fills in ${NAME}. */
void npmrc_parse(const char *text, const struct strv *env, struct strv *out);
void pip_conf_parse(const char *text, struct strv *out); /* keys are SECTION.KEY */
void cargo_toml_parse(const char *text, struct strv *out); /* strings only */

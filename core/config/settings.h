/* settings.h: one schema, read from the user's config.json and from the repo's devcontainer.json. */
#pragma once

#include "base/buf.h"
#include "base/progress.h"
#include "config/repo_file.h"

enum isolation { ISOLATION_AUTO, ISOLATION_VM, ISOLATION_KVM, ISOLATION_EMULATED, ISOLATION_NS };

/* A number for which 0 is a choice. */
struct bound {
	bool set;
	unsigned value;
};

struct settings {
	enum isolation isolation;
	bool isolation_named; /* tells a chosen "auto" from no choice */
	unsigned cpus; /* for these three, 0 means that nobody set it */
	uint64_t memory, disk;
	struct strv packages, artifacts, include, exclude;
	struct strv setup, health; /* shell lines, for the sandbox */
	struct strv cache; /* folders, from the top of the repo or from "~/" */
	struct strv allow, deny, secrets;
	struct strv routes; /* each is "NAME:PORT=HOST:PORT": inside, then outside */
	struct strv tools, repos;
	struct strv services; /* each is NAME=OBJECT, the object as compact JSON */
	struct strv mcp; /* see config/mcp.h */
	char *pre_commit; /* "true", "false" or NULL */
	char *notify; /* how long a long run is, or "off"; or NULL */
	char *recipe; /* a built-in one's name, a folder's under .devcontainer, or a path; or NULL */
	char *default_image; /* a reference for hosts without apt, or NULL */
	char *ca_file; /* an absolute path, or NULL */
	char *kernel; /* an absolute path, or NULL */
	char *mirror; /* the URL of a Debian mirror, or NULL for the one in the user's apt settings */
	struct {
		struct bound size;
		uint64_t memory, idle; /* bytes and milliseconds; 0 means that nobody set it */
	} pool;
	struct {
		uint64_t runs, size; /* milliseconds and bytes; 0 means that nobody set it */
	} retention;
};

/* What a repo's settings and recipe ask for beyond the sandbox. */
struct trust_request {
	char *file; /* the devcontainer.json, or NULL */
	struct strv lines; /* one for each request, for people; none if it asks for nothing */
	struct strv subjects; /* pairs, of which the hash is made: a request's kind, then its value */
	char hash[65];
	bool granted; /* also when it asks for nothing */
};

/* Merges, weakest first: the user's file, WKS_ISOLATION, the repo's file, then `flags` (which may be NULL).
 * Lists add up. A repo may raise isolation, never lower it. Unless trust->granted, what the repo requests
 * is left out. repo_root and trust may be NULL. Starts no process. Warnings go to progress.
 * It knows nothing of recipes: to act on a repo, use recipe_load(). */
int settings_load(const char *repo_root, const struct settings *flags, struct settings *out,
		  struct trust_request *trust, const struct progress *progress, struct err *e);

/* The steps of settings_load(). The caller frees `out`, also after a failure. */
int settings_load_user(struct settings *out, struct err *e);
/* Adds its requests to trust. `isolation` is the user's, which the repo cannot lower. */
int settings_load_repo(const struct repo_file *file, enum isolation isolation, struct settings *out,
		       struct trust_request *trust, struct err *e);
/* Unless `trusted`, only what is harmless is taken. */
void settings_merge(struct settings *s, const struct settings *over, bool trusted);

/* Sets one key from a flag's text, with the checks that files get. A list grows by one item. A
 * recipe's path starts at the current folder. */
int settings_set(struct settings *s, const char *key, const char *text, struct err *e);
/* Adds an item to a list in the user's config.json, unless it is there. Comments and layout stay. */
int settings_append(const char *key, const char *item, struct err *e);
void settings_free(struct settings *s);
#define AUTO_SETTINGS __attribute__((cleanup(settings_free)))

/* For handing merged settings to another process. */
struct json_object *settings_to_json(const struct settings *s);
int settings_from_json(struct json_object *json, struct settings *out, struct err *e);

const char *isolation_name(enum isolation isolation);

/* Adds one request for each value. `kind` is hashed and must never change; `wish` is for people. An empty
 * value stands for a request that has none. */
void trust_ask(struct trust_request *request, const char *kind, const char *wish, const struct strv *values);
/* Fills in hash and granted. The hash covers the requests alone, so that other edits keep the user's trust.
 */
void trust_decide(const char *repo_root, struct trust_request *request);
int trust_grant(const char *repo_root, const struct trust_request *request, struct err *e);
/* Forgets every grant to the repo. */
int trust_revoke(const char *repo_root, bool *had_any, struct err *e);
void trust_request_free(struct trust_request *request);
#define AUTO_TRUST __attribute__((cleanup(trust_request_free)))

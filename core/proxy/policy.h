/* policy.h: which names, ports and requests a sandbox may reach. Pure decisions: nothing here connects or
 * resolves. Nothing is allowed until a rule says so, and a deny rule wins. Not thread-safe.
 *
 * A rule is [METHOD ]HOST[:PORT][/PATH], with `*` in the first label or the path, or a preset such as @npm.
 * Without a port it covers every port. wks-config(5) says what each form covers. */
#pragma once

#include <sys/socket.h>

#include "config/rule.h"
#include "config/settings.h"

struct target {
	const char *host; /* normalised */
	uint16_t port;
	const char *method,
		*path; /* a request's, as sent, query and all; both NULL for the connection itself */
};

enum verdict {
	VERDICT_DENY,
	VERDICT_ALLOW,
	VERDICT_PER_REQUEST, /* for a connection only: it must be read as HTTP, and each request decided */
};

struct decision {
	enum verdict verdict;
	bool unruled; /* denied only because no rule speaks of it */
	bool partly_denied; /* if unruled: a deny rule names some of its requests */
	char rule[RULE_MAX + 32]; /* the one that decided, as the user wrote it; "" if unruled */
	char route_host[HOST_MAX + 1]; /* where to connect instead; "" if there is no route */
	uint16_t route_port;
};

struct policy;
/* From the settings allow, deny and routes. Presets take their mirrors from the user's tool settings, found
 * through `env` (the user's variables) and repo_root (which may be NULL), and only when a preset is used. */
struct policy *policy_new(const struct settings *settings, const struct strv *env, const char *repo_root,
			  struct err *e);
void policy_free(struct policy *p);
int policy_add(struct policy *p, enum verdict verdict, const char *rule, struct err *e);

/* For image builds: allows whatever no rule speaks of. Addresses are held to policy_permits_address() still.
 */
void policy_open(struct policy *p);

struct decision policy_decide(const struct policy *p, const struct target *target);
/* Whether an allowed target may be reached at the address that its name (or its route's) resolved to.
 * Loopback, private, link-local and other special addresses must be named by a rule for that address, by a
 * route, or by the user's mirror settings; a deny rule for an address holds whatever name led to it. */
bool policy_permits_address(const struct policy *p, const struct target *target,
			    const struct sockaddr *address);
/* The narrowest sensible rule that would allow a denied target, safe to show and to type. The caller frees.
 */
char *policy_suggest(const struct policy *p, const struct target *target);

/* Adds the variables that point the sandbox's package tools at the mirrors of the presets in use.
 * They hold no credentials. */
void policy_guest_env(const struct policy *p, struct strv *env);

/* policy_fixture.h: one policy, and short ways to ask it about URLs. Nothing connects. */
#pragma once

#include <arpa/inet.h>

#include "config/url.h"
#include "proxy/policy.h"
#include "scratch_home.h"

static struct policy *policy;
static struct strv user_env;
static const char *repo_root;
static struct err e;

static inline int forget_policy(void **state __attribute__((unused)))
{
	policy_free(TAKE(policy));
	strv_free(&user_env);
	return 0;
}

static inline void use(const char *const *allow, const char *const *deny, const char *const *routes)
{
	struct settings settings = { 0 };

	strv_add_all(&settings.allow, allow);
	strv_add_all(&settings.deny, deny);
	strv_add_all(&settings.routes, routes);
	policy_free(policy);
	policy = policy_new(&settings, &user_env, repo_root, &e);
	settings_free(&settings);
	if (!policy)
		fail_msg("%s", e.msg);
}

/* With no method, the connection. */
static inline struct target target_of(const char *method, const char *text, struct url *url)
{
	assert_int_equal(url_parse(text, url, &e), 0);
	return (struct target){ url->host, url->port, method, method ? url->path : NULL };
}

static inline struct decision decide(const char *method, const char *text)
{
	struct url url;
	const struct target target = target_of(method, text, &url);

	return policy_decide(policy, &target);
}

static inline bool permits(const char *method, const char *text, const char *address)
{
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6 };
	struct sockaddr_in v4 = { .sin_family = AF_INET };
	struct url url;
	const struct target target = target_of(method, text, &url);

	if (inet_pton(AF_INET, address, &v4.sin_addr) == 1)
		return policy_permits_address(policy, &target, (struct sockaddr *)&v4);
	assert_int_equal(inet_pton(AF_INET6, address, &v6.sin6_addr), 1);
	return policy_permits_address(policy, &target, (struct sockaddr *)&v6);
}

static inline void expect(enum verdict verdict, const char *method, const char *const *urls)
{
	for (; *urls; urls++)
		if (decide(method, *urls).verdict != verdict)
			fail_msg("%s %.100s: the verdict is not %d", method ? method : "connect", *urls,
				 verdict);
}
#define ALLOWED(method, ...) expect(VERDICT_ALLOW, method, ARGV(__VA_ARGS__))
#define DENIED(method, ...) expect(VERDICT_DENY, method, ARGV(__VA_ARGS__))

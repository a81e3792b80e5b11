/* Three lines: a rule, a host and a path. What a rule allows it must also deny, and a suggestion must work.
 */
#include "base/text.h"
#include "proxy/policy.h"
#include "proxy/resolver.h"
#include "run/publish.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const char *rule, const struct target *target)
{
	struct err e;
	struct policy *p = policy_new(&(struct settings){ 0 }, NULL, NULL, &e);
	AUTO_FREE char *suggestion = NULL;

	if (policy_add(p, VERDICT_ALLOW, rule, &e) < 0)
		abort();
	if (policy_decide(p, target).verdict == VERDICT_ALLOW) {
		if (policy_add(p, VERDICT_DENY, rule, &e) < 0 ||
		    policy_decide(p, target).verdict != VERDICT_DENY)
			abort();
	} else {
		suggestion = policy_suggest(p, target);
		if (strpbrk(suggestion, "'\"$`\\\n\x1b") ||
		    policy_add(p, VERDICT_ALLOW, suggestion, &e) < 0 ||
		    policy_decide(p, target).verdict != VERDICT_ALLOW)
			abort();
	}
	policy_free(p);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = xstrndup((const char *)data, size);
	char *path = text, *first = strsep(&path, "\n"), *name = strsep(&path, "\n");
	char host[HOST_MAX + 1], again[HOST_MAX + 1];
	struct published port;
	struct subnet subnet;
	struct route route;
	struct rule rule;
	struct err e;

	route_parse(first, &route, &e);
	endpoint_parse(first, &(union endpoint){ 0 });
	if ((published_parse(first, &port) && !port.inside) ||
	    (subnet_parse(first, &subnet) && subnet.bits > 128))
		abort();
	/* Presets would read this machine's files. */
	if (rule_parse(first, &rule, &e) < 0 || rule.kind == RULE_PRESET || !path ||
	    !host_normalise(name, host))
		return 0;
	if (!host_normalise(host, again) || !text_is(host, again))
		abort();
	check(first, &(struct target){ host, 443, "GET", path });
	return 0;
}

#include "proxy/policy.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "proxy/address_class.h"
#include "proxy/path_match.h"
#include "proxy/preset.h"

enum { ENTRIES_MAX = 10000, SUGGESTED_PATH_MAX = 200 };

struct entry {
	struct rule rule; /* never a preset */
	bool denies;
	bool mirror; /* from the user's tool settings, so its name may have any address */
	struct strv patterns; /* none if it covers every path */
	char *written;
};

struct policy {
	struct entry *entries;
	size_t count;
	struct route *routes;
	size_t route_count;
	struct user user;
	struct strv guest_env;
	bool open;
};

/* A host and port that rules are tried on. */
struct place {
	const char *host; /* or NULL, when only the address is known */
	uint16_t port;
	bool has_address;
	struct address address;
};

/* A target, with the readings of its path once a rule has needed them. */
struct question {
	const struct target *target;
	bool has_readings;
	struct readings readings;
};

static void question_free(struct question *q)
{
	readings_free(&q->readings);
}
#define AUTO_QUESTION __attribute__((cleanup(question_free)))

static void drop_entries(struct policy *p, size_t kept)
{
	while (p->count > kept) {
		struct entry *entry = &p->entries[--p->count];

		strv_free(&entry->patterns);
		free(entry->written);
	}
}

static int add_entry(struct policy *p, const struct entry *from, const char *written, struct err *e)
{
	struct entry *entry;

	if (p->count == ENTRIES_MAX)
		return err_msg(e, -E2BIG, "more than the limit of %d rules; use * to cover several hosts",
			       ENTRIES_MAX);
	/* It doubles at each power of two. */
	if (!(p->count & (p->count - 1)))
		p->entries = xresize(p->entries, p->count ? 2 * p->count : 1, sizeof(*p->entries));
	entry = &p->entries[p->count++];
	*entry = *from;
	entry->written = xstrdup(written);
	if (*entry->rule.path && !text_is(entry->rule.path, "/*"))
		path_patterns(entry->rule.path, &entry->patterns);
	return 0;
}

static int add_expanded(struct policy *p, const struct strv *rules, struct entry entry, const char *written,
			struct err *e)
{
	for (size_t i = 0; i < rules->n; i++) {
		if (rule_parse(rules->v[i], &entry.rule, e) < 0)
			return e->code;
		if (entry.denies)
			entry.rule.method[0] = '\0';
		if (add_entry(p, &entry, written, e) < 0)
			return e->code;
	}
	return 0;
}

static int add_preset(struct policy *p, enum preset preset, bool denies, struct err *e)
{
	__attribute__((cleanup(expansion_free))) struct expansion x = { 0 };
	const char *name = preset_names[preset];
	size_t before = p->count;

	if (preset_expand(preset, &p->user, &x, e) < 0 ||
	    (denies && add_expanded(p, &x.replaced, (struct entry){ .denies = true }, name, e) < 0) ||
	    add_expanded(p, &x.rules, (struct entry){ .denies = denies }, name, e) < 0 ||
	    add_expanded(p, &x.mirror_rules, (struct entry){ .denies = denies, .mirror = true }, name, e) <
		    0) {
		drop_entries(p, before);
		return err_wrap(e, "%s", name);
	}
	if (!denies)
		strv_add_all(&p->guest_env, strv_items(&x.guest_env));
	return 0;
}

int policy_add(struct policy *p, enum verdict verdict, const char *rule, struct err *e)
{
	struct entry entry = { .denies = verdict == VERDICT_DENY };

	if (rule_parse(rule, &entry.rule, e) < 0)
		return e->code;
	for (size_t i = 0; i < p->count; i++)
		if (p->entries[i].denies == entry.denies && text_is(p->entries[i].written, rule))
			return 0;
	if (entry.rule.kind == RULE_PRESET)
		return add_preset(p, entry.rule.preset, entry.denies, e);
	return add_entry(p, &entry, rule, e);
}

static int add_settings(struct policy *p, const struct settings *settings, struct err *e)
{
	for (size_t i = 0; i < settings->deny.n; i++)
		if (policy_add(p, VERDICT_DENY, settings->deny.v[i], e) < 0)
			return e->code;
	for (size_t i = 0; i < settings->allow.n; i++)
		if (policy_add(p, VERDICT_ALLOW, settings->allow.v[i], e) < 0)
			return e->code;
	if (settings->routes.n)
		p->routes = xresize(NULL, settings->routes.n, sizeof(*p->routes));
	for (; p->route_count < settings->routes.n; p->route_count++)
		if (route_parse(settings->routes.v[p->route_count], &p->routes[p->route_count], e) < 0)
			return e->code;
	return 0;
}

struct policy *policy_new(const struct settings *settings, const struct strv *env, const char *repo_root,
			  struct err *e)
{
	struct policy *p = xalloc(sizeof(*p));

	strv_add_all(&p->user.env, env ? strv_items(env) : NULL);
	p->user.repo_root = repo_root ? xstrdup(repo_root) : NULL;
	p->user.apt_mirror = settings->mirror ? xstrdup(settings->mirror) : NULL;
	if (add_settings(p, settings, e) == 0)
		return p;
	policy_free(p);
	return NULL;
}

void policy_free(struct policy *p)
{
	if (!p)
		return;
	drop_entries(p, 0);
	free(p->entries);
	free(p->routes);
	strv_free(&p->user.env);
	free(p->user.repo_root);
	free(p->user.apt_mirror);
	strv_free(&p->guest_env);
	free(p);
}

static struct place place_of(const char *host, uint16_t port)
{
	struct place place = { .host = host, .port = port };

	place.has_address = address_parse(host, &place.address);
	return place;
}

static bool is_localhost(const char *host)
{
	return text_is(host, "localhost");
}

static bool in_range(const struct rule *rule, const struct address *a)
{
	return address_is_v4(a) == address_is_v4(&rule->address) &&
	       address_within(a, &rule->address, rule->bits);
}

static bool covers_address(const struct entry *entry, const struct address *a)
{
	const struct rule *rule = &entry->rule;
	struct address other;

	if (rule->kind != RULE_ADDRESS)
		return is_localhost(rule->host) && address_is_loopback(a);
	if (in_range(rule, a) || (address_carried(a, &other) && in_range(rule, &other)))
		return true;
	/* A connection to 0.0.0.0 reaches 127.0.0.1, and most servers there listen on ::1 as well. */
	return entry->denies && address_is_loopback(a) && (!address_is_v4(a) || !a->bytes[12]) &&
	       address_parse("127.0.0.1", &other) && in_range(rule, &other);
}

static bool covers_localhost(const struct entry *entry)
{
	struct address v4, v6;

	address_parse("127.0.0.1", &v4);
	address_parse("::1", &v6);
	return covers_address(entry, &v4) || covers_address(entry, &v6) ||
	       (entry->mirror && host_is_loopback(entry->rule.host));
}

static bool wildcard_covers(const struct entry *entry, const struct place *place)
{
	const char *pattern = entry->rule.host, *host = place->host;

	if (text_is(pattern, "*"))
		return entry->denies ||
		       (place->has_address ? !address_is_special(&place->address) : !is_localhost(host));
	if (place->has_address || (is_localhost(host) && !entry->denies))
		return false;
	/* Only a `*` that is a whole label spans dots. */
	if (!text_after(pattern, "*.") && !text_is(strchrnul(pattern, '.'), strchrnul(host, '.')))
		return false;
	return wildcard_matches(pattern, host);
}

static bool covers_place(const struct entry *entry, const struct place *place)
{
	if (entry->rule.port && entry->rule.port != place->port)
		return false;
	if (entry->rule.kind == RULE_WILDCARD)
		return place->host && wildcard_covers(entry, place);
	if (place->has_address)
		return covers_address(entry, &place->address);
	return is_localhost(place->host) ? covers_localhost(entry) : text_is(entry->rule.host, place->host);
}

static bool is_partial(const struct entry *entry)
{
	return *entry->rule.method || entry->patterns.n;
}

static bool covers_method(const struct entry *entry, const char *method)
{
	int (*compare)(const char *, const char *) = entry->denies ? strcasecmp : strcmp;
	const char *named = entry->rule.method;

	return !*named || compare(named, method) == 0 ||
	       (text_is(named, "GET") && compare("HEAD", method) == 0);
}

/* For a connection: whether it covers all that could be sent on it. */
static bool covers_request(const struct entry *entry, struct question *q)
{
	if (!q->target->method)
		return !is_partial(entry);
	if (!covers_method(entry, q->target->method))
		return false;
	if (!entry->patterns.n)
		return true;
	if (!q->has_readings)
		readings_find(q->target->path ? q->target->path : "", &q->readings);
	q->has_readings = true;
	return (entry->denies ? path_may_match : path_surely_matches)(&entry->patterns, &q->readings);
}

/* The last one wins, as with other settings. */
static const struct route *find_route(const struct policy *p, const struct target *target)
{
	for (size_t i = p->route_count; i--;)
		if (p->routes[i].name_port == target->port && text_is(p->routes[i].name, target->host))
			return &p->routes[i];
	return NULL;
}

/* Of the entries of one kind that speak of a place: the first that covers the question, and the first of all.
 */
struct finding {
	const struct entry *covering, *any;
};

static void search(const struct policy *p, bool denies, const struct place *place, struct question *q,
		   struct finding *found)
{
	for (size_t i = 0; i < p->count && !found->covering; i++) {
		const struct entry *entry = &p->entries[i];

		if (entry->denies != denies || !covers_place(entry, place))
			continue;
		if (!found->any)
			found->any = entry;
		if (covers_request(entry, q))
			found->covering = entry;
	}
}

static void follow_route(const struct route *route, struct decision *d)
{
	memcpy(d->route_host, route->host, sizeof(d->route_host));
	d->route_port = route->port;
}

/* A sandbox has one name for all of the loopback, and a mirror may be on any of its addresses. */
static void follow_mirror(const struct entry *entry, const struct target *target, struct decision *d)
{
	const struct rule *rule = &entry->rule;

	if (!entry->mirror || !is_localhost(target->host) || rule->kind != RULE_ADDRESS ||
	    text_is(rule->host, "127.0.0.1"))
		return;
	memcpy(d->route_host, rule->host, sizeof(d->route_host));
	d->route_port = rule->port;
}

void policy_open(struct policy *p)
{
	p->open = true;
}

struct decision policy_decide(const struct policy *p, const struct target *target)
{
	const struct place place = place_of(target->host, target->port);
	const struct route *route = find_route(p, target);
	AUTO_QUESTION struct question q = { .target = target };
	struct finding deny = { 0 }, allow = { 0 };
	struct decision d = { .verdict = VERDICT_DENY };
	const struct entry *allowing;

	search(p, true, &place, &q, &deny);
	if (route) {
		const struct place outside = place_of(route->host, route->port);

		search(p, true, &outside, &q, &deny);
	}
	if (deny.covering) {
		snprintf(d.rule, sizeof(d.rule), "%s", deny.covering->written);
		return d;
	}
	d.verdict = !target->method && deny.any ? VERDICT_PER_REQUEST : VERDICT_ALLOW;
	if (route) {
		AUTO_FREE char *outside = host_port_text(route->host, route->port);

		snprintf(d.rule, sizeof(d.rule), "route %s:%u=%s", route->name, route->name_port, outside);
		follow_route(route, &d);
		return d;
	}
	search(p, false, &place, &q, &allow);
	allowing = allow.covering || target->method ? allow.covering : allow.any;
	if (!allowing && p->open) {
		snprintf(d.rule, sizeof(d.rule), "any public host");
		return d;
	}
	if (!allowing)
		return (struct decision){ .verdict = VERDICT_DENY,
					  .unruled = true,
					  .partly_denied = deny.any };
	if (!allow.covering)
		d.verdict = VERDICT_PER_REQUEST;
	snprintf(d.rule, sizeof(d.rule), "%s", allowing->written);
	follow_mirror(allowing, target, &d);
	return d;
}

bool policy_permits_address(const struct policy *p, const struct target *target,
			    const struct sockaddr *address)
{
	const struct route *route = find_route(p, target);
	const struct place named =
		route ? place_of(route->host, route->port) : place_of(target->host, target->port);
	struct place resolved = { .port = named.port, .has_address = true };
	AUTO_QUESTION struct question q = { .target = target };
	bool permitted;

	if (!address_from_socket(address, &resolved.address))
		return false;
	permitted = route || !address_is_special(&resolved.address);
	for (size_t i = 0; i < p->count; i++) {
		const struct entry *entry = &p->entries[i];
		bool by_name = covers_place(entry, &named), by_address = covers_place(entry, &resolved);

		/* policy_decide() holds a connection's requests only to the rules that it finds by name. */
		if (entry->denies && by_address &&
		    (covers_request(entry, &q) || (!target->method && !by_name)))
			return false;
		if (entry->denies || permitted)
			continue;
		if (entry->mirror)
			permitted = by_name && (by_address ||
						(entry->rule.kind == RULE_NAME && !is_localhost(named.host)));
		else
			permitted = by_address && (covers_request(entry, &q) || (by_name && !target->method));
	}
	return permitted;
}

/* A rule for one request. Its path ends in `*` where it stops being plain. */
static char *request_rule(const char *place, const struct target *target)
{
	const char *path = target->path && *target->path == '/' ? target->path : "/";
	size_t len = strspn(path, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-@+");

	len = min_size(len, SUGGESTED_PATH_MAX);
	return xformat("%s %s%.*s%s", target->method, place, (int)len, path,
		       path[len] && path[len] != '?' ? "*" : "");
}

static bool would_allow(const char *rule, const struct target *target)
{
	struct policy *trial = xalloc(sizeof(*trial));
	struct err ignored;
	bool allows = policy_add(trial, VERDICT_ALLOW, rule, &ignored) == 0 &&
		      policy_decide(trial, target).verdict == VERDICT_ALLOW;

	policy_free(trial);
	return allows;
}

char *policy_suggest(const struct policy *p, const struct target *target)
{
	const struct place place = place_of(target->host, target->port);
	bool usual = (target->port == 80 || target->port == 443) && !place.has_address &&
		     !is_localhost(target->host);
	AUTO_FREE char *whole = host_port_text(target->host, usual ? 0 : target->port), *exact = NULL,
		       *by_method = NULL;
	AUTO_QUESTION struct question q = { .target = target };
	struct finding allow = { 0 };

	/* Where the user has allowed part of a host, the whole of it is more than they want. */
	search(p, false, &place, &q, &allow);
	if (!allow.any || !target->method ||
	    target->method[strspn(target->method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")])
		return TAKE(whole);
	exact = request_rule(whole, target);
	if (would_allow(exact, target))
		return TAKE(exact);
	by_method = xformat("%s %s", target->method, whole);
	return would_allow(by_method, target) ? TAKE(by_method) : TAKE(whole);
}

void policy_guest_env(const struct policy *p, struct strv *env)
{
	for (size_t i = 0; i < p->guest_env.n; i++) {
		const char *line = p->guest_env.v[i];
		AUTO_FREE char *name = xstrndup(line, strcspn(line, "="));

		strv_setenv(env, name, line + strlen(name) + 1);
	}
}

/* cmd_net_check.c: what the rules say about a URL, without resolving or connecting. */
#include <ctype.h>
#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/trust.h"
#include "config/json.h"
#include "config/url.h"
#include "proxy/policy.h"

/* What the words ask about. With no method, it is a connection that need not carry HTTP. */
struct query {
	struct url url;
	char *method, *path;
};

static void query_free(struct query *q)
{
	free(q->method);
	free(q->path);
}

static int read_query(const struct strv *words, struct query *out, struct err *e)
{
	const char *word = words->v[words->n - 1], *rest;
	bool has_scheme = text_after(word + strcspn(word, ":/?#"), "://");
	AUTO_FREE char *text = xformat("%s%s", has_scheme ? "" : "https://", word);

	if (url_parse(text, &out->url, e) < 0)
		return e->code;
	rest = out->url.path;
	out->url.path = "";
	if (words->n == 1 && !has_scheme && out->url.has_port && !*rest)
		return 0;
	out->path = xformat("%s%.*s", *rest == '/' ? "" : "/", (int)strcspn(rest, "#"), rest);
	out->method = xstrdup(words->n == 2 ? words->v[0] : "GET");
	for (char *c = out->method; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	if (!*out->method || out->method[strspn(out->method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-")])
		return err_msg(e, -EINVAL, "expected a method, such as POST, and then one URL");
	return 0;
}

static int read_flags(const struct args *args, struct settings *flags, struct err *e)
{
	for (size_t i = 0; i < args->names.n; i++)
		if (!text_is(args->names.v[i], "json") &&
		    settings_set(flags, args->names.v[i], args->values.v[i], e) < 0)
			return e->code;
	return 0;
}

static struct policy *load_policy(const struct settings *flags, struct err *e)
{
	AUTO_FREE char *root = current_repo();
	AUTO_STRV struct strv env = { 0 };
	struct trust_request trust = { 0 };
	struct policy *policy = NULL;
	AUTO_RECIPE struct recipe recipe = { 0 };
	struct settings settings;

	if (recipe_load_here(root, flags, &recipe, &settings, &trust, e) == 0) {
		if (!trust.granted)
			say("what this repo asks for is left out until you allow it with `wks trust`");
		strv_add_all(&env, (const char *const *)environ);
		policy = policy_new(&settings, &env, root, e);
		settings_free(&settings);
	}
	trust_request_free(&trust);
	return policy;
}

static void print_as_json(const struct target *target, const struct decision *d, const char *suggestion)
{
	static const char *const verdicts[] = {
		[VERDICT_DENY] = "deny", [VERDICT_ALLOW] = "allow", [VERDICT_PER_REQUEST] = "per-request"
	};
	AUTO_FREE char *route = *d->route_host ? host_port_text(d->route_host, d->route_port) : NULL;
	AUTO_JSON struct json_object *json = json_object_new_object();

	json_set_text(json, "verdict", verdicts[d->verdict]);
	json_set_text(json, "rule", d->unruled ? NULL : d->rule);
	json_set_text(json, "host", target->host);
	json_set_int(json, "port", target->port);
	json_set_text(json, "method", target->method);
	json_set_text(json, "path", target->path);
	json_set_text(json, "route", route);
	json_set_text(json, "suggestion", suggestion);
	print_json(json);
}

static void print_as_text(const struct target *target, const struct decision *d, const char *suggestion)
{
	AUTO_FREE char *place = host_port_text(target->host, target->port);
	AUTO_BUF struct buf line = { 0 }, shown = { 0 };

	buf_puts(&line, d->verdict == VERDICT_DENY ? "denied: " : "allowed: ");
	if (target->method)
		buf_printf(&line, "%s %s%s", target->method, place, target->path);
	else
		buf_printf(&line, "%s%s", place,
			   d->verdict == VERDICT_PER_REQUEST ? " (only for some HTTP requests)" : "");
	if (suggestion) {
		AUTO_FREE char *flag = text_command(ARGV("--allow", suggestion));

		buf_printf(&line, ", since no rule allows it; to allow it: %s", flag);
	} else {
		buf_printf(&line, ", by the %srule '%s'", d->verdict == VERDICT_DENY ? "deny " : "", d->rule);
	}
	text_clean(&shown, line.data, line.len, TEXT_ONE_LINE);
	buf_putc(&shown, '\n');
	print_buf(&shown);
}

static int run_net_check(const struct args *args, struct err *e)
{
	__attribute__((cleanup(settings_free))) struct settings flags = { 0 };
	__attribute__((cleanup(query_free))) struct query q = { 0 };
	AUTO_FREE char *suggestion = NULL;
	struct policy *policy;
	struct target target;
	struct decision d;

	if (read_query(&args->words, &q, e) < 0 || read_flags(args, &flags, e) < 0)
		return args_refuse(args, "%s", e->msg);
	policy = load_policy(&flags, e);
	if (!policy)
		return e->code;
	target = (struct target){ q.url.host, q.url.port, q.method, q.path };
	d = policy_decide(policy, &target);
	if (d.unruled)
		suggestion = policy_suggest(policy, &target);
	policy_free(policy);
	(args_has(args, "json") ? print_as_json : print_as_text)(&target, &d, suggestion);
	return d.verdict == VERDICT_DENY;
}

const struct command cmd_net_check = {
	.name = "net check",
	.usage = "[METHOD] URL",
	.summary = "Say which rule decides a request, without connecting",
	.flags = (const struct flag[]){ { "allow", 0, "RULE", "Check as if this rule allowed too" },
					{ "deny", 0, "RULE", "Check as if this rule denied too" },
					{ "recipe", 0, "NAME|PATH", "Check with this recipe's rules" },
					{ "json", 0, NULL, "Print the decision as JSON" },
					{ 0 } },
	.min_words = 1,
	.max_words = 2,
	.run = run_net_check,
};

/* cmd_trust.c: the repo asks, the user grants. */
#include "cli/cli.h"
#include "cli/trust.h"
#include "repo/repo.h"

static int revoke_all(const char *root, bool as_json, struct err *e)
{
	AUTO_JSON struct json_object *json = json_object_new_object();
	bool had_any;

	if (trust_revoke(root, &had_any, e) < 0)
		return e->code;
	json_set_text(json, "repo", root);
	json_set_bool(json, "revoked", had_any);
	if (as_json)
		print_json(json);
	else
		say(had_any ? "%s is no longer trusted" : "%s had no trust to revoke", root);
	return 0;
}

static void print_request(const char *root, const struct trust_request *request, bool granted)
{
	AUTO_JSON struct json_object *json = json_object_new_object();

	json_set_text(json, "repo", root);
	json_set_text(json, "file", request->file);
	json_set_list(json, "requests", &request->lines);
	json_set_text(json, "hash", request->lines.n ? request->hash : NULL);
	json_set_bool(json, "granted", granted);
	print_json(json);
}

static int review(const char *root, const struct settings *flags, bool yes, bool as_json, struct err *e)
{
	AUTO_TRUST struct trust_request request = { 0 };
	AUTO_SETTINGS struct settings settings = { 0 };
	AUTO_RECIPE struct recipe recipe = { 0 };

	if (recipe_load_here(root, flags, &recipe, &settings, &request, e) < 0)
		return e->code;
	if (yes && trust_grant(root, &request, e) < 0)
		return e->code;
	if (as_json) {
		print_request(root, &request, yes || request.granted);
		return 0;
	}
	if (!request.lines.n) {
		say("this repo asks for nothing that needs your trust");
		return 0;
	}
	if (yes || request.granted)
		trust_show(&request);
	else if (trust_obtain(root, flags, &request, e) < 0)
		return e->code;
	say("%s; to take it back: wks trust --revoke", request.granted ? "already allowed" : "allowed");
	return 0;
}

static int run_trust(const struct args *args, struct err *e)
{
	bool yes = args_has(args, "yes"), revoking = args_has(args, "revoke"),
	     as_json = args_has(args, "json");
	const char *choice = args_value(args, "recipe");
	AUTO_SETTINGS struct settings flags = { 0 };
	struct repo repo;
	int r;

	if (yes && revoking)
		return args_refuse(args, "--yes and --revoke cannot be combined");
	if (choice && settings_set(&flags, "recipe", choice, e) < 0)
		return args_refuse(args, "%s", e->msg);
	if (repo_find(".", &repo, e) < 0)
		return e->code;
	r = revoking ? revoke_all(repo.root, as_json, e) : review(repo.root, &flags, yes, as_json, e);
	repo_free(&repo);
	return r;
}

const struct command cmd_trust = {
	.name = "trust",
	.usage = "",
	.summary = "Review and allow what this repo's settings and recipe ask for",
	.flags = (const struct flag[]){ { "yes", 'y', NULL, "Allow without asking" },
					{ "revoke", 0, NULL, "Take back all that this repo was allowed" },
					{ "recipe", 0, "NAME|PATH",
					  "Review this recipe rather than the default one" },
					{ "json", 0, NULL, "Print the requests as JSON, and ask nothing" },
					{ 0 } },
	.run = run_trust,
};

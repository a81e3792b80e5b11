/* cmd_trust.c: the repo asks, the user grants. */
#include <errno.h>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/trust.h"
#include "repo/repo.h"

#define AUTO_REQUEST __attribute__((cleanup(trust_request_free)))

static void show(const struct trust_request *request)
{
	say("%s asks to:", request->file);
	for (size_t i = 0; i < request->lines.n; i++)
		say("  %s", request->lines.v[i]);
}

static bool user_agrees(void)
{
	AUTO_FREE char *answer = ask("Allow this, now and in later runs? [y/N] ");
	AUTO_BUF struct buf word = { 0 };

	if (!answer)
		return false;
	buf_puts(&word, answer + strspn(answer, " \t"));
	buf_trim(&word);
	return strcasecmp(buf_str(&word), "y") == 0 || strcasecmp(buf_str(&word), "yes") == 0;
}

static int obtain_trust(const char *repo_root, const struct trust_request *request, struct err *e)
{
	show(request);
	if (!can_ask())
		return err_msg(
			e, -EACCES,
			"you have not allowed this yet; run `wks trust`, or in a script `wks trust --yes`");
	if (!user_agrees())
		return err_msg(e, -EACCES,
			       "not allowed; remove the request from the file, or allow it with `wks trust`");
	return trust_grant(repo_root, request, e);
}

int settings_for_run(const char *repo_root, const struct settings *flags, struct settings *out, struct err *e)
{
	/* The file is read again after a yes, and may ask for something else by then. */
	for (const struct progress *progress = cli_progress();; progress = NULL) {
		AUTO_REQUEST struct trust_request request = { 0 };

		if (settings_load(repo_root, flags, out, &request, progress, e) < 0)
			return e->code;
		if (request.granted)
			return 0;
		settings_free(out);
		if (obtain_trust(repo_root, &request, e) < 0)
			return e->code;
	}
}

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

static int review(const char *root, bool yes, bool as_json, struct err *e)
{
	AUTO_REQUEST struct trust_request request = { 0 };
	struct settings settings;

	if (settings_load(root, NULL, &settings, &request, cli_progress(), e) < 0)
		return e->code;
	settings_free(&settings);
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
		show(&request);
	else if (obtain_trust(root, &request, e) < 0)
		return e->code;
	say("%s; to take it back: wks trust --revoke", request.granted ? "already allowed" : "allowed");
	return 0;
}

static int run_trust(const struct args *args, struct err *e)
{
	bool yes = args_has(args, "yes"), revoking = args_has(args, "revoke"),
	     as_json = args_has(args, "json");
	struct repo repo;
	int r;

	if (yes && revoking)
		return args_refuse(args, "--yes and --revoke cannot be combined");
	if (repo_find(".", &repo, e) < 0)
		return e->code;
	r = revoking ? revoke_all(repo.root, as_json, e) : review(repo.root, yes, as_json, e);
	repo_free(&repo);
	return r;
}

const struct command cmd_trust = {
	.name = "trust",
	.usage = "",
	.summary = "Review and allow what this repo's settings ask for",
	.flags = (const struct flag[]){ { "yes", 'y', NULL, "Allow without asking" },
					{ "revoke", 0, NULL, "Take back all that this repo was allowed" },
					{ "json", 0, NULL, "Print the requests as JSON, and ask nothing" },
					{ 0 } },
	.run = run_trust,
};

#include "cli/trust.h"

#include <errno.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/cli.h"

void trust_show(const struct trust_request *request)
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

int trust_obtain(const char *repo_root, const struct settings *flags, const struct trust_request *request,
		 struct err *e)
{
	const char *choice = flags ? flags->recipe : NULL;
	AUTO_FREE char *command = text_command(ARGV("wks", "trust", choice ? "--recipe" : NULL, choice));

	trust_show(request);
	if (!can_ask())
		return err_msg(e, -EACCES,
			       "you have not allowed this yet; run `%s`, or in a script `%s --yes`", command,
			       command);
	if (!user_agrees())
		return err_msg(e, -EACCES,
			       "not allowed; remove the request from the file, or allow it with `%s`",
			       command);
	return trust_grant(repo_root, request, e);
}

static int load(struct recipe_query query, struct recipe *recipe, struct settings *settings,
		struct trust_request *trust, struct err *e)
{
	AUTO_STRV struct strv env = { 0 };

	strv_add_all(&env, (const char *const *)environ);
	query.env = &env;
	return recipe_load(&query, recipe, settings, trust, e);
}

int recipe_load_here(const char *repo_root, const struct settings *flags, struct recipe *recipe,
		     struct settings *settings, struct trust_request *trust, struct err *e)
{
	return load((struct recipe_query){ .root = repo_root, .flags = flags, .progress = cli_progress() },
		    recipe, settings, trust, e);
}

int settings_for_run(const char *repo_root, const struct settings *flags, struct settings *out,
		     struct recipe *recipe, struct err *e)
{
	struct recipe_query query = { .root = repo_root, .flags = flags, .progress = cli_progress() };

	/* The file is read again after a yes, and may ask for something else by then. */
	for (;; query.progress = NULL) {
		AUTO_TRUST struct trust_request request = { 0 };
		bool hopeless;

		if (load(query, recipe, out, &request, e) < 0)
			return e->code;
		/* An initializeCommand may yet write the missing file. */
		hopeless = recipe->unusable && !recipe->steps[STAGE_INITIALIZE].n;
		if (hopeless)
			err_msg(e, -ENOENT, "%s", recipe->unusable);
		else if (request.granted)
			return 0;
		settings_free(out);
		recipe_free(recipe);
		if (hopeless || trust_obtain(repo_root, flags, &request, e) < 0)
			return e->code;
	}
}

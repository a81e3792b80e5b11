/* cmd_net.c: the wks net commands that steer live runs. */
#include <errno.h>

#include "base/text.h"
#include "cli/cli.h"
#include "client/control.h"
#include "config/settings.h"

static int add_if_live(void *ids, const struct run *run)
{
	if (run_is_live(run))
		strv_add(ids, run->id);
	return 0;
}

/* The run that `word` means, or else the live runs of this repo; outside a repo, all of them. */
static int choose_runs(const char *word, struct strv *ids, struct err *e)
{
	AUTO_FREE char *repo = current_repo();
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };

	if (!word) {
		store = store_open(e);
		return store ? store_list(store, repo, add_if_live, ids, e) : e->code;
	}
	if (open_run(word, &store, &run, e) < 0)
		return e->code;
	add_if_live(ids, &run);
	return ids->n ? 0 : err_msg(e, -ESRCH, "run %s is not live", run.id);
}

static int order(const char *id, const char *action, const char *rule, bool once, struct message *answer,
		 struct err *e)
{
	struct json_object *request = message_new("net");

	json_set_text(request, "action", action);
	json_set_text(request, "rule", rule);
	json_set_bool(request, "once", once);
	return control_call(id, request, CONTROL_QUICK, answer, e);
}

/* Returns how many runs took the order, and adds up their counts. One that fails does not spare the others.
 */
static int order_all(const struct strv *ids, const char *action, const char *rule, bool once, int64_t *count,
		     struct err *e)
{
	int reached = 0, failure = 0;

	for (size_t i = 0; i < ids->n; i++) {
		AUTO_MESSAGE struct message answer = { 0 };
		struct err why;
		const int r = order(ids->v[i], action, rule, once, &answer, &why);

		reached += r == 0;
		*count += json_get_int(answer.json, "count");
		if (r < 0 && r != -ESRCH)
			failure = err_msg(e, r, "run %s: %s", ids->v[i], why.msg);
	}
	return failure < 0 ? failure : reached;
}

static int change_policy(const struct args *args, const char *action, struct err *e)
{
	const bool once = args_has(args, "once"), always = args_has(args, "always");
	AUTO_FREE char *rule = strv_join(&args->words, " ");
	AUTO_STRV struct strv ids = { 0 };
	struct settings checked = { 0 };
	int64_t answered = 0;
	int reached = settings_set(&checked, action, rule, e);

	settings_free(&checked);
	if (reached < 0)
		return args_refuse(args, "%s", e->msg);
	if (once && always)
		return args_refuse(args, "--once and --always do not go together");
	if (choose_runs(args_value(args, "run"), &ids, e) < 0 ||
	    (always && settings_append(action, rule, e) < 0))
		return e->code;
	reached = order_all(&ids, action, rule, once, &answered, e);
	if (reached < 0)
		return reached;
	if (!reached && !always)
		return err_msg(e, -ESRCH,
			       "no run is live here; add --always to keep the rule for later runs");
	if (once && !answered)
		return err_msg(e, -ENOENT, "nothing is waiting for %s; see 'wks net waiting'", rule);
	if (once)
		note("%s %s once", text_is(action, "allow") ? "allowed" : "denied", rule);
	else
		note("%s %s in %d live run%s%s", text_is(action, "allow") ? "allowed" : "denied", rule,
		     reached, PLURAL(reached), always ? ", and in your settings" : "");
	return 0;
}

static int run_allow(const struct args *args, struct err *e)
{
	return change_policy(args, "allow", e);
}

static int run_deny(const struct args *args, struct err *e)
{
	return change_policy(args, "deny", e);
}

static int run_block(const struct args *args, struct err *e)
{
	const bool undo = args_has(args, "undo");
	AUTO_STRV struct strv ids = { 0 };
	int64_t cut = 0;
	int reached;

	if (choose_runs(args->words.n ? args->words.v[0] : "last", &ids, e) < 0)
		return e->code;
	reached = order_all(&ids, undo ? "unblock" : "block", NULL, false, &cut, e);
	if (reached <= 0)
		return reached ? reached : err_msg(e, -ESRCH, "the run has ended");
	if (undo)
		note("run %s follows its rules again", strv_items(&ids)[0]);
	else
		note("run %s is blocked; %lld open connection%s cut", strv_items(&ids)[0], (long long)cut,
		     cut == 1 ? " was" : "s were");
	return 0;
}

static int run_waiting(const struct args *args, struct err *e)
{
	AUTO_JSON struct json_object *list = json_object_new_array();
	AUTO_STRV struct strv ids = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (choose_runs(strv_items(&args->words)[0], &ids, e) < 0)
		return e->code;
	for (size_t i = 0; i < ids.n; i++) {
		AUTO_MESSAGE struct message answer = { 0 };
		AUTO_STRV struct strv waiting = { 0 };

		order(ids.v[i], "waiting", NULL, false, &answer, e);
		json_get_list(answer.json, "waiting", &waiting);
		for (size_t w = 0; w < waiting.n; w++) {
			struct json_object *item = json_object_new_object();
			AUTO_FREE char *shown = text_shown(waiting.v[w]), *host = xstrdup(waiting.v[w]);
			char *colon = strrchr(host, ':');

			if (colon)
				*colon = '\0';
			json_set_text(item, "run", ids.v[i]);
			json_set_text(item, "host", host);
			json_set_int(item, "port", colon ? strtol(colon + 1, NULL, 10) : 0);
			json_object_array_add(list, item);
			buf_printf(&text, "%s  %s\n", ids.v[i], shown);
		}
	}
	if (args_has(args, "json"))
		print_json(list);
	else if (text.len)
		print_buf(&text);
	else
		note("nothing is waiting for an answer");
	return 0;
}

static const struct flag rule_flags[] = {
	{ "run", 0, "RUN", "Only this run, not every live run of this repo" },
	{ "once", 0, NULL, "Answer the connections that are waiting, and add no rule" },
	{ "always", 0, NULL, "Also add the rule to your config.json" },
	{ 0 },
};

const struct command cmd_net_allow = {
	.name = "net allow",
	.usage = "RULE",
	.summary = "Allow a host or a request in live runs",
	.flags = rule_flags,
	.min_words = 1,
	.max_words = 2,
	.run = run_allow,
};

const struct command cmd_net_deny = {
	.name = "net deny",
	.usage = "RULE",
	.summary = "Deny a host or a request in live runs",
	.flags = rule_flags,
	.min_words = 1,
	.max_words = 2,
	.run = run_deny,
};

const struct command cmd_net_block = {
	.name = "net block",
	.usage = "[RUN]",
	.summary = "Cut a run's connections, and refuse new ones",
	.flags = (const struct flag[]){ { "undo", 0, NULL, "Let it follow its rules again" }, { 0 } },
	.max_words = 1,
	.run = run_block,
};

const struct command cmd_net_waiting = {
	.name = "net waiting",
	.usage = "[RUN]",
	.summary = "List the hosts that wait for an answer",
	.flags = (const struct flag[]){ { "json", 0, NULL, "Print JSON" }, { 0 } },
	.max_words = 1,
	.run = run_waiting,
};

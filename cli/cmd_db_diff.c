/* cmd_db_diff.c: wks db diff. */
#include "base/fs.h"
#include "base/text.h"
#include "cli/live.h"
#include "data/changes_text.h"
#include "trace/event.h"
#include "tui/term.h"

enum { RESULT_MAX = 1 << 30, LIVE_TRIES = 3 };

static int ask_once(const struct run *run, struct buf *text, struct err *e)
{
	AUTO_MESSAGE struct message first = { 0 }, second = { 0 };
	int r;

	if (run_order(run, "db_diff", NULL, &first, e) < 0 ||
	    (first.fd_count && control_await(first.fds[0], CONTROL_SLOW, &second, e) < 0))
		return e->code;
	r = second.fd_count ? fd_slurp(second.fds[0], RESULT_MAX, text) : -EBADMSG;
	return r < 0 ? err_set(e, r, "read the diff of run %s", run->id) : 0;
}

/* Leaves text empty if the run changed nothing. */
static int fetch(struct store *store, struct run *run, struct buf *text, struct err *e)
{
	AUTO_JSON struct json_object *fields = NULL;
	int r;

	for (int i = 0; run_is_live(run); i++) {
		r = ask_once(run, text, e);
		if (r != -ESRCH || i == LIVE_TRIES)
			return r;
		if (run_reload(store, run, e) < 0)
			return e->code;
	}
	r = store_last_event(store, run->id, EVENT_DB, &fields, text, e);
	if (r < 0 || run->state != RUN_INTERRUPTED)
		return r;
	if (r == 0)
		return err_msg(e, -ENODATA, "run %s was interrupted before its databases were compared",
			       run->id);
	say("run %s was interrupted; this is the last diff that it recorded", run->id);
	return 0;
}

static int choose_service(struct json_object *result, const char *name, struct err *e)
{
	AUTO_STRV struct strv compared = { 0 };
	AUTO_FREE char *list = NULL;

	json_get_list(result, "compared", &compared);
	list = strv_join(&compared, ", ");
	if (compared.n && !strv_has(&compared, name))
		return err_msg(e, -ENOENT, "the run has no service '%.100s', only %s", name, list);
	for (size_t i = changes_length(result, "services"); i-- > 0;)
		if (!text_is(json_get_text(changes_item(result, "services", i), "name"), name))
			json_object_array_del_idx(json_get(result, "services"), i, 1);
	return 0;
}

static int print_script(struct json_object *result, struct err *e)
{
	AUTO_BUF struct buf script = { 0 }, clean = { 0 };
	const bool terminal = isatty(STDOUT_FILENO);

	if (changes_get_script(result, NULL, &script, e) < 0)
		return e->code;
	if (terminal)
		text_clean(&clean, buf_str(&script), script.len, TEXT_KEEP_LINES);
	print_buf(terminal ? &clean : &script);
	return 0;
}

static char *fit(void *term, const char *text, size_t columns)
{
	return term_fit(term, text, columns);
}

static void put(void *term, enum tone tone, const char *text)
{
	static const enum style styles[] = {
		[TONE_PLAIN] = STYLE_PLAIN, [TONE_TITLE] = STYLE_BOLD, [TONE_QUIET] = STYLE_DIM,
		[TONE_OLD] = STYLE_RED,     [TONE_NEW] = STYLE_GREEN,  [TONE_CHANGED] = STYLE_YELLOW,
		[TONE_ALARM] = STYLE_RED,
	};
	AUTO_BUF struct buf styled = { 0 };

	term_styled(&styled, term, styles[tone], text);
	print_buf(&styled);
}

static void print_text(struct json_object *result)
{
	struct term term = term_of(STDOUT_FILENO);

	changes_draw(result, &(struct canvas){ term.columns, term_width, fit, put, &term, false });
}

static int run_db_diff(const struct args *args, struct err *e)
{
	const char *service = args_value(args, "service"), *limit = args_value(args, "limit");
	uint64_t bytes = 0;
	AUTO_JSON struct json_object *result = NULL;
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_BUF struct buf text = { 0 };

	if (args_has(args, "json") && args_has(args, "sql"))
		return args_refuse(args, "--json and --sql cannot be used together");
	if (limit && (args_has(args, "sql") || !parse_size(limit, &bytes)))
		return args_refuse(args, "--limit takes a size such as 100K, and does not go with --sql");
	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0 || fetch(store, &run, &text, e) < 0)
		return e->code;
	result = text.len ? json_read_own(text.data, text.len) : changes_end(changes_new());
	if (!result)
		return err_msg(e, -EBADMSG, "the database diff of run %s is damaged", run.id);
	if (service && choose_service(result, service, e) < 0)
		return e->code;
	if (args_has(args, "sql"))
		return print_script(result, e);
	json_object_object_del(result, "scripts");
	if (limit)
		changes_limit(result, bytes);
	else
		json_object_object_del(result, "compared");
	if (args_has(args, "json"))
		print_json(result);
	else if (changes_length(result, "services"))
		print_text(result);
	else
		note("run %s has changed nothing in %s", run.id, service ? service : "any database");
	return 0;
}

static const struct flag flags[] = {
	{ "json", 0, NULL, "Print a JSON object" },
	{ "sql", 0, NULL, "Print a script that turns the reference into the run's branch" },
	{ "service", 0, "NAME", "Show only this service" },
	{ "limit", 0, "SIZE", "Leave out the rows beyond about this much" },
	{ 0 },
};

const struct command cmd_db_diff = {
	.name = "db diff",
	.usage = "[RUN]",
	.summary = "Show what a run did to its databases",
	.flags = flags,
	.max_words = 1,
	.run = run_db_diff,
};

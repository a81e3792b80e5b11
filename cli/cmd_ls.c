/* cmd_ls.c: wks ls. */
#include <unistd.h>

#include "base/text.h"
#include "cli/cli.h"
#include "cli/table.h"
#include "trace/export.h"
#include "tui/run_text.h"

static const struct column columns[] = {
	{ "RUN", 0 },  { "NAME", 2 }, { "STATUS", 0 },  { "STARTED", 4 },
	{ "TIME", 5 }, { "REPO", 1 }, { "CHANGES", 3 }, { "COMMAND", 0 },
};

struct listing {
	struct table table;
	bool all;
};

static int add_row(void *ctx, const struct run *run)
{
	struct listing *l = ctx;

	table_add(&l->table, STYLE_BOLD, xstrdup(run->id));
	table_add(&l->table, STYLE_PLAIN, text_shown(run->name ? run->name : ""));
	table_add(&l->table, run_status_style(run), run_status_text(run));
	table_add(&l->table, STYLE_PLAIN, run_age_text(run));
	table_add(&l->table, STYLE_PLAIN, run_duration_text(run));
	table_add(&l->table, STYLE_PLAIN, l->all ? short_path_text(run->repo) : xstrdup(""));
	table_add(&l->table, run->applied ? STYLE_DIM : STYLE_YELLOW, run_changes_text(run));
	table_add(&l->table, STYLE_PLAIN, text_command(strv_items(&run->command)));
	return 0;
}

static int list_as_text(struct store *store, const char *repo, struct err *e)
{
	struct listing l = { .table = { .columns = columns, .column_count = COUNT(columns) }, .all = !repo };
	const struct term term = term_of(STDOUT_FILENO);
	AUTO_BUF struct buf out = { 0 };
	int r = store_list(store, repo, add_row, &l, e);

	if (r == 0 && l.table.count) {
		table_format(&l.table, &term, &out);
		print_buf(&out);
	} else if (r == 0) {
		say("%s no runs yet; start one with 'wks run -- COMMAND'",
		    repo ? "this repo has" : "there are");
	}
	table_free(&l.table);
	return r;
}

static int add_json(void *list, const struct run *run)
{
	json_object_array_add(list, run_json(run));
	return 0;
}

static int list_as_json(struct store *store, const char *repo, struct err *e)
{
	AUTO_JSON struct json_object *list = json_object_new_array();

	if (store_list(store, repo, add_json, list, e) < 0)
		return e->code;
	print_json(list);
	return 0;
}

static int run_ls(const struct args *args, struct err *e)
{
	AUTO_FREE char *repo = args_has(args, "all") ? NULL : current_repo();
	AUTO_STORE struct store *store = store_open(e);

	if (!store)
		return e->code;
	return args_has(args, "json") ? list_as_json(store, repo, e) : list_as_text(store, repo, e);
}

static const struct flag flags[] = {
	{ "all", 'a', NULL, "List the runs of every repo, as outside one" },
	{ "json", 0, NULL, "Print a JSON array" },
	{ 0 },
};

const struct command cmd_ls = {
	.name = "ls",
	.usage = "",
	.summary = "List this repo's runs, newest first",
	.flags = flags,
	.run = run_ls,
};

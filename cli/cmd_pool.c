#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/run_flags.h"
#include "cli/table.h"
#include "client/daemon.h"
#include "client/slots.h"
#include "daemon/server.h"

static char *size_cell(struct json_object *repo, const char *key)
{
	return xstrdup(json_get_int(repo, "ready") ? text_size((uint64_t)json_get_int(repo, key)).s : "");
}

static char *text_cell(struct json_object *repo, const char *key)
{
	const char *text = json_get_text(repo, key);

	return text_shown(text ? text : "");
}

static char *flags_cell(struct json_object *repo)
{
	AUTO_STRV struct strv words = { 0 };
	struct settings flags;
	struct err ignored;

	if (settings_from_json(json_get(repo, "flags"), &flags, &ignored) < 0)
		return xstrdup("");
	if (flags.isolation_named)
		strv_add(&words, isolation_name(flags.isolation));
	if (flags.cpus)
		strv_addf(&words, "%u cpu%s", flags.cpus, PLURAL(flags.cpus));
	if (flags.memory)
		strv_addf(&words, "%s memory", text_size(flags.memory).s);
	if (flags.disk)
		strv_addf(&words, "%s disk", text_size(flags.disk).s);
	settings_free(&flags);
	return strv_join(&words, ", ");
}

static void add_row(struct table *table, struct json_object *repo)
{
	table_add(table, STYLE_PLAIN, text_cell(repo, "repo"));
	table_add(table, STYLE_PLAIN, flags_cell(repo));
	table_add(table, STYLE_PLAIN, text_cell(repo, "tier"));
	table_add(table, STYLE_PLAIN,
		  xformat("%" PRId64 "/%" PRId64, json_get_int(repo, "ready"), json_get_int(repo, "wanted")));
	table_add(table, STYLE_PLAIN, size_cell(repo, "memory"));
	table_add(table, STYLE_PLAIN, size_cell(repo, "disk"));
	table_add(table, STYLE_PLAIN, text_cell(repo, "why"));
}

static void add_build(struct buf *out, struct json_object *repo)
{
	struct json_object *build = json_get(repo, "build");
	AUTO_FREE char *root = text_cell(repo, "repo"), *step = text_cell(build, "step");
	const char *error = json_get_text(repo, "error");
	const int64_t retry = json_get_int(repo, "retry_seconds");

	if (build) {
		buf_printf(out, "\n%s: building its template for %" PRId64 "s%s%s\n", root,
			   json_get_int(build, "seconds"), *step ? ": " : "", step);
	} else if (error) {
		buf_printf(out, "\n%s: ", root);
		text_clean(out, error, strlen(error), TEXT_KEEP_LINES);
		buf_trim(out);
		if (retry && json_get_int(repo, "wanted"))
			buf_printf(out, "\nThe next try is in %s; 'wks pool warm' there tries now.\n",
				   text_duration(retry * 1000).s);
		else
			buf_puts(out, "\n'wks pool warm' there tries again.\n");
	}
}

static void add_totals(struct buf *out, struct json_object *pool)
{
	struct json_object *runs = json_get(pool, "runs");
	const int64_t warm = json_get_int(runs, "warm"), restored = json_get_int(runs, "restored");
	const int64_t built = json_get_int(runs, "built");

	if (json_get(pool, "pid"))
		buf_printf(out, "%" PRId64 " warm, in %s of the %s of memory allowed, and %s of disk\n",
			   json_get_int(pool, "ready"), text_size((uint64_t)json_get_int(pool, "memory")).s,
			   text_size((uint64_t)json_get_int(pool, "budget")).s,
			   text_size((uint64_t)json_get_int(pool, "disk")).s);
	else
		buf_puts(out, "Nothing is warm. A run, or 'wks pool warm', starts the daemon.\n");
	if (json_get(pool, "hit_rate"))
		buf_printf(out,
			   "Hit rate %.0f%%: %" PRId64 " warm, %" PRId64 " restored, %" PRId64 " built\n",
			   100 * json_object_get_double(json_get(pool, "hit_rate")), warm, restored, built);
}

static void print_pool(struct json_object *pool)
{
	static const struct column columns[] = { { "REPO", 0 }, { "FLAGS", 2 },  { "TIER", 3 },
						 { "WARM", 0 }, { "MEMORY", 1 }, { "DISK", 4 },
						 { "WHY", 0 } };
	struct table table = { .columns = columns, .column_count = COUNT(columns) };
	struct json_object *repos = json_get(pool, "repos");
	const size_t count = json_length(repos);
	const struct term term = term_of(STDOUT_FILENO);
	AUTO_BUF struct buf out = { 0 };

	for (size_t i = 0; i < count; i++)
		add_row(&table, json_object_array_get_idx(repos, i));
	if (count) {
		table_format(&table, &term, &out);
		buf_putc(&out, '\n');
	}
	add_totals(&out, pool);
	for (size_t i = 0; i < count; i++)
		add_build(&out, json_object_array_get_idx(repos, i));
	print_buf(&out);
	table_free(&table);
}

static int run_status(const struct args *args, struct err *e)
{
	AUTO_MESSAGE struct message answer = { 0 };
	AUTO_JSON struct json_object *pool = NULL;
	const int r = daemon_call("status", &answer, e);

	if (r < 0 && r != -ESRCH)
		return r;
	pool = r < 0 ? daemon_status_at_rest() : json_object_get(json_get(answer.json, "pool"));
	(args_has(args, "json") ? print_json : print_pool)(pool);
	return 0;
}

static int run_warm(const struct args *args, struct err *e)
{
	struct run_request request = { 0 };
	int r = pool_is_on() ? read_run_request(args, ".", &request, e)
			     : err_msg(e, -EPERM, "the variable WKS_POOL turns the pool off; unset it");

	if (r == 0)
		r = daemon_warm(&request, cli_progress(), e);
	if (r == 0)
		note("a sandbox is ready for %s", request.root);
	run_request_free(&request);
	return r;
}

static int run_drain(const struct args *args, struct err *e)
{
	AUTO_MESSAGE struct message answer = { 0 };
	const int r = daemon_call("drain", &answer, e);

	(void)args;
	if (r < 0 && r != -ESRCH)
		return r;
	note("the pool is empty");
	return 0;
}

static const struct flag status_flags[] = { { "json", 0, NULL, "Print it as JSON" }, { 0 } };

const struct command cmd_pool = {
	.name = "pool",
	.usage = "",
	.summary = "Show what is warm, why, what it costs, and the hit rate",
	.flags = status_flags,
	.run = run_status,
};

const struct command cmd_pool_status = {
	.name = "pool status",
	.usage = "",
	.summary = "The same as 'wks pool'",
	.flags = status_flags,
	.run = run_status,
};

const struct command cmd_pool_warm = {
	.name = "pool warm",
	.usage = "",
	.summary = "Get a sandbox ready for this repo's next run",
	.flags = (const struct flag[]){ { "isolation", 0, "TIER", "auto, vm, kvm, emulated or ns" },
					{ "recipe", 0, "NAME|PATH",
					  "Use this dev container configuration, or this built-in recipe" },
					{ "tool", 0, "PROGRAM",
					  "Carry a program in from our PATH (may be repeated)" },
					{ "cpus", 0, "N", "Processors for the sandbox" },
					{ "memory", 0, "SIZE", "Memory for the sandbox, such as 4G" },
					{ "disk", 0, "SIZE", "Disk for the sandbox, such as 20G" },
					{ "quiet", 'q', NULL, "Say nothing but errors" },
					{ 0 } },
	.run = run_warm,
};

const struct command cmd_pool_drain = {
	.name = "pool drain",
	.usage = "",
	.summary = "End every warm sandbox and background build; runs go on",
	.run = run_drain,
};

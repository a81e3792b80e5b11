#include "cli/fan_report.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/table.h"
#include "trace/export.h"
#include "tui/run_text.h"

static const struct column columns[] = {
	{ "#", 0 },    { "RUN", 0 },    { "NAME", 3 },    { "EXIT", 0 },
	{ "TIME", 1 }, { "TOKENS", 2 }, { "CHANGES", 0 },
};

void fan_print_json(const struct fan_result *results, size_t count)
{
	AUTO_JSON struct json_object *list = json_object_new_array();

	for (size_t i = 0; i < count; i++) {
		const struct fan_result *r = &results[i];
		struct json_object *json = json_object_new_object(), *tokens = json_object_new_object();

		json_set_int(json, "index", (int64_t)i + 1);
		json_set(json, "exit_code", r->status < 0 ? NULL : json_object_new_int(r->status));
		json_set_text(json, "error", r->error);
		json_set_int(tokens, "input", r->usage.input_tokens);
		json_set_int(tokens, "output", r->usage.output_tokens);
		json_set_int(tokens, "cached", r->usage.cached_tokens);
		json_set(json, "tokens", tokens);
		json_set(json, "run", *r->run.id ? run_json(&r->run) : NULL);
		json_object_array_add(list, json);
	}
	print_json(list);
}

static char *exit_text(const struct fan_result *r)
{
	AUTO_FREE char *why = r->error ? xstrdup(r->cause) : r->run.reason ? run_status_text(&r->run) : NULL;

	if (r->status < 0)
		return xstrdup("not started");
	return why ? xformat("%d (%s)", r->status, why) : xformat("%d", r->status);
}

static char *changes_text(const struct fan_result *r)
{
	AUTO_FREE char *code = run_changes_text(&r->run);

	if (r->changed_data)
		return xformat("%s%sdata", code, *code ? ", " : "");
	return xstrdup(*code ? code : *r->run.id ? "none" : "-");
}

static void add_row(struct table *t, size_t index, const struct fan_result *r)
{
	const uint64_t tokens = (uint64_t)r->usage.input_tokens + (uint64_t)r->usage.output_tokens;

	table_add(t, STYLE_DIM, xformat("%zu", index));
	table_add(t, STYLE_BOLD, xstrdup(*r->run.id ? r->run.id : "-"));
	table_add(t, STYLE_PLAIN, text_shown(r->run.name ? r->run.name : ""));
	table_add(t, r->status < 0 ? STYLE_DIM : r->status ? STYLE_RED : STYLE_GREEN, exit_text(r));
	table_add(t, STYLE_PLAIN, *r->run.id ? run_duration_text(&r->run) : xstrdup("-"));
	table_add(t, STYLE_PLAIN, r->usage.turns ? xformat("%" PRIu64, tokens) : xstrdup("-"));
	table_add(t, STYLE_PLAIN, changes_text(r));
}

/* Of two runs to point the user to, the earlier, unless only the later has succeeded. */
static const struct fan_result *better(const struct fan_result *so_far, const struct fan_result *r)
{
	return !so_far || (so_far->status && !r->status) ? r : so_far;
}

static void say_next(const struct fan_result *results, size_t count)
{
	const struct fan_result *failed = NULL, *code = NULL, *data = NULL, *kept = NULL;
	AUTO_STRV struct strv next = { 0 };
	AUTO_FREE char *steps = NULL;
	size_t succeeded = 0;

	for (const struct fan_result *r = results; r < results + count; r++) {
		succeeded += r->status == 0;
		if (!*r->run.id || r->removed)
			continue;
		if (r->status && !failed)
			failed = r;
		if (r->run.files || r->run.commits)
			code = better(code, r);
		if (r->changed_data)
			data = better(data, r);
		if (r->run.state == RUN_PAUSED && (!kept || r == failed))
			kept = r;
	}
	if (failed)
		strv_addf(&next, "wks trace %s", failed->run.id);
	if (code && code->run.files)
		strv_addf(&next, "wks diff %s", code->run.id);
	if (code)
		strv_addf(&next, "wks apply %s%s", code->run.id, code->run.files ? "" : " --branch NAME");
	if (data)
		strv_addf(&next, "wks db diff %s", data->run.id);
	if (kept)
		strv_addf(&next, "wks shell %s", kept->run.id);
	steps = strv_join(&next, ", ");
	note("%zu of %zu succeeded%s%s", succeeded, count, next.n ? "; next: " : "", steps);
}

void fan_print_table(const struct fan_result *results, size_t count)
{
	struct table table = { .columns = columns, .column_count = COUNT(columns) };
	const struct term term = term_of(STDOUT_FILENO);
	AUTO_BUF struct buf out = { 0 };

	for (size_t i = 0; i < count; i++)
		add_row(&table, i + 1, &results[i]);
	table_format(&table, &term, &out);
	table_free(&table);
	print_buf(&out);
	stdout_flush();
	say_next(results, count);
}

/* changes_read.c: summaries and scripts from a finished result. */
#include <errno.h>
#include <inttypes.h>

#include "base/text.h"
#include "data/changes.h"
#include "data/changes_value.h"

size_t changes_length(struct json_object *object, const char *list)
{
	return json_length(json_get(object, list));
}

struct json_object *changes_item(struct json_object *object, const char *list, size_t i)
{
	return i < changes_length(object, list) ? json_object_array_get_idx(json_get(object, list), i) : NULL;
}

static const char *name_of(struct json_object *service)
{
	const char *name = json_get_text(service, "name");

	return name ? name : "";
}

const char *changes_unit(struct json_object *service)
{
	return text_is(json_get_text(service, "engine"), "redis") ? "key" : "row";
}

static const char *const verbs[] = { "inserted", "updated", "deleted" };

void changes_counts_text(struct json_object *counted, const char *unit, struct buf *out)
{
	bool first = true;

	for (size_t i = 0; i < COUNT(verbs); i++) {
		const int64_t n = json_get_int(counted, verbs[i]);

		if (n && first)
			buf_printf(out, "%" PRId64 " %s%s %s", n, unit, PLURAL(n), verbs[i]);
		else if (n)
			buf_printf(out, ", %" PRId64 " %s", n, verbs[i]);
		first &= !n;
	}
}

static void add_count(struct buf *out, int64_t n, const char *noun, const char *verb)
{
	if (n)
		buf_printf(out, "%s%" PRId64 " %s%s%s", out->len ? ", " : "", n, noun, PLURAL(n), verb);
}

static void call_out(struct buf *out, struct json_object *tally, const char *what)
{
	const int64_t count = json_get_int(tally, "count");
	AUTO_STRV struct strv first = { 0 };

	if (count <= 0)
		return;
	json_get_list(tally, "first", &first);
	buf_printf(out, "%s%s%s:", out->len ? "; " : "", what, PLURAL(count));
	for (size_t i = 0; i < first.n; i++)
		buf_printf(out, "%s %s", i ? "," : "", first.v[i]);
	if (count > (int64_t)first.n)
		buf_printf(out, " and %" PRId64 " more", count - (int64_t)first.n);
}

char *changes_service_line(struct json_object *service)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *line = NULL;

	changes_counts_text(service, changes_unit(service), &text);
	add_count(&text, json_get_int(service, "schema_changes"), "schema change", "");
	add_count(&text, json_get_int(service, "created_databases"), "database", " created");
	if (!text.len)
		add_count(&text, json_get_int(service, "changed_tables"), "table", " changed");
	call_out(&text, json_get(service, "dropped_databases"), "DROPPED database");
	call_out(&text, json_get(service, "dropped_tables"), "DROPPED table");
	call_out(&text, json_get(service, "dropped_columns"), "DROPPED column");
	call_out(&text, json_get(service, "mass_deletes"), "MASS delete");
	if (changes_length(service, "problems"))
		buf_printf(&text, "%sthe diff is INCOMPLETE", text.len ? "; " : "");
	line = xformat("%s: %s", name_of(service), buf_str(&text));
	return text_shown(line);
}

void changes_summary(struct json_object *result, struct strv *lines)
{
	for (size_t i = 0; i < changes_length(result, "services"); i++) {
		struct json_object *service = changes_item(result, "services", i);
		const char *problem = json_object_get_string(changes_item(service, "problems", 0));
		AUTO_FREE char *line = changes_service_line(service);
		AUTO_FREE char *why = problem ? xformat(": %.300s", problem) : xstrdup("");
		AUTO_FREE char *shown = text_shown(why);

		strv_addf(lines, "%s%s", line, shown);
	}
}

static int64_t total_of(struct json_object *result, const char *key)
{
	int64_t total = 0;

	for (size_t i = 0; i < changes_length(result, "services"); i++)
		if (__builtin_add_overflow(total, json_get_int(changes_item(result, "services", i), key),
					   &total))
			return INT64_MAX;
	return total;
}

struct json_object *changes_brief(struct json_object *result)
{
	struct json_object *brief = json_object_new_object();
	AUTO_STRV struct strv lines = { 0 };
	bool complete = true;

	json_set_text(brief, "event", "diff");
	for (size_t i = 0; i < COUNT(verbs); i++)
		json_set_int(brief, verbs[i], total_of(result, verbs[i]));
	json_set_int(brief, "schema_changes", total_of(result, "schema_changes"));
	for (size_t i = 0; i < changes_length(result, "services"); i++)
		complete &= !changes_length(changes_item(result, "services", i), "problems");
	json_set_bool(brief, "complete", complete);
	changes_summary(result, &lines);
	json_set_list(brief, "summary", &lines);
	return brief;
}

int changes_get_script(struct json_object *result, const char *name, struct buf *out, struct err *e)
{
	struct json_object *service = NULL;
	AUTO_STRV struct strv names = { 0 };
	AUTO_FREE char *list = NULL;
	const char *why;

	for (size_t i = 0; i < changes_length(result, "services"); i++) {
		struct json_object *item = changes_item(result, "services", i);

		if (!name || text_is(name, name_of(item))) {
			service = item;
			strv_add(&names, name_of(item));
		}
	}
	list = strv_join(&names, ", ");
	if (names.n > 1)
		return err_msg(e, -EINVAL, "several services changed (%s); choose one with --service", list);
	why = json_get_text(service, "script_problem");
	if (why)
		return err_msg(e, -ENODATA, "there is no exact script for %s: %s", list, why);
	changes_bytes(json_get(json_get(result, "scripts"), list), out);
	return 0;
}

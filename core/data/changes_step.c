#include "data/changes_step.h"

#include <inttypes.h>

#include "base/text.h"
#include "config/digest.h"

enum { LINES_MAX = 20 };

static const char *const counts[] = { "inserted", "updated", "deleted", "schema_changes" };

static struct json_object *add_part(struct json_object *outline, const char *name, struct json_object *part)
{
	struct json_object *brief = json_object_new_object();
	const char *text = json_text(part);

	json_set_text(brief, "digest", digest_of(text, strlen(text)).hex);
	for (size_t i = 0; i < COUNT(counts); i++)
		json_set_int(brief, counts[i], json_get_int(part, counts[i]));
	json_set(outline, name, brief);
	return brief;
}

static void add_database(struct json_object *outline, const char *service, struct json_object *database)
{
	const char *name = json_get_text(database, "name");
	AUTO_FREE char *place = name && *name ? xformat("%s %s", service, name) : xstrdup(service);
	const size_t schema_changes = changes_length(database, "schema");

	if (schema_changes)
		json_set_int(add_part(outline, place, json_get(database, "schema")), "schema_changes",
			     (int64_t)schema_changes);
	for (size_t i = 0; i < changes_length(database, "tables"); i++) {
		struct json_object *table = changes_item(database, "tables", i);
		AUTO_FREE char *full = xformat("%s, %s", place, json_get_text(table, "name"));

		add_part(outline, full, table);
	}
}

struct json_object *changes_outline(struct json_object *result)
{
	AUTO_JSON struct json_object *outline = json_object_new_object();

	for (size_t i = 0; i < changes_length(result, "services"); i++) {
		struct json_object *service = changes_item(result, "services", i);

		if (changes_length(service, "problems"))
			return NULL;
		for (size_t j = 0; j < changes_length(service, "databases"); j++)
			add_database(outline, json_get_text(service, "name"),
				     changes_item(service, "databases", j));
	}
	return TAKE(outline);
}

struct step {
	int64_t totals[COUNT(counts)];
	struct strv lines;
	size_t parts;
};

static void compare_part(struct step *s, const char *name, struct json_object *old, struct json_object *new)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_FREE char *shown = NULL;

	if (old && new &&json_object_equal(old, new))
		return;
	for (size_t i = 0; i < COUNT(counts); i++) {
		const int64_t more = (int64_t)((uint64_t)json_get_int(new, counts[i]) -
					       (uint64_t)json_get_int(old, counts[i]));

		s->totals[i] = (int64_t)((uint64_t)s->totals[i] + (uint64_t)more);
		if (more)
			buf_printf(&text, "%s%+" PRId64 " %s", text.len ? ", " : "", more,
				   i + 1 < COUNT(counts) ? counts[i] : "in the schema");
	}
	shown = text_shown(name);
	if (++s->parts <= LINES_MAX)
		strv_addf(&s->lines, "%s: %s", shown, text.len ? text.data : "changed again");
}

struct json_object *changes_step(struct json_object *before, struct json_object *after)
{
	struct json_object *fields;
	struct json_object_iter part;
	struct step s = { 0 };

	json_object_object_foreachC(after, part)
		compare_part(&s, part.key, json_get(before, part.key), part.val);
	if (before) {
		json_object_object_foreachC(before, part)
		{
			if (!json_get(after, part.key))
				compare_part(&s, part.key, part.val, NULL);
		}
	}
	if (!s.parts)
		return NULL;
	if (s.parts > LINES_MAX)
		strv_addf(&s.lines, "and %zu more", s.parts - LINES_MAX);
	fields = json_object_new_object();
	json_set_text(fields, "event", "turn");
	for (size_t i = 0; i < COUNT(counts); i++)
		json_set_int(fields, counts[i], s.totals[i]);
	json_set_list(fields, "summary", &s.lines);
	strv_free(&s.lines);
	return fields;
}

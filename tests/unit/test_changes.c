#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"
#include "data/changes_text.h"
#include "data/changes_value.h"
#include "tui/term.h"

#define TEXT(s) \
	{ \
		s, sizeof(s) - 1 \
	}
#define ROW(...) ((const struct datum[]){ __VA_ARGS__ })

static void table(struct changes *c, const char *name, enum change change, int64_t before)
{
	AUTO_STRV struct strv columns = { 0 }, key = { 0 };

	STRV_ADD(&columns, "id", "a", "b");
	strv_add(&key, "id");
	changes_table(c, name, change, &columns, &key, before);
}

static struct changes *begin(void)
{
	struct changes *c = changes_new();

	changes_service(c, "pg", "postgres");
	changes_database(c, "app", CHANGE_ALTERED);
	table(c, "t", CHANGE_ALTERED, -1);
	return c;
}

/* As a reader of the trace gets it. */
static struct json_object *stored(struct changes *c)
{
	AUTO_JSON struct json_object *result = changes_end(c);
	const char *text = json_text(result);

	assert_true(utf8_valid(text, strlen(text)));
	return json_read_own(text, strlen(text));
}

static struct json_object *service_of(struct json_object *result)
{
	return changes_item(result, "services", 0);
}

static struct json_object *table_of(struct json_object *result)
{
	return changes_item(changes_item(service_of(result), "databases", 0), "tables", 0);
}

static void assert_summary(struct json_object *result, const char *expected)
{
	AUTO_STRV struct strv lines = { 0 };
	AUTO_FREE char *text = NULL;

	changes_summary(result, &lines);
	text = strv_join(&lines, "\n");
	assert_string_equal(text, expected);
}

static char *fit(void *ctx, const char *text, size_t columns)
{
	(void)ctx;
	return term_fit(&(struct term){ 0 }, text, columns);
}

static void put(void *ctx, enum tone tone, const char *text)
{
	(void)tone;
	buf_puts(ctx, text);
}

static char *drawn(struct json_object *result, size_t columns)
{
	struct buf out = { 0 };

	changes_draw(result, &(struct canvas){ columns, term_width, fit, put, &out, false });
	return buf_take(&out);
}

static void what_stays_empty_is_left_out(void **state)
{
	struct changes *c = begin();
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	changes_script(c, "BEGIN;", 6);
	result = stored(c);
	assert_string_equal(json_text(result), "{\"version\":1,\"services\":[],\"scripts\":{}}");
	assert_summary(result, "");
}

static void values_are_exact(void **state)
{
	struct changes *c = begin();
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	changes_row(c, NULL, ROW(TEXT("1"), { 0 }, TEXT("")));
	changes_row(c, ROW(TEXT("2"), TEXT("\xff\0"), TEXT("a\0b")), NULL);
	changes_row(c, ROW(TEXT("3"), { 0 }, TEXT("same")), ROW(TEXT("3"), TEXT(""), TEXT("same")));
	result = stored(c);
	assert_string_equal(
		json_text(json_get(table_of(result), "rows")),
		"[{\"change\":\"inserted\",\"new\":{\"id\":\"1\",\"a\":null,\"b\":\"\"}},"
		"{\"change\":\"deleted\",\"old\":{\"id\":\"2\","
		"\"a\":{\"base64\":\"/wA=\",\"bytes\":2,\"cut\":false},\"b\":\"a\\u0000b\"}},"
		"{\"change\":\"updated\",\"key\":{\"id\":\"3\"},\"old\":{\"a\":null},\"new\":{\"a\":\"\"}}]");
	assert_false(json_get_bool(service_of(result), "capped"));
	assert_summary(result, "pg: 1 row inserted, 1 updated, 1 deleted");
}

static void columns_keep_apart_whatever_their_names(void **state)
{
	struct changes *c = begin();
	AUTO_STRV struct strv columns = { 0 };
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	STRV_ADD(&columns, "\xff", "\\xff");
	changes_table(c, "\xfe", CHANGE_CREATED, &columns, NULL, 0);
	changes_row(c, NULL, ROW(TEXT("1"), TEXT("2")));
	result = stored(c);
	assert_string_equal(json_text(json_get(changes_item(table_of(result), "rows", 0), "new")),
			    "{\"\\\\xff\":\"1\",\"\\\\xff#2\":\"2\"}");
}

static void a_long_value_is_cut_between_characters(void **state)
{
	struct changes *c = begin();
	AUTO_BUF struct buf long_text = { 0 }, kept = { 0 };
	AUTO_JSON struct json_object *result = NULL;
	struct json_object *value;

	(void)state;
	while (long_text.len <= CHANGES_VALUE_MAX)
		buf_puts(&long_text, "\u20ac");
	changes_row(c, NULL, ROW(TEXT("1"), { long_text.data, long_text.len }, { 0 }));
	result = stored(c);
	value = json_get(json_get(changes_item(table_of(result), "rows", 0), "new"), "a");
	changes_bytes(value, &kept);
	assert_non_null(json_get_text(value, "text"));
	assert_int_equal(kept.len, CHANGES_VALUE_MAX / 3 * 3);
	assert_int_equal(json_get_int(value, "bytes"), long_text.len);
	assert_true(json_get_bool(value, "cut") && json_get_bool(service_of(result), "capped"));
}

static void counts_go_on_past_the_cap(void **state)
{
	struct changes *c = begin();
	AUTO_JSON struct json_object *result = NULL;
	AUTO_FREE char *text = NULL;

	(void)state;
	for (int i = 0; i < CHANGES_ROWS_MAX + 5; i++) {
		assert_int_equal(changes_wants_rows(c), i < CHANGES_ROWS_MAX);
		changes_row(c, NULL, ROW(TEXT("1"), { 0 }, { 0 }));
	}
	changes_count(c, 2, 0, 0);
	table(c, "huge", CHANGE_ALTERED, -1);
	changes_count(c, 0, UINT64_MAX, 0);
	changes_count(c, 0, 9, 0);
	result = stored(c);
	assert_int_equal(changes_length(table_of(result), "rows"), CHANGES_ROWS_MAX);
	assert_summary(result, "pg: 1007 rows inserted, 9223372036854775807 updated");
	text = drawn(result, 0);
	assert_non_null(strstr(text, " 7 more not shown"));
	assert_non_null(strstr(text, "a cap is reached"));
}

static void a_flood_is_counted_and_not_kept(void **state)
{
	enum { MANY = CHANGES_ITEMS_MAX + 50 };
	struct changes *c = begin();
	AUTO_FREE char *big = xalloc(CHANGES_VALUE_MAX);
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	memset(big, 'x', CHANGES_VALUE_MAX - 1);
	for (int i = 0; i < CHANGES_ROWS_MAX; i++)
		changes_row(c, NULL, ROW(TEXT("1"), { big, CHANGES_VALUE_MAX - 1 }, { 0 }));
	for (int i = 0; i < MANY; i++) {
		table(c, "more", CHANGE_CREATED, 0);
		changes_schema(c, "view", "v", NULL, big);
	}
	table(c, "last", CHANGE_DROPPED, 0);
	changes_database(c, "gone", CHANGE_DROPPED);
	result = changes_end(c);
	assert_in_range(strlen(json_text(result)), CHANGES_BYTES_MAX / 2, CHANGES_BYTES_MAX + (2 << 20));
	assert_int_equal(json_get_int(service_of(result), "omitted_tables"), 52);
	assert_int_equal(json_get_int(service_of(result), "omitted_databases"), 1);
	assert_summary(
		result,
		"pg: 1000 rows inserted, 10050 schema changes; DROPPED database: gone; DROPPED table: last");
}

static void losses_are_called_out(void **state)
{
	static const struct {
		const char *name;
		uint64_t deleted;
		int64_t before;
	} cases[] = { { "one", 1, 1 },    { "few", 9, 10 },     { "all", 2, 2 },       { "half", 10, 20 },
		      { "less", 10, 21 }, { "many", 1000, -1 }, { "unknown", 999, -1 } };
	struct changes *c = begin();
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		table(c, cases[i].name, CHANGE_ALTERED, cases[i].before);
		changes_count(c, 0, 0, cases[i].deleted);
	}
	for (int i = 0; i < 7; i++) {
		changes_schema(c, "table", "\033x", "its definition", NULL);
		table(c, "\033x", CHANGE_DROPPED, 0);
	}
	result = stored(c);
	assert_summary(result,
		       "pg: 2031 rows deleted, 7 schema changes; DROPPED tables: \\x1bx, \\x1bx, \\x1bx, "
		       "\\x1bx, \\x1bx and 2 more; MASS deletes: all (2 of 2), half (10 of 20), many (1000)");
}

static void dropped_columns_are_called_out(void **state)
{
	struct changes *c = begin();
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	changes_schema(c, "table", "u", "its definition", NULL);
	changes_schema(c, "column", "u.with_it", "int", NULL);
	changes_schema(c, "column", "t.gone", "int", NULL);
	changes_schema(c, "column", "t.added", NULL, "int");
	changes_schema(c, "column", "t.altered", "int", "text");
	changes_database(c, "old", CHANGE_DROPPED);
	changes_schema(c, "column", "t.with_it", "int", NULL);
	result = stored(c);
	assert_summary(
		result,
		"pg: 6 schema changes; DROPPED database: old; DROPPED table: u; DROPPED column: t.gone");
}

static void only_whole_scripts_are_offered(void **state)
{
	struct changes *c = begin();
	AUTO_FREE char *big = xalloc(CHANGES_SCRIPT_MAX);
	AUTO_JSON struct json_object *result = NULL;
	AUTO_BUF struct buf script = { 0 };
	struct err e;

	(void)state;
	changes_count(c, 1, 0, 0);
	changes_script(c, "\xff\0x", 3);
	changes_service(c, "cut", "redis");
	changes_database(c, "0", CHANGE_CREATED);
	changes_script(c, big, CHANGES_SCRIPT_MAX - 2);
	assert_false(changes_wants_script(c));
	changes_service(c, "broken", "redis");
	changes_problem(c, "it is locked");
	result = stored(c);
	assert_int_equal(changes_get_script(result, "pg", &script, &e), 0);
	assert_int_equal(script.len, 3);
	assert_memory_equal(script.data, "\xff\0x", 3);
	assert_true(changes_get_script(result, NULL, &script, &e) < 0 && strstr(e.msg, "(pg, cut, broken)"));
	assert_true(changes_get_script(result, "cut", &script, &e) < 0 && strstr(e.msg, "limit of 64"));
	assert_true(changes_get_script(result, "broken", &script, &e) < 0 && strstr(e.msg, "it is locked"));
	assert_summary(result, "pg: 1 row inserted\ncut: 1 database created\n"
			       "broken: the diff is INCOMPLETE: it is locked");
}

static void tables_line_up(void **state)
{
	struct changes *c = begin();
	AUTO_JSON struct json_object *result = NULL;
	AUTO_FREE char *text = NULL;

	(void)state;
	changes_schema(c, "column", "t.a", "int", "text");
	changes_row(c, NULL, ROW(TEXT("1"), TEXT("\u65e5\u672c\u8a9e"), TEXT("")));
	changes_row(c, ROW(TEXT("2"), { 0 }, TEXT("NULL")), NULL);
	changes_row(c, ROW(TEXT("3"), TEXT("x"), TEXT("y")), ROW(TEXT("3"), TEXT("\033[2J"), TEXT("y")));
	result = stored(c);
	text = drawn(result, 80);
	assert_string_equal(text, "pg, database app\n"
				  "  ~ column t.a\n"
				  "      old: int\n"
				  "      new: text\n"
				  "\n"
				  "  t: 1 row inserted, 1 updated, 1 deleted\n"
				  "    id  a       b\n"
				  "  + 1   \u65e5\u672c\u8a9e  ''\n"
				  "  - 2   NULL    'NULL'\n"
				  "    id  column  old  new\n"
				  "  ~ 3   a       x    \\x1b[2J\n"
				  "\n"
				  "pg: 1 row inserted, 1 updated, 1 deleted, 1 schema change\n");
}

static void text_fits_any_width(void **state)
{
	struct changes *c = begin();
	AUTO_FREE char *old = xformat("%0200d-before", 0), *new = xformat("%0200d-after", 0);
	AUTO_JSON struct json_object *result = NULL;

	(void)state;
	changes_schema(c, "view", old, old, new);
	changes_row(c, NULL, ROW(TEXT("\u65e5\u672c\u8a9e\u65e5\u672c\u8a9e"), { old, 207 }, { new, 206 }));
	changes_row(c, ROW(TEXT("1"), { old, 207 }, { 0 }), ROW(TEXT("1"), { new, 206 }, { 0 }));
	changes_problem(c, old);
	result = stored(c);
	for (size_t columns = 16; columns < 130; columns++) {
		AUTO_FREE char *text = drawn(result, columns);
		AUTO_STRV struct strv lines = { 0 };

		strv_split(&lines, text, strlen(text), '\n');
		for (size_t i = 0; i < lines.n; i++)
			assert_in_range(term_width(lines.v[i]), 1, columns);
		if (columns >= 60)
			assert_non_null(strstr(text, "...0000-before  ...0000-after"));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_stays_empty_is_left_out),
		cmocka_unit_test(values_are_exact),
		cmocka_unit_test(columns_keep_apart_whatever_their_names),
		cmocka_unit_test(a_long_value_is_cut_between_characters),
		cmocka_unit_test(counts_go_on_past_the_cap),
		cmocka_unit_test(a_flood_is_counted_and_not_kept),
		cmocka_unit_test(losses_are_called_out),
		cmocka_unit_test(dropped_columns_are_called_out),
		cmocka_unit_test(only_whole_scripts_are_offered),
		cmocka_unit_test(tables_line_up),
		cmocka_unit_test(text_fits_any_width),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

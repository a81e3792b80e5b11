#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"
#include "data/dbfile_diff.h"

static int note(void *ctx, char tag, const struct field *fields, size_t n, struct err *e)
{
	(void)e;
	buf_putc(ctx, tag);
	for (size_t i = 0; i < n; i++)
		buf_printf(ctx, "|%c%s", fields[i].type, buf_str(&fields[i].text));
	return 0;
}

static int feed_bytewise(const char *text, struct buf *seen)
{
	struct records records = { .take = note, .ctx = seen };
	struct err e;
	int r = 0;

	for (; r == 0 && *text; text++)
		r = records_feed(&records, text, 1, &e);
	records_free(&records);
	return r;
}

static void reads_records_in_any_pieces_and_encoding(void **state)
{
	AUTO_BUF struct buf seen = { 0 };

	(void)state;
	assert_int_equal(feed_bytewise("true\nR t612062 n t\nE t6100\nR t3DD800DE b4142\n", &seen), 0);
	assert_string_equal(buf_str(&seen), "R|ta b|n|tR|t\xf0\x9f\x98\x80|bAB");
}

static void refuses_broken_records(void **state)
{
	static const char *const lines[] = { "R t6\n", "R tZZ\n", "R x61\n", "R \n", "R n  n\n" };
	AUTO_BUF struct buf seen = { 0 };

	(void)state;
	for (size_t i = 0; i < COUNT(lines); i++)
		assert_int_equal(feed_bytewise(lines[i], &seen), -EPROTO);
	assert_int_equal(seen.len, 0);
}

static int answer_with_a_table(void *ctx, const char *sql, struct records *records, struct err *e)
{
	const char *text =
		strstr(sql, "wks_row") ? ctx : "O t7461626C65 t74 t74 t74 t t t t t\nC t74 t6B t6B t t t\n";

	return records_feed(records, text, strlen(text), e);
}

static void refuses_rows_that_do_not_fit_the_schema(void **state)
{
	static char answers[][32] = { "", "R t31 n\n", "B t30\nR t31 n n\n", "B t30\nB t30\n",
				      "B t30\nR t31 n\n" };

	(void)state;
	for (size_t i = 0; i < COUNT(answers); i++) {
		struct changes *c = changes_new();
		struct err e;

		changes_service(c, "file", "sqlite");
		changes_database(c, "app.db", CHANGE_ALTERED);
		assert_int_equal(
			dbfile_compare(&dialect_sqlite, true, answer_with_a_table, answers[i], c, &e),
			i + 1 < COUNT(answers) ? -EPROTO : 0);
		json_object_put(changes_end(c));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(reads_records_in_any_pieces_and_encoding),
		cmocka_unit_test(refuses_broken_records),
		cmocka_unit_test(refuses_rows_that_do_not_fit_the_schema),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"
#include "data/pg_script.h"

static void sql_that_psql_would_obey_is_refused(void **state)
{
	static const char *const bad[] = {
		"SELECT 1 \\! id", "SELECT 'open",          "SELECT \"open",       "SELECT $a$ open $b$",
		"-- '\n\\! id '",  "/* ' */ \\! id '",      "SELECT E'\\'' \\! '", "SELECT a$b$ \\! id $b$",
		"SELECT E'\\",     "SELECT $1$ \\! id $1$",
	};

	(void)state;
	for (size_t i = 0; i < COUNT(bad); i++) {
		AUTO_BUF struct buf out = { 0 };

		assert_false(pg_put_sql(&out, bad[i]));
	}
}

static void sql_is_written_so_that_it_has_one_reading(void **state)
{
	static const char *const cases[][2] = {
		{ "'C:\\'::text", " E'C:\\\\'::text" },
		{ "a[1:\"USER\"]", "a[1: \"USER\"]" },
		{ "$f$ \\! ' :x $f$ \"\\'\" E'\\\\''' $1", "$f$ \\! ' :x $f$ \"\\'\" E'\\\\''' $1" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_BUF struct buf out = { 0 };

		assert_true(pg_put_sql(&out, cases[i][0]));
		assert_string_equal(out.data, cases[i][1]);
	}
}

static void values_and_names_stay_on_their_line(void **state)
{
	AUTO_BUF struct buf out = { 0 };

	(void)state;
	pg_put_value(&out, (struct datum){ 0 });
	pg_put_value(&out, (struct datum){ "", 0 });
	pg_put_value(&out, (struct datum){ "'\n\\\x1b", 4 });
	pg_put_connect(&out, "a\n`b");
	assert_string_equal(out.data,
			    "NULL''E'''\\n\\\\\\x1b'\\connect -reuse-previous=on postgresql:///a%0a%60b\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sql_that_psql_would_obey_is_refused),
		cmocka_unit_test(sql_is_written_so_that_it_has_one_reading),
		cmocka_unit_test(values_and_names_stay_on_their_line),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

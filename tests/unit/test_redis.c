#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/text.h"
#include "data/redis_report.h"

static bool untouched(const char *file, int backlog, int held, int changes)
{
	AUTO_FREE char *info = xformat("config_file:/x/branch/%s.conf\r\nrdb_changes_since_last_save:%d\r\n"
				       "role:master\r\nrepl_backlog_size:1048576\r\nsecond_repl_offset:-1\r\n"
				       "repl_backlog_histlen:%d\r\nrepl_backlog_active:%d\r\n",
				       file, changes, held, backlog);

	return redis_untouched(info);
}

static void every_sign_is_needed(void **state)
{
	(void)state;
	assert_true(untouched("untouched", 1, 0, 0));
	assert_false(untouched("resumed", 1, 0, 0));
	assert_false(untouched("untouched", 0, 0, 0));
	assert_false(untouched("untouched", 1, 50, 0));
	assert_false(untouched("untouched", 1, 0, 1));
	assert_false(redis_untouched("-NOAUTH Authentication required.\r\n"));
}

static int read_report(const char *text, size_t len, struct err *e)
{
	struct changes *changes = changes_new();
	int result;

	changes_service(changes, "redis", "redis");
	result = redis_report_read(text, len, changes, e);
	json_object_put(changes_end(changes));
	return result;
}

static void a_report_that_is_cut_anywhere_is_refused(void **state)
{
	static const char whole[] =
		"8:database1:01:33:key1:k6:string0:1:a0:0:0:4:more1:11:21:36:script1:x3:end";
	struct err e;

	(void)state;
	assert_int_equal(read_report(whole, strlen(whole), &e), 0);
	for (size_t len = 0; len < strlen(whole); len++)
		assert_int_equal(read_report(whole, len, &e), -EPROTO);
}

static void records_out_of_place_are_refused(void **state)
{
	static const char *const bad[] = {
		"4:more1:11:11:13:end",
		"8:database2:161:03:end",
		"8:database1:11:08:database1:11:03:end",
		"8:database1:02:-13:end",
		"8:database1:01:03:key1:k0:0:0:0:0:0:3:end",
		"99999999999999999999:end",
		"ERR not enough memory",
	};
	struct err e;

	(void)state;
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_int_equal(read_report(bad[i], strlen(bad[i]), &e), -EPROTO);
	assert_non_null(strstr(e.msg, "not enough memory"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_sign_is_needed),
		cmocka_unit_test(a_report_that_is_cut_anywhere_is_refused),
		cmocka_unit_test(records_out_of_place_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

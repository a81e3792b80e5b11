#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "cli/notify.h"

static void test_there_is_a_seam_only_after_the_last_byte(void **state)
{
	(void)state;
	for (const char *const *whole =
		     ARGV("a", "\xc3\xa9", "\xe2\x82\xac", "\xf0\x9f\x98\x80", "\0337", "\033(B",
			  "\033[1;31m", "\033[?1049h", "\033[2 q", "\033]0;t\xc3\xa9\a", "\033]8;;x\033\\",
			  "\033Pq\a#\033\\", "\033_Ga=T\033\\", "\033]0;cut\030");
	     *whole; whole++) {
		struct seam seam = { 0 };

		for (const char *at = *whole; *at; at++) {
			seam_watch(&seam, at, 1);
			assert_int_equal(seam_is_here(&seam), !at[1]);
		}
	}
}

static void test_the_text_cannot_end_the_notification(void **state)
{
	AUTO_BUF struct buf out = { 0 };

	(void)state;
	clearenv();
	setenv("TERM", "xterm", 1);
	notify_compose("a;\a\033\\", &out);
	assert_string_equal(buf_str(&out), "\033]9;wks: a,\\x07\\x1b\\\033\\\a");
	buf_free(&out);
	setenv("TERM", "dumb", 1);
	notify_compose("a", &out);
	assert_string_equal(buf_str(&out), "\a");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_there_is_a_seam_only_after_the_last_byte),
		cmocka_unit_test(test_the_text_cannot_end_the_notification),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

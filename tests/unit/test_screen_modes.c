#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "cli/screen_modes.h"

static void assert_undone_by(const char *output, const char *expected)
{
	AUTO_BUF struct buf undo = { 0 };
	struct screen_modes modes = { 0 };

	for (; *output; output++)
		screen_modes_watch(&modes, output, 1);
	screen_modes_undo(&modes, &undo);
	assert_string_equal(buf_str(&undo), expected);
}

static void only_what_was_left_on_is_undone(void **state)
{
	(void)state;
	assert_undone_by("plain ?25l \033[31m", "");
	assert_undone_by("\033[?1049h\033[?25l\033[?25h\033[?1049l", "");
	assert_undone_by("\033[?1049h\033[?25l", "\033[0m\033[?1049l\033[?25h");
	assert_undone_by("\033[?1000;1006h\033[?1000l", "\033[0m\033[?1006l");
	assert_undone_by("\033[?99999999999999999999h", "");
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(only_what_was_left_on_is_undone) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}

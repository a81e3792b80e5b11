#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tui/frame.h"
#include "tui/runs.h"

static bool has_key(const struct binding *k, int key)
{
	return key && (k->keys[0] == key || k->keys[1] == key || k->keys[2] == key);
}

/* A binding that applies only at times may share its key with a later one, but never with the board's. */
static void assert_hides_none(const struct binding *k, const struct binding *later, bool are_boards)
{
	for (; later && later->keys[0]; later++)
		for (size_t i = 0; i < COUNT(k->keys); i++)
			if (has_key(later, k->keys[i]) && (are_boards || !k->applies))
				fail_msg("%s is both '%s' and '%s'", key_name(k->keys[i]).s, k->help,
					 later->help);
}

static void assert_all_in_reach(const struct view *view)
{
	const struct binding *const tables[] = { view->bindings, network_bindings, run_bindings,
						 board_bindings };

	for (size_t t = 0; t < COUNT(tables); t++)
		for (const struct binding *k = tables[t]; k && k->keys[0]; k++) {
			assert_true(k->help && *k->help && k->run);
			for (size_t u = t; u < COUNT(tables); u++)
				assert_hides_none(k, u == t ? k + 1 : tables[u], tables[u] == board_bindings);
		}
}

static void no_key_is_bound_twice_and_each_has_help(void **state)
{
	(void)state;
	assert_all_in_reach(&view_runs);
	for (size_t i = 0; i < TAB_COUNT; i++)
		assert_all_in_reach(tab_views[i]);
	for (const struct binding *k = first_bindings; k->keys[0]; k++)
		assert_true(k->help && k->applies);
}

static void sequences_are_read_whole(void **state)
{
	static const struct {
		const char *bytes;
		struct input is;
	} cases[] = {
		{ "\033[A", { INPUT_KEY, PRESS_UP, 0, 0 } },
		{ "\033OF", { INPUT_KEY, PRESS_END, 0, 0 } },
		{ "\033[1;5A", { INPUT_KEY, PRESS_UP, 0, 0 } },
		{ "\033[6~", { INPUT_KEY, PRESS_PAGE_DOWN, 0, 0 } },
		{ "中", { INPUT_KEY, 0x4e2d, 0, 0 } },
		{ "\033[<0;300;2M", { INPUT_CLICK, PRESS_DOWN, 299, 1 } },
		{ "\033[M`!\"", { INPUT_WHEEL, PRESS_UP, 0, 1 } },
		{ "\033[200~", { INPUT_PASTE_START, 0, 0, 0 } },
		{ "\033[<0;3;2m", { 0 } },
		{ "\033[[A", { 0 } },
		{ "\033[99;99X", { 0 } },
	};
	struct input in;

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		const size_t len = strlen(cases[i].bytes);

		for (size_t n = 0; n < len; n++)
			assert_int_equal(input_parse(cases[i].bytes, n, false, &in), 0);
		assert_int_equal(input_parse(cases[i].bytes, len, false, &in), len);
		assert_memory_equal(&in, &cases[i].is, sizeof(in));
	}
	assert_int_equal(input_parse("\033", 1, true, &in), 1);
	assert_int_equal(in.key, PRESS_ESCAPE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_key_is_bound_twice_and_each_has_help),
		cmocka_unit_test(sequences_are_read_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

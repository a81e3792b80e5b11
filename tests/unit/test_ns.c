#include "sandbox/ns.h"
#include "sandbox/userns.h"
#include "scratch_home.h"

static void the_first_usable_range_is_found(void **state)
{
	static const struct {
		const char *text;
		uint32_t start;
	} cases[] = {
		{ "", 0 },
		{ "me:100000:65536", 100000 },
		{ "# me:5:65536\n\nmet:100000:65536\r\nme:200000:65536\r\nme:300000:65536\n", 200000 },
		{ "1000:100000:70000\n", 100000 },
		{ "1001:100000:65536\n", 0 },
		{ "me:100000:65535\nme:200000:65536\n", 200000 },
		{ "me:0:65536\n", 0 }, /* root's id */
		{ "me:1000:65536\n", 0 }, /* the user's own */
		{ "me:1001:65536\n", 1001 },
		{ "me:4294967295:65536\nme:-1:65536\nme:x:65536\nme:100000\nme:100000:65536:1\n", 0 },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++)
		assert_int_equal(subid_find(cases[i].text, "me", 1000), cases[i].start);
	assert_int_equal(subid_find("me:100000:65536\n1000:200000:65536\n", NULL, 1000), 200000);
}

static void each_cause_has_its_fix(void **state)
{
	static const char *const steps[][3] = {
		{ "kernel/apparmor_restrict_unprivileged_userns", "0\n",
		  "--security-opt seccomp=unconfined" },
		{ "kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser -r" },
		{ "user/max_user_namespaces", "1000\n", "apparmor_parser -r" },
		{ "user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces=" },
		{ "kernel/unprivileged_userns_clone", "0\n", "sysctl kernel.unprivileged_userns_clone=1" },
	};
	const char *top = *state;
	struct err e;

	assert_non_null(strstr(ns_diagnose(top), "containers"));
	assert_int_equal(mkdir("kernel", 0700) | mkdir("user", 0700), 0);
	for (size_t i = 0; i < COUNT(steps); i++) {
		assert_int_equal(file_put(AT_FDCWD, steps[i][0], steps[i][1]), 0);
		assert_non_null(strstr(ns_diagnose(top), steps[i][2]));
		/* The fix must reach the user whole, with room for its context. */
		assert_true(strlen(ns_diagnose(top)) + 150 < sizeof(e.msg));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_first_usable_range_is_found),
		SCRATCH_TEST(each_cause_has_its_fix),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* scratch_home.h: a test that runs in an empty folder which is also its WKS_HOME. */
#pragma once

#include "check.h"

static inline int scratch_home_enter(void **state)
{
	const char *tmp = getenv("TMPDIR");
	char *dir = xformat("%s/wks-unit-XXXXXX", tmp && *tmp == '/' ? tmp : "/tmp");

	*state = dir;
	return mkdtemp(dir) && chdir(dir) == 0 ? setenv("WKS_HOME", dir, 1) : -1;
}

static inline int scratch_home_leave(void **state)
{
	AUTO_FREE char *dir = *state;

	return chdir("/") == 0 ? tree_remove(AT_FDCWD, dir) : -1;
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_home_enter, scratch_home_leave)

/* check.h: cmocka, and the short forms that many tests use. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/fs.h"
#include "base/text.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

static inline void assert_contains(const char *text, const char *part)
{
	if (!strstr(text, part))
		fail_msg("'%s' is not in '%s'", part, text);
}

/* Takes over text. */
static inline void assert_made(char *text, const char *expected)
{
	assert_string_equal(text, expected);
	free(text);
}

static inline void assert_words(const struct strv *list, const char *expected)
{
	assert_made(strv_join(list, " "), expected);
}

static inline void put_file(const char *path, const void *data, size_t len)
{
	AUTO_FREE char *parent = path_parent(path);
	struct err e;

	assert_int_equal(dir_make(AT_FDCWD, parent, 0700, &e), 0);
	assert_int_equal(file_replace(AT_FDCWD, path, data, len, 0600, &e), 0);
}

static inline void put_text(const char *path, const char *text)
{
	put_file(path, text, strlen(text));
}

static inline void put_executable(const char *path, const char *text)
{
	put_text(path, text);
	assert_int_equal(chmod(path, 0700), 0);
}

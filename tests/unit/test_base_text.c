#include "scratch_home.h"

#include "base/clock.h"

TEST(utf8_refuses_overlong_surrogate_and_cut_forms)
{
	static const char *const bad[] = { "\x80",         "\xc0\xaf",         "\xe0\x80\xaf",
					   "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80",
					   "\xe2\x82",     "\xe2(\xa1" };
	uint32_t code;

	for (size_t i = 0; i < COUNT(bad); i++)
		assert_false(utf8_valid(bad[i], strlen(bad[i])));
	assert_true(utf8_valid("a\0\xc3\xa9\xf4\x8f\xbf\xbf", 8));
	assert_int_equal(utf8_next("\xe2\x82\xac", 3, &code), 3);
	assert_int_equal(code, 0x20ac);
	assert_int_equal(utf8_next("", 0, &code), 0);
}

TEST(cleaning_escapes_what_a_terminal_would_obey)
{
	const char override[] = { '\xe2', '\x80', '\xae', '\0' };
	AUTO_BUF struct buf out = { 0 };

	assert_made(text_shown("a\033[2J\x7f\r\n\t\xff\xc2\x9b\xc3\xa9"),
		    "a\\x1b[2J\\x7f\\r\\n\\t\\xff\\u009b\xc3\xa9");
	assert_made(text_shown(override), "\\u202e");
	text_clean(&out, "a\n\t\r\0", 5, TEXT_KEEP_LINES);
	assert_string_equal(out.data, "a\n\t\\r\\x00");
}

TEST(commands_are_quoted_as_typed)
{
	assert_made(text_command(ARGV("make", "-j2", "A=b/c")), "make -j2 A=b/c");
	assert_made(text_command(ARGV("sh", "", "a b", "it's", "$x\n")), "sh '' 'a b' 'it'\\''s' '$x\\n'");
}

TEST(counts_and_sizes_parse)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} good[] = { { "0", 0 },
		     { "10B", 10 },
		     { "512M", 512 << 20 },
		     { "1.5G", 3ULL << 29 },
		     { "2GiB", 2ULL << 30 },
		     { "8 gb", 8ULL << 30 },
		     { "1t", 1ULL << 40 } };
	static const char *const bad[] = { "", "G", "-1G", "1.G", "1X", "1GG", "1e3", "9999999T", "1 " };
	uint64_t n;

	for (size_t i = 0; i < COUNT(good); i++) {
		assert_true(parse_size(good[i].text, &n));
		assert_int_equal(n, good[i].bytes);
	}
	for (size_t i = 0; i < COUNT(bad); i++) {
		assert_false(parse_size(bad[i], &n));
		assert_false(parse_count(bad[i], UINT64_MAX, &n));
	}
	assert_true(parse_count("64", 64, &n) && n == 64);
	assert_false(parse_count("65", 64, &n));
	assert_false(parse_count("18446744073709551616", UINT64_MAX, &n));
}

TEST(durations_parse)
{
	static const struct {
		const char *text;
		int64_t ms;
	} good[] = { { "90", 90000 },  { "0.1s", 100 },    { "1.5m", 90000 },  { "1h30m", 5400000 },
		     { "250ms", 250 }, { "2min", 120000 }, { "2d", 172800000 } };
	static const char *const bad[] = { "", "s", "-1s", "1h30", "1w", "99999999999d" };
	int64_t ms;

	for (size_t i = 0; i < COUNT(good); i++) {
		assert_true(parse_duration(good[i].text, &ms));
		assert_int_equal(ms, good[i].ms);
	}
	for (size_t i = 0; i < COUNT(bad); i++)
		assert_false(parse_duration(bad[i], &ms));
}

TEST(sizes_and_durations_print)
{
	assert_made(xformat("%s|%s|%s|%s", text_size(1023).s, text_size(1536).s, text_size(16 << 20).s,
			    text_size(UINT64_MAX).s),
		    "1023 B|1.5 kB|16 MB|16 EB");
	assert_made(xformat("%s|%s|%s|%s|%s|%s", text_duration(999).s, text_duration(2000).s,
			    text_duration(59999).s, text_duration(125000).s, text_duration(3600000).s,
			    text_duration(90000000).s),
		    "999ms|2s|59.9s|2m05s|1h00m|1d01h");
	assert_int_equal(timespec_from_ns(-1).tv_nsec, 999999999);
	assert_true(timespec_ns(timespec_from_ns(-1)) == -1);
}

TEST(suggestions_are_near_or_absent)
{
	const char *const *choices = ARGV("run", "trace", "artifacts");
	char huge[500] = { 0 };

	memset(huge, 'a', sizeof(huge) - 1);
	assert_string_equal(text_nearest("rnu", choices), "run");
	assert_string_equal(text_nearest("TRACE", choices), "trace");
	assert_string_equal(text_nearest("art", choices), "artifacts");
	assert_null(text_nearest("deploy", choices));
	assert_null(text_nearest(huge, choices));
}

TEST(globs_cover_as_gitignore_does)
{
	static const struct {
		const char *pattern, *path;
		bool covers;
	} cases[] = {
		{ "*.log", "a/b/x.log", true },
		{ "*.log", "x.logs", false },
		{ "/x", "a/x", false },
		{ "./x", "x/y", true },
		{ "build/", "a/build/x", true },
		{ "a/*.c", "a/b/x.c", false },
		{ "a/b", "c/a/b", false },
		{ "a/**/z", "a/z", true },
		{ "a/**/z", "a/b/c/z", true },
		{ "**/a/b", "a/a/b", true },
		{ "a/**/b/**/c", "a/b/x/b/y", false },
		{ "[ab]?", "bx", true },
		{ "*", ".env", true },
		{ "", "a", false },
	};

	for (size_t i = 0; i < COUNT(cases); i++)
		if (glob_covers(cases[i].pattern, cases[i].path) != cases[i].covers)
			fail_msg("'%s' on '%s'", cases[i].pattern, cases[i].path);
}

TEST(buffers_stay_terminated)
{
	AUTO_BUF struct buf b = { 0 };

	assert_string_equal(buf_str(&b), "");
	for (int i = 0; i < 1000; i++)
		buf_printf(&b, "%03d ", i);
	buf_skip(&b, 3992);
	buf_trim(&b);
	assert_string_equal(b.data, "998 999");
	buf_cut(&b, 3);
	assert_made(buf_take(&b), "998");
	assert_null(b.data);
}

TEST(lists_split_sort_and_hold_variables)
{
	AUTO_STRV struct strv s = { 0 };

	assert_null(strv_items(&s)[0]);
	strv_split(&s, "b\0\0AB=1\0b", 9, '\0');
	strv_sort(&s);
	strv_setenv(&s, "A", "2");
	strv_setenv(&s, "A", "3");
	assert_made(strv_join(&s, ","), "AB=1,b,A=3");
	assert_string_equal(strv_getenv(&s, "A"), "3");
	assert_null(strv_getenv(&s, "b"));
}

TEST(errors_gain_context_and_never_overflow)
{
	struct err e;

	assert_int_equal(err_set(&e, -ENOENT, "open %s", "x"), -ENOENT);
	assert_int_equal(err_wrap(&e, "start"), -ENOENT);
	assert_string_equal(e.msg, "start: open x: No such file or directory");
	err_wrap(&e, "%5000s", "");
	assert_int_equal(strlen(e.msg), sizeof(e.msg) - 1);
	assert_int_equal(err_msg(&e, 0, "no code"), -EIO);
}

TEST(a_path_lies_below_a_folder_only_by_whole_parts)
{
	assert_string_equal(path_below("/a/b/c", "/a"), "/b/c");
	assert_string_equal(path_within("/a/b/c", "/a"), "b/c");
	assert_string_equal(path_within("/a", "/a"), "");
	assert_null(path_below("/ab", "/a"));
	assert_null(path_within("/a", NULL));
	assert_null(path_within(NULL, "/a"));
	assert_made(path_absolute("/a/b", ".././c//d/"), "/a/c/d");
	assert_made(path_absolute("/a/b", "/x/../.."), "/");
}

TEST(utf16_joins_its_pairs_in_either_order)
{
	struct buf out = { 0 };

	utf8_from_utf16(&out, "a\0\xe9\0\x3d\xd8\x00\xde!", 9, false);
	assert_made(buf_take(&out), "a\u00e9\U0001f600");
	utf8_from_utf16(&out, "\xd8\x3d\xde\x00\xd8\x3d", 6, true);
	assert_made(buf_take(&out), "\U0001f600\xed\xa0\xbd");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(utf8_refuses_overlong_surrogate_and_cut_forms),
		cmocka_unit_test(cleaning_escapes_what_a_terminal_would_obey),
		cmocka_unit_test(commands_are_quoted_as_typed),
		cmocka_unit_test(counts_and_sizes_parse),
		cmocka_unit_test(durations_parse),
		cmocka_unit_test(sizes_and_durations_print),
		cmocka_unit_test(suggestions_are_near_or_absent),
		cmocka_unit_test(globs_cover_as_gitignore_does),
		cmocka_unit_test(buffers_stay_terminated),
		cmocka_unit_test(lists_split_sort_and_hold_variables),
		cmocka_unit_test(errors_gain_context_and_never_overflow),
		cmocka_unit_test(a_path_lies_below_a_folder_only_by_whole_parts),
		cmocka_unit_test(utf16_joins_its_pairs_in_either_order),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

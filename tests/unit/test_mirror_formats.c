#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pwd.h>

#include "base/paths.h"
#include "repo/mirror.h"

static void urls_lose_their_credentials(void **state)
{
	static const char *const cases[][2] = {
		{ "https://me:pw@example.test/r.git", "https://example.test/r.git" },
		{ "https://token@example.test:8443/r", "https://example.test:8443/r" },
		{ "https://me:p@w@example.test/r", "https://example.test/r" },
		{ "https://me:p/w@example.test/r", "https://example.test/r" },
		{ "https://example.test/r?token=x", "https://example.test/r" },
		{ "https://example.test:1/@scope/r", "https://example.test:1/@scope/r" },
		{ "https://[::1]/@r", "https://[::1]/@r" },
		{ "ssh://git:pw@example.test/r", "ssh://git@example.test/r" },
		{ "hg::https://me:pw@example.test/r", "hg::https://example.test/r" },
		{ "git@example.test:r.git", "git@example.test:r.git" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		AUTO_FREE char *got = url_without_credentials(cases[i][0]);

		assert_string_equal(got, cases[i][1]);
	}
}

static void paths_in_settings_are_read_as_git_reads_them(void **state)
{
	const struct passwd *root = getpwnam("root");
	AUTO_FREE char *ours = xformat("%s/x", home_dir()),
		       *roots = xformat("%s/x", root ? root->pw_dir : "");
	const char *const cases[][2] = {
		{ "x", "/top/x" },
		{ "~/x", ours },
		{ "~root/x", roots },
		{ ":(optional)/dev/null", "/dev/null" },
		{ ":(optional)/dev/null/x", "/earlier" },
	};

	(void)state;
	for (size_t i = 0; i < COUNT(cases); i++) {
		char top[] = "/top";
		struct clone c = { .top = top };
		AUTO_FREE char *got = NULL;

		strv_add(&c.config, "core.excludesfile\n/earlier");
		strv_addf(&c.config, "core.excludesfile\n%s", cases[i][0]);
		got = config_user_file(&c, "core.excludesfile", "ignore");
		assert_string_equal(got, cases[i][1]);
		strv_free(&c.config);
	}
}

static void only_dot_git_is_reserved(void **state)
{
	(void)state;
	for (const char *const *p =
		     ARGV(".git", "a/.Git/b", "GIT~1", ".git .", "a\\.git", ".git:x", "\xef\xbb\xbf.git");
	     *p; p++)
		assert_true(git_path_is_reserved(*p));
	for (const char *const *p = ARGV(".gitignore", "a.git", "git", ".git.x", "git~2", ".gi"); *p; p++)
		assert_false(git_path_is_reserved(*p));
}

static void an_index_reads_back_and_no_shorter_one_does(void **state)
{
	AUTO_INDEX struct index written = { 0 };
	AUTO_BUF struct buf bytes = { 0 };
	char path[] = "aaaaaaaaaaaaaaaaa";

	(void)state;
	for (uint32_t i = 1; i < sizeof(path); i++)
		index_add(&written, &(struct index_entry){ path + sizeof(path) - 1 - i,
							   { OID_SHA1, { (uint8_t)i } },
							   MODE_FILE,
							   i % 4,
							   .skip_worktree = i % 3 == 0 });
	index_write(&written, OID_SHA1, &bytes);
	for (size_t len = 0; len <= bytes.len; len++) {
		AUTO_INDEX struct index got = { 0 };
		bool whole = index_parse(bytes.data, len, OID_SHA1, &got);

		assert_true(whole ? got.n == written.n : len < bytes.len - OID_SHA1);
		for (size_t i = 0; i < got.n; i++) {
			assert_string_equal(got.v[i].path, written.v[i].path);
			assert_true(oid_same(&got.v[i].id, &written.v[i].id));
			assert_int_equal(got.v[i].stage, written.v[i].stage);
			assert_int_equal(got.v[i].skip_worktree, written.v[i].skip_worktree);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(urls_lose_their_credentials),
		cmocka_unit_test(paths_in_settings_are_read_as_git_reads_them),
		cmocka_unit_test(only_dot_git_is_reserved),
		cmocka_unit_test(an_index_reads_back_and_no_shorter_one_does),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

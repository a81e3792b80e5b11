#include "apply_fixture.h"
#include "repo/diff.h"

static char *diff_of(const char *format, const char *path)
{
	__attribute__((cleanup(diff_close))) struct diff d = { 0 };
	AUTO_STRV struct strv paths = { 0 };
	AUTO_BUF struct buf out = { 0 };
	struct err e;

	if (path)
		strv_add(&paths, path);
	assert_ok(diff_open(&d, root, RUN, &e), e);
	assert_ok(diff_write(&d, ARGV(format), &paths, &out, 0, &e), e);
	return buf_take(&out);
}

#define assert_names(path, want) \
	do { \
		AUTO_FREE char *names = diff_of("--name-status", path); \
		assert_string_equal(names, want); \
	} while (0)

static void shows_only_the_runs_changes(void **state)
{
	(void)state;
	sh("echo mine >>a; echo u >u; run 'mkdir d; echo b >d/b.c; rm u'; echo later >l");
	assert_names(NULL, "A\td/b.c\nD\tu\n");
	assert_names("", "A\td/b.c\nD\tu\n");
	assert_names("d", "A\td/b.c\n");
	assert_names("*.c", "A\td/b.c\n");
}

static void is_an_exact_patch_whatever_the_settings(void **state)
{
	AUTO_FREE char *patch = NULL;

	(void)state;
	sh("echo '* diff=x' >.gitattributes; commit attributes; run 'printf \"\\0\\1\" >bin; printf "
	   "\"\\033[2J\\r\\n\" >>a';"
	   "git config diff.external false; git config diff.x.textconv false; git config diff.noprefix true");
	patch = diff_of("--binary", NULL);
	assert_int_equal(file_put(AT_FDCWD, "../patch", patch), 0);
	sh("git apply ../patch 2>/dev/null; cmp a ~/guest/a; cmp bin ~/guest/bin");
}

static void shows_a_submodules_files(void **state)
{
	(void)state;
	sh("with_submodule 'echo two >s; echo n >n' 'echo z >z'; git count-objects >~/before");
	assert_names(NULL, "A\tsub/n\nM\tsub/s\nA\tz\n");
	assert_names("sub/s", "M\tsub/s\n");
	sh("git count-objects | cmp - ~/before");
}

static void a_terminal_obeys_only_our_colours(void **state)
{
	struct diff_painter p = { .colors = { "M", "F", "O", "N" } };
	AUTO_BUF struct buf out = { 0 };

	(void)state;
	for (const char *const *line = ARGV(" a | 3 ++-", "diff --git a/a b/a", "--- a/a",
					    "@@ -1 +1 @@ \033c", "--- x", "+\033[8m\ty\r", " z\r");
	     *line; line++)
		diff_paint(&p, *line, strlen(*line), &out);
	assert_string_equal(out.data, " a | 3 N++\033[mO-\033[m\nMdiff --git a/a b/a\033[m\nM--- a/a\033[m\n"
				      "F@@ -1 +1 @@\033[m \\x1bc\nO--- x\033[m\nN+\\x1b[8m\ty\033[m^M\n z\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		REPO_TEST(shows_only_the_runs_changes),
		REPO_TEST(is_an_exact_patch_whatever_the_settings),
		REPO_TEST(shows_a_submodules_files),
		REPO_TEST(a_terminal_obeys_only_our_colours),
	};

	setenv("LC_ALL", "C", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "scratch_home.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/resource.h>

#include "base/paths.h"
#include "base/proc.h"

static struct err e;

TEST(files_are_replaced_and_read_within_a_limit)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv names = { 0 };
	struct stat st;

	assert_int_equal(file_put(AT_FDCWD, "f", "old and long"), 0);
	assert_int_equal(file_replace(AT_FDCWD, "f", "new", 3, 0640, &e), 0);
	assert_true(stat("f", &st) == 0 && (st.st_mode & 0777) == 0640);
	assert_int_equal(file_read(AT_FDCWD, "f", 3, &text, &e), 0);
	assert_string_equal(text.data, "new");
	assert_int_equal(file_read(AT_FDCWD, "f", 2, &text, &e), -EFBIG);
	assert_int_equal(mkfifo("pipe", 0600), 0);
	assert_int_equal(file_read(AT_FDCWD, "pipe", 9, &text, &e), -EINVAL);
	assert_int_equal(dir_make(AT_FDCWD, "d/e", 0700, &e), 0);
	assert_int_equal(file_replace(AT_FDCWD, "d", "x", 1, 0600, &e), -EISDIR);
	assert_int_equal(dir_list(AT_FDCWD, ".", &names), 0);
	assert_made(strv_join(&names, " "), "d f pipe");
}

TEST(a_file_is_not_taken_for_a_folder)
{
	assert_int_equal(dir_make(AT_FDCWD, "a/b", 0700, &e), 0);
	assert_int_equal(dir_make(AT_FDCWD, "a/b", 0700, &e), 0);
	assert_int_equal(symlink("a", "link"), 0);
	assert_int_equal(dir_make(AT_FDCWD, "link", 0700, &e), 0);
	assert_int_equal(file_put(AT_FDCWD, "f", ""), 0);
	assert_int_equal(dir_make(AT_FDCWD, "f", 0700, &e), -ENOTDIR);
	assert_int_equal(dir_make(AT_FDCWD, "f/g", 0700, &e), -ENOTDIR);
}

TEST(a_lock_excludes_until_it_is_closed)
{
	AUTO_FD int fd = file_lock(AT_FDCWD, "lock", LOCK_EX, &e);

	assert_int_equal(file_lock(AT_FDCWD, "lock", LOCK_SH | LOCK_NB, &e), -EWOULDBLOCK);
	fd_drop(&fd);
	fd = file_lock(AT_FDCWD, "lock", LOCK_EX | LOCK_NB, &e);
	assert_true(fd >= 0);
}

TEST(removal_follows_no_link_and_opens_closed_folders)
{
	assert_int_equal(dir_make(AT_FDCWD, "tree/shut/in", 0700, &e), 0);
	assert_int_equal(dir_make(AT_FDCWD, "other/kept", 0700, &e), 0);
	assert_int_equal(symlink("../other", "tree/link") | symlink("other", "link"), 0);
	assert_int_equal(chmod("tree/shut", 0) | chmod("tree", 0500), 0);
	assert_int_equal(tree_remove(AT_FDCWD, "tree") | tree_remove(AT_FDCWD, "link"), 0);
	assert_false(file_exists(AT_FDCWD, "tree") || file_exists(AT_FDCWD, "link"));
	assert_true(file_exists(AT_FDCWD, "other/kept"));
	assert_int_equal(tree_remove(AT_FDCWD, "tree"), 0);
}

TEST(removal_takes_a_tree_deeper_than_paths_and_descriptors_allow)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, ".", &e);
	struct rlimit before, few;
	int r;

	for (int depth = 0; depth < 1500; depth++) {
		AUTO_FD int parent = fd_take(&dir);

		assert_int_equal(mkdirat(parent, "deep", 0700), 0);
		dir = dir_open(parent, "deep", &e);
		if (depth % 16 == 0)
			assert_int_equal(file_put(dir, ".gone-0", "x"), 0);
		if (depth)
			assert_int_equal(fchmod(parent, 0500), 0);
	}
	getrlimit(RLIMIT_NOFILE, &before);
	few = (struct rlimit){ 100, before.rlim_max };
	setrlimit(RLIMIT_NOFILE, &few);
	r = tree_remove(AT_FDCWD, "deep");
	setrlimit(RLIMIT_NOFILE, &before);
	assert_int_equal(r, 0);
	assert_false(file_exists(AT_FDCWD, "deep"));
}

TEST(opening_beneath_stays_beneath)
{
	AUTO_FD int fd = -1;

	assert_int_equal(mkdir("d", 0700) | symlink("d", "link"), 0);
	fd = open_beneath(AT_FDCWD, "d/f", O_WRONLY | O_CREAT, 0600);
	assert_true(fd >= 0);
	assert_int_equal(open_beneath(AT_FDCWD, "link/f", O_RDONLY, 0), -ELOOP);
	assert_int_equal(open_beneath(AT_FDCWD, "d/../..", O_RDONLY, 0), -EXDEV);
	assert_int_equal(open_beneath(AT_FDCWD, "/", O_RDONLY, 0), -EXDEV);
}

TEST(paths_come_apart)
{
	static const char *const bad[] = { "", "/a", "a/", "a//b", ".", "a/..", "a/./b" };

	for (size_t i = 0; i < COUNT(bad); i++)
		assert_false(path_is_plain(bad[i]));
	assert_true(path_is_plain(".a/.../b.."));
	assert_string_equal(path_base("a/b"), "b");
	assert_made(path_parent("a/b"), "a");
	assert_made(path_parent("/a"), "/");
	assert_made(path_parent("a"), ".");
}

TEST(places_follow_wks_home_then_xdg)
{
	setenv("HOME", "/h", 1);
	setenv("XDG_STATE_HOME", "/s", 1);
	setenv("XDG_CACHE_HOME", "relative", 1);
	setenv("WKS_HOME", "/w", 1);
	assert_made(place_path(PLACE_CONFIG, "c"), "/w/c");
	assert_made(place_path(PLACE_STATE, ""), "/w/state");
	setenv("WKS_HOME", "", 1);
	assert_made(place_path(PLACE_STATE, "x"), "/s/wks/x");
	assert_made(place_path(PLACE_CACHE, ""), "/h/.cache/wks");
}

TEST(a_program_exchanges_more_than_a_pipe_holds)
{
	const struct proc cat = { .argv = ARGV("cat") };
	AUTO_BUF struct buf in = { 0 }, out = { 0 };

	random_bytes(buf_room(&in, 1 << 20), 1 << 20);
	buf_grew(&in, 1 << 20);
	assert_int_equal(proc_check(&cat, &in, &out, in.len, &e), 0);
	assert_true(out.len == in.len && memcmp(in.data, out.data, in.len) == 0);
	assert_int_equal(proc_run(&cat, &in, &out, 1000, &e), -EFBIG);
	assert_int_equal(proc_run(&(struct proc){ .argv = ARGV("true") }, &in, NULL, 0, &e), 0);
}

static int shell(const char *script)
{
	return proc_run(&(struct proc){ .argv = ARGV("sh", "-c", script) }, NULL, NULL, 0, &e);
}

TEST(failures_of_a_program_are_named)
{
	assert_int_equal(shell("echo broken >&2; exit 3"), 3);
	assert_string_equal(e.msg, "sh: broken");
	assert_int_equal(proc_start(&(struct proc){ .argv = ARGV("no-such-program") }, &e), -ENOENT);
	assert_contains(e.msg, "no-such-program is not installed");
	assert_int_equal(proc_start(&(struct proc){ .argv = ARGV("true"), .cwd = "none" }, &e), -ENOENT);
}

TEST(a_leash_bounds_the_time_of_all_programs_together)
{
	struct leash leash = { .cancel = -1, .limit_ms = 50 };
	int slow, later;

	proc_leash(&leash);
	slow = shell("exec sleep 600");
	later = shell("touch started");
	proc_leash(NULL);
	assert_true(slow == -ECANCELED && later == -ECANCELED);
	assert_contains(e.msg, "sh took longer than the limit of");
	assert_int_equal(shell("test ! -e started"), 0);
}

TEST(a_child_gets_default_signals_and_no_stray_descriptor)
{
	AUTO_FD int stray = dup2(STDERR_FILENO, 50);

	assert_int_equal(stray, 50);
	assert_int_equal(shell("test ! -e /proc/self/fd/50"), 0);
	assert_int_equal(shell("kill -PIPE $$"), 128 + SIGPIPE);
}

TEST(programs_are_not_found_through_the_current_folder)
{
	const char *path = getenv("PATH");
	AUTO_FREE char *before = xstrdup(path ? path : "/usr/bin:/bin"), *found = NULL;

	assert_int_equal(file_replace(AT_FDCWD, "local-tool", "", 0, 0700, &e), 0);
	setenv("PATH", ".::", 1);
	found = proc_which("local-tool");
	setenv("PATH", before, 1);
	assert_null(found);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCRATCH_TEST(files_are_replaced_and_read_within_a_limit),
		SCRATCH_TEST(a_file_is_not_taken_for_a_folder),
		SCRATCH_TEST(a_lock_excludes_until_it_is_closed),
		SCRATCH_TEST(removal_follows_no_link_and_opens_closed_folders),
		SCRATCH_TEST(removal_takes_a_tree_deeper_than_paths_and_descriptors_allow),
		SCRATCH_TEST(opening_beneath_stays_beneath),
		SCRATCH_TEST(paths_come_apart),
		SCRATCH_TEST(places_follow_wks_home_then_xdg),
		SCRATCH_TEST(a_program_exchanges_more_than_a_pipe_holds),
		SCRATCH_TEST(failures_of_a_program_are_named),
		SCRATCH_TEST(a_leash_bounds_the_time_of_all_programs_together),
		SCRATCH_TEST(a_child_gets_default_signals_and_no_stray_descriptor),
		SCRATCH_TEST(programs_are_not_found_through_the_current_folder),
	};

	signal(SIGPIPE, SIG_IGN);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

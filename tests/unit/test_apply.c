#include <signal.h>
#include <sys/file.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "apply_fixture.h"
#include "repo/apply.h"

static struct apply_report report;
static struct err e;

static int try_apply(bool conflicts, const char *path)
{
	AUTO_STRV struct strv paths = { 0 };

	if (path)
		strv_add(&paths, path);
	apply_report_free(&report);
	return apply_result(
		&(struct apply_options){
			.root = root, .run_id = RUN, .paths = &paths, .conflicts = conflicts },
		&report, &e);
}

#define apply_cleanly() \
	do { \
		assert_ok(try_apply(false, NULL), e); \
		assert_list(report.conflicts, ""); \
	} while (0)

static void merges_and_leaves_the_index_alone(void **state)
{
	(void)state;
	sh("mkdir d; echo x >d/gone; echo p >tool; commit more; echo mine >untracked; echo s >staged; git "
	   "add staged;"
	   "run 'sed -i s/1/one/ a; rm -r d; chmod +x tool; ln -s a link; mkdir -p n/e; echo w >n/e/w';"
	   "sed -i s/9/nine/ a; chmod 600 a; cp .git/index ~/before");
	apply_cleanly();
	assert_list(report.written, "a link n/e/w tool");
	assert_list(report.removed, "d/gone");
	assert_prints("cmp .git/index ~/before; sed -n '1p;$p' a; stat -c %a a tool; readlink link; cat "
		      "n/e/w; ls -A; ls .git | sed -n /wks/p",
		      "one\nnine\n600\n755\na\nw\n.git\na\nlink\nn\nstaged\ntool\nuntracked\n");
}

static void a_conflict_changes_nothing_until_asked(void **state)
{
	(void)state;
	sh("run 'sed -i s/5/run/ a; echo new >b'; sed -i s/5/me/ a");
	assert_ok(try_apply(false, NULL), e);
	assert_true(report.refused);
	assert_list(report.conflicts, "a");
	assert_prints("ls; sed -n 5p a; git for-each-ref refs/wks-applied", "a\nme\n");
	assert_ok(try_apply(true, NULL), e);
	assert_prints("sed -n 5,9p a; cat b", "<<<<<<< yours\nme\n=======\nrun\n>>>>>>> run " RUN "\nnew\n");
	apply_cleanly();
	assert_list(report.written, "");
}

static void conflicts_without_markers_keep_both_sides(void **state)
{
	(void)state;
	sh("printf '\\0a' >bin; echo x >kept; echo y >lost; commit more;"
	   "run 'printf \"\\0b\" >bin; rm kept; echo z >lost; echo f >dir; mkdir file; echo g >file/g; echo "
	   "r >empty';"
	   "printf '\\0c' >bin; echo edit >kept; rm lost; mkdir dir; echo u >dir/u; echo u >file; : >empty;"
	   "echo taken >bin~wks-" RUN);
	assert_ok(try_apply(true, NULL), e);
	assert_list(report.conflicts, "bin dir empty file/g kept lost");
	assert_prints("cat bin bin~wks-" RUN "-2 bin~wks-" RUN
		      " kept lost dir/u dir~* file file~*/g empty empty~* | tr -d '\\0\\n'",
		      "cbtakeneditzufugr");
}

static void an_ignored_file_is_not_overwritten(void **state)
{
	(void)state;
	sh("echo .env >.gitignore; commit ignore; run ': >.gitignore; echo theirs >.env'; echo mine >.env");
	assert_ok(try_apply(false, NULL), e);
	assert_list(report.conflicts, ".env");
	assert_prints("cat .env .gitignore", "mine\n.env\n");
}

static void only_what_is_new_is_applied(void **state)
{
	(void)state;
	sh("run 'sed -i s/1/one/ a; echo b >b; mkdir d; echo c >d/c'");
	assert_ok(try_apply(false, "d"), e);
	assert_list(report.written, "d/c");
	assert_true(report.partial);
	sh("rm -r d");
	apply_cleanly();
	assert_list(report.written, "a b");
	sh("git checkout -q a; guest 'sed -i s/9/nine/ a; rm b'; save");
	apply_cleanly();
	assert_prints("ls; sed -n '1p;$p' a", "a\n1\nnine\n");
}

static void files_and_folders_trade_places(void **state)
{
	(void)state;
	sh("mkdir -p d/e; echo x >d/e/x; ln -s d l; commit more;"
	   "run 'rm -r a d l; mkdir a l; echo in >a/b; echo file >d; echo l >l/f'");
	apply_cleanly();
	assert_prints("cat a/b d l/f", "in\nfile\nl\n");
}

static void edits_follow_a_file_that_the_run_moved(void **state)
{
	(void)state;
	sh("run 'mv a b'; sed -i s/9/nine/ a");
	apply_cleanly();
	assert_prints("ls; tail -1 b", "b\nnine\n");
}

static void line_ends_and_filters_are_the_users(void **state)
{
	(void)state;
	sh("printf 'x\\r\\n2\\r\\n3\\r\\n' >old; commit crlf;"
	   "git config filter.rot.clean 'tr a-m n-z'; git config filter.rot.smudge 'tr n-z a-m';"
	   "printf 'a eol=crlf\\nold text=auto\\n*.rot filter=rot\\n' >.gitattributes; echo abc >f.rot; "
	   "commit attributes;"
	   "rm a; git checkout -q a; run 'sed -i s/1/one/ a; sed -i s/x/y/ old; echo def >f.rot';"
	   "sed -i s/9/nine/ a; sed -i s/3/z/ old");
	apply_cleanly();
	assert_prints("sed -n '1p;$p' a; cat old f.rot; git show refs/wks/" RUN ":f.rot",
		      "one\r\nnine\r\ny\r\n2\r\nz\r\ndef\nqrs\n");
}

static void odd_names_apply_in_a_repo_with_no_commit(void **state)
{
	(void)state;
	sh("rm -rf .git; git init -q --template= --object-format=sha256;"
	   "run 'for n in \"a b\" \"n\nl\" \"\xff\" -rf \"*\" :x; do echo 1 >\"./$n\"; done; rm a'");
	apply_cleanly();
	assert_list(report.written, "* -rf :x a b n\nl \xff");
	assert_prints("cat ./* | wc -l", "6\n");
}

static void a_sparse_file_is_not_taken_for_deleted(void **state)
{
	(void)state;
	sh("mkdir far; echo 1 >far/f; commit far; run 'echo 2 >far/f'; git sparse-checkout set --cone near; "
	   "test ! -e far");
	apply_cleanly();
	assert_prints("cat far/f", "2\n");
}

static void submodules_apply_with_the_rest_or_not_at_all(void **state)
{
	(void)state;
	sh("with_submodule 'echo two >s' 'echo b >b'; echo mine >sub/s");
	assert_ok(try_apply(false, NULL), e);
	assert_list(report.conflicts, "sub/s");
	sh("test ! -e b; echo one >sub/s");
	apply_cleanly();
	assert_prints("cat b sub/s", "b\ntwo\n");
}

static void paths_out_of_the_tree_are_refused(void **state)
{
	(void)state;
	sh("start");
	for (const char *const *name = ARGV("..", ".", ".git", ".GiT", "git~1", ".git .", ".g\xe2\x80\x8cit");
	     *name; name++) {
		AUTO_FREE char *script = xformat(
			"record $(subtree \"040000 tree $(subtree \"100644 blob $(blob x)\" x)\" '%s')",
			*name);

		sh(script);
		assert_int_equal(try_apply(true, NULL), -EPERM);
	}
	sh("l=$(printf .. | git hash-object -w --stdin);"
	   "record $(subtree \"120000 blob $l\" d \"040000 tree $(subtree \"100644 blob $(blob x)\" x)\" d)");
	assert_int_equal(try_apply(true, NULL), -EPERM);
	assert_prints("ls; find ~ -name x", "a\n");
}

static void a_git_folder_under_another_name_is_refused(void **state)
{
	(void)state;
	sh("run 'mkdir store; echo x >store/x'; mv .git store; echo 'gitdir: store' >.git");
	assert_int_equal(try_apply(true, NULL), -EPERM);
	sh("test ! -e store/x");
}

static void the_users_symlinks_are_not_followed(void **state)
{
	(void)state;
	sh("mkdir d ~/out; echo 1 >d/gone; commit d; run 'rm d/gone; echo new >d/new; echo 2 >a';"
	   "echo 1 >~/out/gone; mv a ~/out; rm -r d; ln -s ~/out d; ln -s ~/out/a a");
	assert_ok(try_apply(true, NULL), e);
	assert_list(report.conflicts, "a d/new");
	assert_prints("ls ~/out; wc -l <~/out/a; cat d~*/new", "a\ngone\n9\nnew\n");
}

static void a_second_apply_is_locked_out(void **state)
{
	AUTO_FD int lock = -1;

	(void)state;
	sh("run 'echo b >b'; mkdir .git/wks-apply");
	lock = file_lock(AT_FDCWD, ".git/wks-apply/lock", LOCK_EX, &e);
	assert_ok(lock, e);
	assert_int_equal(try_apply(false, NULL), -EWOULDBLOCK);
	sh("test ! -e b");
}

/* The filter stands for an editor that saves `z` after it was read and before it is replaced. */
static void an_edit_during_the_apply_undoes_it(void **state)
{
	(void)state;
	sh("echo 1 >z; echo 1 >gone; commit z; run 'echo 2 >z; echo 2 >a; rm gone; mkdir n; echo n >n/n';"
	   "echo 'n filter=edit' >.gitattributes; git config filter.edit.smudge 'echo late >z; cat'");
	assert_int_equal(try_apply(false, NULL), -EAGAIN);
	assert_prints("ls; cat z; wc -l <a", "a\ngone\nz\nlate\n9\n");
}

/* Steps an apply from one system call to the next, and kills it as soon as path exists. */
static void kill_apply_at(const char *path)
{
	pid_t pid = fork();
	int status;

	if (pid == 0) {
		if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0 && raise(SIGSTOP) == 0)
			try_apply(false, NULL);
		_exit(0);
	}
	assert_int_equal(waitpid(pid, &status, 0), pid);
	if (!WIFSTOPPED(status)) {
		print_message("skipped: ptrace is not allowed here\n");
		skip();
	}
	while (!file_exists(AT_FDCWD, path)) {
		assert_int_equal(ptrace(PTRACE_SYSCALL, pid, NULL, NULL), 0);
		assert_int_equal(waitpid(pid, &status, 0), pid);
		assert_true(WIFSTOPPED(status));
	}
	kill(pid, SIGKILL);
	waitpid(pid, &status, 0);
}

static void a_killed_apply_is_undone_or_finished(void **state)
{
	(void)state;
	sh("echo 1 >z; echo 1 >b; echo 1 >gone; commit z; run 'echo 2 | tee a b m z >n; rm gone'");
	kill_apply_at("m");
	assert_prints("ls; cat a z; echo later >b", "a\nb\nm\nz\n2\n1\n");
	assert_ok(try_apply(false, "nothing"), e);
	assert_int_equal(report.notes.n, 2);
	assert_prints("cat b b~*; mv b~* b; git status --short", "later\n1\n");
	kill_apply_at(".git/wks-apply/done");
	sh("rm m");
	apply_cleanly();
	assert_list(report.notes, "an earlier apply was interrupted, and is now finished");
	assert_prints("ls", "a\nb\nn\nz\n");
}

static void the_git_folder_may_be_on_another_mount(void **state)
{
	char other[] = "/dev/shm/wks-XXXXXX";
	AUTO_FREE char *script = NULL;
	int code;

	(void)state;
	if (!mkdtemp(other)) {
		print_message("skipped: /dev/shm is not writable\n");
		skip();
	}
	script = xformat("run 'echo 2 >a'; mv .git %s/git; echo 'gitdir: %s/git' >.git", other, other);
	sh(script);
	code = try_apply(false, NULL);
	tree_remove(AT_FDCWD, other);
	assert_ok(code, e);
	assert_prints("ls -A; cat a", ".git\na\n2\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		REPO_TEST(merges_and_leaves_the_index_alone),
		REPO_TEST(a_conflict_changes_nothing_until_asked),
		REPO_TEST(conflicts_without_markers_keep_both_sides),
		REPO_TEST(an_ignored_file_is_not_overwritten),
		REPO_TEST(only_what_is_new_is_applied),
		REPO_TEST(files_and_folders_trade_places),
		REPO_TEST(edits_follow_a_file_that_the_run_moved),
		REPO_TEST(line_ends_and_filters_are_the_users),
		REPO_TEST(odd_names_apply_in_a_repo_with_no_commit),
		REPO_TEST(a_sparse_file_is_not_taken_for_deleted),
		REPO_TEST(submodules_apply_with_the_rest_or_not_at_all),
		REPO_TEST(paths_out_of_the_tree_are_refused),
		REPO_TEST(a_git_folder_under_another_name_is_refused),
		REPO_TEST(the_users_symlinks_are_not_followed),
		REPO_TEST(a_second_apply_is_locked_out),
		REPO_TEST(an_edit_during_the_apply_undoes_it),
		REPO_TEST(a_killed_apply_is_undone_or_finished),
		REPO_TEST(the_git_folder_may_be_on_another_mount),
	};

	setenv("LC_ALL", "C", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

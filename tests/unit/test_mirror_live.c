#include "mirror_fixture.h"
#include "repo/apply.h"
#include "repo/branch.h"

#define LINES(path) "tr '\\n' ' ' <" path

static void start_with_long_file(void)
{
	host("seq 9 >long; commit long");
	send_repo();
}

static void update(const char *want_sent, const char *want_conflicts)
{
	AUTO_STRV struct strv sent = { 0 }, conflicts = { 0 };
	struct err e;

	if (mirror_update(t.mirror, t.files, "run", 1 << 30, &sent, &conflicts, &e) < 0)
		fail_msg("%s", e.msg);
	collect();
	assert_words(&sent, want_sent);
	assert_words(&conflicts, want_conflicts);
}

static void apply(const char *want_conflicts)
{
	AUTO_APPLY_REPORT struct apply_report report = { 0 };
	struct err e;

	collect();
	if (apply_result(&(struct apply_options){ .root = t.root, .run_id = "run" }, &report, &e) < 0)
		fail_msg("%s", e.msg);
	assert_words(&report.conflicts, want_conflicts);
}

static void suspend(void)
{
	AUTO_FREE char *dir = xformat("%s/kept", t.home);
	struct err e;

	if (mirror_suspend(t.mirror, dir, &e) < 0)
		fail_msg("%s", e.msg);
}

static bool try_resume(struct err *e)
{
	AUTO_FREE char *dir = xformat("%s/kept", t.home), *scratch = xformat("%s/scratch-0", t.home);

	mirror_free(t.mirror);
	host("rm -rf ~/scratch-*; mkdir ~/scratch-0");
	t.mirror = mirror_resume(&(struct mirror_options){ .root = t.root,
							   .guest_root = t.guest_root,
							   .scratch = scratch,
							   .saved = dir,
							   .include = &t.include },
				 e);
	return t.mirror;
}

/* A restored guest reports every file as changed. */
static void resume(void)
{
	struct err e;

	if (!try_resume(&e))
		fail_msg("%s", e.msg);
	host("rm -rf ~/kept");
	guest("find . -type f -exec touch {} +");
}

/* The run so far becomes "old", and "run" continues it in a new sandbox. */
static void continue_run(void)
{
	struct err e;

	host("for d in . sub; do test -d $d || continue; (cd $d;"
	     "git for-each-ref --format='%(refname)' | grep 'wks.*/run$' | while read r; do "
	     "git update-ref ${r%run}old $r; git update-ref -d $r; done); done;"
	     "find ~/guest -mindepth 1 -delete");
	start_mirror(NULL);
	send_repo();
	if (mirror_continue(t.mirror, t.files, "old", "main", &e) < 0)
		fail_msg("%s", e.msg);
}

static void the_base_outlives_the_users_history(void **state)
{
	(void)state;
	host("echo second >b; commit second; echo staged >a; git add a; echo loose >loose; ln -s a link");
	send_repo();
	guest("echo run >>dir/c; git commit -qm work dir/c; rm b");
	suspend();
	host("echo other >a; echo other >b; rm loose; git add -A; git commit -q --amend -m redone;"
	     "git reflog expire --expire=now --all; git gc -q --prune=now");
	resume();
	guest("echo more >>loose; echo x >x.log");
	assert_int_equal(collect().commits, 1);
	assert_host("changes; git show $R^:a $R^:loose; git log --format=%s $R^2; git fsck --no-dangling",
		    "D b;M dir/c;M loose;staged\nloose\nwork\nsecond\nfirst\n");
}

static void a_restored_guest_with_no_changes_has_no_result(void **state)
{
	(void)state;
	strv_add(&t.include, ".env");
	host("new ~/sub; git submodule -q add ~/sub sub; commit sub; echo x >.env; echo dirty >a");
	send_repo();
	suspend();
	resume();
	assert_int_equal(collect().files, 0);
	assert_host("git for-each-ref refs/wks", "");
	guest("echo two >sub/s");
	host("echo new >sub/n");
	update("sub/n", "");
	assert_host("cd sub; changes", "M s;");
}

static void a_bad_state_file_is_refused(void **state)
{
	struct err e;

	(void)state;
	send_repo();
	suspend();
	host("truncate -s -9 ~/kept/state");
	assert_false(try_resume(&e));
	assert_non_null(strstr(e.msg, "is damaged"));
	host("printf 'wks suspended mirror 2' >~/kept/state");
	assert_false(try_resume(&e));
	assert_non_null(strstr(e.msg, "newer wks"));
}

static void a_result_keeps_its_id_until_it_changes(void **state)
{
	(void)state;
	send_repo();
	suspend();
	guest("git switch -qc side; echo s >s; commit side; git switch -q main; echo run >a");
	collect();
	assert_true(mirror_take_news(t.mirror));
	host("git rev-parse $R >~/id; git rev-parse refs/wks-branches/run/side; sleep 1");
	collect();
	assert_false(mirror_take_news(t.mirror));
	host("git rev-parse $R | cmp - ~/id");
	guest("git checkout -q .; git branch -qD side");
	resume();
	assert_int_equal(collect().files, 0);
	assert_true(mirror_take_news(t.mirror));
	assert_host("changes; git for-each-ref refs/wks-branches", "");
}

static void edits_are_merged_and_stay_out_of_the_result(void **state)
{
	(void)state;
	start_with_long_file();
	guest("sed -i s/1/run/ long; echo run >a; mkdir place; echo run >place/f");
	host("sed -i s/9/user/ long; echo user >a; rm b; commit user; echo new >new; echo '*.tmp' "
	     ">>.gitignore;"
	     "echo user >place; rm -r dir; ln -s a dir");
	update(".gitignore b dir dir/c long new", "a place");
	assert_guest(LINES("long") "; cat a new place/f; readlink dir; test ! -e b",
		     "run 2 3 4 5 6 7 8 user run\nnew\nrun\na\n");
	update("", "a place");
	guest("rm new; echo x >x.tmp");
	collect();
	assert_host("changes", "M a;M long;D new;A place/f;");
	apply("a place/f");
	host("echo a >a; rm place");
	apply("");
	assert_host(LINES("long") "; test ! -e b; test ! -e new", "run 2 3 4 5 6 7 8 user ");
}

static void applied_work_is_not_taken_for_an_edit(void **state)
{
	(void)state;
	start_with_long_file();
	guest("sed -i s/1/run/ long; echo run >a");
	apply("");
	guest("sed -i s/run/again/ long");
	host("sed -i s/9/user/ long; echo reworked >a; echo user >>b");
	update("a b long", "");
	assert_host("changes; git diff $R^ $R | grep '^[-+][^-+]'", "M long;-1\n+again\n");
	host("echo later >b");
	apply("");
	assert_host(LINES("long") "; cat a b", "again 2 3 4 5 6 7 8 user reworked\nlater\n");
}

static void a_rollback_past_a_sync_keeps_the_users_edits(void **state)
{
	(void)state;
	send_repo();
	guest("echo run >a");
	apply("");
	suspend();
	host("echo user >b");
	update("b", "");
	guest("echo b >b; echo more >>a");
	resume();
	apply("");
	assert_host("changes; cat a b", "M a;run\nmore\nuser\n");
}

static void included_files_follow_unless_the_run_wrote_them(void **state)
{
	(void)state;
	strv_add(&t.include, "*.log");
	host("echo 1 >one.log; echo 1 >two.log; sleep 0.05");
	send_repo();
	guest("echo run >two.log");
	host("echo 2 >one.log; echo 2 >two.log; echo 2 >new.log");
	update("new.log one.log", "two.log");
	assert_guest("cat one.log two.log new.log", "2\nrun\n2\n");
	assert_int_equal(collect().files, 0);
}

static void a_continued_run_holds_the_work_of_both(void **state)
{
	struct branch_report report;
	struct err e;

	(void)state;
	host("echo dirty >b");
	send_repo();
	guest("echo run >a; git commit -qm work a; echo left >left; echo x >x.log; git add -f x.log; rm "
	      "dir/c");
	collect();
	host("git switch -qc other; echo user >b; echo user >user; commit user");
	continue_run();
	assert_guest("git status -sb; git log --format=%s; cat b x.log; git fsck --no-dangling",
		     "## main\n M b\n D dir/c\n?? left\nwork\nfirst\ndirty\nx\n");
	guest("echo more >>left; git add left; git commit -qm more");
	assert_int_equal(collect().commits, 2);
	assert_host("changes", "M a;D dir/c;A left;A x.log;");
	if (branch_result(&(struct branch_options){ t.root, "run", "out", "rest" }, &report, &e) < 0)
		fail_msg("%s", e.msg);
	branch_report_free(&report);
	assert_host("git log --format=%s out; git show out:b", "rest\nmore\nwork\nfirst\nb\n");
	apply("");
	assert_host("cat a b left user", "run\nuser\nleft\nmore\nuser\n");
}

static void a_continued_run_does_not_repeat_what_was_applied(void **state)
{
	(void)state;
	host("new ~/sub; git submodule -q add ~/sub sub; commit sub");
	send_repo();
	guest("echo one >>a; echo run >b; echo new >new; cd sub; echo two >>s; commit two");
	apply("");
	host("echo reworked >b; commit taken");
	continue_run();
	assert_guest("cat b; git -C sub log --format=%s", "run\ntwo\ns\n");
	guest("echo two >>a; rm new; echo three >>sub/s");
	apply("");
	assert_host("cat a b sub/s; test ! -e new", "a\none\ntwo\nreworked\none\ntwo\nthree\n");
}

static void a_run_from_before_the_first_commit_is_continued(void **state)
{
	(void)state;
	host("rm -rf .git; git init -q");
	send_repo();
	guest("echo run >a");
	collect();
	host("commit first");
	continue_run();
	assert_guest("cat a; git status -sb | head -1", "run\n## No commits yet on main\n");
	collect();
	assert_host("changes", "M a;");
}

static void files_outside_a_sparse_checkout_stay_out(void **state)
{
	(void)state;
	host("git switch -qc other; echo other >dir/c; commit other; git switch -q main; git sparse-checkout "
	     "set none");
	send_repo();
	guest("echo run >a");
	collect();
	host("git switch -q other");
	continue_run();
	assert_guest("git status -s; test ! -e dir", " M a\n");
	update("", "");
	assert_host("changes; git show $R:dir/c", "M a;other\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MIRROR_TEST(the_base_outlives_the_users_history),
		MIRROR_TEST(a_restored_guest_with_no_changes_has_no_result),
		MIRROR_TEST(a_bad_state_file_is_refused),
		MIRROR_TEST(a_result_keeps_its_id_until_it_changes),
		MIRROR_TEST(edits_are_merged_and_stay_out_of_the_result),
		MIRROR_TEST(applied_work_is_not_taken_for_an_edit),
		MIRROR_TEST(a_rollback_past_a_sync_keeps_the_users_edits),
		MIRROR_TEST(included_files_follow_unless_the_run_wrote_them),
		MIRROR_TEST(a_continued_run_holds_the_work_of_both),
		MIRROR_TEST(a_continued_run_does_not_repeat_what_was_applied),
		MIRROR_TEST(a_run_from_before_the_first_commit_is_continued),
		MIRROR_TEST(files_outside_a_sparse_checkout_stay_out),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

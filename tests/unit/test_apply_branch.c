#include "apply_fixture.h"
#include "repo/branch.h"

static struct branch_report report;
static struct err e;

static int branch(const char *name)
{
	branch_report_free(&report);
	return branch_result(&(struct branch_options){ root, RUN, name, "rest\n" }, &report, &e);
}

static void has_the_commits_then_the_rest(void **state)
{
	(void)state;
	sh("run 'echo b >b; commit second; echo c >c'");
	assert_ok(branch("topic"), e);
	assert_true(report.created);
	assert_prints("git log --format='%s %an' topic; git ls-tree --name-only topic; ls",
		      "rest User\nsecond User\nfirst User\na\nb\nc\na\n");
	assert_ok(branch("topic"), e);
	assert_false(report.created || report.moved);
}

static void adds_no_empty_commit(void **state)
{
	(void)state;
	sh("echo mine >untracked; run 'echo b >b; git add b; git commit -qm second'");
	assert_ok(branch("topic"), e);
	assert_prints("git log --format=%s topic", "second\nfirst\n");
}

static void leaves_out_the_users_uncommitted_edits(void **state)
{
	(void)state;
	sh("sed -i s/1/mine/ a; echo u >untouched; echo u >shared; run 'sed -i s/9/run/ a; echo more "
	   ">>shared'");
	assert_ok(branch("topic"), e);
	assert_prints("git show topic:a | sed -n '1p;$p'; git ls-tree --name-only topic",
		      "1\nrun\na\nshared\n");
	assert_list(report.notes,
		    "the run built on your uncommitted edits, so the branch has them too: shared");
}

static void a_newer_result_replaces_only_what_is_not_pushed(void **state)
{
	(void)state;
	sh("run 'echo b >b'");
	assert_ok(branch("topic"), e);
	sh("guest 'commit second; echo c >c'; save");
	assert_ok(branch("topic"), e);
	assert_prints("git log --format=%s topic", "rest\nsecond\nfirst\n");
	sh("git update-ref refs/remotes/origin/topic topic; guest 'echo d >c'; save");
	assert_ok(branch("topic"), e);
	assert_prints("git log --format=%s origin/topic..topic; git show topic:c", "rest\nd\n");
	sh("guest 'echo e >c'; save");
	assert_ok(branch("topic"), e);
	assert_prints("git log --format=%s origin/topic..topic; git show topic:c", "rest\nrest\ne\n");
}

static void keeps_the_users_commits(void **state)
{
	(void)state;
	sh("run 'echo b >b'");
	assert_ok(branch("topic"), e);
	sh("git switch -q topic; git rm -q b; echo m >m; commit mine; git switch -q main");
	assert_ok(branch("topic"), e);
	assert_false(report.moved);
	sh("guest 'echo c >c; git add c; git commit -qm second'; save");
	assert_ok(branch("topic"), e);
	assert_prints("git ls-tree --name-only topic; git log --format=%s topic | grep -c -e mine -e second",
		      "a\nc\nm\n2\n");
	sh("git branch before topic; guest 'echo other >m'; save");
	assert_ok(branch("topic"), e);
	assert_list(report.conflicts, "m");
	sh("test $(git rev-parse topic) = $(git rev-parse before)");
}

static void refuses_a_checked_out_branch_and_bad_names(void **state)
{
	(void)state;
	sh("run 'echo b >b'; git worktree add -q -b linked ~/linked");
	assert_int_equal(branch("main"), -EBUSY);
	assert_int_equal(branch("linked"), -EBUSY);
	for (const char *const *name = ARGV("", "-f", "a b", "HEAD", "../x", "a\nb"); *name; name++)
		assert_int_equal(branch(*name), -EINVAL);
	assert_prints("git log --format=%s --branches", "first\n");
}

static void starts_a_history_when_there_was_none(void **state)
{
	(void)state;
	sh("rm -rf .git; git init -q --template=; run 'echo b >b'");
	assert_ok(branch("topic"), e);
	assert_prints("git log --format=%s topic; git ls-tree --name-only topic", "rest\nb\n");
}

static void a_submodule_gets_a_branch_too(void **state)
{
	(void)state;
	sh("with_submodule 'echo two >s' :");
	assert_ok(branch("topic"), e);
	assert_prints("git -C sub show $(git rev-parse topic:sub):s topic:s; cat sub/s", "two\ntwo\none\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		REPO_TEST(has_the_commits_then_the_rest),
		REPO_TEST(adds_no_empty_commit),
		REPO_TEST(leaves_out_the_users_uncommitted_edits),
		REPO_TEST(a_newer_result_replaces_only_what_is_not_pushed),
		REPO_TEST(keeps_the_users_commits),
		REPO_TEST(refuses_a_checked_out_branch_and_bad_names),
		REPO_TEST(starts_a_history_when_there_was_none),
		REPO_TEST(a_submodule_gets_a_branch_too),
	};

	setenv("LC_ALL", "C", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

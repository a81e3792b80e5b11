#include "mirror_fixture.h"

#include <sys/eventfd.h>
#include <sys/resource.h>

static void the_result_holds_only_what_the_run_changed(void **state)
{
	struct change_count count;

	(void)state;
	host("echo dirty >a; echo mine >untracked; rm ~/.gitconfig");
	send_repo();
	host("echo later >a; rm untracked; cksum .git/index >~/index");
	guest("echo run >>a; rm -r dir; echo f >dir; rm b; mkdir b; ln -s ../a b/link; echo x >'new\nline'; "
	      "chmod +x untracked");
	count = collect();
	assert_host("changes; git show $R^:a $R:a $R^:untracked; git ls-tree -r $R b untracked | cut -c1-6",
		    "M a;D b;A b/link;A dir;D dir/c;A \"new\\nline\";M "
		    "untracked;dirty\ndirty\nrun\nmine\n120000\n100755\n");
	assert_int_equal(count.files, 7);
	assert_int_equal(count.insertions, 4);
	assert_int_equal(count.deletions, 2);
	host("cksum .git/index | cmp - ~/index; git fsck --no-dangling; test $(git rev-parse $R^^) = $(git "
	     "rev-parse HEAD)");
}

static void no_change_writes_nothing(void **state)
{
	AUTO_FREE char *path = xstrdup(getenv("PATH"));
	struct change_count count;
	struct err e;
	int status;

	(void)state;
	host("echo dirty >a; state >~/before");
	send_repo();
	guest("git update-index --force-write-index");
	setenv("PATH", "/nonexistent", 1);
	status = mirror_collect(t.mirror, t.files, "run", 1 << 20, &count, &e);
	setenv("PATH", path, 1);
	assert_int_equal(status, 0);
	guest("touch a b; echo x >build.log");
	assert_int_equal(collect().files, 0);
	host("state | cmp - ~/before");
}

static void a_later_collect_replaces_the_result(void **state)
{
	(void)state;
	send_repo();
	guest("echo 2 >a");
	collect();
	host("git rev-parse $R^ >~/base");
	guest("echo a >a");
	assert_int_equal(collect().files, 0);
	assert_host("changes; git rev-parse $R^ | cmp - ~/base", "");
}

static void ignored_files_stay_unless_tracked(void **state)
{
	struct change_count count;
	struct err e;

	(void)state;
	send_repo();
	host("echo '*' >.gitignore");
	guest("echo out/ >.gitignore; mkdir out cache; head -c 99999 /dev/zero | tee out/o cache/c >x.log;"
	      "echo '*' >cache/.gitignore; echo 1 >forced.log; git add forced.log; echo 1 >':!odd'");
	assert_int_equal(mirror_collect(t.mirror, t.files, "run", 20000, &count, &e), 0);
	assert_host("changes", "M .gitignore;A :!odd;A forced.log;");
	guest("cp x.log large");
	assert_int_equal(mirror_collect(t.mirror, t.files, "run", 20000, &count, &e), -EFBIG);
	assert_non_null(strstr(e.msg, "large"));
}

static void folders_count_towards_the_limit(void **state)
{
	struct change_count count;
	struct err e;

	(void)state;
	send_repo();
	guest("mkdir -p 1/2/3/4; touch 1/2/3/4/empty");
	assert_int_equal(mirror_collect(t.mirror, t.files, "run", 4 * 4096 - 1, &count, &e), -EFBIG);
	assert_non_null(strstr(e.msg, "at 1/2/3/4/empty"));
	assert_int_equal(mirror_collect(t.mirror, t.files, "run", 4 * 4096UL, &count, &e), 0);
	assert_host("changes", "A 1/2/3/4/empty;");
}

static long peak_megabytes(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss >> 10;
}

static void millions_of_lines_in_packed_refs_take_little_memory(void **state)
{
	long before;

	(void)state;
	send_repo();
	guest("echo 2 >a; commit one; git pack-refs --all; cd .git;"
	      "(yes x | head -n 4000000; cat packed-refs) >more; mv more packed-refs");
	before = peak_megabytes();
	assert_int_equal(collect().commits, 1);
	assert_in_range(peak_megabytes() - before, 0, 100);
}

/* Otherwise the result would count as saved, and the sandbox's disk would go. */
static void a_cancelled_collect_fails_rather_than_leave_commits_out(void **state)
{
	AUTO_FD int cancel = eventfd(1, EFD_CLOEXEC);
	struct change_count count;
	struct err e;

	(void)state;
	send_repo();
	guest("git commit -qm empty --allow-empty");
	mirror_cancel_on(t.mirror, cancel);
	assert_int_equal(mirror_collect(t.mirror, t.files, "run", 1 << 30, &count, &e), -ECANCELED);
	mirror_cancel_on(t.mirror, -1);
	assert_int_equal(collect().commits, 1);
}

static void no_spelling_of_dot_git_enters_the_tree(void **state)
{
	(void)state;
	send_repo();
	guest("for d in .GIT dir/.git 'git~1' '.git. ' '.g\xe2\x80\x8cit' '.git::$INDEX' 'x\\.git'; do mkdir "
	      "\"$d\"; echo x >\"$d/config\"; done;"
	      "echo x >.git/hooks/pre-commit; git config core.pager evil; echo ok >.github");
	collect();
	assert_host("changes; test ! -e .git/hooks; git config core.pager || :", "A .github;");
}

static void commits_survive_a_gc_and_a_checkout(void **state)
{
	(void)state;
	send_repo();
	guest("echo 2 >a; commit on-main; git checkout -qb side HEAD^; echo 2 >b; commit one; git branch "
	      "within; git gc -q;"
	      "echo 3 >b; commit two; echo x >loose; echo unreachable | git hash-object -w --stdin >~/id");
	assert_int_equal(collect().commits, 2);
	assert_host("changes; git log --format=%s $R^2; git for-each-ref --format='%(refname) %(subject)' "
		    "refs/wks-branches refs/heads;"
		    "git fsck --no-dangling; git cat-file -e $(cat ~/id) || echo absent",
		    "M b;A loose;two\none\nfirst\nrefs/heads/main first\nrefs/wks-branches/run/main "
		    "on-main\nabsent\n");
	assert_noted("refs/wks-branches/run/main");
}

static void a_broken_dot_git_loses_no_file(void **state)
{
	static const char *const damage[] = {
		"rm -rf .git",
		"echo junk >.git/HEAD; echo junk >.git/index",
		"commit x; rm -rf .git/objects/??",
		"id=$(git rev-parse HEAD:a); echo $id >.git/refs/heads/main",
		"commit x; o=.git/objects/$(git rev-parse HEAD:a | sed 's,..,&/,'); rm $o; echo junk >$o",
		"commit x; o=.git/objects/$(git rev-parse HEAD:a | sed 's,..,&/,'); rm $o; cp "
		".git/objects/$(echo 3 | git hash-object -w --stdin | sed 's,..,&/,') $o",
		"git update-ref HEAD $(git commit-tree -m x $(printf '100644 blob %s\\t.git\\n' $(git "
		"rev-parse HEAD:a) | git mktree))",
	};

	(void)state;
	for (size_t i = 0; i < COUNT(damage); i++) {
		send_repo();
		guest("date +%N >a; cp a ~/a");
		guest(damage[i]);
		buf_cut(&t.notes, 0);
		assert_int_equal(collect().commits, 0);
		assert_host("changes; git show $R:a | cmp - ~/a; git fsck --no-dangling", "M a;");
		assert_noted("without");
	}
}

static void line_endings_follow_the_attributes(void **state)
{
	(void)state;
	host("echo '*.txt text eol=crlf' >.gitattributes; printf 'one\\r\\n' >w.txt; commit crlf");
	send_repo();
	assert_same("view; cat w.txt");
	guest("printf 'two\\r\\n' >>w.txt; echo '*.new text' >dir/.gitattributes; printf 'x\\r\\n' | tee "
	      "dir/n.new >raw;"
	      "echo 'odd working-tree-encoding=UTF-16' >>dir/.gitattributes; echo no >dir/odd");
	collect();
	assert_host("git show $R:w.txt $R:dir/n.new $R:raw $R:dir/odd", "one\ntwo\nx\nx\r\nno\n");
}

static void a_filter_is_the_users_own(void **state)
{
	(void)state;
	host("echo 'tr a-z A-Z' >clean.sh; git config filter.up.clean 'sh clean.sh'; echo '*.up filter=up' "
	     ">.gitattributes; commit filter");
	send_repo();
	guest("echo 'touch ~/escaped' >clean.sh; echo x >x.up; echo '*.more filter=up' >>.gitattributes; "
	      "echo y >y.more; ln -s a l.up");
	collect();
	assert_host("git show $R:x.up $R:y.more $R:l.up; test ! -e ~/escaped", "X\nY\na");
}

static void lfs_files_are_whole_and_unchanged(void **state)
{
	AUTO_FREE char *lfs = proc_which("git-lfs");

	(void)state;
	if (!lfs) {
		print_message("skipped: git-lfs is not installed\n");
		skip();
	}
	host("git lfs install --local --skip-repo; echo '*.bin filter=lfs -text' >.gitattributes; seq 999 "
	     ">x.bin; commit lfs");
	send_repo();
	assert_guest("seq 999 | cmp - x.bin; git status -s; touch -d 2020-01-01 x.bin; git status -s", "");
	assert_int_equal(collect().files, 0);
	guest("seq 5 >x.bin; commit five; rm x.bin; git checkout -q x.bin; seq 5 | cmp - x.bin");
	collect();
	assert_host("git diff $R $R^2; git show $R:x.bin | tail -1; git cat-file --filters $R:x.bin",
		    "size 10\n1\n2\n3\n4\n5\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MIRROR_TEST(the_result_holds_only_what_the_run_changed),
		MIRROR_TEST(no_change_writes_nothing),
		MIRROR_TEST(a_later_collect_replaces_the_result),
		MIRROR_TEST(ignored_files_stay_unless_tracked),
		MIRROR_TEST(folders_count_towards_the_limit),
		MIRROR_TEST(millions_of_lines_in_packed_refs_take_little_memory),
		MIRROR_TEST(a_cancelled_collect_fails_rather_than_leave_commits_out),
		MIRROR_TEST(no_spelling_of_dot_git_enters_the_tree),
		MIRROR_TEST(commits_survive_a_gc_and_a_checkout),
		MIRROR_TEST(a_broken_dot_git_loses_no_file),
		MIRROR_TEST(line_endings_follow_the_attributes),
		MIRROR_TEST(a_filter_is_the_users_own),
		MIRROR_TEST(lfs_files_are_whole_and_unchanged),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

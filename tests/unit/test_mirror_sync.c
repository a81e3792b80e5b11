#include "mirror_fixture.h"

static void the_guest_sees_the_same_status(void **state)
{
	(void)state;
	host("git tag -am v1 v1; git checkout -qb work; echo staged >a; git add a; echo more >>a; rm b;"
	     "echo n >new; echo i >intent; git add -N intent; ln -s a link; chmod +x dir/c; : >empty;"
	     "echo x >'with space'; echo x >'new\nline'; echo x >'\xff\xfe'; echo x >':(odd'; echo key >.env;"
	     "mkfifo pipe; state >~/before");
	send_repo();
	assert_same("view; cat a link; git tag");
	assert_guest("git fsck --no-dangling 2>&1; test -x dir/c; test ! -e .env", "");
	assert_string_equal(mirror_facts(t.mirror).branch, "work");
	assert_string_equal(mirror_facts(t.mirror).user_email, "user@example.test");
	assert_host("git rev-parse HEAD | tr -d '\\n'", mirror_facts(t.mirror).head);
	assert_int_equal(collect().files, 0);
	host("state | cmp - ~/before");
}

static void secrets_stay_behind(void **state)
{
	(void)state;
	host("echo key >.env; git stash -qa; git stash apply -q; git update-ref refs/wks/old stash^3;"
	     "git hash-object .env >~/id; git remote add origin https://me:hunter2@example.test/r.git;"
	     "git config http.extraheader 'X: hunter2'; git config credential.helper '!echo hunter2';"
	     "git config url.https://hunter2@example.test/.insteadof x:; mkdir .git/hooks; echo hunter2 "
	     ">.git/hooks/x;"
	     "mkdir -p ~/.config/git; echo '*.mine' >~/.config/git/ignore; echo x >x.mine; mv a ~/outside;"
	     "rm -r dir; mkdir ~/away; echo hunter2 >~/away/c; ln -s ~/away dir");
	send_repo();
	assert_guest(
		"git remote get-url origin; git for-each-ref --format='%(refname)'; grep -r hunter2 . || :;"
		"git cat-file -e $(cat ~/id) || echo absent; ls -A; grep mine .git/info/exclude",
		"https://example.test/r.git\nrefs/heads/main\nabsent\n.git\n.gitignore\nb\ndir\n*.mine\n");
}

static void include_and_exclude_are_obeyed(void **state)
{
	(void)state;
	strv_add(&t.include, ".env");
	strv_add(&t.exclude, "*.csv");
	strv_add(&t.exclude, "b");
	host("echo key >.env; echo x >x.log; echo x >big.csv");
	send_repo();
	assert_guest("ls -A | tr '\\n' ' '", ".env .git .gitignore a b dir ");
	guest("echo new >.env; rm .gitignore; git add .env");
	collect();
	assert_host("changes; git ls-tree $R^ .env big.csv", "D .gitignore;");
}

static void stamp_dotenv(void *ctx, const char *path, struct buf *text)
{
	buf_trim(text);
	buf_printf(text, " %s %s;", path, (const char *)ctx);
}

static void included_dotenv_files_are_cleaned_at_each_sync(void **state)
{
	char stamp[] = "1";
	struct err e;

	(void)state;
	STRV_ADD(&t.include, ".env*", "*.env", "*.log");
	host("printf '.env*\\n*.env\\n' >>.gitignore; for f in .env .env.local dir/x.env x.log; do echo k "
	     ">$f; done;"
	     "sleep 0.05");
	t.mirror = mirror_new(&(struct mirror_options){ .root = t.root,
							.guest_root = t.guest_root,
							.scratch = t.home,
							.include = &t.include,
							.clean_dotenv = stamp_dotenv,
							.ctx = stamp },
			      &e);
	send_repo();
	assert_guest("cat .env .env.local dir/x.env x.log", "k .env 1;k .env.local 1;k dir/x.env 1;k\n");
	stamp[0] = '2';
	send_repo();
	assert_guest("cat .env", "k .env 2;");
}

static void a_template_catches_up(void **state)
{
	(void)state;
	host("echo u >untracked; echo k >kept; git branch old");
	send_repo();
	restart_from_template();
	guest("ls -i .git/objects/pack/*.pack >~/pack; echo spoilt >b; git branch stray");
	host("rm -r dir untracked; echo f >dir; rm a; mkdir a; echo in >a/in; git add dir a; git commit -qm "
	     "next;"
	     "git branch -qD old; echo staged >s; git add s");
	send_repo();
	assert_same("view; git branch; cat b; ls");
	assert_guest(
		"git fsck --no-dangling; ls -i .git/objects/pack/*.pack | grep -vxFf ~/pack | cut -d. -f2 |"
		"while read p; do git show-index <.$p.idx | wc -l; done",
		"6\n");
	guest("echo more >>kept");
	collect();
	assert_host("changes; git show $R^:kept", "M kept;k\n");
}

static void a_template_outlives_a_rewritten_history(void **state)
{
	(void)state;
	host("echo 2 >a; commit second");
	send_repo();
	restart_from_template();
	host("echo 3 >a; git commit -qa --amend -m other; git reflog expire --expire=now --all; git gc -q "
	     "--prune=now");
	send_repo();
	assert_same("view");
	guest("git fsck --no-dangling; echo 4 >a; commit third");
	assert_int_equal(collect().commits, 1);
	host("git fsck --no-dangling");
}

static void an_edit_of_the_same_size_and_mtime_is_seen(void **state)
{
	(void)state;
	host("touch -d 2020-01-01 a; git update-index --refresh");
	send_repo();
	host("echo z >a; touch -d 2020-01-01 a");
	send_repo();
	assert_guest("cat a; git status -s", "z\n M a\n");
}

static void a_repo_with_no_commit_works(void **state)
{
	(void)state;
	host("rm -rf .git ~/.gitconfig; git init -qb main; git add a");
	send_repo();
	assert_same("view");
	assert_string_equal(mirror_facts(t.mirror).head, "");
	guest("git -c user.name=G -c user.email=g@example.test commit -qm root; echo 2 >b");
	assert_int_equal(collect().commits, 1);
	assert_host("changes; git rev-list --count $R^; git log --format=%s $R^2", "M b;1\nroot\n");
}

static void a_linked_worktree_becomes_a_plain_clone(void **state)
{
	(void)state;
	host("cd ..; mv repo first; git -C first worktree add -qb side ../repo;"
	     "echo 'gitdir: ../first/.git/worktrees/repo' >repo/.git; echo 2 >repo/a");
	send_repo();
	assert_same("view");
	guest("test -d .git; commit side");
	assert_int_equal(collect().commits, 1);
	assert_host("git -C ../first log -1 --format=%s $R^2", "side\n");
}

static void a_shallow_detached_clone_can_deepen(void **state)
{
	(void)state;
	host("echo 2 >a; commit second; cd ..; mv repo first; git clone -q --depth 1 file://$HOME/first repo;"
	     "git -C repo checkout -q --detach");
	send_repo();
	assert_same("view");
	guest("echo 3 >a; commit third");
	assert_int_equal(collect().commits, 1);
	host("git fetch -q --unshallow");
	send_repo();
	assert_same("view");
}

static void a_merge_and_a_rebase_can_go_on(void **state)
{
	(void)state;
	host("git checkout -qb side; echo side >a; commit side; git checkout -q main; echo main >a; commit "
	     "main;"
	     "git merge side >/dev/null || :");
	send_repo();
	assert_same("view; git status");
	guest("echo both >a; commit merged");
	collect();
	assert_host("changes; git log -1 --format=%s $R^2^2", "M a;side\n");
	host("git merge --abort; git rebase side >/dev/null 2>&1 || :");
	send_repo();
	assert_same("view; git status");
	host("git rebase --abort");
	send_repo();
	assert_same("view; git status");
}

static void submodules_come_and_go_back(void **state)
{
	(void)state;
	host("new ~/inner; new ~/outer; (cd ~/outer; git submodule -q add ~/inner deep; commit deep);"
	     "git submodule -q add ~/outer sub; git submodule -q add ~/inner idle; commit subs;"
	     "git submodule -q update --init --recursive; git submodule -q deinit idle; echo edit >sub/s");
	send_repo();
	assert_same("view; cat sub/s");
	assert_int_equal(collect().files, 0);
	guest("cd sub/deep; echo two >s; commit two");
	assert_int_equal(collect().commits, 1);
	assert_host("changes; git log -1 --format=%b $R; cd sub; changes; cd deep; changes",
		    "Wks-Submodule: 737562\n\nM deep;M s;");
	guest("rm -rf sub");
	collect();
	assert_host("changes", "D sub;");
}

static void an_untracked_repo_has_a_result_of_its_own(void **state)
{
	(void)state;
	host("new nested");
	send_repo();
	assert_same("view; cd nested; view");
	guest("echo two >nested/s; new made");
	collect();
	assert_host("changes; cd nested; changes", "A made/s;M s;");
}

static void files_outside_a_sparse_cone_are_not_deleted(void **state)
{
	(void)state;
	host("mkdir far; echo f >far/f; commit far; git checkout -qb side; echo g >far/f; commit g;"
	     "git checkout -q main; git sparse-checkout set --cone --sparse-index dir");
	send_repo();
	assert_same("view; ls");
	guest("echo 2 >a; git sparse-checkout set --cone --sparse-index other; test ! -e dir");
	collect();
	assert_host("changes; git show $R:far/f", "M a;f\n");
	guest("git merge -q side");
	collect();
	assert_host("changes", "M a;M far/f;");
}

static void a_partial_clone_fetches_nothing(void **state)
{
	(void)state;
	host("echo 2 >a; commit second; git config uploadpack.allowfilter true; cd ..; mv repo first;"
	     "env -u GIT_NO_LAZY_FETCH git clone -q --filter=blob:none --sparse file://$HOME/first repo; rm "
	     "-rf first");
	send_repo();
	assert_same("view");
	guest("echo 3 >a; git commit -qam third; echo 4 >b");
	assert_int_equal(collect().commits, 1);
	assert_host("changes", "M a;M b;");
}

static void a_split_index_is_read_whole(void **state)
{
	(void)state;
	host("git config feature.manyFiles true; git update-index --index-version 4 --split-index; echo 2 "
	     ">a; git add a");
	send_repo();
	assert_same("view");
}

static void sha256_works(void **state)
{
	(void)state;
	send_repo();
	host("rm -rf .git; git init -q --object-format=sha256; commit first; echo 2 >a");
	send_repo();
	assert_guest("git fsck 2>&1", "");
	assert_same("view");
	assert_int_equal(strlen(mirror_facts(t.mirror).head), 64);
	guest("echo 3 >b; commit second");
	assert_int_equal(collect().commits, 1);
	assert_host("changes", "M b;");
}

static void reftable_works_or_is_named(void **state)
{
	struct err e;

	(void)state;
	host("rm -rf .git; if git init -q --ref-format=reftable 2>/dev/null; then commit first; else git "
	     "init -q;"
	     "printf '[core]\\nrepositoryformatversion=1\\n[extensions]\\nrefStorage=reftable\\n' "
	     ">.git/config; fi");
	start_mirror(NULL);
	if (mirror_sync(t.mirror, t.files, &e) == 0)
		assert_same("view");
	else
		assert_non_null(strstr(e.msg, "reftable"));
}

static void the_repo_is_found_from_below(void **state)
{
	AUTO_FREE char *below = xformat("%s/dir", t.root);
	struct repo repo;
	struct err e;

	(void)state;
	assert_int_equal(repo_find(below, &repo, &e), 0);
	assert_string_equal(repo.root, t.root);
	assert_string_equal(repo.prefix, "dir");
	repo_free(&repo);
	assert_int_equal(repo_find("/proc", &repo, &e), -ENOENT);
	assert_non_null(strstr(e.msg, "git init"));
	host("echo 'gitdir: nowhere' >dir/.git");
	assert_int_equal(repo_find(below, &repo, &e), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MIRROR_TEST(the_guest_sees_the_same_status),
		MIRROR_TEST(secrets_stay_behind),
		MIRROR_TEST(include_and_exclude_are_obeyed),
		MIRROR_TEST(included_dotenv_files_are_cleaned_at_each_sync),
		MIRROR_TEST(a_template_catches_up),
		MIRROR_TEST(a_template_outlives_a_rewritten_history),
		MIRROR_TEST(an_edit_of_the_same_size_and_mtime_is_seen),
		MIRROR_TEST(a_repo_with_no_commit_works),
		MIRROR_TEST(a_linked_worktree_becomes_a_plain_clone),
		MIRROR_TEST(a_shallow_detached_clone_can_deepen),
		MIRROR_TEST(a_merge_and_a_rebase_can_go_on),
		MIRROR_TEST(submodules_come_and_go_back),
		MIRROR_TEST(an_untracked_repo_has_a_result_of_its_own),
		MIRROR_TEST(files_outside_a_sparse_cone_are_not_deleted),
		MIRROR_TEST(a_partial_clone_fetches_nothing),
		MIRROR_TEST(a_split_index_is_read_whole),
		MIRROR_TEST(sha256_works),
		MIRROR_TEST(reftable_works_or_is_named),
		MIRROR_TEST(the_repo_is_found_from_below),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

#include <poll.h>
#include <stdio.h>

#include "mirror_fixture.h"
#include "repo/watch.h"

static unsigned cleanings;

static void count_cleaning(void *ctx, const char *path, struct buf *text)
{
	(void)ctx;
	(void)path;
	buf_printf(text, "N=%u\n", ++cleanings);
}

static struct mirror *new_mirror(bool watch)
{
	AUTO_FREE char *scratch = xformat("%s/scratch-%u", t.home, t.mirrors++);
	AUTO_STRV struct strv inputs = { 0 };
	struct mirror *m;
	struct err e;

	strv_add(&inputs, "*.lock");
	assert_int_equal(mkdir(scratch, 0700), 0);
	m = mirror_new(&(struct mirror_options){ .root = t.root,
						 .guest_root = t.guest_root,
						 .scratch = scratch,
						 .include = &t.include,
						 .exclude = &t.exclude,
						 .inputs = &inputs,
						 .watch = watch,
						 .clean_dotenv = count_cleaning },
		       &e);
	assert_non_null(m);
	return m;
}

/* Settings that were written just now earn one more full sync. */
static void settle(void)
{
	for (int i = 0; i < 300; i++) {
		send_repo();
		if (!mirror_notice(t.mirror))
			return;
		usleep(10000);
	}
	fail_msg("the watch never settles");
}

static void start_watching(void)
{
	t.mirror = new_mirror(true);
	send_repo();
	if (mirror_watch_fd(t.mirror) < 0) {
		print_message("skipped: inotify does not serve %s\n", t.root);
		skip();
	}
	settle();
}

/* A guest of NULL crashes at the first request. */
static void sync_without_git(struct files *guest)
{
	AUTO_FREE char *path = xstrdup(getenv("PATH"));
	struct err e;
	int status;

	setenv("PATH", t.home, 1);
	status = mirror_sync(t.mirror, guest, &e);
	setenv("PATH", path, 1);
	if (status < 0)
		fail_msg("%s", e.msg);
}

static void edits_need_no_git(void **state)
{
	(void)state;
	start_watching();
	sync_without_git(NULL);
	host("echo more >>a; echo new >dir/c.tmp; mv dir/c.tmp dir/c; rm b");
	assert_int_equal(fd_wait(mirror_watch_fd(t.mirror), POLLIN, 0), 1);
	sync_without_git(t.files);
	assert_same("cat a dir/c; ls -R; git status --porcelain");
	sync_without_git(NULL);
	host("echo b >b");
	sync_without_git(t.files);
	assert_same("git status --porcelain");
	assert_int_equal(collect().files, 0);
}

static void an_edit_that_keeps_size_and_time_shows(void **state)
{
	(void)state;
	host("touch -d 2020-01-01 a; git add a");
	start_watching();
	host("echo x >a; touch -d 2020-01-01 a");
	sync_without_git(t.files);
	assert_guest("git status --porcelain", " M a\n");
}

static void what_is_not_sent_is_not_noticed(void **state)
{
	(void)state;
	host("echo out/ >>.gitignore; mkdir -p out/deep; touch -d 2020-01-01 a b dir/c; commit second");
	strv_add(&t.exclude, "private");
	start_watching();
	host("echo x >out/deep/x");
	assert_int_equal(fd_wait(mirror_watch_fd(t.mirror), POLLIN, 0), 0);
	host("echo x >dir/x.log; mkdir dir/out private; touch dir/out/x private/x; git update-ref $R HEAD");
	assert_false(mirror_notice(t.mirror));
	host("echo y >>dir/x.log; git update-index --force-write-index");
	sync_without_git(NULL);
}

static void settings_outside_the_repo_are_followed(void **state)
{
	(void)state;
	host("git config --global include.path later; echo n >note");
	start_watching();
	host("mkdir -p ~/.config/git; echo note >~/.config/git/ignore");
	settle();
	assert_guest("ls", "a\nb\ndir\n");
	host("printf '[user]\\nname=Other\\n' >~/later");
	send_repo();
	assert_string_equal(mirror_facts(t.mirror).user_name, "Other");
}

static void a_write_through_another_name_is_seen(void **state)
{
	(void)state;
	host("ln a ~/other");
	start_watching();
	host("echo more >>~/other");
	send_repo();
	assert_guest("cat a", "a\nmore\n");
}

static void a_full_queue_loses_nothing(void **state)
{
	AUTO_BUF struct buf most = { 0 };
	AUTO_FREE char *one = xformat("%s/1.log", t.root), *two = xformat("%s/2.log", t.root);
	struct err e;
	long events;

	(void)state;
	file_read(AT_FDCWD, "/proc/sys/fs/inotify/max_queued_events", 64, &most, &e);
	events = strtol(buf_str(&most), NULL, 10);
	if (events <= 0 || events > 100000) {
		print_message("skipped: inotify's queue is too long to fill\n");
		skip();
	}
	host("touch 1.log 2.log");
	start_watching();
	for (long i = 0; i <= events; i++)
		chmod(i % 2 ? one : two, 0644);
	host("echo late >a");
	send_repo();
	assert_guest("cat a", "late\n");
}

static void submodules_are_followed(void **state)
{
	(void)state;
	host("new ~/lib; git submodule -q add ~/lib lib; commit lib; new inner");
	start_watching();
	host("echo two >lib/s; echo three >inner/s");
	sync_without_git(t.files);
	assert_same("cat lib/s inner/s; git status --porcelain");
	host("cd lib; commit two");
	send_repo();
	assert_same("git status --porcelain=v2; git -C lib log --oneline");
}

static void included_files_are_cleaned_for_each_run(void **state)
{
	(void)state;
	host("echo A=1 >.env; echo x >x.log");
	start_watching();
	cleanings = 0;
	STRV_ADD(&t.include, ".env", "*.log");
	mirror_include(t.mirror, &t.include);
	send_repo();
	assert_guest("cat .env x.log", "A=1\nN=1\nx\n");
	host("rm x.log");
	send_repo();
	assert_guest("cat .env; ls", "A=1\nN=2\na\nb\ndir\n");
	assert_false(mirror_facts(t.mirror).held_too_much);
}

static void changed_inputs_are_counted(void **state)
{
	uint64_t seen;

	(void)state;
	start_watching();
	seen = mirror_facts(t.mirror).inputs_changed;
	host("echo x >a");
	send_repo();
	assert_int_equal(mirror_facts(t.mirror).inputs_changed, seen);
	host("echo x >dir/x.lock");
	send_repo();
	assert_int_equal(mirror_facts(t.mirror).inputs_changed, seen + 1);
	host("rm dir/x.lock; git branch other");
	send_repo();
	assert_int_equal(mirror_facts(t.mirror).inputs_changed, seen + 2);
}

static void a_clone_undoes_what_the_set_up_did_to_the_repo(void **state)
{
	struct err e;

	(void)state;
	host("echo n >note");
	send_repo();
	guest("echo x >a; rm b note; commit setup; git branch stray; git config user.name Setup; echo x "
	      ">kept.log");
	assert_int_equal(mirror_doubt(t.mirror, t.files, &e), 0);
	/* To a clone, all of that is the lower layer. */
	assert_int_equal(files_mark(t.files, NULL, &e), 0);
	restart_from_template();
	send_repo();
	assert_same("view; cat a b note; git config user.name; git for-each-ref");
	assert_guest("cat kept.log", "x\n");
	assert_false(mirror_facts(t.mirror).held_too_much);
}

static void a_file_behind_a_symlink_is_not_held_too_much(void **state)
{
	(void)state;
	send_repo();
	host("mv dir ~/elsewhere; ln -s ~/elsewhere dir");
	send_repo();
	assert_false(mirror_facts(t.mirror).held_too_much);
}

static void a_clone_does_not_send_a_recent_file_again(void **state)
{
	AUTO_FREE char *path = xformat("%s/new.lock", t.root);
	struct err e;

	(void)state;
	t.mirror = new_mirror(false);
	assert_int_equal(file_put(AT_FDCWD, path, "x"), 0);
	send_repo();
	assert_int_equal(mirror_settle(t.mirror, t.files, &e), 0);
	guest("ln new.lock ~/first");
	assert_int_equal(files_mark(t.files, NULL, &e), 0);
	restart_from_template();
	send_repo();
	assert_guest("stat -c %h new.lock", "2\n");
}

/* A second workspace, which gets a first sync each time. */
static struct {
	char *root, *baseline;
	int socket;
} fresh;

static void *serve_fresh(void *unused)
{
	files_serve(&(struct file_service){ fresh.root, fresh.root, fresh.baseline }, fresh.socket);
	return unused;
}

static void result_of(struct mirror *m, struct files *guest, const char *root, struct buf *out)
{
	struct change_count count;
	struct err e;

	shell(root, "echo run >>anchor; find . -name .git -prune -o -type f -name b -exec rm {} +", NULL);
	if (mirror_collect(m, guest, "run", 1 << 30, &count, &e) < 0)
		fail_msg("%s", e.msg);
	shell(t.root, "git ls-tree -r $R^; git ls-tree -r $R; git update-ref -d $R", out);
}

static void compare_with_fresh(struct files *guest, bool with_result, const struct buf *story)
{
	static const char look[] =
		"find . -name .git -prune -o -type l -printf '%p %l\\n' -o -type d -print -o "
		"-printf '%p %m %T@\\n' -exec cksum {} + | sort; git status --porcelain=v2 --branch -uall; "
		"cat .git/packed-refs .git/config";
	AUTO_BUF struct buf want = { 0 }, got = { 0 };
	char *watched_root = t.guest_root;
	struct mirror *m;
	struct err e;

	tree_remove(AT_FDCWD, fresh.root);
	t.guest_root = fresh.root;
	m = new_mirror(false);
	t.guest_root = watched_root;
	if (mirror_sync(m, guest, &e) < 0)
		fail_msg("%s after:\n%s", e.msg, buf_str(story));
	shell(fresh.root, look, &want);
	shell(t.guest_root, look, &got);
	if (with_result) {
		result_of(m, guest, fresh.root, &want);
		result_of(t.mirror, t.files, t.guest_root, &got);
	}
	mirror_free(m);
	if (!text_is(buf_str(&want), buf_str(&got))) {
		fprintf(stderr, "after:\n%s\nwanted:\n%s\ngot:\n%s", buf_str(story), buf_str(&want),
			buf_str(&got));
		fail();
	}
}

static void act_at_random(unsigned *seed, struct buf *story)
{
	static const char *const folders[] = {
		".", "dir", "dir/sub", "new", "new/deep/er", "out", "dir/out"
	};
	static const char *const names[] = { "a", "b", "c", "x.log", "sub", ":odd *" };
	static const char *const edits[] = {
		"mkdir -p $D; echo $N >\"$F\"",
		"mkdir -p $D; echo $N >\"$F\"",
		"echo $N >>\"$F\"",
		"echo $N >$D/tmp; mv -T $D/tmp \"$F\"",
		"rm -r \"$F\"",
		"mv -T \"$F\" \"$G\"",
		"chmod +x \"$F\"",
		"touch \"$F\"",
		"rm -rf \"$F\"; ln -s ../dir \"$F\"",
		"rm -f \"$F\"; mkdir \"$F\"; echo $N >\"$F/a\"",
		"mkdir -p $D",
		"mv -T $D $E",
		"rm -r $D",
		"mv -T $D ~/away-$N; mkdir $D; echo $N >~/away-$N/a",
		"mkdir -p ~/in/sub; echo $N >~/in/sub/b; mv -T ~/in $D",
		"git update-index --refresh",
		"cp -p \"$F\" ~/old; tr 0-9a-c 1-9a-d <~/old >\"$F\"; touch -r ~/old \"$F\"",
	};
	static const char *const upheavals[] = {
		"git add -A",
		"git add -f \"./$F\"",
		"commit $N",
		"git checkout -q .",
		"git stash -q",
		"git tag t$N",
		"git checkout -qb b$N",
		"git rm -rq --cached $D/c",
		"echo out/ >>.gitignore",
		"echo a >$D/.gitignore",
		"echo '*.log' >.gitignore",
		"mkdir -p .git/info; echo sub >.git/info/exclude",
		"rm .git/info/exclude",
	};
	AUTO_BUF struct buf script = { 0 };
	const char *picked[4];

	for (size_t i = 0; i < COUNT(picked); i++)
		picked[i] = i % 2 ? names[(size_t)rand_r(seed) % COUNT(names)]
				  : folders[(size_t)rand_r(seed) % COUNT(folders)];
	buf_printf(&script, "D=%s F='%s/%s' E=%s G='%s/%s' N=%d; (%s) 2>/dev/null || :\n", picked[0],
		   picked[0], picked[1], picked[2], picked[2], picked[3], 1000 + rand_r(seed) % 9000,
		   rand_r(seed) % 9 ? edits[(size_t)rand_r(seed) % COUNT(edits)]
				    : upheavals[(size_t)rand_r(seed) % COUNT(upheavals)]);
	buf_puts(story, buf_str(&script));
	host(buf_str(&script));
}

static void a_watched_sync_equals_a_fresh_one(void **state)
{
	const char *given = getenv("WKS_TEST_SEED");
	unsigned seed = given ? (unsigned)strtoul(given, NULL, 10) : 1, quick = 0;
	const unsigned steps = given ? 100 : 24;
	AUTO_FREE char *root = xformat("%s/fresh", t.home), *baseline = xformat("%s/fresh-baseline", t.home);
	AUTO_BUF struct buf story = { 0 };
	struct files *guest;
	pthread_t server;
	int ends[2];

	(void)state;
	host("echo 0 >anchor; mkdir dir/sub out; echo 0 >dir/sub/a; echo 0 >out/b; commit second; "
	     "echo out/ >>.gitignore; touch -d 2020-01-01 a b dir/c dir/sub/a; commit third");
	start_watching();
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
	fresh.root = root;
	fresh.baseline = baseline;
	fresh.socket = ends[1];
	guest = files_new(ends[0]);
	assert_int_equal(pthread_create(&server, NULL, serve_fresh, NULL), 0);
	for (unsigned step = 1; step <= steps; step++) {
		for (int n = 1 + rand_r(&seed) % 4; n; n--) {
			act_at_random(&seed, &story);
			if (rand_r(&seed) % 3 == 0)
				mirror_notice(t.mirror);
		}
		quick += mirror_notice(t.mirror) && !t.mirror->watch->lost;
		buf_puts(&story, t.mirror->watch->lost ? "# full sync\n" : "# sync\n");
		send_repo();
		compare_with_fresh(guest, step % 8 == 0, &story);
	}
	files_free(guest);
	pthread_join(server, NULL);
	close(ends[1]);
	assert_true(quick >= steps / 6);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		MIRROR_TEST(edits_need_no_git),
		MIRROR_TEST(an_edit_that_keeps_size_and_time_shows),
		MIRROR_TEST(what_is_not_sent_is_not_noticed),
		MIRROR_TEST(settings_outside_the_repo_are_followed),
		MIRROR_TEST(a_write_through_another_name_is_seen),
		MIRROR_TEST(a_full_queue_loses_nothing),
		MIRROR_TEST(submodules_are_followed),
		MIRROR_TEST(included_files_are_cleaned_for_each_run),
		MIRROR_TEST(changed_inputs_are_counted),
		MIRROR_TEST(a_clone_undoes_what_the_set_up_did_to_the_repo),
		MIRROR_TEST(a_file_behind_a_symlink_is_not_held_too_much),
		MIRROR_TEST(a_clone_does_not_send_a_recent_file_again),
		MIRROR_TEST(a_watched_sync_equals_a_fresh_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

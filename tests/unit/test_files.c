/* The file service from end to end: the host's calls against a forked guest side. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "guest/files.h"
#include "run/artifacts.h"
#include "wire/records.h"

enum { NOBODY = 65534, NO_MOUNTS = 77 };
#define OLD_TIME INT64_C(1600000000123456789)

enum layout { PLAIN, WITHOUT_ROOT, OVERLAY, SMALL_DISK };

static char top[32];
static struct files *guest;
static pid_t server;
static struct err e;

/* Runs in the test's folder, and once the server is there, in the workspace as it sees it. */
static void sh(const char *script)
{
	AUTO_FREE char *cwd = server ? xformat("/proc/%d/cwd/ws", server) : xstrdup(top);
	struct proc p = { .argv = ARGV("sh", "-ec", script), .cwd = cwd };

	if (proc_check(&p, NULL, NULL, 0, &e) < 0)
		fail_msg("%s: %s", script, e.msg);
}

static bool mount_privately(enum layout layout)
{
	AUTO_FREE char *uid = xformat("0 %u 1", getuid()), *gid = xformat("0 %u 1", getgid());

	if (unshare(CLONE_NEWNS) < 0 && (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0 ||
					 file_put(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
					 file_put(AT_FDCWD, "/proc/self/uid_map", uid) < 0 ||
					 file_put(AT_FDCWD, "/proc/self/gid_map", gid) < 0))
		return false;
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return false;
	if (layout == SMALL_DISK)
		return mount("none", "ws", "tmpfs", 0, "size=256k") == 0;
	/* Only real root gets trusted attributes, and with them renamed folders. */
	return mount("none", "ws", "overlay", 0,
		     "lowerdir=lower,upperdir=upper,workdir=work,redirect_dir=on") == 0 ||
	       mount("none", "ws", "overlay", 0, "lowerdir=lower,upperdir=upper,workdir=work,userxattr") == 0;
}

static void start(enum layout layout)
{
	const struct file_service service = { "ws", layout == OVERLAY ? "upper" : "ws", "baseline" };
	bool drop_root = layout == WITHOUT_ROOT && geteuid() == 0;
	int pair[2];
	char ready;

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	if (drop_root)
		sh("chown -R 65534:65534 .");
	server = fork();
	if (server == 0) {
		close(pair[0]);
		if ((layout == OVERLAY || layout == SMALL_DISK) && !mount_privately(layout))
			_exit(NO_MOUNTS);
		if (drop_root && (setgroups(0, NULL) < 0 || setgid(NOBODY) < 0 || setuid(NOBODY) < 0))
			_exit(1);
		if (fd_write_all(pair[1], "", 1) == 0)
			files_serve(&service, pair[1]);
		_exit(0);
	}
	close(pair[1]);
	if (fd_read_exact(pair[0], &ready, 1) < 0) {
		close(pair[0]);
		assert_int_equal(proc_wait(server), NO_MOUNTS);
		server = 0;
		print_message("skipped: this machine allows no such mount in a private namespace\n");
		skip();
	}
	guest = files_new(pair[0]);
}

static int set_up(void **state)
{
	(void)state;
	snprintf(top, sizeof(top), "/tmp/wks-files-XXXXXX");
	return !mkdtemp(top) || chdir(top) < 0 || mkdir("ws", 0755) < 0 || mkdir("lower", 0755) < 0 ||
	       mkdir("upper", 0755) < 0 || mkdir("work", 0755) < 0;
}

static int tear_down(void **state)
{
	int status;

	(void)state;
	files_free(TAKE(guest));
	status = server ? proc_wait(server) : 0;
	server = 0;
	return status || chdir("/") < 0 || tree_remove(AT_FDCWD, top) < 0;
}

/* Entries as words: a letter for the kind (File Link Dir Gone New), a colon, the path. */
static int describe(void *ctx, const struct entry *entry, struct err *err)
{
	struct buf *out = ctx;

	(void)err;
	buf_printf(out, "%s%c:%s", out->len ? " " : "", "FLDGN"[entry->kind], entry -> path);
	return 0;
}

static int describe_with_body(void *ctx, const struct entry *entry, struct err *err)
{
	describe(ctx, entry, err);
	if (!entry_has_body(entry))
		return 0;
	buf_putc(ctx, '=');
	return files_body_to_buf(guest, ctx, 100, err);
}

static void expect_changes(const char *wanted)
{
	AUTO_BUF struct buf got = { 0 };

	assert_int_equal(files_changes(guest, describe, &got, &e), 0);
	assert_string_equal(buf_str(&got), wanted);
}

static struct strv words(const char *text)
{
	struct strv list = { 0 };

	strv_split(&list, text, strlen(text), ' ');
	return list;
}

static void expect_fetch(const char *paths, const char *wanted)
{
	AUTO_STRV struct strv list = words(paths);
	AUTO_BUF struct buf got = { 0 };

	assert_int_equal(files_fetch(guest, "ws", &list, describe_with_body, &got, &e), 0);
	assert_string_equal(buf_str(&got), wanted);
}

static void expect_list(const char *root, const char *globs, const char *wanted)
{
	AUTO_STRV struct strv list = words(globs);
	AUTO_BUF struct buf got = { 0 };

	assert_int_equal(files_list(guest, root, &list, describe, &got, &e), 0);
	assert_string_equal(buf_str(&got), wanted);
}

/* Stores entries written as describe_with_body() writes them. */
static void store(const char *entries)
{
	AUTO_STRV struct strv list = words(entries);

	assert_int_equal(files_store_begin(guest, "ws", &e), 0);
	for (size_t i = 0; i < list.n; i++) {
		char *body = list.v[i] + 2, *path = strsep(&body, "=");
		const struct entry entry = { (enum entry_kind)strcspn("FLDGN", (char[]){ list.v[i][0], 0 }),
					     list.v[i][0] == 'F' ? 0664 : 0755, OLD_TIME, 0, path };

		assert_int_equal(files_store_data(guest, &entry, body, body ? strlen(body) : 0, &e), 0);
	}
	assert_int_equal(files_store_end(guest, &e), 0);
}

/* Waits out the clock's tick first, so that what a test has just written is not listed as racy. */
static void mark(const char *paths)
{
	AUTO_STRV struct strv list = words(paths ? paths : "");

	for (int64_t now = clock_now(); clock_read(CLOCK_REALTIME_COARSE) <= now;)
		usleep(1000);
	assert_int_equal(files_mark(guest, paths ? &list : NULL, &e), 0);
}

static void stored_entries_replace_what_is_there(void **state)
{
	struct stat st;

	(void)state;
	sh("mkdir outside; ln -s ../outside ws/trap; ln -s ../outside/x ws/trap2");
	if (geteuid() == 0)
		assert_int_equal(chown("ws", NOBODY, NOBODY), 0);
	start(PLAIN);
	store("F:a/b/c=1 F:file=2 F:dir/x=3 L:link=file F:empty F:trap/x=4 F:trap2=5 D:a F:new/old=6");
	store("F:dir=7 F:file/y=8 N:new");
	expect_fetch("a/b/c dir file/y link empty", "F:a/b/c=1 F:dir=7 F:file/y=8 L:link=file F:empty=");
	expect_fetch("trap/x trap2 new new/old link/y", "F:trap/x=4 F:trap2=5 D:new G:new/old G:link/y");
	assert_int_equal(rmdir("outside"), 0);
	assert_int_equal(stat("ws/a/b/c", &st), 0);
	assert_int_equal(st.st_mode & 0777, 0664);
	assert_int_equal(timespec_ns(st.st_mtim), OLD_TIME);
	sh("test -z \"$(find . ! -uid $(stat -c %u .))\"");
	assert_int_equal(files_store_data(guest, &(struct entry){ .path = "../x" }, "", 0, &e), -EINVAL);
}

static void removal_prunes_empty_parents_outside_git(void **state)
{
	(void)state;
	start(PLAIN);
	store("F:a/b/c/d=1 F:a/keep=2 F:.git/refs/heads/x=3 G:a/b/c/d G:.git/refs/heads/x G:no/such");
	expect_fetch("a/b a/keep .git/refs/heads no", "G:a/b F:a/keep=2 D:.git/refs/heads G:no");
	store("F:p/q=1 G:p/q F:p/r=2");
	expect_fetch("p/r", "F:p/r=2");
}

static void changes_follow_the_mark(void **state)
{
	(void)state;
	start(PLAIN);
	store("F:a/x=1 F:a.b=1 F:same=1 F:mode=1 F:gone/y=1 F:file=1 F:dir/z=1 F:pipe=1 F:sly=1");
	assert_int_equal(files_mark(guest, NULL, &e), 0);
	expect_changes("");
	mark(NULL);
	sh("echo >>a/x; chmod +x mode; rm -r gone file dir pipe; mkdir file new; touch file/in dir new/n;"
	   "mkfifo pipe; printf 2 >sly; touch -r same sly");
	expect_changes("F:a/x F:dir N:file F:file/in G:gone F:mode D:new F:new/n G:pipe F:sly");
	expect_fetch("pipe", "G:pipe");
	mark(NULL);
	expect_changes("");
}

static void an_edit_within_the_tick_of_the_mark_is_seen(void **state)
{
	(void)state;
	start(PLAIN);
	for (int i = 0; i < 50; i++) {
		assert_int_equal(file_put(AT_FDCWD, "ws/f", "a"), 0);
		assert_int_equal(files_mark(guest, NULL, &e), 0);
		assert_int_equal(file_put(AT_FDCWD, "ws/f", "b"), 0);
		expect_changes("F:f");
	}
}

static void a_mark_of_some_paths_leaves_the_others(void **state)
{
	(void)state;
	start(PLAIN);
	store("F:d/mine=1 F:d/theirs=1 F:old/x=1 F:z=1");
	mark(NULL);
	sh("echo >d/theirs; rm z");
	store("F:d/mine=2 F:deep/er/new=3 G:old");
	mark("old deep/er/new d/mine d/mine");
	expect_changes("F:d/theirs G:z");
	sh("rm -r deep");
	expect_changes("F:d/theirs G:deep G:z");
}

static void an_overlay_tells_its_changes(void **state)
{
	(void)state;
	sh("cd lower; mkdir -p anew moved tofile wiped calm; touch anew/old moved/f moved/g tofile/f wiped/f;"
	   "touch edit gone todir calm/f");
	start(OVERLAY);
	mark(NULL);
	expect_changes("");
	sh("echo >edit; rm -r gone anew tofile todir wiped; mkdir anew todir; touch anew/new tofile; mv "
	   "moved there");
	{
		AUTO_BUF struct buf got = { 0 };

		/* Where the overlay cannot rename a folder, mv copies it, and the copy need not be opaque. */
		assert_int_equal(files_changes(guest, describe, &got, &e), 0);
		if (strstr(got.data, "D:there"))
			*strstr(got.data, "D:there") = 'N';
		assert_string_equal(got.data,
				    "N:anew F:anew/new F:edit G:gone G:moved N:there F:there/f F:there/g "
				    "N:todir F:tofile G:wiped");
	}
	mark("anew/new anew edit gone moved there there/f there/g todir tofile wiped");
	sh("rm -r there/g");
	{
		AUTO_BUF struct buf got = { 0 };

		assert_int_equal(files_changes(guest, describe, &got, &e), 0);
		if (!text_is(got.data, "N:anew F:anew/new G:there/g N:todir"))
			assert_string_equal(got.data, "N:anew F:anew/new N:there F:there/f N:todir");
	}
	mark(NULL);
	expect_changes("");
	sh("rm anew/new there/f; echo back >gone; mkdir wiped");
	expect_changes("G:anew/new F:gone G:there/f N:wiped");
	mark(NULL);
	store("F:calm/g=1 G:calm/f");
	mark("calm/f calm/g");
	expect_changes("");
	expect_fetch("calm/f calm/g gone", "G:calm/f F:calm/g=1 F:gone=back\n");
	sh("rm -r calm; mkdir calm");
	expect_changes("N:calm");

	/* A marked file goes with its folder, which leaves the same whiteout as at the last full mark. */
	store("F:moved/again=1");
	mark("moved/again");
	sh("rm -r moved");
	expect_changes("N:calm G:moved");
}

static void locked_files_are_read_and_stay_locked(void **state)
{
	struct stat st;

	(void)state;
	sh("cd ws; mkdir -p d/e ro; printf 1 >d/e/f; chmod 0 d/e/f d/e; chmod 400 d; chmod 500 ro");
	start(WITHOUT_ROOT);
	expect_changes("D:d D:d/e F:d/e/f D:ro");
	expect_fetch("d/e/f", "F:d/e/f=1");
	store("F:ro/x=2");
	expect_list("ws", "f x", "F:d/e/f F:ro/x");
	assert_int_equal(stat("ws/d", &st), 0);
	assert_int_equal(st.st_mode & 0777, 0400);
	assert_int_equal(stat("ws/ro", &st), 0);
	assert_int_equal(st.st_mode & 0777, 0500);
}

static int count_entry(void *ctx, const struct entry *entry, struct err *err)
{
	(void)entry;
	(void)err;
	++*(size_t *)ctx;
	return 0;
}

static void a_tree_past_path_max_spares_the_rest(void **state)
{
	AUTO_FD int dir = dir_open(AT_FDCWD, "ws", &e);
	size_t count = 0;

	(void)state;
	for (int i = 0; i < 500; i++) {
		AUTO_FD int above = fd_take(&dir);

		assert_int_equal(mkdirat(above, "123456789", 0755), 0);
		dir = dir_open(above, "123456789", &e);
	}
	start(PLAIN);
	store("F:z=1");
	assert_int_equal(files_changes(guest, count_entry, &count, &e), 0);
	assert_int_equal(count, PATH_MAX / 10 + 1);
	expect_list("ws", "z", "F:z");
}

static void a_full_disk_is_named(void **state)
{
	static const char big[1 << 20];

	(void)state;
	start(SMALL_DISK);
	assert_int_equal(files_store_begin(guest, "ws", &e), 0);
	for (int i = 0; i < 2; i++)
		assert_int_equal(
			files_store_data(guest, &(struct entry){ .path = "big" }, big, sizeof(big), &e), 0);
	assert_int_equal(files_store_end(guest, &e), -ENOSPC);
	assert_non_null(strstr(e.msg, "disk is full"));
	expect_fetch("big", "G:big");
}

static int take_body(void *ctx, const struct entry *entry, struct err *err)
{
	(void)entry;
	return files_body_to_buf(guest, ctx, 8 << 20, err);
}

static void large_bodies_pass_or_are_cut_short(void **state)
{
	AUTO_STRV struct strv paths = words("big"), several = words("big small big");
	AUTO_BUF struct buf data = { 0 }, back = { 0 }, names = { 0 };
	AUTO_FD int fd = -1, folder = dir_open(AT_FDCWD, ".", &e);

	(void)state;
	for (int i = 0; data.len < 3 << 20; i++)
		buf_printf(&data, "%01000d", i);
	assert_int_equal(file_put(AT_FDCWD, "source", data.data), 0);
	fd = open("source", O_RDONLY | O_CLOEXEC);
	start(PLAIN);
	assert_int_equal(files_store_begin(guest, "ws", &e), 0);
	assert_int_equal(files_store_fd(guest, &(struct entry){ .path = "bad" }, folder, &e), -EISDIR);
	assert_int_equal(files_store_fd(guest, &(struct entry){ .path = "big", .mode = 0600 }, fd, &e), 0);
	assert_int_equal(files_store_end(guest, &e), 0);
	assert_int_equal(files_fetch(guest, "ws", &paths, take_body, &back, &e), 0);
	assert_true(text_is(back.data, data.data));

	sh("truncate -s 20G big; printf 1 >small");
	assert_int_equal(files_fetch(guest, "ws", &several, take_body, &back, &e), -EFBIG);
	assert_int_equal(files_fetch(guest, "ws", &several, describe, &names, &e), 0);
	assert_string_equal(names.data, "F:big F:small F:big");
	expect_fetch("bad small", "G:bad F:small=1");
}

static void a_long_request_does_not_deadlock(void **state)
{
	AUTO_STRV struct strv paths = { 0 };
	size_t count = 0;

	(void)state;
	start(PLAIN);
	for (int i = 0; i < 9000; i++)
		strv_addf(&paths, "%0200d", i);
	assert_int_equal(files_fetch(guest, "ws", &paths, count_entry, &count, &e), 0);
	assert_int_equal(count, paths.n);
	assert_int_equal(files_mark(guest, &paths, &e), 0);
}

static void lists_follow_the_globs(void **state)
{
	(void)state;
	start(PLAIN);
	store("F:.git/a.log F:a.log F:out/b.log F:out/sub/c.txt L:out/link=/ F:src/out/d.txt");
	expect_list("ws", "*.log", "F:a.log F:out/b.log");
	expect_list("ws", "./out", "F:out/b.log L:out/link F:out/sub/c.txt");
	expect_list("ws", "out/**/*.txt */out/d.*", "F:out/sub/c.txt F:src/out/d.txt");
	expect_list("ws/.git", "*", "F:a.log");
	expect_list("nowhere", "*", "");
}

static void bad_answers_end_the_connection(void **state)
{
	static const struct entry answers[] = {
		{ .kind = ENTRY_GONE, .path = "../a" },
		{ .kind = ENTRY_GONE, .path = "/a" },
		{ .kind = ENTRY_GONE, .path = "other" },
		{ .kind = ENTRY_FRESH_DIR, .path = "a" },
	};
	AUTO_STRV struct strv paths = words("a");

	(void)state;
	for (size_t i = 0; i < COUNT(answers); i++) {
		struct records peer;
		size_t count = 0;
		int pair[2];

		assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
		guest = files_new(pair[0]);
		records_open(&peer, pair[1], -1);
		records_put(&peer, RECORD_ENTRY, &answers[i]);
		records_put_text(&peer, RECORD_VERDICT, "");
		records_flush(&peer);
		assert_int_equal(files_fetch(guest, "ws", &paths, count_entry, &count, &e), -EBADMSG);
		assert_int_equal(count, 0);
		assert_int_equal(files_mark(guest, NULL, &e), -EBADMSG);
		files_free(TAKE(guest));
		records_close(&peer);
		close(pair[1]);
	}
}

static void a_peer_that_only_shows_signs_of_life_is_given_up(void **state)
{
	struct records ours, peer;
	struct record record;
	int pair[2], r;
	pid_t pid;

	(void)state;
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair), 0);
	pid = fork();
	if (pid == 0) {
		records_open(&peer, pair[1], -1);
		for (int i = 0; i < 1000; i++) {
			records_put_text(&peer, RECORD_BUSY, "");
			records_flush(&peer);
			usleep(10000);
		}
		_exit(0);
	}
	close(pair[1]);
	records_open(&ours, pair[0], 100);
	while ((r = records_get(&ours, &record)) == 0)
		;
	/* On a busy machine the peer may miss a beat. */
	assert_true(r == -ETIME || r == -ETIMEDOUT);
	proc_end(&pid);
	records_close(&ours);
	close(pair[0]);
}

static void add_note(void *ctx, const char *text)
{
	buf_printf(ctx, "%s\n", text);
}

static void artifacts_are_private_regular_files(void **state)
{
	AUTO_STRV struct strv globs = words("out *.none");
	AUTO_BUF struct buf notes = { 0 };
	const struct progress progress = { .note = add_note, .ctx = &notes };
	uint64_t count;

	(void)state;
	start(PLAIN);
	sh("mkdir -p out/bin; echo 1 >out/bin/tool; echo 2 >out/z; chmod 4755 out/bin/tool; touch other;"
	   "ln -s ../other out/link; truncate -s 1G out/huge");
	assert_int_equal(artifacts_collect(guest, "ws", &globs, "kept/here", 1 << 20, &count, &progress, &e),
			 0);
	assert_int_equal(count, 2);
	sh("cd ../kept/here; test \"$(find out -printf '%p=%m\\n' | sort | xargs)\" ="
	   " 'out/bin/tool=700 out/bin=700 out/z=600 out=700'; test $(cat out/z) = 2; test ! -e other");
	assert_non_null(strstr(notes.data, "no file matches the artifact pattern '*.none'"));
	assert_non_null(strstr(notes.data, "symlinks left out: 1"));
	assert_non_null(strstr(notes.data, "starting with out/huge"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(stored_entries_replace_what_is_there),
		TEST(removal_prunes_empty_parents_outside_git),
		TEST(changes_follow_the_mark),
		TEST(an_edit_within_the_tick_of_the_mark_is_seen),
		TEST(a_mark_of_some_paths_leaves_the_others),
		TEST(an_overlay_tells_its_changes),
		TEST(locked_files_are_read_and_stay_locked),
		TEST(a_tree_past_path_max_spares_the_rest),
		TEST(a_full_disk_is_named),
		TEST(large_bodies_pass_or_are_cut_short),
		TEST(a_long_request_does_not_deadlock),
		TEST(lists_follow_the_globs),
		TEST(bad_answers_end_the_connection),
		TEST(a_peer_that_only_shows_signs_of_life_is_given_up),
		TEST(artifacts_are_private_regular_files),
	};

	signal(SIGPIPE, SIG_IGN);
	setenv("LC_ALL", "C", 1);
	return cmocka_run_group_tests(tests, NULL, NULL);
}

/* mirror_fixture.h: a real repo at ~/repo, and a real file service on the plain folder ~/guest. */
#pragma once

#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "guest/files.h"
#include "repo/repo.h"

static const char shell_helpers[] =
	"set -e; export GIT_OPTIONAL_LOCKS=0; R=refs/wks/run\n"
	"commit() { git add -A; git commit -qm \"$1\"; }\n"
	"new() { git init -q $2 \"$1\"; (cd \"$1\"; echo one >s; commit s); }\n"
	"changes() { git diff --no-renames --name-status $R^ $R | tr '\\t\\n' ' ;'; }\n"
	"view() { git status --porcelain=v2 --branch; git diff HEAD 2>&1 || :; git ls-files -sv; "
	"git log --format='%H %D' 2>&1 || :; git submodule status --recursive; }\n"
	"state() { find .git -type f | sort | xargs cksum; }\n";

static struct {
	char *home, *root, *guest_root, *baseline;
	int socket;
	pthread_t server;
	struct files *files;
	struct mirror *mirror;
	struct strv include, exclude;
	struct buf notes;
	unsigned mirrors;
} t;

static inline void shell(const char *dir, const char *script, struct buf *out)
{
	AUTO_FREE char *all = xformat("%s%s", shell_helpers, script);
	struct err e;

	if (proc_check(&(struct proc){ .argv = ARGV("sh", "-c", all), .cwd = dir }, NULL, out, 1 << 20, &e) <
	    0)
		fail_msg("%s: %s", script, e.msg);
}

#define host(script) shell(t.root, script, NULL)
#define guest(script) shell(t.guest_root, script, NULL)

#define assert_prints(dir, script, want) \
	do { \
		AUTO_BUF struct buf got_ = { 0 }; \
		shell(dir, script, &got_); \
		assert_string_equal(buf_str(&got_), want); \
	} while (0)
#define assert_host(script, want) assert_prints(t.root, script, want)
#define assert_guest(script, want) assert_prints(t.guest_root, script, want)
#define assert_noted(text) assert_non_null(strstr(buf_str(&t.notes), text))

static inline void assert_same(const char *script)
{
	AUTO_BUF struct buf want = { 0 };

	shell(t.root, script, &want);
	assert_guest(script, buf_str(&want));
}

static inline void keep_note(void *ctx, const char *text)
{
	buf_printf(ctx, "%s\n", text);
}

static inline void start_mirror(const char *saved)
{
	static const struct progress progress = { .note = keep_note, .ctx = &t.notes };
	AUTO_FREE char *scratch = xformat("%s/scratch-%u", t.home, t.mirrors++);
	struct err e;

	assert_int_equal(mkdir(scratch, 0700), 0);
	mirror_free(t.mirror);
	t.mirror = mirror_new(&(struct mirror_options){ .root = t.root,
							.guest_root = t.guest_root,
							.scratch = scratch,
							.saved = saved,
							.include = &t.include,
							.exclude = &t.exclude,
							.progress = &progress },
			      &e);
	if (!t.mirror)
		fail_msg("%s", e.msg);
}

static inline void send_repo(void)
{
	struct err e;

	if (!t.mirror)
		start_mirror(NULL);
	if (mirror_sync(t.mirror, t.files, &e) < 0)
		fail_msg("%s", e.msg);
}

/* Goes on as a clone of a template would, with nothing but the saved folder. */
static inline void restart_from_template(void)
{
	AUTO_FREE char *saved = xformat("%s/saved-%u", t.home, t.mirrors);
	struct err e;

	if (mirror_save(t.mirror, saved, &e) < 0)
		fail_msg("%s", e.msg);
	host("rm -rf ~/scratch-*");
	start_mirror(saved);
}

static inline struct change_count collect(void)
{
	struct change_count count;
	struct err e;

	if (mirror_collect(t.mirror, t.files, "run", 1 << 30, &count, &e) < 0)
		fail_msg("%s", e.msg);
	return count;
}

static inline void *serve(void *unused)
{
	files_serve(&(struct file_service){ t.guest_root, t.guest_root, t.baseline }, t.socket);
	return unused;
}

/* The repo has one commit, with the files a, b and dir/c, and ignores *.log and .env. */
static inline int mirror_setup(void **state)
{
	AUTO_FREE char *pattern = xformat("%s/wks-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
	AUTO_STRV struct strv stale = { 0 };
	int ends[2];

	(void)state;
	memset(&t, 0, sizeof(t));
	if (!mkdtemp(pattern) || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return -1;
	t.home = realpath(pattern, NULL);
	t.root = xformat("%s/repo", t.home);
	t.guest_root = xformat("%s/guest", t.home);
	t.baseline = xformat("%s/baseline", t.home);
	for (char **v = environ; *v; v++)
		if (text_after(*v, "GIT_") || text_after(*v, "XDG_") || text_after(*v, "WKS_HOME="))
			strv_own(&stale, xstrndup(*v, strcspn(*v, "=")));
	for (size_t i = 0; i < stale.n; i++)
		unsetenv(stale.v[i]);
	setenv("HOME", t.home, 1);
	setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
	signal(SIGPIPE, SIG_IGN);
	umask(022);
	shell(t.home,
	      "printf "
	      "'[user]\\nname=User\\nemail=user@example.test\\n[init]\\ndefaultBranch=main\\ntemplateDir=\\n"
	      "[protocol \"file\"]\\nallow=always\\n[maintenance]\\nauto=false\\n' >.gitconfig;"
	      "mkdir -p guest repo/dir; cd repo; git init -q; echo a >a; echo b >b; echo c >dir/c;"
	      "printf '*.log\\n.env\\n' >.gitignore; commit first",
	      NULL);
	t.socket = ends[1];
	t.files = files_new(ends[0]);
	return pthread_create(&t.server, NULL, serve, NULL);
}

static inline int mirror_teardown(void **state)
{
	(void)state;
	files_free(t.files);
	pthread_join(t.server, NULL);
	close(t.socket);
	mirror_free(t.mirror);
	tree_remove(AT_FDCWD, t.home);
	strv_free(&t.include);
	strv_free(&t.exclude);
	buf_free(&t.notes);
	free(t.home);
	free(t.root);
	free(t.guest_root);
	free(t.baseline);
	return 0;
}

#define MIRROR_TEST(name) cmocka_unit_test_setup_teardown(name, mirror_setup, mirror_teardown)

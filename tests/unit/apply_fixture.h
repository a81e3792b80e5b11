/* apply_fixture.h: a real repo in a folder of its own, and results made by hand. Tests run inside the repo.
 */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "base/text.h"
#include "repo/result.h"

#define RUN "0badc0de"

/* `start` copies the repo as a sandbox would get it, `guest` runs a script in the copy, and `save` makes the
 * result; `run` does all three. `record TREE` makes a result of any tree. */
static const char shell_helpers[] =
	"set -e\n"
	"commit() { git add -A; git commit -qm \"$1\"; }\n"
	"tree() { cp .git/index $HOME/index 2>/dev/null || rm -f $HOME/index; "
	"GIT_INDEX_FILE=$HOME/index git add -A; GIT_INDEX_FILE=$HOME/index git write-tree; }\n"
	"start() { h=$(git rev-parse -q --verify HEAD) || :; echo \"$h\" >$HOME/head; "
	"git commit-tree -m 'wks base' ${h:+-p $h} $(tree) >$HOME/base; "
	"rm -rf $HOME/guest; cp -a . $HOME/guest; }\n"
	"guest() { (cd $HOME/guest; eval \"$1\"); }\n"
	"record() { git update-ref refs/wks/" RUN
	" $(git commit-tree -m \"wks result$TRAILER\" -p $(cat $HOME/base) \"$@\"); }\n"
	"save() { t=$(guest tree); h=$(guest 'git rev-parse -q --verify HEAD || :'); "
	"cp -rf $HOME/guest/.git/objects .git/; [ \"$h\" != \"$(cat $HOME/head)\" ] || h=; record ${h:+-p "
	"$h} $t; }\n"
	"run() { start; guest \"$1\"; save; }\n"
	"blob() { echo \"$1\" | git hash-object -w --stdin; }\n"
	"subtree() { printf '%s\\t%s\\n' \"$@\" | git mktree; }\n"
	"with_submodule() { git init -q sub; (cd sub; echo one >s; commit s); commit sub 2>/dev/null; "
	"(cd sub; run \"$1\"); TRAILER='\n\nWks-Submodule: 737562' run \"$2\"; }\n";

static char *home, *root;

static inline void shell(const char *script, struct buf *out)
{
	AUTO_FREE char *all = xformat("%s%s", shell_helpers, script);
	struct err e;

	if (proc_check(&(struct proc){ .argv = ARGV("sh", "-c", all) }, NULL, out, 1 << 20, &e) < 0)
		fail_msg("%s: %s", script, e.msg);
}

static inline void sh(const char *script)
{
	shell(script, NULL);
}

#define assert_prints(script, want) \
	do { \
		AUTO_BUF struct buf got_ = { 0 }; \
		shell(script, &got_); \
		assert_string_equal(buf_str(&got_), want); \
	} while (0)

#define assert_list(list, want) \
	do { \
		AUTO_FREE char *got_ = strv_join(&(list), " "); \
		assert_string_equal(got_, want); \
	} while (0)

#define assert_ok(call, e) \
	do { \
		if ((call) < 0) \
			fail_msg("%s", (e).msg); \
	} while (0)

/* The repo has one commit, with a file `a` of the lines 1 to 9. */
static inline int repo_setup(void **state)
{
	AUTO_FREE char *pattern = xformat("%s/wks-XXXXXX", getenv("TMPDIR") ?: "/tmp");
	const char *made = mkdtemp(pattern);

	(void)state;
	home = realpath(made, NULL);
	root = xformat("%s/repo", home);
	umask(022);
	setenv("HOME", home, 1);
	setenv("GIT_CONFIG_NOSYSTEM", "1", 1);
	for (const char *const *name =
		     ARGV("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "WKS_HOME", "GIT_CONFIG_GLOBAL", "GIT_DIR",
			  "GIT_INDEX_FILE", "GIT_WORK_TREE", "GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME");
	     *name; name++)
		unsetenv(*name);
	if (mkdir(root, 0700) < 0 || chdir(root) < 0)
		return -1;
	sh("printf '[user]\\nname=User\\nemail=user@example.test\\n[init]\\ndefaultBranch=main\\n' "
	   ">~/.gitconfig;"
	   "git init -q --template=; seq 9 >a; commit first");
	return 0;
}

static inline int repo_teardown(void **state)
{
	(void)state;
	tree_remove(AT_FDCWD, home);
	free(TAKE(home));
	free(root);
	return chdir("/");
}

#define REPO_TEST(name) cmocka_unit_test_setup_teardown(name, repo_setup, repo_teardown)

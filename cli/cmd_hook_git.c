/* cmd_hook_git.c: puts a check into git's pre-commit hook, and takes it out.
 * A shell script gets a block after its first line, and so keeps its name and its place. Any other hook is
 * moved aside, and called from a script of ours. */
#include <stdio.h>

#include "base/embed.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "repo/git.h"
#include "repo/repo.h"

EMBED(hook_git, "cli/hook_git.sh");
EMBED(hook_git_chain, "cli/hook_git_chain.sh");

#define SHEBANG "#!/bin/sh\n"
#define BEGIN "# Start of wks's check; 'wks hook git uninstall' removes it.\n"
#define OUR_FILE "# wks made this file.\n"
#define END "# End of wks's check.\n"

enum { SCRIPT_MAX = 4 << 20, COMMAND_MAX = 64 << 10 };

struct hook {
	struct repo repo;
	char *folder, *path, *aside;
	bool husky; /* which gives the file to sh, whatever its mode and first line */
	bool exists;
	mode_t mode;
	struct buf text; /* without our block; empty unless the hook is a regular file within SCRIPT_MAX */
	bool has_block, ours;
	size_t block_at;
};

static void hook_free(struct hook *h)
{
	repo_free(&h->repo);
	free(h->folder);
	free(h->path);
	free(h->aside);
	buf_free(&h->text);
}

/* The first whole line at or after `from`, which starts a line. */
static char *find_line(const struct buf *text, char *from, const char *line)
{
	const char *end = text->data + text->len;

	for (char *at = from; at && (at = memmem(at, (size_t)(end - at), line, strlen(line))); at++)
		if (at == from || at[-1] == '\n')
			return at;
	return NULL;
}

static int cut_block(struct hook *h, struct err *e)
{
	char *begin = find_line(&h->text, h->text.data, BEGIN);
	const char *end = find_line(&h->text, begin, END);

	if (!begin)
		return 0;
	if (!end)
		return err_msg(e, -EINVAL,
			       "wks's check in %s has lost its last line; remove the rest by hand", h->path);
	end += strlen(END);
	h->has_block = true;
	h->ours = text_after(begin, BEGIN OUR_FILE);
	h->block_at = (size_t)(begin - h->text.data);
	memmove(begin, end, h->text.len - (size_t)(end - h->text.data));
	buf_cut(&h->text, h->text.len - (size_t)(end - begin));
	return 0;
}

static int read_hook(struct hook *h, const char *name, struct err *e)
{
	struct stat st = { 0 };

	free(h->path);
	h->path = xformat("%s/%s", h->folder, name);
	buf_cut(&h->text, 0);
	h->exists = lstat(h->path, &st) == 0;
	h->mode = st.st_mode;
	if (!h->exists && errno != ENOENT)
		return err_set(e, -errno, "cannot use %s as the folder of hooks; see core.hooksPath",
			       h->folder);
	if (!S_ISREG(st.st_mode) || st.st_size > SCRIPT_MAX)
		return 0;
	return file_read(AT_FDCWD, h->path, SCRIPT_MAX, &h->text, e) < 0 ? e->code : cut_block(h, e);
}

static int find_folder(struct hook *h, struct err *e)
{
	/* git_run() would override core.hooksPath. */
	const struct proc git = { .argv = ARGV("git", "rev-parse", "--path-format=absolute", "--git-path",
					       "hooks"),
				  .cwd = h->repo.root };
	AUTO_BUF struct buf folder = { 0 };
	AUTO_FREE char *runner = NULL;

	if (proc_check(&git, NULL, &folder, PATH_MAX, e) < 0)
		return e->code;
	buf_cut(&folder, folder.len - (folder.len > 0));
	if (text_ends(buf_str(&folder), "/"))
		buf_cut(&folder, folder.len - 1);
	/* husky makes its folder "_" anew at each install, and runs the user's scripts from the one above. */
	runner = xformat("%s/h", buf_str(&folder));
	h->husky = text_ends(buf_str(&folder), "/_") && file_exists(AT_FDCWD, runner);
	h->folder = h->husky ? path_parent(buf_str(&folder)) : buf_take(&folder);
	h->aside = xformat("%s/pre-commit.before-wks", h->folder);
	return 0;
}

static int find_hook(struct hook *h, struct err *e)
{
	/* `pre-commit install` renames the hook that it finds, and goes on calling it. */
	if (repo_find(".", &h->repo, e) < 0 || find_folder(h, e) < 0 ||
	    read_hook(h, "pre-commit.legacy", e) < 0)
		return e->code;
	return h->has_block ? 0 : read_hook(h, "pre-commit", e);
}

/* Whether the hook runs as a shell script, and where a block would go. */
static bool takes_block(const struct hook *h, size_t *at)
{
	const char *text = buf_str(&h->text), *newline = strchr(text, '\n');
	AUTO_STRV struct strv words = { 0 };
	const char *shell;

	*at = text_after(text, "#!") && newline ? (size_t)(newline + 1 - text) : 0;
	if (h->husky)
		return S_ISREG(h->mode) && h->text.len;
	if (!*at || !(h->mode & S_IXUSR))
		return false;
	strv_split(&words, text + 2, *at - 3, ' ');
	shell = words.n ? path_base(words.v[0]) : "";
	if (text_is(shell, "env"))
		shell = words.v[1];
	return text_is(shell, "sh") || text_is(shell, "bash") || text_is(shell, "dash");
}

/* A quote follows each newline, so that no word can pass for the block's last line. */
static void add_quoted(struct buf *out, const char *word)
{
	buf_putc(out, '\'');
	for (; *word; word++)
		if (*word == '\'')
			buf_puts(out, "'\\''");
		else if (*word == '\n')
			buf_puts(out, "\n''");
		else
			buf_putc(out, *word);
	buf_putc(out, '\'');
}

/* Whether it is in the working tree, where a team may commit it. */
static bool is_shared(const struct hook *h)
{
	const char *rest = text_after(h->path, h->repo.root);

	return rest && *rest == '/' && !git_path_is_reserved(rest + 1);
}

static void add_block(struct buf *out, const struct hook *h, const struct args *args, const char *program)
{
	buf_printf(out, BEGIN "%s(\n", h->ours ? OUR_FILE : "");
	if (!is_shared(h)) {
		buf_puts(out, "wks_at_install=");
		add_quoted(out, program);
		buf_putc(out, '\n');
	}
	buf_printf(out, "set -- %s--staged --", args_has(args, "or-local") ? "--or-local " : "");
	for (size_t i = 1; i < args->words.n; i++) {
		buf_putc(out, ' ');
		add_quoted(out, args->words.v[i]);
	}
	buf_printf(out, "\n%s) || exit\n", text_after(hook_git, SHEBANG));
	if (h->ours && file_exists(AT_FDCWD, h->aside))
		buf_printf(out, "(\n%s) || exit\n", text_after(hook_git_chain, SHEBANG));
	buf_puts(out, END);
}

static int write_hook(const struct hook *h, const struct buf *text, struct err *e)
{
	return file_replace(AT_FDCWD, h->path, buf_str(text), text->len, h->mode & 07777, e);
}

/* Makes h a new script of ours. A link keeps the earlier hook in force until that takes its place. */
static int start_script(struct hook *h, struct err *e)
{
	if (h->exists && linkat(AT_FDCWD, h->path, AT_FDCWD, h->aside, 0) < 0 &&
	    renameat2(AT_FDCWD, h->path, AT_FDCWD, h->aside, RENAME_NOREPLACE) < 0)
		return err_set(e, -errno, "cannot keep the present hook as %s; move one of them away",
			       h->aside);
	buf_cut(&h->text, 0);
	buf_puts(&h->text, SHEBANG);
	h->block_at = h->text.len;
	h->mode = 0755;
	h->ours = true;
	return 0;
}

static void say_installed(const struct hook *h, const struct args *args)
{
	AUTO_FREE char *command = text_command(strv_items(&args->words) + 1);
	AUTO_BUF struct buf scope = { 0 };
	struct err ignored;

	say("%s %s: each commit first runs %s in a sandbox", h->has_block ? "updated" : "installed", h->path,
	    command);
	if (h->exists && !h->has_block)
		say("the hook that was there %s%s", h->ours ? "is kept as " : "runs after it",
		    h->ours ? h->aside : "");
	if (is_shared(h))
		say("commit it to share the check with your team");
	git_run(&(struct git){ .dir = h->repo.root },
		ARGV("config", "--show-scope", "--get-all", "core.hooksPath"), NULL, &scope, &ignored);
	if (!is_shared(h) && !text_after(buf_str(&scope), "command") && !strstr(buf_str(&scope), "local\t") &&
	    !strstr(buf_str(&scope), "worktree\t"))
		say("core.hooksPath is set for all your repos, so the check runs in each of them");
}

static int install(struct hook *h, const struct args *args, struct err *e)
{
	AUTO_FREE char *program = proc_own_path();
	AUTO_BUF struct buf text = { 0 };
	const bool is_new = !h->has_block && !takes_block(h, &h->block_at);

	if (dir_make(AT_FDCWD, h->folder, 0777, e) < 0)
		return e->code;
	/* Where one member keeps wks is nothing for the team's file. */
	if (is_shared(h) &&
	    git_check(&(struct git){ .dir = h->repo.root },
		      ARGV("config", "--replace-all", "wks.program", program), NULL, NULL, e) < 0)
		return e->code;
	if (is_new && start_script(h, e) < 0)
		return e->code;
	buf_add(&text, buf_str(&h->text), h->block_at);
	add_block(&text, h, args, program);
	buf_add(&text, buf_str(&h->text) + h->block_at, h->text.len - h->block_at);
	if ((text.len > SCRIPT_MAX ? err_msg(e, -EFBIG, "%s would be larger than %s; make it call a script",
					     h->path, text_size(SCRIPT_MAX).s)
				   : write_hook(h, &text, e)) < 0) {
		/* Renaming a file over another link to it does nothing. */
		if (is_new && h->exists && rename(h->aside, h->path) == 0)
			unlink(h->aside);
		return e->code;
	}
	say_installed(h, args);
	return 0;
}

static int uninstall(const struct hook *h, struct err *e)
{
	const bool only_ours = h->ours && text_is(buf_str(&h->text), SHEBANG);
	struct stat st;
	const bool moved = h->ours && lstat(h->aside, &st) == 0;
	struct err ignored;

	if (!h->has_block) {
		say("%s holds no check of wks", h->path);
		return 0;
	}
	if (moved && !only_ours)
		return err_msg(e, -EEXIST,
			       "%s has lines that wks did not write, and %s would take its place; move those "
			       "lines there first",
			       h->path, h->aside);
	if (only_ours && (moved ? rename(h->aside, h->path) : unlink(h->path)) < 0)
		return err_set(e, -errno, "cannot remove %s", h->path);
	if (!only_ours && write_hook(h, &h->text, e) < 0)
		return e->code;
	if (is_shared(h))
		git_run(&(struct git){ .dir = h->repo.root }, ARGV("config", "--unset-all", "wks.program"),
			NULL, NULL, &ignored);
	say("removed the check from %s%s", h->path, moved || !only_ours ? "; the other hook stays" : "");
	return 0;
}

static int run_hook_git(const struct args *args, struct err *e)
{
	__attribute__((cleanup(hook_free))) struct hook hook = { 0 };
	AUTO_FREE char *words = strv_join(&args->words, " ");
	const bool installing = text_is(args->words.v[0], "install");

	if (!installing && !text_is(args->words.v[0], "uninstall"))
		return args_refuse(args, "'%.80s' is neither install nor uninstall", args->words.v[0]);
	if (!installing && (args->words.n > 1 || args->names.n))
		return args_refuse(args, "uninstall takes no command and no option");
	if (installing && (args->before_dashes != 1 || args->words.n < 2 || !*args->words.v[1]))
		return args_refuse(args,
				   "give the check after '--', as in: wks hook git install -- make lint");
	if (strlen(words) > COMMAND_MAX)
		return args_refuse(args, "the command is longer than %s; put it in a script",
				   text_size(COMMAND_MAX).s);
	if (find_hook(&hook, e) < 0)
		return e->code;
	return installing ? install(&hook, args, e) : uninstall(&hook, e);
}

const struct command cmd_hook_git = {
	.name = "hook git",
	.usage = "install -- CMD... | uninstall",
	.summary = "Check each commit in a sandbox, with a git hook",
	.flags = (const struct flag[]){ { "or-local", 0, NULL,
					  "For someone without wks, run the check locally, with a notice" },
					{ 0 } },
	.min_words = 1,
	.max_words = SIZE_MAX,
	.run = run_hook_git,
};

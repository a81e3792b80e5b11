#include "repo/gitdir.h"

#include "base/fs.h"
#include "base/text.h"
#include "repo/repo.h"

/* Follows a file in dir that holds `lead` and a path, which may be relative to dir. */
static char *follow(const char *dir, const char *name, const char *lead)
{
	AUTO_FREE char *file = xformat("%s/%s", dir, name);
	AUTO_FREE char *full = NULL;
	AUTO_BUF struct buf text = { 0 };
	const char *target;
	struct err ignored;

	if (file_read(AT_FDCWD, file, PATH_MAX + 16, &text, &ignored) < 0)
		return NULL;
	buf_trim(&text);
	target = text_after(buf_str(&text), lead);
	if (!target)
		return NULL;
	full = target[0] == '/' ? xstrdup(target) : xformat("%s/%s", dir, target);
	return realpath(full, NULL);
}

char *gitdir_of(const char *top)
{
	AUTO_FREE char *dot_git = xformat("%s/.git", top);
	AUTO_FREE char *dir = follow(top, ".git", "gitdir: ");
	AUTO_FREE char *head = NULL;
	struct stat st;

	if (!dir)
		dir = realpath(dot_git, NULL);
	if (!dir)
		return NULL;
	head = xformat("%s/HEAD", dir);
	return lstat(head, &st) == 0 ? TAKE(dir) : NULL;
}

char *gitdir_common(const char *git_dir)
{
	char *common = follow(git_dir, "commondir", "");

	return common ? common : xstrdup(git_dir);
}

int repo_find(const char *dir, struct repo *out, struct err *e)
{
	AUTO_FREE char *start = realpath(dir, NULL);

	*out = (struct repo){ 0 };
	if (!start)
		return err_set(e, -errno, "open the folder %s", dir);
	for (size_t len = strlen(start);; len = (size_t)((char *)memrchr(start, '/', len) - start)) {
		AUTO_FREE char *top = xstrndup(start, len ? len : 1);
		AUTO_FREE char *git_dir = gitdir_of(top);
		AUTO_FREE char *dot_git = xformat("%s/.git", top);
		const char *rest = start + len + (start[len] == '/');
		struct stat st;

		if (git_dir) {
			out->prefix = xstrdup(text_is(rest, ".git") || text_after(rest, ".git/") ? "" : rest);
			out->root = TAKE(top);
			return 0;
		}
		if (stat(dot_git, &st) == 0 && S_ISREG(st.st_mode))
			return err_msg(e, -EINVAL,
				       "%s points to a repository that is not there; if that was moved, run "
				       "'git worktree repair' in it",
				       dot_git);
		if (!len)
			return err_msg(e, -ENOENT,
				       "%s is not in a git repository; run 'git init' to make one", start);
	}
}

void repo_free(struct repo *r)
{
	free(r->root);
	free(r->prefix);
	*r = (struct repo){ 0 };
}

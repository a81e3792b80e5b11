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

char *repo_index(const char *root, struct err *e)
{
	const char *given = getenv("GIT_INDEX_FILE");
	AUTO_FREE char *git_dir = gitdir_of(root);
	AUTO_FREE char *own = xformat("%s/index", git_dir ? git_dir : root);
	AUTO_FREE char *path = NULL, *parent = NULL, *folder = NULL, *head = NULL;

	if (!given || !*given)
		return TAKE(own);
	path = *given == '/' ? xstrdup(given) : xformat("%s/%s", root, given);
	parent = path_parent(path);
	folder = realpath(parent, NULL);
	head = xformat("%s/HEAD", parent);
	if (text_is(folder, git_dir) && text_is(path_base(path), "index"))
		return TAKE(own);
	if (!file_exists(AT_FDCWD, path))
		err_msg(e, -ENOENT, "GIT_INDEX_FILE names %s, which is not there; unset it", path);
	else if (!text_is(folder, git_dir) && file_exists(AT_FDCWD, head))
		err_msg(e, -EINVAL,
			"GIT_INDEX_FILE names the index of another working tree than %s; unset it", root);
	else
		return TAKE(path);
	return NULL;
}

static void unset_all(const char *const *names)
{
	for (; *names; names++)
		unsetenv(*names);
}

void repo_leave_hook(void)
{
	if (getenv("GIT_INDEX_FILE"))
		unset_all(ARGV("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE", "GIT_EDITOR"));
	unset_all(ARGV("GIT_INDEX_FILE", "GIT_DIR", "GIT_WORK_TREE", "GIT_IMPLICIT_WORK_TREE",
		       "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_CONFIG_PARAMETERS", "GIT_OBJECT_DIRECTORY",
		       "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH", "GIT_REFLOG_ACTION"));
}

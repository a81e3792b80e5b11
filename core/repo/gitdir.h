/* gitdir.h: where a working tree's repository lies. */
#pragma once

/* The absolute path of the git folder that top/.git is or points to. NULL if there is none. */
char *gitdir_of(const char *top);
/* The folder that holds what linked worktrees share; for any other, the git folder itself. */
char *gitdir_common(const char *git_dir);

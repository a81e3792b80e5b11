/* git.h: runs the git program on the user's repository, which reads every format of it rightly.
 * Variables that point git elsewhere (as inside a hook) are cleared. It runs no hook, file monitor, pager
 * or clean-up, takes no optional lock, asks nothing, fetches nothing, and reads pathspecs literally. */
#pragma once

#include "base/proc.h"

enum { GIT_OUTPUT_MAX = 1 << 30, GIT_ID_MAX = 64 };

struct git {
	const char *dir; /* where it starts */
	const char *const *env; /* more NAME=value; a bare NAME unsets. May be NULL */
	int in, out; /* as in struct proc, for a call that has no input or no output buffer */
	size_t limit; /* of the output; 0: GIT_OUTPUT_MAX. Past it, a call keeps what it has and gives -EFBIG
		       */
};

/* args start after "git", and may begin with -c. Output is appended; input and output may be NULL.
 * Returns git's status, or a negative errno. For a status other than 0, e holds what git said. */
int git_run(const struct git *g, const char *const *args, const struct buf *input, struct buf *output,
	    struct err *e);
/* The same for a command that must succeed: returns 0 or a negative errno. */
int git_check(const struct git *g, const char *const *args, const struct buf *input, struct buf *output,
	      struct err *e);
/* For a command that prints one object id. */
int git_id(const struct git *g, const char *const *args, const struct buf *input, char id[GIT_ID_MAX + 1],
	   struct err *e);

/* Whether text is a whole SHA-1 or SHA-256 id in lower case. */
bool git_is_id(const char *text, size_t len);
/* Whether any part of path is a name that some file system takes for ".git". */
bool git_path_is_reserved(const char *path);

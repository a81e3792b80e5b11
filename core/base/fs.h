/* fs.h: descriptors and files. Each `dir` may be AT_FDCWD. Functions without a struct err return
 * a bare negative errno. Descriptors are close-on-exec. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/buf.h"

static inline void fd_drop(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}
#define AUTO_FD __attribute__((cleanup(fd_drop)))

static inline int fd_take(int *fd)
{
	int out = *fd;

	*fd = -1;
	return out;
}

void fd_nonblock(int fd);
/* Waits for poll events. Returns 1, 0 after timeout_ms (-1: never), or a negative errno. */
int fd_wait(int fd, short events, int timeout_ms);
/* These wait when fd is non-blocking, and go on after a signal. */
ssize_t fd_read_some(int fd, void *data, size_t len);
int fd_read_exact(int fd, void *data, size_t len); /* -ENODATA at an early end */
int fd_write_all(int fd, const void *data, size_t len);
int fd_slurp(int fd, size_t limit, struct buf *out); /* appends; -EFBIG past limit */
int fd_copy(int from, int to); /* until the end of `from` */

/* Appends a regular file to out. Anything else, such as a FIFO, is refused rather than waited for. */
int file_read(int dir, const char *path, size_t limit, struct buf *out, struct err *e);
/* Writes in place, creating with mode 0600: for /proc, /sys and files that nobody reads yet. */
int file_put(int dir, const char *path, const char *text);
/* Replaces a file by rename, so that a reader sees the old content or the new. */
int file_replace(int dir, const char *path, const void *data, size_t len, mode_t mode, struct err *e);
bool file_exists(int dir, const char *path);
/* Returns a descriptor that holds flock(operation) on path, which is created if need be. */
int file_lock(int dir, const char *path, int operation, struct err *e);

int dir_make(int dir, const char *path, mode_t mode, struct err *e); /* with its parents */
int dir_open(int dir, const char *path, struct err *e);
/* The names in a folder, sorted, without "." and "..". */
int dir_list(int dir, const char *path, struct strv *out);
/* The same as paths. A folder that is a symlink may be shared with others, and counts as empty. */
void dir_list_paths(const char *dir, struct strv *out);
/* Removes what file_replace() was writing in a folder when it was killed. No other may be at work there. */
void dir_drop_drafts(int dir, const char *path);
/* Removes a file or a tree and follows no symlink. A path that is already gone is no failure. */
int tree_remove(int dir, const char *path);

/* openat() that refuses a symlink in any part of path, and any way out of dir. */
int open_beneath(int dir, const char *path, int flags, mode_t mode);
/* Whether path is relative, shorter than PATH_MAX, and has no empty, "." or ".." part. */
bool path_is_plain(const char *path);
const char *path_base(const char *path) NEVER_NULL;
char *path_parent(const char *path) NEVER_NULL; /* "." when there is no slash */

/* These go by the text alone and look at no file. */
char *path_absolute(const char *dir, const char *path) NEVER_NULL; /* with no empty, "." or ".." part left */
/* What follows folder in path, which is "" or starts with a slash. NULL
 * if it lies elsewhere or one is NULL.
 */
const char *path_below(const char *path, const char *folder);
const char *path_within(const char *path, const char *folder); /* the same without that slash */

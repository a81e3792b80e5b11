#include "cli/landing.h"

#include <stdio.h>
#include <string.h>

bool landing_enters_git(const char *path)
{
	AUTO_FREE char *framed = xformat("/%s/", path);

	return strcasestr(framed, "/.git/");
}

static int open_parent(int dest, const char *path)
{
	AUTO_STRV struct strv parts = { 0 };
	AUTO_FD int dir = open_beneath(dest, ".", O_PATH | O_DIRECTORY, 0);

	strv_split(&parts, path, strlen(path), '/');
	for (size_t i = 0; dir >= 0 && i + 1 < parts.n; i++) {
		AUTO_FD int above = fd_take(&dir);

		if (mkdirat(above, parts.v[i], 0777) < 0 && errno != EEXIST)
			return -errno;
		dir = open_beneath(above, parts.v[i], O_PATH | O_DIRECTORY, 0);
	}
	return fd_take(&dir);
}

int landing_begin(struct landing *l, int dest, const char *path, bool executable, const char *target)
{
	*l = (struct landing){ open_parent(dest, path), -1, xformat(".wks-copy-%d", getpid()),
			       path_base(path) };
	if (l->parent < 0)
		return l->parent;
	if (target)
		return symlinkat(target, l->parent, l->temporary) < 0 ? -errno : 0;
	l->fd = open_beneath(l->parent, l->temporary, O_WRONLY | O_CREAT | O_EXCL, executable ? 0777 : 0666);
	return l->fd < 0 ? l->fd : 0;
}

int landing_end(struct landing *l, int result)
{
	if (result == 0 && renameat(l->parent, l->temporary, l->parent, l->name) < 0)
		result = -errno;
	if (result < 0 && l->parent >= 0)
		unlinkat(l->parent, l->temporary, 0);
	fd_drop(&l->fd);
	fd_drop(&l->parent);
	free(l->temporary);
	return result;
}

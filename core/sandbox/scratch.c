#include "sandbox/scratch.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "sandbox/userns.h"

int scratch_new(struct scratch *s, struct err *e)
{
	AUTO_FREE char *parent = place_dir(PLACE_CACHE, "sandboxes", e);

	*s = (struct scratch){ .lock = -1 };
	if (!parent)
		return e->code;
	for (;;) {
		AUTO_FREE char *path = xformat("%s/XXXXXX", parent);
		AUTO_FD int fd = -1;
		struct stat st;

		if (!mkdtemp(path))
			return err_set(e, -errno, "make a folder in %s", parent);
		fd = dir_open(AT_FDCWD, path, e);
		if (fd < 0 && fd != -ENOENT)
			return fd;
		if (fd >= 0 && (flock(fd, LOCK_EX) < 0 || fstat(fd, &st) < 0))
			return err_set(e, -errno, "lock %s", path);
		/* A sweep may have taken it before the lock. */
		if (fd >= 0 && st.st_nlink) {
			*s = (struct scratch){ TAKE(path), fd_take(&fd) };
			return 0;
		}
	}
}

void scratch_free(struct scratch *s)
{
	if (!s->path)
		return;
	userns_remove(s->path);
	free(TAKE(s->path));
	fd_drop(&s->lock);
}

char *scratch_path(const struct scratch *s, const char *name)
{
	return xformat("%s/%s", s->path, name);
}

int scratch_discard(const char *path, struct err *e)
{
	AUTO_FREE char *parent = place_dir(PLACE_CACHE, "sandboxes", e), *dest = NULL;
	uint64_t name;

	if (!parent)
		return e->code;
	random_bytes(&name, sizeof(name));
	dest = xformat("%s/old-%llx", parent, (unsigned long long)name);
	return rename(path, dest) < 0 ? err_set(e, -errno, "remove %s", path) : 0;
}

void scratch_sweep(void)
{
	AUTO_FREE char *parent = place_path(PLACE_CACHE, "sandboxes");
	AUTO_STRV struct strv names = { 0 };

	dir_list(AT_FDCWD, parent, &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("%s/%s", parent, names.v[i]);
		AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

		if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
			scratch_free(&(struct scratch){ TAKE(path), fd_take(&fd) });
	}
}

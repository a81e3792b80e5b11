/* live.c: which runs are alive. The kernel drops a lock however its holder dies, and no process id is
 * involved that could be reused. */
#include <string.h>
#include <sys/file.h>

#include "base/fs.h"
#include "base/paths.h"
#include "trace/db.h"
#include "trace/forget.h"

static char *live_path(const char *id)
{
	AUTO_FREE char *name = xformat("live/%s", id);

	return place_path(PLACE_STATE, name);
}

int live_claim(struct store *s, const char *id, struct err *e)
{
	AUTO_FREE char *dir = place_dir(PLACE_STATE, "live", e), *path = live_path(id);
	AUTO_FD int folder = dir ? dir_open(AT_FDCWD, dir, e) : e->code, fd = -1;

	if (folder < 0)
		return folder;
	flock(folder, LOCK_SH);
	fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 || flock(fd, LOCK_EX) < 0)
		return err_set(e, -errno, "lock %s", path);
	s->live_fd = fd_take(&fd);
	memcpy(s->live_id, id, sizeof(s->live_id));
	return 0;
}

int store_bar_claims(void)
{
	AUTO_FREE char *dir = place_path(PLACE_STATE, "live");
	AUTO_FD int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -errno : fd_take(&fd);
}

void live_release(struct store *s)
{
	if (s->live_fd >= 0)
		live_forget(s->live_id);
	fd_drop(&s->live_fd);
}

bool live_check(const char *id)
{
	AUTO_FREE char *path = live_path(id);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);

	/* In doubt, as when we are out of descriptors, a run is not declared dead. */
	return fd < 0 ? errno != ENOENT : flock(fd, LOCK_SH | LOCK_NB) < 0;
}

void live_forget(const char *id)
{
	AUTO_FREE char *path = live_path(id);

	unlink(path);
}

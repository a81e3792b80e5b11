#include "sandbox/scratch.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "sandbox/remains.h"
#include "sandbox/userns.h"

#define HEIR "heir" /* a symlink, since that is made whole in one step */
#define DISCARDED "old-"

enum { RETRY_US = 5000 };

int scratch_new_in(struct scratch *s, const char *parent, struct err *e)
{
	*s = (struct scratch){ .lock = -1 };
	for (unsigned misses = 0;;) {
		AUTO_FREE char *path = xformat("%s/XXXXXX", parent);
		AUTO_FD int fd = -1;
		struct stat st;

		if (!mkdtemp(path)) {
			if (errno != ENOENT)
				return err_set(e, -errno, "make a folder in %s", parent);
			/* Somebody may remove it whenever it is empty. */
			if (dir_make(AT_FDCWD, parent, 0700, e) < 0 && (e->code != -ENOENT || ++misses > 100))
				return e->code;
			continue;
		}
		fd = dir_open(AT_FDCWD, path, e);
		if (fd < 0 && fd != -ENOENT)
			return fd;
		if (fd >= 0 && (flock(fd, LOCK_EX) < 0 || fstat(fd, &st) < 0))
			return err_set(e, -errno, "lock %s", path);
		/* A sweep may have taken it before the lock. */
		if (fd >= 0 && st.st_nlink) {
			*s = (struct scratch){ .path = TAKE(path), .lock = fd_take(&fd) };
			return 0;
		}
	}
}

int scratch_leave_to(struct scratch *s, const char *heir, struct err *e)
{
	if (symlinkat(heir, s->lock, HEIR) < 0)
		return err_set(e, -errno, "write in %s", s->path);
	s->has_heir = true;
	return 0;
}

void scratch_disown(struct scratch *s)
{
	if (s->has_heir)
		unlinkat(s->lock, HEIR, 0);
	s->has_heir = false;
}

char *scratch_heir(const char *folder)
{
	AUTO_FREE char *link = xformat("%s/" HEIR, folder);
	char heir[NAME_MAX + 1] = "";

	if (text_after(path_base(folder), DISCARDED) || readlink(link, heir, sizeof(heir) - 1) <= 0)
		return NULL;
	return path_is_plain(heir) ? xstrdup(heir) : NULL;
}

/* After a failure it stays where it is, for the next try. */
static int pass_on(const char *path, const char *heir, struct err *e)
{
	AUTO_FREE char *dest = place_path(PLACE_CACHE, heir), *parent = path_parent(dest);

	if (dir_make(AT_FDCWD, parent, 0700, e) < 0)
		return e->code;
	/* An earlier sandbox of the same run has left it. */
	if (file_exists(AT_FDCWD, dest) && scratch_discard(dest, e) < 0)
		return e->code;
	return rename(path, dest) < 0 ? err_set(e, -errno, "move %s to %s", path, dest) : 0;
}

int scratch_new(struct scratch *s, struct err *e)
{
	AUTO_FREE char *parent = place_path(PLACE_CACHE, "sandboxes");

	return scratch_new_in(s, parent, e);
}

void scratch_free(struct scratch *s)
{
	AUTO_FREE char *heir = s->path && s->passes_on ? scratch_heir(s->path) : NULL;
	struct err ignored;

	if (!s->path)
		return;
	if (heir) {
		pass_on(s->path, heir, &ignored);
	} else {
		scratch_disown(s);
		userns_remove(s->path);
	}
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
	dest = xformat("%s/" DISCARDED "%llx", parent, (unsigned long long)name);
	return rename(path, dest) < 0 ? err_set(e, -errno, "remove %s", path) : 0;
}

static void list_all(struct strv *paths)
{
	AUTO_FREE char *parent = place_path(PLACE_CACHE, "sandboxes");
	AUTO_STRV struct strv names = { 0 };

	dir_list(AT_FDCWD, parent, &names);
	for (size_t i = 0; i < names.n; i++)
		strv_addf(paths, "%s/%s", parent, names.v[i]);
}

/* Returns the lock, or a negative errno: -EWOULDBLOCK while it has an owner. */
static int seize(const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -errno : fd_take(&fd);
}

static void sweep(bool removes)
{
	AUTO_STRV struct strv paths = { 0 };
	struct err ignored;

	list_all(&paths);
	for (size_t i = 0; i < paths.n; i++) {
		AUTO_FD int lock = seize(paths.v[i]);
		AUTO_FREE char *heir = lock < 0 ? NULL : scratch_heir(paths.v[i]);

		if (heir)
			pass_on(paths.v[i], heir, &ignored);
		else if (lock >= 0 && removes && !remains_pin(paths.v[i]))
			userns_remove(paths.v[i]);
	}
}

void scratch_sweep(void)
{
	sweep(true);
}

void scratch_sweep_in(const char *parent)
{
	AUTO_STRV struct strv paths = { 0 };

	dir_list_paths(parent, &paths);
	for (size_t i = 0; i < paths.n; i++) {
		AUTO_FD int lock = seize(paths.v[i]);

		if (lock >= 0)
			tree_remove(AT_FDCWD, paths.v[i]);
	}
}

void scratch_gather(void)
{
	sweep(false);
}

static char *find_left_to(const char *heir)
{
	AUTO_STRV struct strv paths = { 0 };

	list_all(&paths);
	for (size_t i = 0; i < paths.n; i++) {
		AUTO_FREE char *named = scratch_heir(paths.v[i]);

		if (text_is(named, heir))
			return xstrdup(paths.v[i]);
	}
	return NULL;
}

bool scratch_is_left_to(const char *heir)
{
	AUTO_FREE char *waiting = find_left_to(heir), *dest = place_path(PLACE_CACHE, heir);

	return waiting || file_exists(AT_FDCWD, dest);
}

int scratch_inherit(const char *heir, int wait_ms, struct err *e)
{
	for (const int64_t deadline = clock_ms() + wait_ms;; usleep(RETRY_US)) {
		AUTO_FREE char *path = find_left_to(heir);
		AUTO_FD int lock = path ? seize(path) : -ENOENT;

		if (lock >= 0 && file_exists(AT_FDCWD, path))
			return pass_on(path, heir, e);
		if (lock != -EWOULDBLOCK)
			return lock >= 0 || lock == -ENOENT ? 0 : err_set(e, lock, "open %s", path);
		if (!clock_left(deadline))
			return err_msg(e, -EBUSY, "%s is still in use; try again", path);
	}
}

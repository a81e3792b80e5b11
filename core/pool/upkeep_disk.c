/* upkeep_disk.c: measuring and removing trees, also those that a sandbox's users own. */
#include <sys/mman.h>

#include "base/fs.h"
#include "pool/upkeep.h"
#include "sandbox/scratch.h"
#include "sandbox/userns.h"

enum { DEPTH_MAX = 200 };

struct tally {
	const char *path;
	uint64_t bytes;
	bool denied;
};

static void add_tree(struct tally *t, int dir, const char *name, unsigned depth)
{
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int fd = -1;
	struct stat st;

	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
		t->denied |= errno == EACCES;
		return;
	}
	/* Each name of a file bears its share. */
	t->bytes += (uint64_t)st.st_blocks * 512 / (S_ISDIR(st.st_mode) || !st.st_nlink ? 1 : st.st_nlink);
	if (!S_ISDIR(st.st_mode) || depth == DEPTH_MAX)
		return;
	fd = openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	t->denied |= fd < 0 && errno == EACCES;
	if (fd >= 0)
		dir_list(fd, ".", &names);
	for (size_t i = 0; i < names.n; i++)
		add_tree(t, fd, names.v[i], depth + 1);
}

static int add_inside(void *ctx, struct err *e)
{
	struct tally *t = ctx;

	(void)e;
	add_tree(t, AT_FDCWD, t->path, 0);
	return 0;
}

uint64_t upkeep_measure(const char *path)
{
	struct tally ours = { 0 }, *theirs;
	struct err ignored;

	add_tree(&ours, AT_FDCWD, path, 0);
	if (!ours.denied)
		return ours.bytes;
	theirs = mmap(NULL, sizeof(*theirs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (theirs == MAP_FAILED)
		return ours.bytes;
	theirs->path = path;
	if (userns_run(&(struct userns_child){ .run = add_inside, .ctx = theirs }, &ignored) == 0)
		ours.bytes = theirs->bytes;
	munmap(theirs, sizeof(*theirs));
	return ours.bytes;
}

int upkeep_discard(const char *path, struct err *e)
{
	int r;

	if (unlink(path) == 0 || errno == ENOENT || scratch_discard(path, e) == 0)
		return 0;
	/* As on a full disk, or another file system. */
	r = userns_remove(path);
	return r < 0 ? err_set(e, r, "remove %s", path) : 0;
}

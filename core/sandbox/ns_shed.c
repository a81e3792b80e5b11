#include "sandbox/ns_shed.h"

#include <sys/statvfs.h>

#include "base/fs.h"
#include "base/text.h"
#include "sandbox/ns.h"
#include "sandbox/remains.h"
#include "sandbox/userns.h"

/* Small files are where the work is, and their loss would gain little. */
enum {
	FILE_MIN = 1 << 20,
	GAIN_SHARE = 32, /* a file must add one part in this to the free room */
	FILES_MAX = 128, /* with such gains, these free more than 512 MB */
};

struct largest {
	size_t count;
	struct {
		uint64_t bytes;
		char *path;
	} files[FILES_MAX + 1];
};

static void rank(struct largest *l, const char *path, uint64_t bytes)
{
	size_t at = l->count++;

	for (; at && l->files[at - 1].bytes < bytes; at--)
		l->files[at] = l->files[at - 1];
	l->files[at].bytes = bytes;
	l->files[at].path = xstrdup(path);
	if (l->count > FILES_MAX)
		free(l->files[--l->count].path);
}

/* The run's commits are in .git, and a file with another name would free nothing. */
static void find_largest(struct largest *l, int upper, const char *prefix)
{
	AUTO_STRV struct strv names = { 0 };

	dir_list(upper, *prefix ? prefix : ".", &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *path = xformat("%s%s%s", prefix, *prefix ? "/" : "", names.v[i]);
		struct stat st;

		if (text_is(names.v[i], ".git") || fstatat(upper, path, &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (S_ISDIR(st.st_mode))
			find_largest(l, upper, path);
		else if (st.st_nlink == 1 && st.st_blocks * 512 >= FILE_MIN)
			rank(l, path, (uint64_t)st.st_blocks * 512);
	}
}

/* A rescue holds a file twice, as a copy and as an object, so one that is too large would block all the rest.
 */
static bool must_go(uint64_t bytes, uint64_t left, uint64_t needed)
{
	return bytes > left / 2 || (left < needed && bytes >= left / GAIN_SHARE);
}

static void drop_largest(int store, uint64_t left, uint64_t needed, struct err *e)
{
	AUTO_FD int upper = dir_open(store, "ws/upper", e);
	AUTO_BUF struct buf list = { 0 };
	struct largest l = { 0 };
	size_t chosen = 0;
	bool listed = false;

	find_largest(&l, upper, "");
	for (; chosen < l.count && must_go(l.files[chosen].bytes, left, needed); chosen++) {
		left += l.files[chosen].bytes;
		buf_add(&list, l.files[chosen].path, strlen(l.files[chosen].path) + 1);
	}
	/* The list comes first, or as soon as there is room for it. */
	for (size_t i = 0; chosen && i <= chosen; i++) {
		listed = listed || file_replace(store, REMAINS_DROPPED, list.data, list.len, 0644, e) == 0;
		if (i < chosen)
			unlinkat(upper, l.files[i].path, 0);
	}
	for (size_t i = 0; i < l.count; i++)
		free(l.files[i].path);
}

static uint64_t room_left(int dir)
{
	struct statvfs fs;

	return fstatvfs(dir, &fs) < 0 ? UINT64_MAX : fs.f_bavail * fs.f_frsize;
}

struct shedding {
	const char *store;
	uint64_t needed;
};

static int shed_inside(void *ctx, struct err *e)
{
	static const char *const outside[] = { "root", NS_DATA, "ws/work" };
	const struct shedding *s = ctx;
	AUTO_FD int store = -1;
	uint64_t left;
	bool is_short;

	closefrom(STDERR_FILENO + 1); /* or the supervisor's sockets would stay open for as long */
	store = dir_open(AT_FDCWD, s->store, e);
	if (store < 0)
		return 0;
	left = room_left(store);
	is_short = left < s->needed;
	for (size_t i = 0; i < COUNT(outside); i++) {
		left += tree_blocks(store, outside[i]); /* some file systems show freed room only later */
		tree_remove(store, outside[i]);
	}
	if (is_short)
		drop_largest(store, max_size(left, room_left(store)), s->needed, e);
	return 0;
}

void ns_shed(const char *store, uint64_t needed)
{
	struct err ignored;

	userns_run(&(struct userns_child){ .run = shed_inside, .ctx = &(struct shedding){ store, needed } },
		   &ignored);
}

/* Beside the log are `leads`, with an empty file for each program that may wake the daemon, and `reader`, a
 * symlink to the daemon's descriptor of the log in /proc, which dangles once it is gone, however it ended. */
#include "pool/activity.h"

#include <stdio.h>
#include <sys/inotify.h>
#include <time.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"

enum {
	LOG_MAX = 64 << 10, /* emptied only past this size, since that can lose a record being written */
	RECORD_MAX = PATH_MAX + ACTIVITY_NAME_MAX + 4,
	RECENT_SECONDS = 30,
};

struct activity {
	int dir, log, watch;
	off_t offset;
	struct buf unread;
};

bool activity_is_name(const char *name, size_t len)
{
	if (!len || len > ACTIVITY_NAME_MAX || *name == '.')
		return false;
	for (size_t i = 0; i < len; i++) {
		char c = name[i];

		if (!(c >= 'a' && c <= 'z') && !(c >= 'A' && c <= 'Z') && !(c >= '0' && c <= '9') &&
		    !(c && strchr("_.+-", c)))
			return false;
	}
	return true;
}

bool activity_parse(const char *record, size_t len, struct activity_event *out)
{
	const char *name, *tab;
	size_t name_len, folder_len;

	if (len < 4 || record[1] != '\t' || memchr(record, 0, len))
		return false;
	name = record + 2;
	tab = memchr(name, '\t', len - 2);
	if (!tab)
		return false;
	name_len = (size_t)(tab - name);
	folder_len = len - name_len - 3;
	if (!folder_len || folder_len >= PATH_MAX || tab[1] != '/')
		return false;
	if (*record == ACTIVITY_TYPING || *record == ACTIVITY_DONE) {
		if (!activity_is_name(name, name_len))
			return false;
	} else if (*record != ACTIVITY_FOLDER || name_len) {
		return false;
	}
	*out = (struct activity_event){ .kind = (enum activity_kind)record[0] };
	memcpy(out->program, name, name_len);
	memcpy(out->folder, tab + 1, folder_len);
	return true;
}

static int open_log(int dir, struct err *e)
{
	AUTO_FD int fd = openat(dir, "log", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		return err_set(e, -errno, "open the shell hooks' log");
	if (!S_ISREG(st.st_mode))
		return err_msg(e, -EINVAL,
			       "activity/log in wks's state folder is not a regular file; remove it");
	if (st.st_size > LOG_MAX && ftruncate(fd, 0) < 0)
		return err_set(e, -errno, "empty the shell hooks' log");
	return fd_take(&fd);
}

char *activity_prepare(struct err *e)
{
	AUTO_FREE char *path = place_dir(PLACE_STATE, "activity", e);
	AUTO_FD int dir = path ? dir_open(AT_FDCWD, path, e) : -1;
	AUTO_FD int log = dir < 0 ? -1 : open_log(dir, e);

	return log < 0 ? NULL : TAKE(path);
}

/* Returns whether there was anything new. */
static bool read_more(struct activity *a)
{
	struct stat st;
	ssize_t got;

	if (fstat(a->log, &st) < 0)
		return false;
	if (st.st_size < a->offset) {
		a->offset = 0;
		buf_cut(&a->unread, 0);
	}
	got = pread(a->log, buf_room(&a->unread, RECORD_MAX), RECORD_MAX, a->offset);
	buf_grew(&a->unread, got > 0 ? (size_t)got : 0);
	if (got > 0)
		a->offset += got;
	else if (a->offset > LOG_MAX && ftruncate(a->log, 0) == 0)
		a->offset = 0;
	return got > 0;
}

/* Records carry no time, so of the earlier ones only the last has a known age. */
static void skip_backlog(struct activity *a)
{
	struct stat st;
	const char *end;

	if (fstat(a->log, &st) < 0)
		return;
	a->offset = st.st_size;
	if (time(NULL) - st.st_mtime > RECENT_SECONDS)
		return;
	a->offset = st.st_size > RECORD_MAX ? st.st_size - RECORD_MAX : 0;
	if (read_more(a) && (end = memrchr(a->unread.data, 0, a->unread.len - 1)))
		buf_skip(&a->unread, (size_t)(end - a->unread.data) + 1);
}

static int start_following(struct activity *a, struct err *e)
{
	AUTO_FREE char *path = place_dir(PLACE_STATE, "activity", e);
	char self[64];

	if (!path || (a->dir = dir_open(AT_FDCWD, path, e)) < 0 || (a->log = open_log(a->dir, e)) < 0)
		return e->code;
	a->watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	if (a->watch < 0 || inotify_add_watch(a->watch, path, IN_MODIFY) < 0)
		return err_set(e, -errno, "watch %s", path);
	skip_backlog(a);
	snprintf(self, sizeof(self), "/proc/%d/fd/%d", getpid(), a->log);
	unlinkat(a->dir, "reader", 0);
	if (symlinkat(self, a->dir, "reader") < 0)
		return err_set(e, -errno, "make %s/reader", path);
	return 0;
}

int activity_open(struct activity **out, struct err *e)
{
	struct activity *a = xalloc(sizeof(*a));

	*out = NULL;
	a->dir = a->log = a->watch = -1;
	if (start_following(a, e) < 0) {
		activity_close(a);
		return e->code;
	}
	*out = a;
	return 0;
}

void activity_close(struct activity *a)
{
	if (!a)
		return;
	fd_drop(&a->dir);
	fd_drop(&a->log);
	fd_drop(&a->watch);
	buf_free(&a->unread);
	free(a);
}

int activity_fd(const struct activity *a)
{
	return a->watch;
}

bool activity_next(struct activity *a, struct activity_event *out)
{
	char scratch[PATH_MAX];

	while (read(a->watch, scratch, sizeof(scratch)) > 0)
		;
	for (;;) {
		size_t len = strlen(buf_str(&a->unread));
		bool good;

		if (len == a->unread.len) {
			if (len > RECORD_MAX)
				buf_cut(&a->unread, 0);
			if (!read_more(a))
				return false;
			continue;
		}
		good = activity_parse(a->unread.data, len, out);
		buf_skip(&a->unread, len + 1);
		if (!good)
			continue;
		if (realpath(out->folder, scratch))
			memcpy(out->folder, scratch, strlen(scratch) + 1);
		return true;
	}
}

/* Failures are ignored: without a lead, the run itself starts the daemon. */
void activity_set_leads(const struct strv *programs)
{
	struct err e;
	AUTO_FREE char *path = place_dir(PLACE_STATE, "activity/leads", &e);
	AUTO_FD int dir = path ? dir_open(AT_FDCWD, path, &e) : -1;
	AUTO_STRV struct strv old = { 0 };

	if (dir < 0 || dir_list(dir, ".", &old) < 0)
		return;
	for (size_t i = 0; i < old.n; i++)
		if (!strv_has(programs, old.v[i]))
			unlinkat(dir, old.v[i], 0);
	for (size_t i = 0; i < programs->n; i++)
		if (!strv_has(&old, programs->v[i]) &&
		    activity_is_name(programs->v[i], strlen(programs->v[i])))
			file_put(dir, programs->v[i], "");
}

#include "repo/apply_swap.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "repo/gitdir.h"

/* A record is four strings, each ended by a NUL: "remove" or "write", a path, and its stamps before and
 * after; or "ref", a repo, a name and an id. Record N keeps its files in the stage as N.new and N.old. */
enum { KIND, PATH, BEFORE, AFTER, FIELDS };
enum { REF_NAME = BEFORE, REF_ID = AFTER };
enum { LOCK_TRIES = 100 };
static const char absent[] = "-";

struct stamp file_stamp(const struct stat *st)
{
	struct stamp out;

	snprintf(out.s, sizeof(out.s), "%jx.%jx.%jx.%x", (uintmax_t)st->st_ino, (uintmax_t)st->st_size,
		 (uintmax_t)timespec_ns(st->st_mtim), st->st_mode);
	return out;
}

/* A folder counts as no file. */
static struct stamp stamp_at(int dir, const char *name)
{
	struct stat st;

	if (dir < 0 || fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || S_ISDIR(st.st_mode))
		return (struct stamp){ "-" };
	return file_stamp(&st);
}

static struct short_text slot(size_t at, const char *kind)
{
	struct short_text name;

	snprintf(name.s, sizeof(name.s), "%zu.%s", at / FIELDS, kind);
	return name;
}

int parent_open(int root, const char *path)
{
	AUTO_FREE char *parent = path_parent(path);

	return open_beneath(root, parent, O_PATH | O_DIRECTORY, 0);
}

static int parent_make(int root, const char *path)
{
	AUTO_FREE char *parent = path_parent(path);
	AUTO_FD int above = -1;
	int fd = parent_open(root, path);

	if (fd != -ENOENT || !strchr(path, '/'))
		return fd;
	above = parent_make(root, parent);
	if (above < 0)
		return above;
	if (mkdirat(above, path_base(parent), 0777) < 0)
		return -errno;
	return parent_open(root, path);
}

/* Removes the empty folders above path, but not the one that the user stands in. */
static void prune(int root, const char *path)
{
	AUTO_FREE char *above = xstrdup(path);
	struct stat here = { 0 }, st;

	(void)stat(".", &here);
	for (char *slash; (slash = strrchr(above, '/'));) {
		AUTO_FD int dir = -1;

		*slash = '\0';
		dir = parent_open(root, above);
		if (dir < 0 || fstatat(dir, path_base(above), &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if ((st.st_ino == here.st_ino && st.st_dev == here.st_dev) ||
		    unlinkat(dir, path_base(above), AT_REMOVEDIR) < 0)
			return;
	}
}

/* Removes a folder that holds only folders. Anything else stays. */
static void remove_hollow(int dir, const char *name)
{
	AUTO_FD int fd = open_beneath(dir, name, O_PATH | O_DIRECTORY, 0);
	AUTO_STRV struct strv names = { 0 };

	if (fd < 0 || dir_list(fd, ".", &names) < 0)
		return;
	for (size_t i = 0; i < names.n; i++)
		remove_hollow(fd, names.v[i]);
	unlinkat(dir, name, AT_REMOVEDIR);
}

static int move_to_free(int from_dir, const char *from, int dir, const char *name)
{
	struct stat st;

	remove_hollow(dir, name);
	if (renameat2(from_dir, from, dir, name, RENAME_NOREPLACE) == 0)
		return 0;
	if (errno != EINVAL && errno != ENOSYS)
		return -errno;
	if (fstatat(dir, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		return -EEXIST;
	return renameat(from_dir, from, dir, name) < 0 ? -errno : 0;
}

static int step_do(const struct swap *s, size_t at, struct err *e)
{
	char *const *r = s->journal.v + at;
	const char *name = path_base(r[PATH]);
	bool writes = text_is(r[KIND], "write"), exists = !text_is(r[BEFORE], absent);
	AUTO_FD int dir = writes ? parent_make(s->root, r[PATH]) : parent_open(s->root, r[PATH]);
	int code = 0;

	if (dir < 0)
		return err_set(e, dir, "cannot reach '%s'", r[PATH]);
	if (!text_is(stamp_at(dir, name).s, r[BEFORE]))
		return err_msg(e, -EAGAIN, "'%s' was edited while wks was merging it; try again", r[PATH]);
	/* With a hard link as the backup, the name never goes missing. */
	if (exists && writes && linkat(dir, name, s->stage, slot(at, "old").s, 0) == 0)
		code = renameat(s->stage, slot(at, "new").s, dir, name) < 0 ? -errno : 0;
	else if (exists && renameat(dir, name, s->stage, slot(at, "old").s) < 0)
		code = -errno;
	else if (writes)
		code = move_to_free(s->stage, slot(at, "new").s, dir, name);
	return code < 0 ? err_set(e, code, "cannot %s '%s'", r[KIND], r[PATH]) : 0;
}

/* Safe to repeat, and on a step that never began. */
static int step_undo(const struct swap *s, size_t at, struct err *e)
{
	char *const *r = s->journal.v + at;
	const char *name = path_base(r[PATH]);
	struct short_text old = slot(at, "old");
	struct stamp kept = stamp_at(s->stage, old.s);
	bool has_old = !text_is(kept.s, absent);
	AUTO_FD int dir = has_old ? parent_make(s->root, r[PATH]) : parent_open(s->root, r[PATH]);
	struct stamp now = stamp_at(dir, name);
	bool is_new = !text_is(now.s, absent) && text_is(now.s, r[AFTER]);
	int code = dir;

	if (!has_old) {
		if (is_new && unlinkat(dir, name, 0) < 0)
			return err_set(e, -errno, "cannot remove '%s'", r[PATH]);
		if (text_is(r[BEFORE], absent))
			prune(s->root, r[PATH]);
		return 0;
	}
	if (text_is(now.s, kept.s))
		return 0;
	if (is_new)
		code = renameat(s->stage, old.s, dir, name) < 0 ? -errno : 0;
	else if (dir >= 0)
		code = move_to_free(s->stage, old.s, dir, name);
	if (code == -EEXIST) {
		AUTO_FREE char *beside =
			xformat("%.200s~before-wks-%jx", name, (uintmax_t)(clock_now() / 1000000000));

		code = move_to_free(s->stage, old.s, dir, beside);
		if (code == 0)
			strv_addf(s->notes,
				  "'%s' was edited after an interrupted apply; its earlier content is beside "
				  "it in '%s'",
				  r[PATH], beside);
	}
	return code < 0 ? err_set(e, code, "cannot put back '%s' from %s/%s", r[PATH], s->stage_path, old.s)
			: 0;
}

/* Removals come before writes, since a file may give way to a folder or a folder to a file. */
static const char *const order[] = { "remove", "write" };

static int undo(const struct swap *s, struct err *e)
{
	for (size_t pass = COUNT(order); pass--;)
		for (size_t at = 0; at < s->journal.n; at += FIELDS)
			if (text_is(s->journal.v[at], order[pass]) && step_undo(s, at, e) < 0)
				return e->code;
	return unlinkat(s->home, "journal", 0) < 0 ? err_set(e, -errno, "remove %s/journal", s->home_path)
						   : 0;
}

static int finish(const struct swap *s, struct err *e)
{
	for (size_t at = 0; at < s->journal.n; at += FIELDS) {
		char *const *r = s->journal.v + at;
		const struct git g = { .dir = r[PATH] };

		if (text_is(r[KIND], "remove"))
			prune(s->root, r[PATH]);
		if (text_is(r[KIND], "ref") && file_exists(AT_FDCWD, g.dir) &&
		    git_check(&g, ARGV("update-ref", r[REF_NAME], r[REF_ID]), NULL, NULL, e) < 0)
			return err_wrap(e, "the files are in place, but wks cannot record that");
	}
	return unlinkat(s->home, "done", 0) < 0 ? err_set(e, -errno, "remove %s/done", s->home_path) : 0;
}

static int recover(struct swap *s, struct err *e)
{
	bool done = file_exists(s->home, "done");
	const char *name = done ? "done" : "journal";
	AUTO_BUF struct buf text = { 0 };

	if (!file_exists(s->home, name))
		return 0;
	if (file_read(s->home, name, GIT_OUTPUT_MAX, &text, e) < 0)
		return e->code;
	strv_split(&s->journal, buf_str(&text), text.len, '\0');
	if (s->journal.n % FIELDS)
		return err_msg(e, -EBADMSG,
			       "%s/%s is damaged; save what you need from that folder, then remove it",
			       s->home_path, name);
	s->stage = open(s->stage_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if ((done ? finish(s, e) : undo(s, e)) < 0)
		return err_wrap(e, "an earlier apply was interrupted");
	strv_addf(s->notes, "an earlier apply was interrupted, and is now %s", done ? "finished" : "undone");
	strv_free(&s->journal);
	return 0;
}

static void stage_remove(struct swap *s)
{
	char elsewhere[PATH_MAX] = "";

	dir_drop_drafts(s->home, ".");
	fd_drop(&s->stage);
	if (readlinkat(s->home, "stage", elsewhere, sizeof(elsewhere) - 1) > 0 &&
	    text_after(path_base(elsewhere), ".wks-apply-"))
		tree_remove(AT_FDCWD, elsewhere);
	tree_remove(s->home, "stage");
}

/* When the git folder is on another mount, the stage is in the working tree, under a name no guest can guess.
 */
static int stage_make(struct swap *s, const char *root, struct err *e)
{
	unsigned char random[12];
	char hex[2 * sizeof(random) + 1];
	AUTO_FREE char *near = NULL;
	struct stat tree, home;
	bool apart;

	random_bytes(random, sizeof(random));
	text_hex(random, sizeof(random), hex);
	near = xformat("%s/.wks-apply-%s", root, hex);
	/* rename() compares the mounts before it looks for the file. */
	apart = (renameat(s->home, hex, s->root, hex) < 0 && errno == EXDEV) ||
		(fstat(s->root, &tree) == 0 && fstat(s->home, &home) == 0 && tree.st_dev != home.st_dev);
	if ((apart && symlinkat(near, s->home, "stage") < 0) || mkdir(apart ? near : s->stage_path, 0700) < 0)
		return err_set(e, -errno, "cannot make %s", apart ? near : s->stage_path);
	s->stage = open(s->stage_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (s->stage < 0)
		return err_set(e, -errno, "open %s", s->stage_path);
	if (apart)
		file_put(s->stage, ".gitignore", "*\n");
	return 0;
}

static char *home_in(const char *git_dir)
{
	return xformat("%s/wks-apply", git_dir);
}

/* Whoever holds the lock removes it and its folder at the end, so either may go at any step: -ENOENT. */
static int take_lock(struct swap *s, struct err *e)
{
	AUTO_FD int lock = -1;
	struct stat st;

	fd_drop(&s->home);
	if (dir_make(AT_FDCWD, s->home_path, 0777, e) < 0 ||
	    (s->home = dir_open(AT_FDCWD, s->home_path, e)) < 0)
		return e->code;
	/* swap_recover() holds this to its end, which is worth waiting for. */
	flock(s->home, LOCK_EX);
	lock = file_lock(s->home, "lock", LOCK_EX | LOCK_NB, e);
	if (lock == -EWOULDBLOCK)
		return err_msg(e, lock,
			       "another 'wks apply' is at work in this repo; try again when it has ended");
	if (lock < 0)
		return lock;
	if (fstat(lock, &st) < 0 || !text_is(file_stamp(&st).s, stamp_at(s->home, "lock").s))
		return err_set(e, -ENOENT, "lock %s/lock", s->home_path);
	s->lock = fd_take(&lock);
	return 0;
}

static int take_over(struct swap *s, const char *root, const char *git_dir, struct strv *notes, struct err *e)
{
	*s = (struct swap){ .root = -1, .home = -1, .lock = -1, .stage = -1, .notes = notes };
	s->home_path = home_in(git_dir);
	s->stage_path = xformat("%s/stage", s->home_path);
	if ((s->root = dir_open(AT_FDCWD, root, e)) < 0)
		return e->code;
	for (int tries = 0; tries < LOCK_TRIES; tries++)
		if (take_lock(s, e) != -ENOENT)
			break;
	return s->lock < 0 ? e->code : recover(s, e);
}

int swap_open(struct swap *s, const char *root, const char *git_dir, struct strv *notes, struct err *e)
{
	if (take_over(s, root, git_dir, notes, e) < 0)
		return e->code;
	flock(s->home, LOCK_UN);
	stage_remove(s);
	return stage_make(s, root, e);
}

int swap_recover(const char *root, struct strv *notes, struct err *e)
{
	AUTO_FREE char *git_dir = gitdir_of(root), *home = git_dir ? home_in(git_dir) : NULL;
	struct swap s;
	int code;

	if (!home || !file_exists(AT_FDCWD, home))
		return 0;
	code = take_over(&s, root, git_dir, notes, e);
	swap_close(&s);
	return code == -EWOULDBLOCK ? 0 : code;
}

pid_t swap_guard(const char *root)
{
	AUTO_FD int watched = proc_pidfd(getpid()), null = open("/dev/null", O_RDWR | O_CLOEXEC);
	const pid_t pid = watched < 0 || null < 0 ? -1 : fork();
	struct strv notes = { 0 };
	struct err ignored;

	if (pid != 0)
		return pid;
	setsid();
	if (proc_place_fds((const int[]){ null, null, null, watched }, 4) < 0)
		_exit(1);
	close_range(4, ~0U, 0);
	_exit(fd_wait(3, POLLIN, -1) <= 0 || swap_recover(root, &notes, &ignored) < 0);
}

void swap_remove(struct swap *s, const char *path, const struct stamp *seen)
{
	STRV_ADD(&s->journal, "remove", path, seen->s, absent);
}

/* A file that is replaced keeps its permissions, so a private one stays private. */
static int keep_permissions(const struct swap *s, const char *path, const char *staged)
{
	AUTO_FD int dir = parent_open(s->root, path);
	struct stat was, now;
	mode_t mode;

	if (dir < 0 || fstatat(dir, path_base(path), &was, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(was.st_mode) || fstatat(s->stage, staged, &now, AT_SYMLINK_NOFOLLOW) < 0 ||
	    !S_ISREG(now.st_mode))
		return 0;
	mode = was.st_mode & 0777;
	if ((mode ^ now.st_mode) & S_IXUSR)
		mode = now.st_mode & S_IXUSR ? mode | S_IXUSR | (mode & 0444) >> 2 : mode & 0666;
	return mode != (now.st_mode & 0777) && fchmodat(s->stage, staged, mode, 0) < 0 ? -errno : 0;
}

int swap_write(struct swap *s, const char *path, const struct stamp *seen, const char *staged, struct err *e)
{
	struct short_text name = slot(s->journal.n, "new");
	AUTO_FD int dir = parent_open(s->stage, staged);

	if (dir < 0 || renameat(dir, path_base(staged), s->stage, name.s) < 0)
		return err_set(e, dir < 0 ? dir : -errno, "git did not check out '%s'", path);
	if (text_is(stamp_at(s->stage, name.s).s, absent))
		return err_msg(e, -EISDIR, "git did not check out '%s' as a file", path);
	if (keep_permissions(s, path, name.s) < 0)
		strv_addf(s->notes, "'%s' cannot keep its permissions on this file system", path);
	STRV_ADD(&s->journal, "write", path, *seen->s ? seen->s : absent, stamp_at(s->stage, name.s).s);
	return 0;
}

void swap_set_ref(struct swap *s, const char *repo, const char *ref, const char *id)
{
	STRV_ADD(&s->journal, "ref", repo, ref, id);
}

static int forward(const struct swap *s, struct err *e)
{
	for (size_t pass = 0; pass < COUNT(order); pass++)
		for (size_t at = 0; at < s->journal.n; at += FIELDS)
			if (text_is(s->journal.v[at], order[pass]) && step_do(s, at, e) < 0)
				return e->code;
	return renameat(s->home, "journal", s->home, "done") < 0
		       ? err_set(e, -errno, "rename %s/journal", s->home_path)
		       : 0;
}

int swap_commit(struct swap *s, struct err *e)
{
	AUTO_BUF struct buf text = { 0 };
	struct err second;
	sigset_t all, before;
	int code;

	if (!s->journal.n)
		return 0;
	for (size_t i = 0; i < s->journal.n; i++)
		buf_add(&text, s->journal.v[i], strlen(s->journal.v[i]) + 1);
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	code = file_replace(s->home, "journal", text.data, text.len, 0600, e);
	if (code == 0 && forward(s, e) == 0)
		code = finish(s, e);
	else if (code == 0 && undo(s, &second) == 0)
		code = err_wrap(e, "nothing was applied");
	else if (code == 0)
		code = err_wrap(e, "%s; the next apply tries that again. It stopped at", second.msg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return code;
}

void swap_close(struct swap *s)
{
	if (!s->home_path)
		return;
	if (s->lock >= 0 && !file_exists(s->home, "journal")) {
		stage_remove(s);
		unlinkat(s->home, "lock", 0);
		rmdir(s->home_path);
	}
	fd_drop(&s->stage);
	fd_drop(&s->lock);
	fd_drop(&s->home);
	fd_drop(&s->root);
	free(TAKE(s->home_path));
	free(TAKE(s->stage_path));
	strv_free(&s->journal);
}

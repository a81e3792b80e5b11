#include <elf.h>
#include <limits.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/text.h"
#include "guest/notify.h"

enum { PAGE = 4096, SCRIPT_HEAD = 256 };

struct call {
	pid_t thread;
	struct caller who;
};

/* A name in a folder, as a call gives it. */
struct place {
	int folder; /* -1 if there is no such folder */
	char *name;
	bool exists;
	struct stat st, folder_st;
};

static void place_drop(struct place *p)
{
	fd_drop(&p->folder);
	free(p->name);
}
#define AUTO_PLACE __attribute__((cleanup(place_drop)))

bool caller_memory(pid_t thread, uint64_t address, void *out, size_t len)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const struct iovec to = { out, len }, from = { (void *)address, len };
	const ssize_t n = process_vm_readv(thread, &to, 1, &from, 1, 0);

	if (n < 0 && errno == EPERM)
		probe_lost(1);
	return n == (ssize_t)len;
}

/* Appends a text and its NUL. Returns 0, -EFAULT, or -E2BIG with `out` filled to the limit. */
static int read_text(pid_t thread, uint64_t address, size_t limit, struct buf *out)
{
	while (out->len < limit) {
		const size_t want = min_size(min_size(PAGE - address % PAGE, SCRIPT_HEAD), limit - out->len);
		char *piece = buf_room(out, want);
		size_t len;

		if (!caller_memory(thread, address, piece, want))
			return -EFAULT;
		len = strnlen(piece, want);
		buf_grew(out, min_size(len + 1, want));
		if (len < want)
			return 0;
		address += want;
	}
	return -E2BIG;
}

/* The path by which the init reaches what `path` means to the caller. */
static char *as_ours(pid_t thread, int dir, const char *path)
{
	const char *own = text_after(path, "/proc/self/"), *fd = text_after(path, "/dev/fd/");

	if (own || fd)
		return xformat("/proc/%d/%s%s", thread, own ? "" : "fd/", own ? own : fd);
	if (*path == '/' || dir == AT_FDCWD)
		return xformat("/proc/%d/%s/%s", thread, *path == '/' ? "root" : "cwd", path);
	return xformat("/proc/%d/fd/%d%s%s", thread, dir, *path ? "/" : "", path);
}

static char *read_path(const struct call *c, uint64_t dir, uint64_t address)
{
	AUTO_BUF struct buf path = { 0 };

	return read_text(c->thread, address, PATH_MAX, &path) < 0 ? NULL
								  : as_ours(c->thread, (int)dir, path.data);
}

static struct place place_of(char *path)
{
	struct place p = { .folder = -1 };
	AUTO_FREE char *folder = NULL;

	if (!path)
		return p;
	for (size_t len = strlen(path); path[len - 1] == '/'; len--)
		path[len - 1] = '\0';
	folder = path_parent(path);
	p.name = xstrdup(path_base(path));
	p.folder = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (p.folder < 0)
		return p;
	p.exists = fstatat(p.folder, p.name, &p.st, AT_SYMLINK_NOFOLLOW) == 0;
	if ((!p.exists && errno != ENOENT) || fstat(p.folder, &p.folder_st) < 0)
		fd_drop(&p.folder);
	return p;
}

static struct place read_place(const struct call *c, uint64_t dir, uint64_t address)
{
	AUTO_FREE char *path = read_path(c, dir, address);

	return place_of(path);
}

/* The whole path of a descriptor, or of a name under it. NULL for what is not a file on a disk. */
static char *name_of(int fd, const char *name)
{
	AUTO_FREE char *link = xformat("/proc/self/fd/%d", fd), *whole = NULL;
	char path[PATH_MAX];
	const ssize_t n = readlink(link, path, sizeof(path) - 1);

	if (n <= 0) {
		probe_lost(1);
		return NULL;
	}
	path[n] = '\0';
	whole = name ? xformat("%s/%s", n > 1 ? path : "", name) : xstrdup(path);
	return text_after(whole, "/proc/") || text_after(whole, "/sys/") ? NULL : TAKE(whole);
}

static bool may(const struct caller *who, const struct stat *st, unsigned rights)
{
	unsigned shift = 0;

	if (who->uid == 0)
		return rights != X_OK || (st->st_mode & 0111);
	for (size_t i = 0; i < who->group_count; i++)
		shift = who->groups[i] == st->st_gid ? 3 : shift;
	return (st->st_mode >> (who->uid == st->st_uid ? 6 : shift) & rights) == rights;
}

/* Whether the caller may make, replace or remove that name. */
static bool may_change(const struct caller *who, const struct place *p)
{
	if (p->folder < 0 || !may(who, &p->folder_st, W_OK | X_OK) ||
	    faccessat(p->folder, ".", W_OK, AT_EACCESS) < 0)
		return false;
	return !p->exists || !(p->folder_st.st_mode & S_ISVTX) || who->uid == 0 || who->uid == p->st.st_uid ||
	       who->uid == p->folder_st.st_uid;
}

static bool identify(struct call *c)
{
	return caller_read(c->thread, &c->who);
}

static void report_place(struct call *c, enum probe_type type, const struct place *p)
{
	AUTO_FREE char *path = NULL;

	if (identify(c) && may_change(&c->who, p))
		path = name_of(p->folder, p->name);
	if (path)
		procs_file(&c->who, type, path, NULL);
}

static void judge_open(struct call *c, uint64_t dir, uint64_t address, uint64_t flags)
{
	AUTO_FREE char *given = flags & NOTIFY_WRITE_FLAGS && !(flags & (O_PATH | O_DIRECTORY))
					? read_path(c, dir, address)
					: NULL;
	AUTO_FD int fd = given ? open(given, O_PATH | O_CLOEXEC | (int)(flags & O_NOFOLLOW)) : -1;
	AUTO_FREE char *path = NULL;
	struct stat st;

	if (given && fd < 0 && errno == ENOENT && (flags & O_CREAT)) {
		AUTO_PLACE struct place fresh = place_of(given);

		if (!fresh.exists || !(flags & O_EXCL))
			report_place(c, PROBE_WRITE, &fresh);
		return;
	}
	if (fd < 0 || ((flags & O_CREAT) && (flags & O_EXCL)) || !(flags & (O_ACCMODE | O_TRUNC)) ||
	    fstat(fd, &st) < 0 || !S_ISREG(st.st_mode) || !st.st_nlink || !identify(c) ||
	    !may(&c->who, &st, W_OK))
		return;
	path = name_of(fd, NULL);
	if (path && (flags & (O_ACCMODE | O_TRUNC)) == O_RDWR)
		procs_watch(&c->who, path, &st);
	else if (path)
		procs_file(&c->who, PROBE_WRITE, path, NULL);
}

static void judge_unlink(struct call *c, uint64_t dir, uint64_t address)
{
	AUTO_PLACE struct place p = read_place(c, dir, address);

	if (p.exists && !S_ISDIR(p.st.st_mode))
		report_place(c, PROBE_DELETE, &p);
}

static void judge_symlink(struct call *c, uint64_t dir, uint64_t address)
{
	AUTO_PLACE struct place p = read_place(c, dir, address);

	if (!p.exists)
		report_place(c, PROBE_WRITE, &p);
}

static void judge_link(struct call *c, uint64_t from_dir, uint64_t from, uint64_t to_dir, uint64_t to)
{
	AUTO_PLACE struct place old = read_place(c, from_dir, from);

	if (old.exists && !S_ISDIR(old.st.st_mode))
		judge_symlink(c, to_dir, to);
}

static bool can_replace(const struct place *from, const struct place *to)
{
	AUTO_STRV struct strv names = { 0 };

	if (!S_ISDIR(to->st.st_mode))
		return !S_ISDIR(from->st.st_mode);
	return S_ISDIR(from->st.st_mode) && dir_list(to->folder, to->name, &names) == 0 && !names.n;
}

static uint64_t mount_of(int fd)
{
	struct statx st;

	return statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &st) < 0 ? 0 : st.stx_mnt_id;
}

static void judge_rename(struct call *c, const uint64_t dirs[2], const uint64_t paths[2], uint64_t flags)
{
	AUTO_PLACE struct place from = read_place(c, dirs[0], paths[0]),
				to = read_place(c, dirs[1], paths[1]);
	AUTO_FREE char *before = NULL, *after = NULL;
	const bool swap = flags & RENAME_EXCHANGE;

	if (!from.exists ||
	    (swap ? !to.exists : to.exists && ((flags & RENAME_NOREPLACE) || !can_replace(&from, &to))))
		return;
	if (!identify(c) || !may_change(&c->who, &from) || !may_change(&c->who, &to) ||
	    mount_of(from.folder) != mount_of(to.folder))
		return;
	before = name_of(from.folder, from.name);
	after = name_of(to.folder, to.name);
	if (before && after)
		procs_file(&c->who, PROBE_RENAME, before, after);
	if (before && after && swap)
		procs_file(&c->who, PROBE_RENAME, after, before);
}

/* Whether the kernel will know what to do with the file. Shells retry the others as scripts. */
static bool is_program(pid_t thread, const char *path)
{
	AUTO_FD int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	AUTO_FREE char *interpreter = NULL;
	char head[SCRIPT_HEAD] = "", *word = head + 2;

	if (fd < 0 || read(fd, head, sizeof(head) - 1) < 0 || memcmp(head, ELFMAG, SELFMAG) == 0)
		return true;
	if (!text_after(head, "#!"))
		return false;
	word += strspn(word, " \t");
	word[strcspn(word, " \t\n")] = '\0';
	interpreter = as_ours(thread, AT_FDCWD, word);
	return *word && access(interpreter, F_OK) == 0;
}

static void judge_exec(struct call *c, uint64_t dir, uint64_t address, uint64_t list)
{
	AUTO_FREE char *path = read_path(c, dir, address);
	AUTO_BUF struct buf argv = { 0 };
	struct stat st;
	int r = 0;

	if (!path || stat(path, &st) < 0 || !S_ISREG(st.st_mode) || !identify(c) ||
	    !may(&c->who, &st, X_OK) || !is_program(c->thread, path))
		return;
	for (uint64_t word; list && r == 0; list += sizeof(word)) {
		if (!caller_memory(c->thread, list, &word, sizeof(word)))
			return;
		if (!word)
			break;
		r = read_text(c->thread, word, PROBE_BODY_MAX, &argv);
	}
	if (r != -EFAULT)
		procs_exec(&c->who, &argv, r < 0);
}

void notify_judge(const struct seccomp_notif *call)
{
	const uint64_t cwd = (uint64_t)AT_FDCWD;
	const __u64 *a = call->data.args;
	struct call c = { .thread = (pid_t)call->pid };
	uint64_t flags;

	switch (call->data.nr) {
	case SYS_openat:
		return judge_open(&c, a[0], a[1], (uint32_t)a[2]);
	case SYS_open:
		return judge_open(&c, cwd, a[0], (uint32_t)a[1]);
	case SYS_openat2:
		return judge_open(&c, a[0], a[1],
				  caller_memory(c.thread, a[2], &flags, sizeof(flags)) ? flags : 0);
	case SYS_creat:
		return judge_open(&c, cwd, a[0], O_CREAT | O_WRONLY | O_TRUNC);
	case SYS_truncate:
		return judge_open(&c, cwd, a[0], O_WRONLY);
	case SYS_unlink:
		return judge_unlink(&c, cwd, a[0]);
	case SYS_unlinkat:
		return judge_unlink(&c, a[0], a[1]);
	case SYS_link:
		return judge_link(&c, cwd, a[0], cwd, a[1]);
	case SYS_linkat:
		return judge_link(&c, a[0], a[1], a[2], a[3]);
	case SYS_symlink:
		return judge_symlink(&c, cwd, a[1]);
	case SYS_symlinkat:
		return judge_symlink(&c, a[1], a[2]);
	case SYS_rename:
		return judge_rename(&c, (uint64_t[]){ cwd, cwd }, (uint64_t[]){ a[0], a[1] }, 0);
	case SYS_renameat:
	case SYS_renameat2:
		return judge_rename(&c, (uint64_t[]){ a[0], a[2] }, (uint64_t[]){ a[1], a[3] },
				    call->data.nr == SYS_renameat2 ? a[4] : 0);
	case SYS_execve:
		return judge_exec(&c, cwd, a[0], a[1]);
	case SYS_execveat:
		return judge_exec(&c, a[0], a[1], a[2]);
	default:
		return;
	}
}

bool notify_never_waits(pid_t thread, long nr, uint64_t first, uint64_t second)
{
	static const long quick[] = { SYS_truncate,     SYS_unlink,    SYS_unlinkat,  SYS_link,
				      SYS_linkat,       SYS_symlink,   SYS_symlinkat, SYS_rename,
				      SYS_renameat,     SYS_renameat2, SYS_execve,    SYS_execveat,
				      SYS_rt_sigaction, SYS_ptrace };
	const struct call c = { .thread = thread };
	const bool at = nr == SYS_openat || nr == SYS_openat2;
	AUTO_FREE char *path = NULL;
	struct stat st;

	for (size_t i = 0; i < COUNT(quick); i++)
		if (nr == quick[i])
			return true;
	if (at || nr == SYS_open || nr == SYS_creat)
		path = read_path(&c, at ? first : (uint64_t)AT_FDCWD, at ? second : first);
	return path && (stat(path, &st) < 0 || !S_ISFIFO(st.st_mode));
}

/* Without privileges, overlayfs cannot rename a folder that a lower layer has, and answers EXDEV. mv copes
 * with that; dpkg, git mv and most libraries do not. So each rename waits here for a moment, and such a
 * folder is first made anew in the upper layer, with the same content. Then the kernel does the rename as
 * usual. */
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "guest/guest.h"

#define SPARE_NAME ".wks-lifted"

enum { DEPTH_MAX = 256, PAGE = 4096 };
/* Of Linux 5.19 and 7.4. They keep signals from failing a call after it has been received, and before. */
enum { WAIT_KILLABLE_RECV = 1 << 5, RESTART_BEFORE_RECV = 1 << 6 };

_Atomic bool lift_calls_restart;
static int64_t sandbox_born;

static bool move_all(int from, int to, const struct strv *names)
{
	for (size_t i = 0; i < names->n; i++)
		if (renameat2(from, names->v[i], to, names->v[i], RENAME_NOREPLACE) < 0 && errno != ENOENT)
			return false;
	return true;
}

static bool is_lower(int parent, const char *name)
{
	struct statx st;

	if (statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_NLINK | STATX_BTIME, &st) < 0 ||
	    !S_ISDIR(st.stx_mode))
		return false;
	/* The usual case is told without touching it: born here, and not merged, which would show as one
	 * link. */
	if ((st.stx_mask & STATX_BTIME) && st.stx_nlink > 1 &&
	    st.stx_btime.tv_sec * 1000000000 + st.stx_btime.tv_nsec > sandbox_born)
		return false;
	if (renameat2(parent, name, parent, SPARE_NAME, RENAME_NOREPLACE) < 0)
		return errno == EXDEV;
	renameat(parent, SPARE_NAME, parent, name);
	return false;
}

static void lift(int parent, const char *name, unsigned depth)
{
	const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
	AUTO_STRV struct strv names = { 0 };
	AUTO_FD int old = -1, fresh = -1;
	struct stat st;

	if (depth == DEPTH_MAX || !is_lower(parent, name))
		return;
	old = openat(parent, name, flags);
	if (old < 0 || fstat(old, &st) < 0 || dir_list(old, ".", &names) < 0)
		return;
	for (size_t i = 0; i < names.n; i++)
		lift(old, names.v[i], depth + 1);
	if (mkdirat(parent, SPARE_NAME, 0700) < 0)
		return;
	fresh = openat(parent, SPARE_NAME, flags);
	if (fresh >= 0 && fchown(fresh, st.st_uid, st.st_gid) == 0 &&
	    fchmod(fresh, st.st_mode & 07777) == 0 && move_all(old, fresh, &names) &&
	    renameat(parent, SPARE_NAME, parent, name) == 0) {
		futimens(fresh, (const struct timespec[]){ st.st_atim, st.st_mtim });
		return;
	}
	move_all(fresh, old, &names);
	unlinkat(parent, SPARE_NAME, AT_REMOVEDIR);
}

static bool read_path(pid_t pid, uint64_t address, char path[PATH_MAX])
{
	/* In two parts, since the page after the text may not be mapped. */
	const size_t first = PAGE - address % PAGE;
	const struct iovec to = { path, PATH_MAX };
	/* NOLINTBEGIN(performance-no-int-to-ptr) */
	const struct iovec from[] = { { (void *)address, first },
				      { (void *)(address + first), PATH_MAX - first } };
	/* NOLINTEND(performance-no-int-to-ptr) */
	ssize_t n = process_vm_readv(pid, &to, 1, from, COUNT(from), 0);

	return n > 0 && memchr(path, '\0', (size_t)n);
}

static void prepare(pid_t pid, int dir, uint64_t address)
{
	AUTO_FREE char *start = NULL, *folder = NULL;
	AUTO_FD int parent = -1;
	char path[PATH_MAX];

	if (!read_path(pid, address, path))
		return;
	for (size_t len = strlen(path); len > 1 && path[len - 1] == '/'; len--)
		path[len - 1] = '\0';
	folder = path_parent(path);
	if (path[0] == '/' || dir == AT_FDCWD)
		start = xformat("/proc/%d/%s/%s", pid, path[0] == '/' ? "root" : "cwd", folder);
	else
		start = xformat("/proc/%d/fd/%d/%s", pid, dir, folder);
	parent = open(start, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (parent >= 0)
		lift(parent, path_base(path), 0);
}

void lift_prepare(const struct seccomp_notif *call)
{
	static pthread_mutex_t spare_name = PTHREAD_MUTEX_INITIALIZER;
	const __u64 *args = call->data.args;
	const pid_t pid = (pid_t)call->pid;
	const int nr = call->data.nr;

	if (nr != SYS_rename && nr != SYS_renameat && nr != SYS_renameat2)
		return;
	pthread_mutex_lock(&spare_name);
	if (nr == SYS_rename)
		prepare(pid, AT_FDCWD, args[0]);
	else
		prepare(pid, (int)args[0], args[1]);
	if (nr == SYS_renameat2 && (args[4] & RENAME_EXCHANGE))
		prepare(pid, (int)args[2], args[3]);
	pthread_mutex_unlock(&spare_name);
}

int lift_listen(struct sock_filter *filter, unsigned short count)
{
	const struct sock_fprog program = { count, filter };
	const unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
	const unsigned wishes[] = { WAIT_KILLABLE_RECV | RESTART_BEFORE_RECV, WAIT_KILLABLE_RECV, 0 };
	int listener = -1;

	for (size_t i = 0; listener < 0 && i < COUNT(wishes); i++) {
		listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags | wishes[i], &program);
		if (listener >= 0 && (wishes[i] & RESTART_BEFORE_RECV))
			lift_calls_restart = true;
	}
	return listener;
}

static void *serve(void *ctx)
{
	int listener = -1;

	if (fd_read_exact(*(const int *)ctx, &listener, sizeof(listener)) < 0 || listener < 0)
		return NULL;
	for (;;) {
		struct seccomp_notif call = { 0 };
		struct seccomp_notif_resp go_on = { .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
			continue;
		lift_prepare(&call);
		go_on.id = call.id;
		ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &go_on);
	}
}

void lift_start(void)
{
	static struct sock_filter renames[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, arch)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rename, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_renameat2, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};
	static int handover[2];
	pthread_t thread;
	int listener;

	sandbox_born = clock_now();
	/* The thread comes first, so that the filter is not on its own renames. */
	if (pipe2(handover, O_CLOEXEC) < 0 || pthread_create(&thread, NULL, serve, &handover[0]) != 0)
		return;
	listener = lift_listen(renames, COUNT(renames));
	fd_write_all(handover[1], &listener, sizeof(listener));
}

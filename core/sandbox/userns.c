#include "sandbox/userns.h"

#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/sock.h"
#include "base/text.h"
#include "wire/protocol.h"

/* For root, who needs no entry in /etc/subuid: a range that neither useradd nor systemd hands out. */
enum { ROOTS_RANGE = 0x77000000, REPORT_FD_MIN = 64 };

uint32_t subid_find(const char *text, const char *name, uint32_t uid)
{
	AUTO_STRV struct strv lines = { 0 };

	strv_split(&lines, text, strlen(text), '\n');
	for (size_t i = 0; i < lines.n; i++) {
		AUTO_STRV struct strv parts = { 0 };
		uint64_t owner, start, count;

		strv_split(&parts, lines.v[i], strcspn(lines.v[i], "\r"), ':');
		if (parts.n == 3 &&
		    (text_is(parts.v[0], name) ||
		     (parse_count(parts.v[0], UINT32_MAX, &owner) && owner == uid)) &&
		    parse_count(parts.v[1], UINT32_MAX - USERNS_IDS, &start) && start &&
		    parse_count(parts.v[2], UINT32_MAX, &count) && count >= USERNS_IDS &&
		    (uid < start || uid >= start + USERNS_IDS))
			return (uint32_t)start;
	}
	return 0;
}

static uint32_t range_from(const char *path, const char *name)
{
	AUTO_BUF struct buf text = { 0 };
	uint32_t start;
	struct err e;

	file_read(AT_FDCWD, path, 64 << 20, &text, &e);
	start = subid_find(buf_str(&text), name, geteuid());
	return start || geteuid() != 0 ? start : ROOTS_RANGE;
}

const struct id_ranges *userns_ranges(void)
{
	static struct id_ranges ranges;
	const struct passwd *user;
	AUTO_FREE char *helper = NULL;

	if (ranges.full || ranges.lack)
		return &ranges;
	user = getpwuid(geteuid());
	ranges.uid = range_from("/etc/subuid", user ? user->pw_name : NULL);
	ranges.gid = range_from("/etc/subgid", user ? user->pw_name : NULL);
	helper = proc_which("newuidmap");
	if (!ranges.uid || !ranges.gid)
		ranges.lack =
			"you have no range in /etc/subuid and /etc/subgid; add a free one, as with "
			"'sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 $USER'";
	else if (geteuid() != 0 && !helper)
		ranges.lack = "newuidmap is missing; install the package uidmap";
	else if (geteuid() != 0 && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1)
		ranges.lack = "newuidmap cannot work here, since wks was started with no_new_privs; start it "
			      "without";
	ranges.full = !ranges.lack;
	return &ranges;
}

static int map_ids(pid_t pid, char kind, uint32_t start, uint32_t own, struct err *e)
{
	const bool full = userns_ranges()->full;
	AUTO_FREE char *path = xformat("/proc/%d/%cid_map", pid, kind), *helper = xformat("new%cidmap", kind);
	AUTO_FREE char *line =
		full ? xformat("0 %u %d", start, USERNS_IDS) : xformat("%d %u 1", GUEST_UID, own);
	AUTO_STRV struct strv argv = { 0 };
	int r;

	if (!full || geteuid() == 0) {
		r = file_put(AT_FDCWD, path, line);
		return r < 0 ? err_set(e, r, "map the sandbox's ids") : 0;
	}
	strv_add(&argv, helper);
	strv_addf(&argv, "%d", pid);
	strv_split(&argv, line, strlen(line), ' ');
	return proc_check(&(struct proc){ .argv = strv_items(&argv) }, NULL, NULL, 0, e);
}

static int map_child(pid_t pid, struct err *e)
{
	const struct id_ranges *ranges = userns_ranges();
	AUTO_FREE char *groups = xformat("/proc/%d/setgroups", pid);

	if (!ranges->full)
		file_put(AT_FDCWD, groups, "deny");
	return map_ids(pid, 'u', ranges->uid, geteuid(), e) < 0
		       ? e->code
		       : map_ids(pid, 'g', ranges->gid, getegid(), e);
}

/* A raw clone of a process with threads could inherit a held lock, so a plain fork stands between. */
static void go_between(const struct userns_child *child, int sock)
{
	struct err e;
	pid_t pid;
	char go;

	sock = fcntl(sock, F_DUPFD_CLOEXEC, REPORT_FD_MIN);
	if (child->before)
		child->before(child->ctx);
	pid = (pid_t)syscall(SYS_clone, CLONE_PARENT | CLONE_NEWUSER | child->namespaces | SIGCHLD, 0, 0, 0,
			     0);
	if (pid) {
		pid = pid < 0 ? -errno : pid;
		fd_write_all(sock, &pid, sizeof(pid));
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (fd_read_exact(sock, &go, 1) < 0)
		_exit(1);
	if (child->run(child->ctx, &e) < 0)
		fd_write_all(sock, &e, sizeof(e));
}

pid_t userns_start(const struct userns_child *child, struct err *e)
{
	AUTO_FD int ours = -1, theirs = -1;
	pid_t between, pid = -ECHILD;
	int r = sock_pair(&ours, &theirs);

	userns_ranges();
	between = r < 0 ? -1 : fork();
	if (between == 0) {
		close(ours);
		go_between(child, theirs);
		_exit(0);
	}
	if (between < 0)
		return err_set(e, -errno, "start a process");
	fd_drop(&theirs);
	fd_read_exact(ours, &pid, sizeof(pid));
	proc_wait(between);
	if (pid < 0)
		return err_set(e, pid, "make a user namespace");
	if (map_child(pid, e) == 0 &&
	    (fd_write_all(ours, "", 1) < 0 || fd_read_exact(ours, e, sizeof(*e)) < 0))
		return pid;
	kill(pid, SIGKILL);
	proc_wait(pid);
	return e->code;
}

int userns_run(const struct userns_child *child, struct err *e)
{
	pid_t pid = userns_start(child, e);
	int status = pid < 0 ? pid : proc_wait(pid);

	return status > 0 ? err_msg(e, -EIO, "a helper process ended with status %d", status) : status;
}

int userns_become_root(struct err *e)
{
	if (userns_ranges()->full &&
	    (setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0))
		return err_set(e, -errno, "become the sandbox's root");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return 0;
}

static int remove_inside(void *path, struct err *e)
{
	int r = tree_remove(AT_FDCWD, path);

	return r < 0 ? err_set(e, r, "remove %s", (const char *)path) : 0;
}

int userns_remove(const char *path)
{
	int r = tree_remove(AT_FDCWD, path);
	struct err e;

	if (r != -EACCES && r != -EPERM)
		return r;
	return userns_run(&(struct userns_child){ .run = remove_inside, .ctx = (void *)path }, &e);
}

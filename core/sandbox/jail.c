#include "sandbox/jail.h"

#include <linux/capability.h>
#include <linux/landlock.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/fs.h"
#include "base/proc.h"
#include "base/text.h"
#include "sandbox/filter.h"

enum {
	READ = LANDLOCK_ACCESS_FS_READ_FILE,
	WRITE = LANDLOCK_ACCESS_FS_WRITE_FILE,
	RUN = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_EXECUTE,
	LANDLOCK_1_ALL = (LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1,
	VIEWS_MAX = 24 + JAIL_FDS_MAX,
	NO_NAMESPACES = -EUSERS,
};

/* A host path that the program may reach, and its name when the program has a root of its own. */
struct view {
	char *path, *inside;
	unsigned access;
};

struct views {
	struct view v[VIEWS_MAX];
	size_t n;
};

int jail_pass(struct jail *j, int fd, const char *reopen_path)
{
	if (j->fd_count == JAIL_FDS_MAX)
		abort();
	j->fds[j->fd_count] = fd;
	j->reopen[j->fd_count] = reopen_path;
	return (int)j->fd_count++;
}

static void add_view(struct views *views, const char *path, const char *inside, unsigned access)
{
	if (file_exists(AT_FDCWD, path))
		views->v[views->n++] =
			(struct view){ xstrdup(path), xstrdup(inside ? inside : path), access };
}

/* In the child, which never frees. */
static void list_views(const struct jail *j, const char *program, struct views *views)
{
	static const char *const system[] = { "/usr", "/lib", "/lib64", "/nix/store", "/gnu/store" };
	static const char *const own[] = { "lib", "lib64", "share/qemu" };
	AUTO_FREE char *folder = path_parent(program), *prefix = path_parent(folder);
	bool covered = false;

	for (size_t i = 0; i < COUNT(system); i++) {
		add_view(views, system[i], NULL, RUN);
		covered |= text_after(program, system[i]) && program[strlen(system[i])] == '/';
	}
	if (!covered)
		add_view(views, program, NULL, READ | LANDLOCK_ACCESS_FS_EXECUTE);
	for (size_t i = 0; !covered && i < COUNT(own); i++) {
		AUTO_FREE char *path = xformat("%s/%s", prefix, own[i]);

		add_view(views, path, NULL, RUN);
	}
	add_view(views, "/etc/ld.so.cache", NULL, READ);
	add_view(views, "/dev/urandom", NULL, READ);
	add_view(views, "/dev/null", NULL, READ | WRITE);
	if (j->kvm)
		add_view(views, "/dev/kvm", NULL, READ | WRITE);
	for (size_t i = 0; i < j->fd_count; i++) {
		AUTO_FREE char *inside = xformat("/proc/self/fd/%zu", i);
		bool writable = (fcntl(j->fds[i], F_GETFL) & O_ACCMODE) != O_RDONLY;

		if (j->reopen[i])
			add_view(views, j->reopen[i], inside, writable ? READ | WRITE : READ);
	}
}

static int enter_namespaces(void)
{
	char uids[40], gids[40];

	/* Any id but 0 will do: the capabilities go with the exec. */
	snprintf(uids, sizeof(uids), "65534 %u 1", geteuid());
	snprintf(gids, sizeof(gids), "65534 %u 1", getegid());
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
	    file_put(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
	    file_put(AT_FDCWD, "/proc/self/uid_map", uids) < 0 ||
	    file_put(AT_FDCWD, "/proc/self/gid_map", gids) < 0 ||
	    mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return NO_NAMESPACES;
	return 0;
}

/* Builds a root of the views alone. It is put together over /sys, which no view lies under. */
static int change_root(const struct views *views, struct err *e)
{
	if (mount("jail", "/sys", "tmpfs", MS_NOSUID, "mode=755,size=64k") < 0 || chdir("/sys") < 0)
		return NO_NAMESPACES;
	for (size_t i = 0; i < views->n; i++) {
		const struct view *v = &views->v[i];
		const char *target = v->inside + 1;
		AUTO_FREE char *parent = path_parent(target);

		if (dir_make(AT_FDCWD, v->access == RUN ? target : parent, 0755, e) < 0)
			return e->code;
		if ((v->access != RUN && file_put(AT_FDCWD, target, "") < 0) ||
		    mount(v->path, target, NULL, MS_BIND | MS_REC, NULL) < 0)
			return err_set(e, -errno, "show %s", v->path);
		if (!(v->access & WRITE)) {
			struct mount_attr attr = { .attr_set = MOUNT_ATTR_RDONLY };

			if (syscall(SYS_mount_setattr, AT_FDCWD, target, AT_RECURSIVE, &attr, sizeof(attr)) <
			    0)
				return NO_NAMESPACES;
		}
	}
	if (syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 || chdir("/") < 0 ||
	    mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL) < 0)
		return NO_NAMESPACES;
	return 0;
}

static int landlock(const struct views *views, bool inside)
{
	const struct landlock_ruleset_attr all = { .handled_access_fs = LANDLOCK_1_ALL };
	AUTO_FD int rules = (int)syscall(SYS_landlock_create_ruleset, &all, sizeof(all), 0);

	if (rules < 0)
		return -errno;
	for (size_t i = 0; i < views->n; i++) {
		AUTO_FD int fd = open(inside ? views->v[i].inside : views->v[i].path, O_PATH | O_CLOEXEC);
		const struct landlock_path_beneath_attr rule = { views->v[i].access, fd };

		if (syscall(SYS_landlock_add_rule, rules, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
			return -errno;
	}
	return syscall(SYS_landlock_restrict_self, rules, 0) < 0 ? -errno : 0;
}

static int cannot_hide(struct err *e)
{
	return err_msg(
		e, -EPERM,
		"this system allows neither Landlock nor user namespaces, so QEMU cannot be kept from your "
		"files; add landlock to the kernel's lsm= list, or allow user namespaces");
}

static int confine(const struct jail *j, const char *program, bool namespaces, struct err *e)
{
	struct __user_cap_header_struct head = { .version = _LINUX_CAPABILITY_VERSION_3 };
	const struct __user_cap_data_struct none[2] = { 0 };
	const struct rlimit no_core = { 0, 0 };
	static struct views views;
	int r = 0;

	list_views(j, program, &views);
	if (namespaces && (r = enter_namespaces()) == 0)
		r = change_root(&views, e);
	if (r < 0)
		return r;
	if (chdir("/") < 0 || setrlimit(RLIMIT_CORE, &no_core) < 0 || syscall(SYS_capset, &head, none) < 0 ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return err_set(e, -errno, "drop privileges");
	if (landlock(&views, namespaces) < 0 && !namespaces)
		return cannot_hide(e);
	return 0;
}

static int become(const struct jail *j, const char *program, bool namespaces, pid_t parent, struct err *e)
{
	int r = confine(j, program, namespaces, e);

	if (r < 0)
		return r;
	if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent ||
	    proc_place_fds(j->fds, j->fd_count) < 0)
		return err_set(e, -errno, "prepare the jail");
	proc_reset_signals();
	if (filter_jail(j->rdwr_is_stdin, e) < 0)
		return e->code;
	execve(program, (char *const *)j->argv, (char *const *)ARGV("LC_ALL=C"));
	return err_set(e, -errno, "start %s", program);
}

static pid_t attempt(const struct jail *j, const char *program, bool namespaces, struct err *e)
{
	const pid_t parent = getpid();
	AUTO_FD int report = -1;
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, -errno, "start %s", program);
	report = ends[0];
	pid = fork();
	if (pid == 0) {
		int out = fcntl(ends[1], F_DUPFD_CLOEXEC, 64);

		e->code = become(j, program, namespaces, parent, e);
		fd_write_all(out, e, sizeof(*e));
		_exit(127);
	}
	if (pid < 0)
		err_set(e, -errno, "start %s", program);
	close(ends[1]);
	if (pid > 0 && fd_read_exact(report, e, sizeof(*e)) < 0)
		return pid;
	if (pid > 0)
		proc_wait(pid);
	return e->code;
}

pid_t jail_start(const struct jail *j, struct err *e)
{
	AUTO_FREE char *found = proc_which(j->argv[0]), *program = found ? realpath(found, NULL) : NULL;
	pid_t pid;

	if (!program)
		return err_msg(e, -ENOENT, "%s is not installed; 'wks doctor' lists what is needed",
			       j->argv[0]);
	pid = attempt(j, program, true, e);
	return pid == NO_NAMESPACES ? attempt(j, program, false, e) : pid;
}

int jail_probe(struct err *e)
{
	pid_t pid;

	if (syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0)
		return 0;
	pid = fork();
	if (pid == 0)
		_exit(enter_namespaces() < 0);
	return pid > 0 && proc_wait(pid) == 0 ? 0 : cannot_hide(e);
}

#include <grp.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/proc.h"
#include "base/text.h"
#include "guest/guest.h"

enum { STATUS_WKS = 125, STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

static void give_up(int status, const char *what, const char *why) __attribute__((noreturn));
static void give_up(int status, const char *what, const char *why)
{
	dprintf(STDERR_FILENO, "wks: %s: %s\n", text_shown(what), why);
	_exit(status);
}

/* Few images have the user's locale, and programs complain of that. C.UTF-8 stands in under its name. */
static void provide_locales(const struct strv *env)
{
	for (size_t i = 0; i < env->n; i++) {
		const char *name = strchr(env->v[i], '='), *dot = name ? strchr(name, '.') : NULL;
		AUTO_FREE char *path = NULL;

		if (!dot || strchr(name, '/') ||
		    !(text_after(env->v[i], "LANG=") || text_after(env->v[i], "LC_")) ||
		    (strcasecmp(dot, ".utf-8") != 0 && strcasecmp(dot, ".utf8") != 0))
			continue;
		path = xformat("/usr/lib/locale/%.*s.utf8", (int)(dot - name - 1), name + 1);
		if (!file_exists(AT_FDCWD, path) && symlink("C.utf8", path) < 0)
			return;
	}
}

/* A terminal type that the image has never heard of would cripple less, vi and the like. */
static void provide_terminal(struct strv *env)
{
	static const char *const places[] = { "/usr/share/terminfo", "/lib/terminfo", "/etc/terminfo" };
	const char *term = strv_getenv(env, "TERM");

	for (size_t i = 0; term && *term && i < COUNT(places); i++) {
		AUTO_FREE char *path = xformat("%s/%c/%s", places[i], term[0], term);

		if (file_exists(AT_FDCWD, path))
			return;
	}
	if (term && *term)
		strv_setenv(env, "TERM", "xterm-256color");
}

/* On the host's kernel, root keeps what installing packages takes, and nothing that opens more of the kernel.
 */
static void limit_capabilities(void)
{
	const uint64_t kept = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_FSETID |
			      1U << CAP_KILL | 1U << CAP_SETGID | 1U << CAP_SETUID | 1U << CAP_SETPCAP |
			      1U << CAP_NET_BIND_SERVICE | 1U << CAP_SYS_CHROOT | 1U << CAP_AUDIT_WRITE |
			      1U << CAP_SETFCAP;

	for (unsigned long cap = 0; prctl(PR_CAPBSET_READ, cap) >= 0; cap++)
		if (!(kept >> cap & 1) && prctl(PR_CAPBSET_DROP, cap) < 0)
			give_up(STATUS_WKS, "drop capabilities", strerror(errno));
}

static void leave_spare_processes(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NPROC, &limit) < 0 || limit.rlim_max < 4 * (rlim_t)GUEST_SPARE_PROCESSES)
		return;
	limit.rlim_cur = limit.rlim_max -= GUEST_SPARE_PROCESSES;
	setrlimit(RLIMIT_NPROC, &limit);
}

/* An init that is not root has the sandbox's only id, and its capabilities are all there is to give up. */
static int take_ids(const struct passwd *user)
{
	struct __user_cap_header_struct head = { .version = _LINUX_CAPABILITY_VERSION_3 };
	const struct __user_cap_data_struct none[2] = { 0 };
	gid_t groups[GROUPS_MAX];

	if (getuid() != 0)
		return (int)syscall(SYS_capset, &head, none);
	if (setgroups(user_groups(user, groups), groups) < 0 || setgid(user->pw_gid) < 0)
		return -1;
	return setuid(user->pw_uid);
}

static void become_user(const char *name, struct strv *env)
{
	const struct passwd *user = user_find(name);

	if (!user)
		give_up(STATUS_WKS, name, "the image has no such user");
	strv_default_env(env, "HOME", user->pw_dir);
	strv_default_env(env, "USER", user->pw_name);
	strv_default_env(env, "LOGNAME", user->pw_name);
	strv_default_env(env, "SHELL", user->pw_shell);
	strv_default_env(env, "PATH", GUEST_PATH);
	/* So that /dev/stdout and its kin can be opened. */
	for (int fd = 0; fd < 3 && getuid() == 0; fd++)
		if (fchown(fd, user->pw_uid, (gid_t)-1) < 0)
			give_up(STATUS_WKS, "hand over the standard streams", strerror(errno));
	if (!guest_has_kernel) {
		limit_capabilities();
		leave_spare_processes();
	}
	if (take_ids(user) < 0)
		give_up(STATUS_WKS, name, strerror(errno));
}

void command_become(const struct strv *request, const int stdio[3], int terminal)
{
	const char *cwd = strv_getenv(request, "cwd"), *user = strv_getenv(request, "user");
	struct strv argv = { 0 }, env = { 0 };
	struct err e;

	setsid();
	if (terminal >= 0)
		ioctl(terminal, TIOCSCTTY, 0);
	if (proc_place_fds(stdio, 3) < 0)
		_exit(STATUS_WKS);
	proc_reset_signals();
	file_put(AT_FDCWD, "/proc/self/oom_score_adj", "500");
	fields_all(request, "arg", &argv);
	fields_all(request, "env", &env);
	if (!argv.n || !cwd || !user)
		give_up(STATUS_WKS, "exec", "the request is not whole");
	provide_locales(&env);
	if (terminal >= 0)
		provide_terminal(&env);
	become_user(user, &env);
	/* The user may stand in a folder that git knows nothing of, such as an empty one. */
	if (chdir(cwd) < 0 && (dir_make(AT_FDCWD, cwd, 0755, &e) < 0 || chdir(cwd) < 0))
		give_up(STATUS_WKS, cwd, strerror(errno));
	strv_setenv(&env, "PWD", cwd);
	environ = env.v;
	execvp(argv.v[0], argv.v);
	if (errno != ENOENT)
		give_up(STATUS_CANNOT_RUN, argv.v[0], strerror(errno));
	if (strchr(argv.v[0], '/'))
		give_up(STATUS_NOT_FOUND, argv.v[0],
			file_exists(AT_FDCWD, argv.v[0]) ? "its interpreter is not in the sandbox"
							 : strerror(ENOENT));
	give_up(STATUS_NOT_FOUND, argv.v[0],
		strchr(argv.v[0], ' ')
			? "command not found; for a shell line, use: wks run -- sh -c '...'"
			: "command not found in the sandbox; the setting \"packages\" adds programs");
}

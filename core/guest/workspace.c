/* The workspace is an overlay. Its lower layer is the template's copy of the repo, so the upper layer holds
 * just what this sandbox changed. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/proc.h"
#include "base/text.h"
#include "guest/files.h"
#include "guest/guest.h"

#define LOWER GUEST_DISK "/ws/lower"
#define WORK GUEST_DISK "/ws/work"
#define BASELINE GUEST_PRIVATE "/baseline"
#define SAVED_BASELINE "/.wks-baseline" /* on the disk, and only in a snapshot */

enum { SERVERS_MAX = 64 };

static char *path;
static uid_t owner;
static gid_t group;
static bool has_data;
static pid_t servers[SERVERS_MAX];

static int mount_layers(struct err *e)
{
	if (dir_make(AT_FDCWD, LOWER, 0755, e) < 0 || dir_make(AT_FDCWD, GUEST_UPPER, 0755, e) < 0 ||
	    dir_make(AT_FDCWD, WORK, 0755, e) < 0)
		return e->code;
	if (chown(GUEST_UPPER, owner, group) < 0)
		return err_set(e, -errno, "hand over the workspace");
	return mount_at("wks", path, "overlay", MS_NOATIME,
			"lowerdir=" LOWER ",upperdir=" GUEST_UPPER ",workdir=" WORK ",redirect_dir=on", e);
}

int workspace_mount(const struct strv *request, struct err *e)
{
	const char *wanted = strv_getenv(request, "path"), *who = strv_getenv(request, "user");
	const struct passwd *user = who ? user_find(who) : NULL;

	if (!wanted || !who || path)
		return err_msg(e, -EINVAL, "bad workspace request");
	if (!user)
		return err_msg(e, -EINVAL, "the image has no user '%s'; correct remoteUser or containerUser",
			       who);
	path = xstrdup(wanted);
	owner = user->pw_uid;
	group = user->pw_gid;
	if (guest_has_kernel && fields_number(request, "data") &&
	    (dir_make(AT_FDCWD, GUEST_DISK "/data", 0755, e) < 0 ||
	     mount_at(GUEST_DISK "/data", GUEST_DATA, NULL, MS_BIND, NULL, e) < 0))
		return e->code;
	has_data = fields_number(request, "data");
	if (guest_has_kernel)
		return mount_layers(e);
	return getuid() == 0 && chown(path, owner, group) < 0 ? err_set(e, -errno, "hand over the workspace")
							      : 0;
}

const char *workspace_path(void)
{
	return path;
}

int workspace_folders(const struct strv *request, struct err *e)
{
	AUTO_STRV struct strv wanted = { 0 };

	fields_all(request, "path", &wanted);
	for (size_t i = 0; i < wanted.n; i++)
		for (const char *at = wanted.v[i]; *at;) {
			AUTO_FREE char *part = NULL;

			at = strchrnul(at + 1, '/');
			part = xstrndup(wanted.v[i], (size_t)(at - wanted.v[i]));
			if (mkdir(part, 0755) < 0 ? errno != EEXIST
						  : getuid() == 0 && chown(part, owner, group) < 0)
				return err_set(e, -errno, "make %s", part);
		}
	return 0;
}

int workspace_seal(const struct strv *request, struct err *e)
{
	(void)request;
	kill(-1, SIGKILL);
	for (pid_t pid; (pid = wait(NULL)) > 0;)
		workspace_reaped(pid);
	unlink(BASELINE);
	if (!guest_has_kernel)
		return 0; /* the host stacks the layers for each clone */
	if (!path || umount(path) < 0 || rename(GUEST_UPPER, LOWER) < 0)
		return err_set(e, -errno, "seal the workspace");
	tree_remove(AT_FDCWD, WORK);
	return mount_layers(e);
}

int workspace_pack(struct err *e)
{
	return baseline_carry(BASELINE, SAVED_BASELINE, GUEST_UPPER,
			      guest_has_kernel ? CARRY_AS_IS : CARRY_OUT, e);
}

int workspace_unpack(bool restored, struct err *e)
{
	int r = 0;

	if (restored && file_exists(AT_FDCWD, SAVED_BASELINE))
		r = baseline_carry(SAVED_BASELINE, BASELINE, GUEST_UPPER,
				   guest_has_kernel ? CARRY_AS_IS : CARRY_IN, e);
	unlink(SAVED_BASELINE);
	return r;
}

void workspace_serve(struct mux *m, uint32_t channel)
{
	const struct file_service service = { .workspace = path, .upper = GUEST_UPPER, .baseline = BASELINE };
	size_t slot = 0;
	int ends[2];
	pid_t pid;

	while (slot < SERVERS_MAX && servers[slot])
		slot++;
	if (!path || slot == SERVERS_MAX || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
		return;
	pid = fork();
	if (pid == 0) {
		dup2(ends[1], 3);
		closefrom(4);
		files_serve(&service, 3);
		_exit(0);
	}
	close(ends[1]);
	servers[slot] = pid > 0 ? pid : 0;
	mux_bind(m, channel, ends[0], ends[0], NULL);
}

/* The host is about to ask them what the run has changed. */
static void spare_databases(void)
{
	AUTO_STRV struct strv names = { 0 };

	dir_list(AT_FDCWD, "/proc", &names);
	for (size_t i = 0; i < names.n; i++) {
		AUTO_FREE char *link = xformat("/proc/%s/cwd", names.v[i]);
		char folder[sizeof(GUEST_DATA "/")] = "";
		uint64_t pid;

		if (parse_count(names.v[i], INT32_MAX, &pid) &&
		    readlink(link, folder, sizeof(folder) - 1) > 0 && text_is(folder, GUEST_DATA "/"))
			kill((pid_t)pid, SIGCONT);
	}
}

void workspace_still(void)
{
	kill(-1, SIGSTOP);
	if (has_data)
		spare_databases();
	for (size_t i = 0; i < SERVERS_MAX; i++)
		if (servers[i])
			kill(servers[i], SIGCONT);
}

void workspace_reaped(pid_t pid)
{
	for (size_t i = 0; i < SERVERS_MAX; i++)
		if (servers[i] == pid)
			servers[i] = 0;
}

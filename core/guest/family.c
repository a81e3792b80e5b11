/* All are stopped before any is killed: a child whose parent has died cannot be told from a stranger. */
#include <signal.h>
#include <string.h>

#include "guest/guest.h"

enum { PASSES = 16 };

struct family {
	pid_t *members;
	size_t count;
};

static bool has(const struct family *f, pid_t pid)
{
	for (size_t i = 0; i < f->count; i++)
		if (f->members[i] == pid)
			return true;
	return false;
}

static void take_in(struct family *f, pid_t pid)
{
	kill(pid, SIGSTOP);
	f->members = xresize(f->members, f->count + 1, sizeof(*f->members));
	f->members[f->count++] = pid;
}

static bool belongs(const struct family *f, pid_t leader, pid_t pid)
{
	AUTO_FREE char *path = xformat("/proc/%d/stat", pid);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[256] = "";
	const char *name_end = read(fd, text, sizeof(text) - sizeof(") S ")) > 0 ? strrchr(text, ')') : NULL;
	const pid_t session = getsid(pid);

	return pid == leader || session == leader || has(f, session) ||
	       (name_end && has(f, (pid_t)strtol(name_end + strlen(") S "), NULL, 10)));
}

/* Returns whether it found a new member. */
static bool gather(struct family *f, pid_t leader)
{
	DIR *all = opendir("/proc");
	const size_t before = f->count;

	for (const struct dirent *entry; all && (entry = readdir(all));) {
		const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 1 && !has(f, pid) && belongs(f, leader, pid))
			take_in(f, pid);
	}
	if (all)
		closedir(all);
	return f->count > before;
}

void family_kill(pid_t leader)
{
	struct family f = { 0 };

	for (int pass = 0; pass < PASSES && gather(&f, leader); pass++)
		;
	while (f.count)
		kill(f.members[--f.count], SIGKILL);
	free(f.members);
}

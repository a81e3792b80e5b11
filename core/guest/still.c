/* Parents stop before their children and go on after them, as far as the order of their ids tells. */
#include <signal.h>
#include <string.h>

#include "base/clock.h"
#include "guest/guest.h"

enum { PATIENCE_MS = 100, PASSES = 16 };

static pid_t *stopped;
static size_t stopped_count;

static bool is_still(pid_t pid)
{
	AUTO_FREE char *path = xformat("/proc/%d/stat", pid);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[256] = "";
	const char *name_end = read(fd, text, sizeof(text) - 3) > 0 ? strrchr(text, ')') : NULL;

	return !name_end || strchr("TtZX", name_end[2]);
}

static bool is_noted(pid_t pid)
{
	for (size_t i = 0; i < stopped_count; i++)
		if (stopped[i] == pid)
			return true;
	return false;
}

/* Returns whether it found a process that was running. /proc lists them by rising id. */
static bool stop_pass(void)
{
	DIR *all = opendir("/proc");
	const size_t before = stopped_count;

	for (const struct dirent *entry; all && (entry = readdir(all));) {
		const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid <= 1 || is_still(pid) || is_noted(pid) || kill(pid, SIGSTOP) < 0)
			continue;
		stopped = xresize(stopped, stopped_count + 1, sizeof(*stopped));
		stopped[stopped_count++] = pid;
		for (int64_t deadline = clock_ms() + PATIENCE_MS; !is_still(pid) && clock_left(deadline);)
			usleep(100);
	}
	if (all)
		closedir(all);
	return stopped_count > before;
}

void still_begin(void)
{
	for (int pass = 0; pass < PASSES && stop_pass(); pass++)
		;
}

void still_end(void)
{
	while (stopped_count)
		kill(stopped[--stopped_count], SIGCONT);
}

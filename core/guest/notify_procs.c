#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/proc.h"
#include "base/text.h"
#include "guest/notify.h"

enum {
	PROCS_MAX = 4096,
	WATCHED_MAX = 64,
	ANCESTORS_MAX = 256,
	PROC_TEXT_MAX = 2048,
	FIELDS_TO_EXIT_CODE = 50, /* in /proc/PID/stat, from the name */
	COARSE_CLOCK_NS = 20000000, /* two changes within this may leave a file the same time */
	INFO_EXIT = 1 << 3,
};

/* Of Linux 6.15, the first that keeps the status of a process that its parent has reaped. */
struct pid_info {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t wait_status;
};
#define GET_PID_INFO _IOWR(0xff, 11, struct pid_info)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int deaths = -1;
static struct known {
	pid_t pid;
	int pidfd;
	bool reported;
} procs[PROCS_MAX];
static struct watched {
	pid_t pid;
	char *path;
	int64_t changed;
} watched[WATCHED_MAX];
static size_t proc_count, proc_limit = PROCS_MAX, watched_count;

static bool read_proc(pid_t pid, const char *name, char text[PROC_TEXT_MAX])
{
	AUTO_FREE char *path = xformat("/proc/%d/%s", pid, name);
	AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
	const ssize_t n = fd < 0 ? -1 : read(fd, text, PROC_TEXT_MAX - 1);

	text[n < 0 ? 0 : n] = '\0';
	return n > 0;
}

static const char *line_after(const char *text, const char *label)
{
	const char *at = strstr(text, label);

	return at ? at + strlen(label) : "";
}

/* Of the real, effective, saved and file system's ids, the last. */
static unsigned file_system_id(const char *line)
{
	unsigned long id = 0;

	for (int i = 0; i < 4; i++)
		id = strtoul(line, (char **)&line, 10);
	return (unsigned)id;
}

bool caller_read(pid_t thread, struct caller *out)
{
	char text[PROC_TEXT_MAX];
	const char *groups;

	if (!read_proc(thread, "status", text))
		return false;
	out->pid = (pid_t)strtol(line_after(text, "\nTgid:"), NULL, 10);
	out->parent = (pid_t)strtol(line_after(text, "\nPPid:"), NULL, 10);
	out->tracer = (pid_t)strtol(line_after(text, "\nTracerPid:"), NULL, 10);
	out->uid = file_system_id(line_after(text, "\nUid:"));
	out->groups[0] = file_system_id(line_after(text, "\nGid:"));
	groups = line_after(text, "\nGroups:");
	for (out->group_count = 1; out->group_count < COUNT(out->groups); out->group_count++) {
		const char *before = groups;

		out->groups[out->group_count] = (gid_t)strtoul(before, (char **)&groups, 10);
		if (groups == before)
			break;
	}
	return true;
}

int procs_start(void)
{
	struct rlimit files;

	/* The init has other uses for descriptors. */
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		proc_limit = min_size(PROCS_MAX, files.rlim_cur / 2);
	deaths = epoll_create1(EPOLL_CLOEXEC);
	return deaths;
}

static struct known *find(pid_t pid)
{
	for (size_t i = proc_count; i-- > 0;)
		if (procs[i].pid == pid)
			return &procs[i];
	return NULL;
}

static struct known *add(pid_t pid)
{
	AUTO_FD int pidfd = proc_count < proc_limit ? (int)syscall(SYS_pidfd_open, pid, 0) : -1;
	struct epoll_event death = { .events = EPOLLIN, .data.u32 = (uint32_t)pid };

	if (pidfd < 0 || epoll_ctl(deaths, EPOLL_CTL_ADD, pidfd, &death) < 0)
		return NULL;
	procs[proc_count] = (struct known){ .pid = pid, .pidfd = fd_take(&pidfd) };
	return &procs[proc_count++];
}

static void report_file(pid_t pid, enum probe_type type, const char *path, const char *to)
{
	AUTO_BUF struct buf body = { 0 };

	buf_puts(&body, path);
	if (to) {
		buf_putc(&body, '\0');
		buf_puts(&body, to);
	}
	probe_report((struct probe_record){ .type = (uint8_t)type,
					    .len = (uint16_t)body.len,
					    .pid = (uint32_t)pid },
		     body.data, 0);
}

/* Looks at the files of a process that has ended, or with 0 at those of all. */
static void check_watched(pid_t ended)
{
	for (size_t i = watched_count; i-- > 0;) {
		struct watched *w = &watched[i];
		struct stat st;
		bool changed;

		if (ended && w->pid != ended)
			continue;
		changed = stat(w->path, &st) == 0 && timespec_ns(st.st_mtim) != w->changed;
		if (changed)
			report_file(w->pid, PROBE_WRITE, w->path, NULL);
		if (changed || ended) {
			free(w->path);
			*w = watched[--watched_count];
		}
	}
}

static void bury(struct known *p, uint32_t status)
{
	check_watched(p->pid);
	if (p->reported)
		probe_report((struct probe_record){ .type = PROBE_EXIT,
						    .pid = (uint32_t)p->pid,
						    .number = status },
			     NULL, 0);
	epoll_ctl(deaths, EPOLL_CTL_DEL, p->pidfd, NULL); /* a forked child may hold a copy */
	close(p->pidfd);
	*p = procs[--proc_count];
}

static int status_of_zombie(pid_t pid)
{
	char text[PROC_TEXT_MAX];
	const char *at = read_proc(pid, "stat", text) ? strrchr(text, ')') : NULL;

	if (!at || !text_after(at, ") Z"))
		return -1;
	for (int i = 0; at && i < FIELDS_TO_EXIT_CODE; i++)
		at = strchr(at + 1, ' ');
	return at ? (int)strtol(at, NULL, 10) : -1;
}

static int status_of_reaped(int pidfd)
{
	struct pid_info info = { .mask = INFO_EXIT };

	return ioctl(pidfd, GET_PID_INFO, &info) == 0 && (info.mask & INFO_EXIT) ? info.wait_status : -1;
}

static void collect(void)
{
	struct epoll_event death;

	while (epoll_wait(deaths, &death, 1, 0) == 1) {
		struct known *p = find((pid_t)death.data.u32);
		int status = status_of_zombie(p->pid);
		const int kept = status_of_reaped(p->pidfd);

		status = kept >= 0 ? kept : status;
		bury(p, status < 0 ? PROBE_STATUS_UNKNOWN : (uint32_t)proc_status(status));
	}
}

void procs_collect(void)
{
	pthread_mutex_lock(&lock);
	collect();
	pthread_mutex_unlock(&lock);
}

void procs_drain(void)
{
	pthread_mutex_lock(&lock);
	collect();
	check_watched(0);
	pthread_mutex_unlock(&lock);
}

pid_t procs_fork(void)
{
	pid_t pid;

	pthread_mutex_lock(&lock);
	collect();
	pid = fork();
	if (pid > 0)
		add(pid);
	pthread_mutex_unlock(&lock);
	return pid;
}

void procs_reaped(pid_t pid, int wait_status)
{
	struct known *p;

	pthread_mutex_lock(&lock);
	p = find(pid);
	if (p)
		bury(p, (uint32_t)proc_status(wait_status));
	pthread_mutex_unlock(&lock);
}

/* That process if it has been reported, or its nearest such ancestor, or 0. */
static pid_t nearest(pid_t pid)
{
	struct caller above;

	for (int i = 0; pid > 1 && i < ANCESTORS_MAX; i++) {
		if (find(pid))
			return pid;
		pid = caller_read(pid, &above) ? above.parent : 0;
	}
	return 0;
}

void procs_exec(const struct caller *who, const struct buf *argv, bool cut)
{
	struct known *p;

	pthread_mutex_lock(&lock);
	collect();
	p = find(who->pid);
	p = p ? p : add(who->pid);
	if (p)
		p->reported = true;
	else
		probe_lost(1); /* its exit */
	probe_report((struct probe_record){ .type = PROBE_EXEC,
					    .flags = cut ? PROBE_CUT_SHORT : 0,
					    .len = (uint16_t)argv->len,
					    .pid = (uint32_t)who->pid,
					    .number = (uint32_t)nearest(who->parent) },
		     argv->data, 0);
	pthread_mutex_unlock(&lock);
}

/* To whom a change is put down; -1 for a command that the init is still setting up. */
static pid_t author(const struct caller *who)
{
	const struct known *p;

	collect();
	p = find(who->pid);
	return !p ? nearest(who->parent) : p->reported ? p->pid : -1;
}

void procs_file(const struct caller *who, enum probe_type type, const char *path, const char *to)
{
	pid_t pid;

	pthread_mutex_lock(&lock);
	pid = author(who);
	if (type != PROBE_WRITE)
		check_watched(0);
	if (pid >= 0)
		report_file(pid, type, path, to);
	pthread_mutex_unlock(&lock);
}

static bool is_watched(pid_t pid, const char *path)
{
	for (size_t i = 0; i < watched_count; i++)
		if (watched[i].pid == pid && text_is(watched[i].path, path))
			return true;
	return false;
}

void procs_watch(const struct caller *who, const char *path, const struct stat *now)
{
	const int64_t changed = timespec_ns(now->st_mtim);
	pid_t pid;

	pthread_mutex_lock(&lock);
	pid = author(who);
	if (pid == 0 ||
	    (pid > 0 && (watched_count == WATCHED_MAX || changed > clock_now() - COARSE_CLOCK_NS)))
		report_file(pid, PROBE_WRITE, path, NULL);
	else if (pid > 0 && !is_watched(pid, path))
		watched[watched_count++] = (struct watched){ pid, xstrdup(path), changed };
	pthread_mutex_unlock(&lock);
}

#include "base/proc.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum { STDERR_KEPT = 1200, PLACED_MAX = 32 };

static _Thread_local struct leash *thread_leash;

char *proc_which(const char *name)
{
	AUTO_STRV struct strv dirs = { 0 };
	const char *path = getenv("PATH");

	if (strchr(name, '/'))
		return access(name, X_OK) == 0 ? xstrdup(name) : NULL;
	if (!path)
		path = "/usr/local/bin:/usr/bin:/bin";
	strv_split(&dirs, path, strlen(path), ':');
	STRV_ADD(&dirs, "/usr/sbin", "/sbin");
	for (size_t i = 0; i < dirs.n; i++) {
		AUTO_FREE char *full = xformat("%s/%s", dirs.v[i], name);
		struct stat st;

		if (full[0] == '/' && stat(full, &st) == 0 && S_ISREG(st.st_mode) && access(full, X_OK) == 0)
			return TAKE(full);
	}
	return NULL;
}

char *proc_which_in(const struct strv *env, const char *name)
{
	const char *path = strv_getenv(env, "PATH") ?: "";
	AUTO_STRV struct strv folders = { 0 };

	strv_split(&folders, path, strlen(path), ':');
	for (size_t i = 0; i < folders.n; i++) {
		AUTO_FREE char *program = xformat("%s/%s", folders.v[i], name);

		if (*program == '/' && access(program, X_OK) == 0)
			return TAKE(program);
	}
	return NULL;
}

char *proc_own_path(void)
{
	AUTO_FREE char *self = realpath("/proc/self/exe", NULL), *named = proc_which("wks");
	AUTO_FREE char *target = named ? realpath(named, NULL) : NULL;

	return text_is(self, target) ? TAKE(named) : self ? TAKE(self) : xstrdup("wks");
}

int proc_pidfd(pid_t pid)
{
	long fd = syscall(SYS_pidfd_open, pid, 0);

	return fd < 0 ? -errno : (int)fd;
}

void proc_reset_signals(void)
{
	const unsigned long by_default[4] = { 0 };
	sigset_t none;

	/* Not signal(), which refuses the C library's own signals; posix_spawn() leaves those ignored. */
	for (int sig = 1; sig < NSIG; sig++)
		syscall(SYS_rt_sigaction, sig, by_default, NULL, (size_t)(NSIG / 8));
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

int proc_place_fds(const int *fds, size_t count)
{
	int high[PLACED_MAX];

	if (count > PLACED_MAX)
		return -E2BIG;
	for (size_t i = 0; i < count; i++) {
		high[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, PLACED_MAX);
		if (high[i] < 0)
			return -errno;
	}
	for (size_t i = 0; i < count; i++) {
		if (dup2(high[i], (int)i) < 0)
			return -errno;
		close(high[i]);
	}
	if (close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
		for (long fd = sysconf(_SC_OPEN_MAX) - 1; fd >= (long)count; fd--)
			fcntl((int)fd, F_SETFD, FD_CLOEXEC);
	return 0;
}

static void become(const struct proc *p, const char *path, pid_t parent, int null)
{
	int fds[4] = { p->in, p->out, p->err, p->pass };

	for (int i = 0; i < 3; i++)
		fds[i] = fds[i] == PROC_INHERIT ? i : fds[i] ? fds[i] : null;
	if (p->detach)
		setsid();
	else if (prctl(PR_SET_PDEATHSIG, SIGTERM) < 0 || getppid() != parent)
		return;
	if (proc_place_fds(fds, p->pass ? 4 : 3) < 0 || (p->cwd && chdir(p->cwd) < 0))
		return;
	proc_reset_signals();
	execve(path, (char *const *)p->argv, p->env ? (char *const *)p->env : environ);
}

pid_t proc_start(const struct proc *p, struct err *e)
{
	AUTO_FREE char *path = proc_which(p->program ? p->program : p->argv[0]);
	AUTO_FD int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	AUTO_FD int report = -1;
	pid_t parent = getpid(), pid;
	int ends[2], code;

	if (!path)
		return err_msg(e, -ENOENT,
			       "%s is not installed, or not on PATH; 'wks doctor' lists what is needed",
			       p->argv[0]);
	if (null < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, -errno, "start %s", p->argv[0]);
	report = ends[0];
	pid = fork();
	if (pid == 0) {
		int out = fcntl(ends[1], F_DUPFD_CLOEXEC, PLACED_MAX);

		become(p, path, parent, null);
		code = errno;
		fd_write_all(out, &code, sizeof(code));
		_exit(127);
	}
	code = errno;
	close(ends[1]);
	if (pid > 0 && fd_read_exact(report, &code, sizeof(code)) < 0)
		return pid;
	if (pid > 0)
		proc_wait(pid);
	return err_set(e, -code, "start %s", p->argv[0]);
}

int proc_status(int wait_status)
{
	return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

int proc_wait(pid_t pid)
{
	int status;

	while (waitpid(pid, &status, 0) < 0)
		if (errno != EINTR)
			return -errno;
	return proc_status(status);
}

void proc_end(pid_t *pid)
{
	if (*pid > 0 && kill(*pid, SIGKILL) == 0)
		proc_wait(*pid);
	*pid = 0;
}

/* Reads once into `to`, and closes the descriptor at its end. */
static void drink(int *fd, struct buf *to)
{
	ssize_t n = read(*fd, buf_room(to, 65536), 65536);

	if (n > 0)
		buf_grew(to, (size_t)n);
	else if (n == 0 || (errno != EINTR && errno != EAGAIN))
		fd_drop(fd);
}

void proc_leash(struct leash *leash)
{
	thread_leash = leash;
}

static int check_leash(const char *program, struct err *e)
{
	const struct leash *l = thread_leash;

	if (l && l->spent_ms >= l->limit_ms)
		return err_msg(e, -ECANCELED, "%s took longer than the limit of %s", program,
			       text_duration(l->limit_ms).s);
	if (l && l->cancel >= 0 && fd_wait(l->cancel, POLLIN, 0) > 0)
		return err_msg(e, -ECANCELED, "%s was interrupted", program);
	return 0;
}

/* Returns -EFBIG if the output passed the limit, and -ECANCELED for the leash. */
static int exchange(int ours[3], const struct buf *input, struct buf *output, size_t limit,
		    struct buf *errors)
{
	const struct leash *l = thread_leash;
	const int64_t deadline = l ? clock_ms() + l->limit_ms - l->spent_ms : INT64_MAX;
	size_t sent = 0, had = output ? output->len : 0;

	while (ours[0] >= 0 || ours[1] >= 0 || ours[2] >= 0) {
		struct pollfd p[] = { { ours[0], POLLOUT, 0 },
				      { ours[1], POLLIN, 0 },
				      { ours[2], POLLIN, 0 },
				      { l ? l->cancel : -1, POLLIN, 0 } };

		if (poll(p, COUNT(p), l ? clock_left(deadline) : -1) < 0)
			continue;
		if (p[3].revents || !clock_left(deadline))
			return -ECANCELED;
		if (input && p[0].revents) {
			ssize_t n = write(ours[0], buf_str(input) + sent, input->len - sent);

			sent += n > 0 ? (size_t)n : 0;
			if (sent == input->len || (n < 0 && errno != EAGAIN && errno != EINTR))
				fd_drop(&ours[0]);
		}
		if (output && p[1].revents) {
			drink(&ours[1], output);
			if (output->len - had > limit)
				return -EFBIG;
		}
		if (p[2].revents)
			drink(&ours[2], errors);
		if (errors->len > STDERR_KEPT)
			buf_skip(errors, errors->len - STDERR_KEPT);
	}
	return 0;
}

int proc_run(const struct proc *p, const struct buf *input, struct buf *output, size_t limit, struct err *e)
{
	AUTO_BUF struct buf errors = { 0 };
	struct proc child = *p;
	const bool piped[3] = { input != NULL, output != NULL, p->err == 0 };
	int *slots[3] = { &child.in, &child.out, &child.err };
	int ours[3] = { -1, -1, -1 }, theirs[3] = { -1, -1, -1 }, status, cut = 0;
	const int64_t began = clock_ms();
	pid_t pid = check_leash(p->argv[0], e);

	for (int i = 0; i < 3 && pid == 0; i++) {
		int ends[2];

		if (!piped[i])
			continue;
		if (pipe2(ends, O_CLOEXEC) < 0) {
			pid = err_set(e, -errno, "start %s", p->argv[0]);
			break;
		}
		ours[i] = ends[i == 0];
		*slots[i] = theirs[i] = ends[i != 0];
		fd_nonblock(ours[i]);
	}
	if (pid == 0)
		pid = proc_start(&child, e);
	for (int i = 0; i < 3; i++)
		fd_drop(&theirs[i]);
	if (pid > 0)
		cut = exchange(ours, input, output, limit, &errors);
	for (int i = 0; i < 3; i++)
		fd_drop(&ours[i]);
	if (pid < 0)
		return pid;
	/* On SIGTERM git takes its lock files along. */
	if (cut)
		kill(pid, cut == -ECANCELED ? SIGTERM : SIGKILL);
	status = proc_wait(pid);
	if (thread_leash)
		thread_leash->spent_ms += clock_ms() - began;
	buf_trim(&errors);
	if (cut == -ECANCELED && check_leash(p->argv[0], e) < 0)
		return e->code;
	if (cut == -EFBIG)
		return err_msg(e, -EFBIG, "%s printed more than the limit of %zu bytes", p->argv[0], limit);
	if (status != 0 && errors.len)
		err_msg(e, -EIO, "%s: %s", path_base(p->argv[0]), errors.data);
	else if (status != 0)
		err_msg(e, -EIO, "%s ended with status %d", path_base(p->argv[0]), status);
	return status;
}

int proc_check(const struct proc *p, const struct buf *input, struct buf *output, size_t limit, struct err *e)
{
	return proc_run(p, input, output, limit, e) == 0 ? 0 : e->code;
}

int thread_start(pthread_t *thread, void *(*run)(void *), void *ctx)
{
	sigset_t all, before;
	int r;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	r = pthread_create(thread, NULL, run, ctx);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -r;
}

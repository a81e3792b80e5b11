#include <pty.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/proc.h"
#include "guest/guest.h"
#include "guest/probe.h"

enum { STRAIN_CHECK_MS = 200, PIPE_SIZE = 256 * 1024 };

enum { LINGER_MS = 1000, LINGER_CHECK_MS = 10, LINGER_BYTES = 4 << 20 };

enum job_channel { JOB_IO, JOB_ERR, JOB_TTY, JOB_CHANNELS };

struct job {
	pid_t pid;
	int control;
	uint32_t control_channel;
	int master, slave; /* holding the slave keeps the pty alive while the command has it closed */
	uint32_t channels[JOB_CHANNELS]; /* 0: not in use */
	bool last, stays, disk_full, killed;
	int status;
	int64_t linger_until; /* not 0 once the command itself has ended */
	uint64_t linger_bytes;
	uint64_t oom_kills; /* the count when it started */
};

static struct job jobs[JOBS_MAX];
static size_t job_count;

/* Programs tend to delete what they could not finish, so a look at the end alone would miss a full disk. */
static void check_disk(void)
{
	if (strain_disk_full())
		for (size_t i = 0; i < job_count; i++)
			jobs[i].disk_full = true;
}

static void resize(const struct job *job, uint64_t rows, uint64_t cols)
{
	const struct winsize size = { .ws_row = (unsigned short)rows, .ws_col = (unsigned short)cols };

	ioctl(job->master, TIOCSWINSZ, &size);
}

static int open_terminal(struct job *job, const struct strv *request)
{
	struct termios modes;

	job->master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (job->master < 0 || unlockpt(job->master) < 0)
		return -errno;
	job->slave = ioctl(job->master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	if (job->slave < 0)
		return -errno;
	if (fields_bytes(request, "termios", &modes, sizeof(modes)))
		tcsetattr(job->slave, TCSANOW, &modes);
	resize(job, fields_number(request, "rows"), fields_number(request, "cols"));
	return 0;
}

/* Gives each of the command's three descriptors the pty or a pipe. `ours` gets the pipes' other ends. */
static int open_stdio(struct job *job, const struct strv *request, int theirs[3], int ours[3])
{
	const uint64_t terminals = fields_number(request, "terminals");

	if (terminals && open_terminal(job, request) < 0)
		return -errno;
	for (int i = 0; i < 3; i++) {
		int ends[2];

		if (terminals & (1U << i)) {
			theirs[i] = fcntl(job->slave, F_DUPFD_CLOEXEC, 3);
			continue;
		}
		if (i == 2 && fields_number(request, "merged")) {
			theirs[2] = fcntl(theirs[1], F_DUPFD_CLOEXEC, 3);
			continue;
		}
		if (pipe2(ends, O_CLOEXEC) < 0)
			return -errno;
		if (i < 2)
			fcntl(ends[0], F_SETPIPE_SZ, PIPE_SIZE);
		theirs[i] = ends[i != 0];
		ours[i] = ends[i == 0];
	}
	return 0;
}

static void close_job(struct job *job)
{
	fd_drop(&job->control);
	fd_drop(&job->master);
	fd_drop(&job->slave);
}

struct start {
	const struct strv *request;
	const int *stdio;
	int terminal;
};

static void become(void *ctx)
{
	const struct start *s = ctx;

	command_become(s->request, s->stdio, s->terminal);
}

void job_start(struct mux *m, uint32_t channel, const struct strv *request)
{
	struct job job = {
		.pid = -1,
		.control_channel = channel,
		.master = -1,
		.slave = -1,
		.channels = { (uint32_t)fields_number(request, "io"), (uint32_t)fields_number(request, "err"),
			      (uint32_t)fields_number(request, "tty") },
		.last = fields_number(request, "last"),
		.stays = fields_number(request, "stays"),
	};
	int theirs[3] = { -1, -1, -1 }, ours[3] = { -1, -1, -1 }, control[2] = { -1, -1 };

	if (job_count < JOBS_MAX &&
	    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, control) == 0 &&
	    open_stdio(&job, request, theirs, ours) == 0)
		job.pid = probe_spawn(fields_number(request, "traced"), become,
				      &(struct start){ request, theirs, job.slave });
	job.oom_kills = strain_oom_kills();
	job.control = control[0];
	for (int i = 0; i < 3; i++)
		fd_drop(&theirs[i]);
	/* Bound even after a failure, so that the host sees each channel end. */
	mux_bind(m, channel, control[1], control[1], NULL);
	mux_bind(m, job.channels[JOB_IO], ours[1], ours[0], NULL);
	mux_bind(m, job.channels[JOB_ERR], ours[2], -1, NULL);
	if (job.channels[JOB_TTY])
		mux_bind(m, job.channels[JOB_TTY], fcntl(job.master, F_DUPFD_CLOEXEC, 3),
			 fcntl(job.master, F_DUPFD_CLOEXEC, 3), NULL);
	if (job.pid < 0)
		close_job(&job);
	else
		jobs[job_count++] = job;
}

bool job_runs(uint32_t channel)
{
	for (size_t i = 0; i < job_count; i++)
		if (channel && jobs[i].control_channel == channel)
			return true;
	return false;
}

void jobs_keep_only(uint32_t channel)
{
	for (struct job *job = jobs; job < jobs + job_count; job++)
		if (job->control_channel != channel) {
			job->control_channel = 0;
			job->last = false;
			memset(job->channels, 0, sizeof(job->channels));
		}
}

void jobs_reaped(pid_t pid, int wait_status)
{
	for (struct job *job = jobs; job < jobs + job_count; job++)
		if (job->pid == pid && !job->linger_until) {
			job->status = proc_status(wait_status);
			job->linger_until = clock_ms() + LINGER_MS;
			fd_drop(&job->slave);
		}
}

/* A helper such as the tee of `exec > >(tee log)` outlives the command by a moment, and has its last words.
 */
static bool lingers(const struct mux *m, struct job *job)
{
	struct mux_source all = { 0 };

	for (size_t i = 0; i < JOB_CHANNELS; i++) {
		const struct mux_source one = mux_source(m, job->channels[i]);

		all.open |= one.open;
		all.stalled |= one.open && one.stalled;
		all.sent += one.sent;
	}
	if (!job->linger_bytes)
		job->linger_bytes = all.sent + LINGER_BYTES;
	if (all.stalled)
		job->linger_until = clock_ms() + LINGER_MS;
	return all.open && !job->killed && all.sent < job->linger_bytes && clock_left(job->linger_until);
}

static void finish(struct mux *m, struct job *job)
{
	struct job_record end = { .op = JOB_EXIT, .a = (uint32_t)job->status };

	if (job->last)
		workspace_still();
	if (end.a) {
		check_disk();
		end.b = (strain_oom_kills() > job->oom_kills ? STRAIN_MEMORY : 0U) |
			(job->disk_full ? STRAIN_DISK : 0U);
	}
	if (job->control >= 0)
		fd_write_all(job->control, &end, sizeof(end));
	for (size_t i = 0; i < JOB_CHANNELS; i++)
		if (job->channels[i])
			mux_finish(m, job->channels[i]);
	close_job(job);
	*job = jobs[--job_count];
}

int jobs_finish(struct mux *m)
{
	int wait_ms = -1;

	for (size_t i = job_count; i-- > 0;) {
		/* The end of its output mostly comes with its exit, and the next pump reads that. */
		const bool just_ended = !jobs[i].linger_bytes;

		if (!jobs[i].linger_until)
			wait_ms = wait_ms < 0 ? STRAIN_CHECK_MS : wait_ms;
		else if (lingers(m, &jobs[i]))
			wait_ms = just_ended || wait_ms == 0 ? 0 : LINGER_CHECK_MS;
		else
			finish(m, &jobs[i]);
	}
	return wait_ms;
}

static void signal_job(struct job *job, int sig)
{
	/* A shell runs its commands in groups of their own. */
	pid_t foreground = job->master >= 0 ? tcgetpgrp(job->master) : -1;

	job->killed |= sig == SIGKILL || job->linger_until;
	if (sig == SIGKILL)
		family_kill(job->pid);
	if (foreground > 1 && foreground != job->pid)
		kill(-foreground, sig);
	if (kill(-job->pid, sig) < 0 && !job->linger_until)
		kill(job->pid, sig); /* it has not made its group yet */
}

static void obey(struct job *job)
{
	struct job_record order;
	ssize_t n = recv(job->control, &order, sizeof(order), MSG_PEEK);

	if (n == 0) {
		/* Nobody is left to hear how it ends. */
		if (!job->stays)
			signal_job(job, SIGKILL);
		fd_drop(&job->control);
	}
	if (n != sizeof(order) || fd_read_exact(job->control, &order, sizeof(order)) < 0)
		return;
	if (order.op == JOB_SIGNAL)
		signal_job(job, (int)order.a);
	else if (order.op == JOB_RESIZE)
		resize(job, order.a, order.b);
}

size_t jobs_waiting(struct pollfd p[JOBS_MAX])
{
	for (size_t i = 0; i < job_count; i++)
		p[i] = (struct pollfd){ .fd = jobs[i].control, .events = POLLIN };
	return job_count;
}

void jobs_serve(const struct pollfd *p, size_t count)
{
	static int64_t next_check;

	for (size_t i = 0; i < count; i++)
		if (p[i].revents)
			obey(&jobs[i]);
	if (count && !clock_left(next_check)) {
		check_disk();
		strain_relieve();
		next_check = clock_ms() + STRAIN_CHECK_MS;
	}
}

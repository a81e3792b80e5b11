#include "sandbox/task.h"

#include <poll.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"

enum { TAIL_KEPT = 1400, PIECE = 128 * 1024 };

static void keep_tail(struct buf *tail, const char *data, size_t len)
{
	for (size_t i = len > TAIL_KEPT ? len - TAIL_KEPT : 0; i < len; i++)
		if (data[i] && data[i] != '\r')
			buf_putc(tail, data[i]);
	if (tail->len > TAIL_KEPT)
		buf_skip(tail, tail->len - TAIL_KEPT);
}

/* Returns whether there is more to send. */
static bool feed(int to, int from)
{
	ssize_t n = from < 0 ? 0 : sendfile(to, from, NULL, PIECE);

	if (n > 0 || (n < 0 && (errno == EAGAIN || errno == EINTR)))
		return true;
	shutdown(to, SHUT_WR);
	return false;
}

static int too_late(const struct task *task, struct err *e)
{
	return err_msg(e, -ETIMEDOUT, "%.100s did not end within %s", task->argv[0],
		       text_duration(task->limit_ms).s);
}

static int exchange(const struct task *task, const struct job *job, struct buf *tail, struct err *e)
{
	struct pollfd p[3] = {
		{ .fd = job->streams[JOB_STREAM_IO], .events = POLLIN },
		{ .fd = job->streams[JOB_STREAM_ERR], .events = POLLIN },
		{ .fd = job->streams[JOB_STREAM_IO], .events = POLLOUT },
	};
	const int64_t deadline = task->limit_ms ? clock_ms() + task->limit_ms : INT64_MAX;
	AUTO_FREE char *piece = xalloc(PIECE);

	fd_nonblock(p[0].fd);
	while (p[0].fd >= 0 || p[1].fd >= 0) {
		if (!clock_left(deadline))
			return too_late(task, e);
		if (poll(p, COUNT(p), clock_left(deadline)) <= 0)
			continue;
		if (p[2].revents && !feed(p[2].fd, task->input))
			p[2].fd = -1;
		for (size_t i = 0; i < 2; i++) {
			ssize_t n = p[i].revents ? fd_read_some(p[i].fd, piece, PIECE) : 0;

			if (p[i].revents && n <= 0)
				p[i].fd = -1;
			if (n > 0 && (i == 1 || task->merged))
				keep_tail(tail, piece, (size_t)n);
			if (n > 0 && i == 0 && task->output &&
			    task->output(task->ctx, piece, (size_t)n, e) < 0)
				return e->code;
		}
	}
	return task->limit_ms && fd_wait(job->control, POLLIN, clock_left(deadline)) == 0 ? too_late(task, e)
											  : 0;
}

int task_run(struct sandbox *sb, const struct task *task, struct err *e)
{
	const struct job_spec spec = {
		.argv = task->argv,
		.env = task->env,
		.user = task->user ? task->user : "root",
		.cwd = task->cwd ? task->cwd : "/",
		.merged = task->merged,
		.stays = task->stays,
	};
	AUTO_FREE char *shown = text_command(task->argv);
	AUTO_BUF struct buf tail = { 0 };
	unsigned strain = 0;
	struct job job;
	int status;

	if (link_exec(sb->link, &spec, &job, e) < 0)
		return sandbox_blame(sb, e);
	*link_waiters(sb->link) += !task->limit_ms;
	status = exchange(task, &job, &tail, e) < 0 ? e->code : job_wait(&job, &strain, e);
	*link_waiters(sb->link) -= !task->limit_ms;
	job_close(&job);
	buf_trim(&tail);
	if (status <= task->tolerated)
		return status < 0 ? sandbox_blame(sb, e) : 0;
	strain = sandbox_strain(sb, strain);
	return err_msg(e, -EIO, "%.100s%s ended with status %d%s%s%s", shown,
		       strlen(shown) > 100 ? "..." : "", status,
		       strain & STRAIN_MEMORY ? ", out of memory"
		       : strain & STRAIN_DISK ? ", out of disk space"
					      : "",
		       tail.len ? ":\n" : "", buf_str(&tail));
}

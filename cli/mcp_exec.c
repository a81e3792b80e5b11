/* mcp_exec.c: the tools that run commands, in the foreground and in the background. */
#include <poll.h>
#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/mcp_job.h"

struct mcp_process {
	int64_t number;
	unsigned users; /* its thread, its sandbox's table, and calls */
	struct mcp_job job;
	struct clip output; /* since it was last read */
	int64_t deadline;
	int stop, ended; /* eventfds, which stay readable */
	struct err failure; /* once it has ended; its code is 0 for none */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all processes, and their tables */
static int64_t last_number;

static void tell_end(struct mcp_call *c, const struct mcp_job *job)
{
	mcp_remark(c, "exit code %d%s%s", job->status, *job->remark ? ": " : "", job->remark);
	c->failed = job->status != 0;
}

static bool has_ended(const struct mcp_process *p)
{
	return fd_wait(p->ended, POLLIN, 0) > 0;
}

/* With the lock held. */
static void release(struct mcp_process *p)
{
	if (--p->users)
		return;
	clip_free(&p->output);
	fd_drop(&p->stop);
	fd_drop(&p->ended);
	free(p);
}

static void *follow(void *ctx)
{
	struct mcp_process *p = ctx;

	mcp_job_finish(&p->job, p->stop, p->deadline, &p->failure);
	eventfd_write(p->ended, 1);
	pthread_mutex_lock(&lock);
	release(p);
	pthread_mutex_unlock(&lock);
	return NULL;
}

/* A free place, or else that of the oldest process that has ended. */
static struct mcp_process **find_room(struct mcp_sandbox *sb)
{
	struct mcp_process **room = NULL;

	for (struct mcp_process **at = sb->processes; at < sb->processes + MCP_PROCESSES_MAX; at++) {
		if (!*at)
			return at;
		if (has_ended(*at) && (!room || (*at)->number < (*room)->number))
			room = at;
	}
	return room;
}

static int start_background(struct mcp_call *c, const struct mcp_job *job, int64_t deadline, struct err *e)
{
	struct mcp_process *p = xalloc(sizeof(*p)), **room;
	pthread_t thread;
	int r;

	*p = (struct mcp_process){ .users = 1,
				   .job = *job,
				   .output.limit = job->out->limit,
				   .deadline = deadline,
				   .stop = eventfd(0, EFD_CLOEXEC),
				   .ended = eventfd(0, EFD_CLOEXEC) };
	p->job.out = &p->output;
	p->job.lock = &lock;
	r = p->stop < 0 || p->ended < 0 ? err_set(e, -errno, "start the command") : 0;
	pthread_mutex_lock(&lock);
	room = find_room(c->sandbox);
	if (r == 0 && !room)
		r = err_msg(
			e, -EBUSY,
			"%d background processes are running, which is the limit; end one with process_stop",
			MCP_PROCESSES_MAX);
	r = r < 0 ? r : mcp_job_start(&p->job, c->sandbox->id, e);
	if (r == 0 && pthread_create(&thread, NULL, follow, p) != 0) {
		fd_drop(&p->job.sock);
		r = err_msg(e, -EAGAIN, "the host has no thread to spare for the command");
	}
	if (r == 0 && room) {
		pthread_detach(thread);
		if (*room)
			release(*room);
		*room = p;
		p->users += 2;
		p->number = ++last_number;
		buf_printf(&c->text, "process %lld started; process_output reads it, process_stop ends it",
			   (long long)p->number);
	}
	release(p);
	pthread_mutex_unlock(&lock);
	return r;
}

int mcp_exec(struct mcp_call *c, struct err *e)
{
	const bool background = json_get_bool(c->arguments, "background");
	const int64_t ms = 1000 * mcp_number(c, "timeout_seconds", background ? 0 : MCP_EXEC_SECONDS);
	const int64_t deadline = ms ? clock_ms() + ms : INT64_MAX;
	AUTO_CLIP struct clip output = { .limit = (size_t)mcp_number(c, "max_output_bytes", CLIP_DEFAULT) };
	struct mcp_job job = { .argv = ARGV("/bin/sh", "-c", "--", json_get_text(c->arguments, "command")),
			       .out = &output };
	int r;

	if (background)
		return start_background(c, &job, deadline, e);
	r = mcp_job_start(&job, c->sandbox->id, e) < 0 ? e->code
						       : mcp_job_finish(&job, c->cancel, deadline, e);
	clip_take(&output, &c->text);
	if (r == -ETIME)
		return err_msg(e, r,
			       "timed out after %s and was killed; raise timeout_seconds, or set background",
			       text_duration(ms).s);
	if (r == 0)
		tell_end(c, &job);
	return r;
}

static struct mcp_process *hold(const struct mcp_call *c, struct err *e)
{
	const int64_t number = mcp_number(c, "process", 0);
	struct mcp_process *p = NULL;

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < MCP_PROCESSES_MAX; i++)
		if (c->sandbox->processes[i] && c->sandbox->processes[i]->number == number)
			p = c->sandbox->processes[i];
	if (p)
		p->users++;
	pthread_mutex_unlock(&lock);
	if (!p)
		err_msg(e, -ENOENT,
			"sandbox %s has no process %lld; give the number that exec with background returned",
			c->sandbox->id, (long long)number);
	return p;
}

/* The rest of a character that has only begun is still to come. */
static void take_output(struct mcp_call *c, struct mcp_process *p, bool ended)
{
	size_t whole;

	clip_take(&p->output, &c->text);
	whole = ended ? c->text.len : clip_whole(buf_str(&c->text), c->text.len);
	clip_add(&p->output, buf_str(&c->text) + whole, c->text.len - whole);
	buf_cut(&c->text, whole);
}

static int visit(struct mcp_call *c, bool stop, struct err *e)
{
	struct mcp_process *p = hold(c, e);
	struct pollfd fds[] = { { .fd = p ? p->ended : -1, .events = POLLIN },
				{ .fd = c->cancel, .events = POLLIN } };
	int r = 0;

	if (!p)
		return e->code;
	if (stop)
		eventfd_write(p->stop, 1);
	poll(fds, COUNT(fds), stop ? -1 : (int)mcp_number(c, "wait_seconds", 0) * 1000);
	pthread_mutex_lock(&lock);
	if (!fds[1].revents)
		take_output(c, p, fds[0].revents);
	if (!fds[0].revents)
		mcp_remark(c, "still running");
	else if (p->failure.code == -ECANCELED)
		mcp_remark(c, "stopped");
	else if (p->failure.code)
		r = err_msg(e, p->failure.code, "%s", p->failure.msg);
	else
		tell_end(c, &p->job);
	release(p);
	pthread_mutex_unlock(&lock);
	return r;
}

int mcp_process_output(struct mcp_call *c, struct err *e)
{
	return visit(c, false, e);
}

int mcp_process_stop(struct mcp_call *c, struct err *e)
{
	return visit(c, true, e);
}

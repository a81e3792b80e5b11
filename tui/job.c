#include "tui/job.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/fs.h"
#include "base/proc.h"
#include "tui/frame.h"

enum { SAID_MAX = 4096 };

struct job {
	struct job *next;
	struct pane *pane;
	void (*work)(void *ctx);
	void (*done)(struct pane *p, void *ctx);
	void *ctx;
	_Atomic bool finished;
};

static struct job *jobs; /* oldest first; the main thread's */
static int wake = -1; /* never closed, since a thread may outlast the board */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t started = PTHREAD_COND_INITIALIZER;
static size_t unstarted;

int jobs_open(struct err *e)
{
	wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return wake < 0 ? err_set(e, -errno, "open the dashboard") : wake;
}

static void *run_job(void *arg)
{
	struct job *job = arg;

	job->work(job->ctx);
	job->finished = true;
	eventfd_write(wake, 1);
	return NULL;
}

void job_start(struct pane *p, void (*work)(void *ctx), void (*done)(struct pane *p, void *ctx), void *ctx)
{
	struct job *job = xalloc(sizeof(*job)), **end = &jobs;
	pthread_t thread;

	*job = (struct job){ .pane = p, .work = work, .done = done, .ctx = ctx };
	while (*end)
		end = &(*end)->next;
	*end = job;
	if (pthread_create(&thread, NULL, run_job, job) == 0)
		pthread_detach(thread);
	else
		run_job(job);
}

void jobs_collect(void)
{
	eventfd_t count;

	eventfd_read(wake, &count);
	for (struct job **at = &jobs; *at;) {
		struct job *job = *at;

		if (!job->finished) {
			at = &job->next;
			continue;
		}
		*at = job->next;
		job->done(job->pane, job->ctx);
		free(job);
	}
}

void jobs_forget(const struct pane *p)
{
	for (struct job *job = jobs; job; job = job->next)
		if (job->pane == p)
			job->pane = NULL;
}

void jobs_close(void)
{
	pthread_mutex_lock(&lock);
	while (unstarted)
		pthread_cond_wait(&started, &lock);
	pthread_mutex_unlock(&lock);
}

struct wks_job {
	struct board *board;
	struct strv argv;
	char *cwd;
	size_t limit;
	struct wks_result result;
	struct buf said;
	void (*done)(struct pane *p, struct wks_result *result, void *ctx);
	void *ctx;
};

static void count_unstarted(bool more)
{
	pthread_mutex_lock(&lock);
	unstarted = more ? unstarted + 1 : unstarted - 1;
	pthread_cond_signal(&started);
	pthread_mutex_unlock(&lock);
}

static void read_said(int errors, struct buf *out)
{
	const off_t size = lseek(errors, 0, SEEK_END);
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv lines = { 0 };

	lseek(errors, size > SAID_MAX ? size - SAID_MAX : 0, SEEK_SET);
	fd_slurp(errors, SAID_MAX, &text);
	strv_split(&lines, buf_str(&text), text.len, '\n');
	for (size_t i = 0; i < lines.n; i++) {
		const char *rest = text_after(lines.v[i], "wks: ");

		buf_printf(out, "%s%s", i ? "\n" : "", rest ? rest : lines.v[i]);
	}
}

/* Returns the pid, and in *out the end of its stdout that is ours. */
static pid_t start_wks(const struct wks_job *job, int errors, int *out, struct err *e)
{
	struct proc child = { .argv = strv_items(&job->argv),
			      .program = "/proc/self/exe",
			      .cwd = job->cwd,
			      .err = errors,
			      .detach = true };
	int ends[2];
	pid_t pid;

	if (job->cwd && access(job->cwd, X_OK) < 0)
		return err_set(e, -errno, "cannot enter %s", job->cwd);
	if (errors < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return err_set(e, -errno, "start wks");
	*out = ends[0];
	child.out = ends[1];
	pid = proc_start(&child, e);
	close(ends[1]);
	return pid;
}

static void run_wks(void *ctx)
{
	struct wks_job *job = ctx;
	AUTO_FD int errors = memfd_create("stderr", MFD_CLOEXEC), out = -1;
	struct err e;
	pid_t pid = start_wks(job, errors, &out, &e);

	count_unstarted(false);
	if (pid < 0) {
		job->result.status = pid;
		buf_puts(&job->said, e.msg);
	} else if (fd_slurp(out, job->limit, &job->result.out) == -EFBIG) {
		proc_end(&pid);
		job->result.status = -EFBIG;
		buf_printf(&job->said, "'wks %s' printed more than the limit of %s", job->argv.v[1],
			   text_size(job->limit).s);
	} else {
		job->result.status = proc_wait(pid);
		read_said(errors, &job->said);
		if (job->result.status && !job->said.len)
			buf_printf(&job->said, "'wks %s' ended with status %d", job->argv.v[1],
				   job->result.status);
	}
}

static void wks_done(struct pane *p, void *ctx)
{
	struct wks_job *job = ctx;

	job->result.said = buf_str(&job->said);
	if (job->done) {
		job->done(p, &job->result, job->ctx);
	} else {
		board_say(job->board, job->result.status ? STYLE_RED : STYLE_GREEN, "%s", job->result.said);
		board_stir(job->board, STIR_STORE | STIR_POOL);
	}
	buf_free(&job->result.out);
	buf_free(&job->said);
	strv_free(&job->argv);
	free(job->cwd);
	free(job);
}

void job_wks(struct pane *p, const char *cwd, const char *const *words, size_t limit,
	     void (*done)(struct pane *p, struct wks_result *result, void *ctx), void *ctx)
{
	struct wks_job *job = xalloc(sizeof(*job));

	*job = (struct wks_job){
		.board = p->board, .cwd = cwd ? xstrdup(cwd) : NULL, .limit = limit, .done = done, .ctx = ctx
	};
	strv_add(&job->argv, "wks");
	strv_add_all(&job->argv, words);
	count_unstarted(true);
	job_start(p, run_wks, wks_done, job);
}

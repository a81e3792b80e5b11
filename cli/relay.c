#include "cli/relay.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/fs.h"
#include "cli/notify.h"
#include "cli/screen_modes.h"
#include "sandbox/link.h"

enum { DETACH_KEY = ']' & 0x1f };
enum { PIECE = 128 * 1024, TERMINAL_BUSY_US = 100000, THREAD_STACK = 512 * 1024 };

struct flow {
	struct relay *relay;
	int from, to;
	bool terminal;
	bool seen; /* it goes to the user's terminal, whether the command has one or not */
};

struct relay {
	struct stdio_shape shape;
	struct flow input, outputs[JOB_STREAMS];
	atomic_uint open_outputs;
	atomic_int failure;
	atomic_bool finished;
	int done, events;
	bool detachable;
	atomic_bool detach_key;
	int screen; /* where the pty's output goes */
	pthread_mutex_t lock;
	struct screen_modes modes;
	struct seam seam;
	unsigned writing; /* flows that are in a write to the terminal */
	struct buf notice; /* waits for a seam */
	int notice_to;
};

static bool in_foreground(void)
{
	pid_t group = tcgetpgrp(STDIN_FILENO);

	return group < 0 || group == getpgrp();
}

void stdio_read_size(struct stdio_shape *shape)
{
	struct winsize size = { 0 };

	for (int fd = 0; fd < 3 && ioctl(fd, TIOCGWINSZ, &size) < 0; fd++)
		;
	shape->rows = size.ws_row;
	shape->cols = size.ws_col;
}

struct stdio_shape stdio_shape_now(void)
{
	struct stdio_shape shape = { 0 };
	struct stat out, err;

	for (int fd = 2; fd >= 0; fd--)
		if (tcgetattr(fd, &shape.modes) == 0)
			shape.terminals |= 1U << fd;
	if (shape.terminals)
		stdio_read_size(&shape);
	shape.raw = (shape.terminals & 3) == 3 && in_foreground();
	shape.merged = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &err) == 0 &&
		       !S_ISCHR(out.st_mode) && out.st_dev == err.st_dev && out.st_ino == err.st_ino;
	return shape;
}

/* Keys are not ours while we are in the background, or while a pager further down the pipeline is up. */
static bool terminal_is_ours(const struct relay *r)
{
	struct termios now;

	return in_foreground() &&
	       (r->shape.raw || tcgetattr(STDIN_FILENO, &now) < 0 || (now.c_lflag & ICANON));
}

static void pass_keys(const struct flow *f)
{
	struct relay *r = f->relay;
	char keys[4096];

	for (;;) {
		ssize_t n;

		fd_wait(f->from, POLLIN, -1);
		if (r->finished)
			return;
		if (!terminal_is_ours(r)) {
			usleep(TERMINAL_BUSY_US);
			continue;
		}
		n = fd_read_some(f->from, keys, sizeof(keys));
		if (n < 0 || (n == 0 && (r->shape.raw || !isatty(f->from))))
			return;
		if (r->detachable && n == 1 && keys[0] == DETACH_KEY) {
			r->detach_key = true;
			eventfd_write(r->events, 1);
			return;
		}
		/* The host's terminal has turned Ctrl-D into an empty read. */
		if (n == 0)
			keys[n++] = (char)r->shape.modes.c_cc[VEOF];
		if (fd_write_all(f->to, keys, (size_t)n) < 0)
			return;
	}
}

static void *pass_input(void *ctx)
{
	const struct flow *f = ctx;

	if (f->terminal) {
		pass_keys(f);
	} else {
		fd_copy(f->from, f->to);
		if (f->to != f->relay->outputs[JOB_STREAM_TTY].from)
			shutdown(f->to, SHUT_WR);
	}
	return NULL;
}

/* With the lock held. */
static void offer_notice(struct relay *r)
{
	if (!r->notice.len || r->writing || !seam_is_here(&r->seam))
		return;
	fd_write_all(r->notice_to, r->notice.data, r->notice.len);
	buf_free(&r->notice);
}

void relay_notify(struct relay *r, const char *text)
{
	AUTO_BUF struct buf notice = { 0 };
	const int to = notify_compose(text, &notice);

	if (to < 0)
		return;
	if (!r || r->finished) {
		fd_write_all(to, notice.data, notice.len);
		return;
	}
	pthread_mutex_lock(&r->lock);
	buf_cut(&r->notice, 0);
	buf_add(&r->notice, notice.data, notice.len);
	r->notice_to = to;
	offer_notice(r);
	pthread_mutex_unlock(&r->lock);
}

static int show_piece(const struct flow *f, const char *piece, size_t len)
{
	struct relay *r = f->relay;
	int result;

	pthread_mutex_lock(&r->lock);
	if (f->terminal)
		screen_modes_watch(&r->modes, piece, len);
	seam_watch(&r->seam, piece, len);
	r->writing++;
	pthread_mutex_unlock(&r->lock);
	result = fd_write_all(f->to, piece, len);
	pthread_mutex_lock(&r->lock);
	r->writing--;
	offer_notice(r);
	pthread_mutex_unlock(&r->lock);
	return result;
}

/* Returns 0 at the end of the output. */
static int pass_piece(const struct flow *f, char *piece)
{
	/* With no events asked for, a pipe still tells when its reader has left. */
	struct pollfd p[] = { { .fd = f->from, .events = POLLIN }, { .fd = f->to } };
	ssize_t n = recv(f->from, piece, PIECE, MSG_DONTWAIT);
	int r;

	if (n < 0 && (errno == EAGAIN || errno == EINTR))
		return poll(p, COUNT(p), -1) > 0 && p[1].revents ? -EPIPE : 1;
	if (n <= 0)
		return 0;
	r = f->terminal || f->seen ? show_piece(f, piece, (size_t)n) : fd_write_all(f->to, piece, (size_t)n);
	return r < 0 ? r : 1;
}

static void *pass_output(void *ctx)
{
	const struct flow *f = ctx;
	struct relay *r = f->relay;
	char piece[PIECE];
	int result;

	while ((result = pass_piece(f, piece)) > 0)
		;
	if (result < 0) {
		/* The command's next write meets a broken pipe. Emptying the socket wakes a blocked sender.
		 */
		shutdown(f->from, SHUT_RD);
		while (recv(f->from, piece, sizeof(piece), MSG_DONTWAIT) > 0)
			;
		if (r->detachable && !f->terminal)
			eventfd_write(r->events, 1);
		if (result != -EPIPE && result != -ECONNRESET && !f->terminal)
			r->failure = result;
	}
	if (atomic_fetch_sub(&r->open_outputs, 1) == 1)
		eventfd_write(r->done, 1);
	return NULL;
}

static void start_thread(void *(*run)(void *), struct flow *f)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	if (pthread_create(&thread, &attributes, run, f) != 0)
		abort();
	pthread_attr_destroy(&attributes);
}

struct relay *relay_start(const struct stdio_shape *shape, unsigned its_terminals, bool detachable,
			  int *streams, size_t count)
{
	struct relay *r = xalloc(sizeof(*r));
	const bool keys = (its_terminals & 1) && count > JOB_STREAM_TTY;

	r->shape = *shape;
	r->detachable = detachable;
	r->outputs[JOB_STREAM_TTY].from = -1;
	r->done = eventfd(0, EFD_CLOEXEC);
	r->events = eventfd(0, EFD_CLOEXEC);
	r->screen = its_terminals & 2 ? STDOUT_FILENO : its_terminals & 4 ? STDERR_FILENO : STDIN_FILENO;
	r->open_outputs = (unsigned)count;
	pthread_mutex_init(&r->lock, NULL);
	relay_resume(r);
	for (size_t i = 0; i < count; i++) {
		const int to = i == JOB_STREAM_IO    ? STDOUT_FILENO
			       : i == JOB_STREAM_ERR ? STDERR_FILENO
						     : r->screen;

		r->outputs[i] = (struct flow){ r, fd_take(&streams[i]), to, i == JOB_STREAM_TTY, isatty(to) };
		start_thread(pass_output, &r->outputs[i]);
	}
	r->input = (struct flow){ r, STDIN_FILENO, r->outputs[keys ? JOB_STREAM_TTY : JOB_STREAM_IO].from,
				  keys && (shape->terminals & 1), false };
	start_thread(pass_input, &r->input);
	return r;
}

int relay_done_fd(const struct relay *r)
{
	return r->done;
}

int relay_event_fd(const struct relay *r)
{
	return r->events;
}

enum relay_event relay_event(struct relay *r)
{
	eventfd_t count;

	eventfd_read(r->events, &count);
	return r->detach_key ? RELAY_DETACH_KEY : RELAY_READER_LEFT;
}

void relay_suspend(struct relay *r)
{
	if (r && r->shape.raw && !r->finished && in_foreground())
		tcsetattr(STDIN_FILENO, TCSANOW, &r->shape.modes);
}

void relay_resume(struct relay *r)
{
	if (r && r->shape.raw && !r->finished && in_foreground()) {
		const struct termios raw = stdio_raw_modes(&r->shape);

		tcsetattr(STDIN_FILENO, TCSANOW, &raw);
	}
}

int relay_finish(struct relay *r, struct err *e)
{
	AUTO_BUF struct buf undo = { 0 };

	if (!r)
		return 0;
	pthread_mutex_lock(&r->lock);
	screen_modes_undo(&r->modes, &undo);
	r->seam = (struct seam){ 0 }; /* a sequence that is still open will never be finished */
	offer_notice(r);
	pthread_mutex_unlock(&r->lock);
	fd_write_all(r->screen, undo.data, undo.len);
	relay_suspend(r);
	r->finished = true;
	return r->failure ? err_set(e, r->failure, "write the command's output") : 0;
}

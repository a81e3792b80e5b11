/* say.c: all that wks itself writes to stderr. Safe from any thread. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <termios.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "cli/cli.h"
#include "tui/term.h"

enum { REDRAW_MS = 80, ANSWER_MAX = 4096 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	bool quiet, bar_shown;
	char step[256];
	int64_t step_began, drawn;
} screen;

static bool in_foreground(int fd)
{
	pid_t group = tcgetpgrp(fd);

	return group < 0 || group == getpgrp();
}

static void clear_bar(void)
{
	if (screen.bar_shown)
		fd_write_all(STDERR_FILENO, "\r\033[K", 4);
	screen.bar_shown = false;
	screen.drawn = 0;
}

/* A terminal in raw mode does not return to the left edge by itself. */
static const char *line_end(void)
{
	struct termios modes;

	return tcgetattr(STDERR_FILENO, &modes) == 0 && !(modes.c_oflag & OPOST) ? "\r\n" : "\n";
}

/* Later lines are indented, so that quoted text cannot pass for a message of ours. */
static void write_message(const char *text, bool end_line)
{
	AUTO_BUF struct buf out = { 0 };
	const char *end = line_end();

	buf_puts(&out, "wks: ");
	for (;;) {
		size_t len = strcspn(text, "\n");

		text_clean(&out, text, len, TEXT_KEEP_LINES);
		if (!text[len] || !text[len + 1])
			break;
		buf_printf(&out, "%s     ", end);
		text += len + 1;
	}
	buf_puts(&out, end_line ? end : text_ends(out.data, " ") ? "" : " ");
	clear_bar();
	fd_write_all(STDERR_FILENO, out.data, out.len);
}

enum message { MESSAGE_ALWAYS, MESSAGE_NOTE, MESSAGE_QUESTION };

static PRINTF_LIKE(2, 0) void message(enum message kind, const char *fmt, va_list ap)
{
	AUTO_FREE char *text = xvformat(fmt, ap);

	pthread_mutex_lock(&lock);
	if (kind != MESSAGE_NOTE || !screen.quiet)
		write_message(text, kind != MESSAGE_QUESTION);
	pthread_mutex_unlock(&lock);
}

void say(const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	message(MESSAGE_ALWAYS, fmt, ap);
	va_end(ap);
}

void note(const char *fmt, ...)
{
	va_list ap;

	va_start(ap, fmt);
	message(MESSAGE_NOTE, fmt, ap);
	va_end(ap);
}

void cli_set_quiet(bool quiet)
{
	pthread_mutex_lock(&lock);
	screen.quiet = quiet;
	pthread_mutex_unlock(&lock);
}

static void draw_step(const char *step, uint64_t done, uint64_t total)
{
	const bool fresh = strncmp(step, screen.step, sizeof(screen.step) - 1) != 0;
	const int64_t now = clock_ms();
	AUTO_BUF struct buf out = { 0 };
	AUTO_FREE char *shown = NULL;
	struct term t;

	if (fresh) {
		snprintf(screen.step, sizeof(screen.step), "%s", step);
		screen.step_began = now;
	} else if (now - screen.drawn < REDRAW_MS) {
		return;
	}
	screen.drawn = now;
	t = term_of(STDERR_FILENO);
	if (!t.columns || !in_foreground(STDERR_FILENO))
		return;
	if (!t.redraws) {
		if (fresh)
			write_message(step, true);
		return;
	}
	shown = text_shown(step);
	buf_putc(&out, '\r');
	term_bar(&out, &t, shown, done, total, now - screen.step_began);
	buf_puts(&out, "\033[K");
	fd_write_all(STDERR_FILENO, out.data, out.len);
	screen.bar_shown = true;
}

static void on_step(void *ctx, const char *step, uint64_t done, uint64_t total)
{
	(void)ctx;
	pthread_mutex_lock(&lock);
	if (step && !screen.quiet) {
		draw_step(step, done, total);
	} else {
		clear_bar();
		screen.step[0] = '\0';
	}
	pthread_mutex_unlock(&lock);
}

static void on_note(void *ctx, const char *text)
{
	(void)ctx;
	note("%s", text);
}

const struct progress *cli_progress(void)
{
	static const struct progress progress = { on_step, on_note, NULL };

	return &progress;
}

bool can_ask(void)
{
	return isatty(STDIN_FILENO) && isatty(STDERR_FILENO) && in_foreground(STDIN_FILENO);
}

char *ask(const char *fmt, ...)
{
	AUTO_BUF struct buf line = { 0 };
	va_list ap;
	char c;

	fflush(stdout);
	va_start(ap, fmt);
	message(MESSAGE_QUESTION, fmt, ap);
	va_end(ap);
	/* A byte at a time, since what follows the answer belongs to the command. */
	while (fd_read_some(STDIN_FILENO, &c, 1) == 1) {
		if (c == '\n') {
			buf_trim(&line);
			return buf_take(&line);
		}
		if (line.len < ANSWER_MAX)
			buf_putc(&line, c);
	}
	fd_write_all(STDERR_FILENO, "\n", 1);
	return NULL;
}

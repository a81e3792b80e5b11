#include "tui/screen.h"

#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "base/fs.h"
#include "base/text.h"

/* Mouse reports in their long form, and brackets around pasted text. */
#define REPORTS_ON "\033[?1000h\033[?1006h\033[?2004h"
#define REPORTS_OFF "\033[?2004l\033[?1006l\033[?1000l"

enum { ZERO_WIDTH_JOINER = 0x200d, EMOJI_SELECTOR = 0xfe0f };

static struct {
	SCREEN *curses;
	bool colour, unicode;
	volatile sig_atomic_t taken;
	struct termios modes; /* as we found them */
	struct buf farewell; /* what undoes our changes, for a signal handler */
} screen;

static void crashed(int sig)
{
	if (screen.taken && write(STDOUT_FILENO, screen.farewell.data, screen.farewell.len) >= 0)
		tcsetattr(STDIN_FILENO, TCSANOW, &screen.modes);
	raise(sig);
}

static void prepare_for_crash(void)
{
	static const char *const undo[] = { "sgr0", "cnorm", "rmcup" };
	static const int signals[] = { SIGABRT, SIGSEGV, SIGBUS, SIGFPE, SIGILL };
	static char stack[1 << 16];
	const struct sigaction action = { .sa_handler = crashed,
					  .sa_flags = (int)(SA_RESETHAND | SA_ONSTACK) };

	buf_puts(&screen.farewell, REPORTS_OFF);
	for (size_t i = 0; i < COUNT(undo); i++) {
		const char *sequence = tigetstr(undo[i]);

		if (sequence) /* without its padding */
			buf_add(&screen.farewell, sequence, strcspn(sequence, "$"));
	}
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
	for (size_t i = 0; i < COUNT(signals); i++)
		sigaction(signals[i], &action, NULL);
}

int screen_open(struct err *e)
{
	const struct term term = term_of(STDOUT_FILENO);
	void (*on_stop)(int) = signal(SIGTSTP, SIG_IGN); /* so that ncurses leaves it to us */

	/* The user's own locale may not be installed, and only its encoding matters. */
	screen.unicode = term.unicode && setlocale(LC_CTYPE, "C.UTF-8");
	row_set_unicode(screen.unicode);
	tcgetattr(STDIN_FILENO, &screen.modes);
	use_env(false);
	use_tioctl(true); /* some types, such as linux, state no size */
	screen.curses = newterm(NULL, stdout, stdin);
	signal(SIGTSTP, on_stop);
	if (!screen.curses || !tigetstr("cup")) {
		screen_close();
		return err_msg(e, -ENOTTY,
			       "cannot draw the dashboard on a terminal of type '%s'; try "
			       "'TERM=xterm-256color wks', "
			       "or 'wks --help' for the commands",
			       getenv("TERM"));
	}
	screen.colour = term.color && has_colors() && start_color() == OK && use_default_colors() == OK;
	typeahead(-1);
	leaveok(stdscr, true);
	prepare_for_crash();
	return 0;
}

void screen_leave(void)
{
	if (!screen.taken)
		return;
	fd_write_all(STDOUT_FILENO, REPORTS_OFF, strlen(REPORTS_OFF));
	endwin();
	tcsetattr(STDIN_FILENO, TCSANOW, &screen.modes);
	screen.taken = false;
}

void screen_close(void)
{
	screen_leave();
	if (screen.curses && !isendwin())
		endwin();
	if (screen.curses)
		delscreen(TAKE(screen.curses));
	buf_free(&screen.farewell);
}

static void take(void)
{
	screen.taken = true;
	if (isendwin())
		doupdate();
	raw();
	noecho();
	curs_set(0);
	fd_write_all(STDOUT_FILENO, REPORTS_ON, strlen(REPORTS_ON));
	screen_forget();
}

void screen_begin(size_t *columns, size_t *rows)
{
	struct winsize size = { 0 };

	if (!screen.taken)
		take();
	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
	*columns = size.ws_col ? min_size(size.ws_col, SCREEN_SIDE_MAX) : 80;
	*rows = size.ws_row ? min_size(size.ws_row, SCREEN_SIDE_MAX) : 24;
	if (is_term_resized((int)*rows, (int)*columns)) {
		resize_term((int)*rows, (int)*columns);
		screen_forget();
	}
}

void screen_clear(void)
{
	erase();
}

/* One of the 256 colours, or the nearest of the first eight if the terminal has no such palette. */
static int colour_of(int colour)
{
	if (colour < 8 || (COLORS == 256 && colour < 256))
		return colour;
	if (colour < 16)
		return colour - 8;
	if (colour >= 232)
		return colour < 244 ? COLOR_BLACK : COLOR_WHITE;
	colour -= 16;
	return (colour / 36 > 2) | (colour / 6 % 6 > 2) << 1 | (colour % 6 > 2) << 2;
}

/* Returns whether it is wide. */
static bool characters_of(const struct cell *cell, wchar_t *out)
{
	const wchar_t first = cell->codes[0] ? (wchar_t)cell->codes[0] : L' ';
	const int width = text_is_control((uint32_t)first) ? -1 : wcwidth(first);

	if (width != 1 + cell->wide) {
		*out = screen.unicode ? L'\ufffd' : L'?';
		return false;
	}
	*out++ = first;
	/* Terminals do not agree on how wide the two that are left out make an emoji. */
	for (size_t i = 1; i < COUNT(cell->codes) && cell->codes[i - 1] && cell->codes[i]; i++)
		if (cell->codes[i] != ZERO_WIDTH_JOINER && cell->codes[i] != EMOJI_SELECTOR &&
		    !text_is_control(cell->codes[i]) && wcwidth((wchar_t)cell->codes[i]) == 0)
			*out++ = (wchar_t)cell->codes[i];
	return cell->wide;
}

static attr_t attributes_of(const struct cell *c)
{
	return (c->bold ? A_BOLD : 0) | (c->dim ? A_DIM : 0) | (c->underline ? A_UNDERLINE : 0) |
	       (c->italic ? A_ITALIC : 0) | (c->reverse ? A_REVERSE : 0);
}

void screen_put(size_t x, size_t y, const struct cell *cells, size_t count)
{
	if (y >= (size_t)LINES || x >= (size_t)COLS)
		return;
	count = min_size(count, (size_t)COLS - x);
	for (size_t i = 0; i < count; i++) {
		const struct cell *c = &cells[i];
		wchar_t text[COUNT(c->codes) + 1] = { 0 };
		const bool wide = characters_of(c, text);
		int pair = 0;
		cchar_t drawn;

		if (screen.colour && (c->fg >= 0 || c->bg >= 0))
			pair = alloc_pair(colour_of(c->fg), colour_of(c->bg));
		if (pair < 0)
			pair = 0;
		setcchar(&drawn, wide && i + 1 == count ? L" " : text, attributes_of(c), 0, &pair);
		mvadd_wch((int)y, (int)(x + i), &drawn);
		i += wide;
	}
}

void screen_show(void)
{
	refresh();
}

void screen_forget(void)
{
	clearok(curscr, true);
}

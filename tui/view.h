/* view.h: what a pane of the dashboard is. A view supplies rows and keys; scrolling, search, follow mode and
 * the mouse are the board's. No view calls ncurses, and none waits for another process: see job.h. */
#pragma once

#include "trace/store.h"
#include "tui/row.h"

struct board;
struct pane;

/* A key is its character, or one of these. */
enum key {
	PRESS_ENTER = 0x110000,
	PRESS_ESCAPE,
	PRESS_TAB,
	PRESS_BACKTAB,
	PRESS_BACKSPACE,
	PRESS_UP,
	PRESS_DOWN,
	PRESS_LEFT,
	PRESS_RIGHT,
	PRESS_PAGE_UP,
	PRESS_PAGE_DOWN,
	PRESS_HOME,
	PRESS_END,
};
#define PRESS_CONTROL(letter) ((letter)&0x1f)

/* One table drives the keys, the bottom line and the help. A list ends with { .run = NULL }. */
struct binding {
	int keys[3]; /* 0 where there are fewer */
	const char *hint; /* a word for the bottom line, or NULL to stay out of it */
	const char *help;
	void (*run)(struct pane *p); /* gets the pane whose view has the binding */
	bool (*applies)(const struct pane *p); /* NULL: always. If not, the key goes to the next table */
};

/* Why a view should look again; a mask. */
enum stir {
	STIR_STORE = 1, /* runs or events may have been written */
	STIR_POOL = 2, /* the daemon or a warm sandbox came or went */
	STIR_TIMER = 4, /* see pane_again() */
	STIR_SIZE = 8, /* the pane's columns or rows have changed */
	STIR_ALL = 15, /* it has just been opened, or come into sight */
};

/* One place on a terminal, for a view that draws a screen in place of rows. */
struct cell {
	uint32_t codes[4]; /* a character and its marks, ended by 0 if fewer; none: a blank */
	int16_t fg, bg; /* of the 256 colours, or -1 for the terminal's own */
	bool wide, bold, dim, underline, italic, reverse;
};

struct view {
	const char *title;
	bool of_run; /* it shows the selected run: it is opened only if there is one, and anew for another */
	bool has_cursor; /* otherwise the keys scroll it as text */
	bool follows; /* it starts in follow mode, at its end */
	size_t state_size; /* of pane->state, which starts as zeros */
	void (*close)(struct pane *p); /* frees what the state holds; may be NULL */
	/* Called only while it is in sight, at most some 30 times a second. Takes a few milliseconds at most;
	 * what is left over can go on after pane_again(p, 0). */
	void (*refresh)(struct pane *p, unsigned stirred);
	size_t (*count)(const struct pane *p);
	/* A row wider than the pane is cut, and can be scrolled sideways. */
	void (*row)(struct pane *p, size_t index, struct row *out);
	const char *(*empty)(
		const struct pane *p); /* what to say when there are no rows; may have newlines */
	const struct binding *bindings; /* or NULL */

	/* The rest may be NULL. */
	void (*heading)(struct pane *p, struct row *out); /* a line above the rows that does not scroll */
	/* Draws a row as p->columns cells and returns true; row() then serves for search alone. */
	bool (*cells)(struct pane *p, size_t index, struct cell *out);
	/* For a view that holds a window on more rows than count() says. The user is about to move up
	 * (direction -1) or down (1), or to the very first or last (`far`). It moves p->cursor and
	 * p->top along with its rows. */
	void (*reach)(struct pane *p, int direction, bool far);
	/* In place of the search through row(): moves the cursor to the next match, now or in later
	 * refreshes, and says so itself if there is none. */
	void (*find)(struct pane *p, const char *text, int direction);
};

struct pane {
	struct board *board;
	const struct view *view;
	void *state;
	size_t columns, rows; /* the room for rows, without the heading */
	/* The board keeps these within count(), and the cursor in sight. */
	size_t cursor, top, left;
	bool follow;
	int64_t due; /* clock_ms() of the next STIR_TIMER, or 0 */
};

/* Asks for one STIR_TIMER after `ms`, unless an earlier one is due. */
void pane_again(struct pane *p, int ms);

extern const struct view view_runs, view_trace, view_network, view_data, view_changes, view_output, view_pool;

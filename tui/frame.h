/* frame.h: the board from inside. No view includes this.
 *
 *   board.c         which panes are open, in sight and due
 *   board_loop.c    waiting, signals, and lending the terminal out
 *   board_draw.c    where everything goes, and drawing it
 *   board_keys.c    keys and the mouse; board_help.c tells of them
 *   board_move.c    scrolling and search
 *   board_dialog.c  remarks, questions and pages
 */
#pragma once

#include "base/text.h"
#include "tui/board.h"
#include "tui/input.h"
#include "tui/watch.h"

enum { TAB_COUNT = 6, SEARCH_MAX = 256 /* bytes */, CHOICES_MAX = 12, FRAME_MS = 33 };

struct box {
	size_t x, y, columns, rows;
};

static inline bool box_has(struct box box, size_t x, size_t y)
{
	return x >= box.x && x - box.x < box.columns && y >= box.y && y - box.y < box.rows;
}

/* A pane with what only the board knows of it. */
struct window {
	struct pane pane;
	unsigned stirred; /* since its last refresh */
	bool in_sight;
	struct box box; /* of its rows, with the margin */
	size_t settled_cursor, settled_top;
};

struct question {
	struct question *next;
	char *text;
	struct {
		int key;
		char *label;
		struct box box;
	} choices[CHOICES_MAX];
	size_t count;
	bool seen;
	void (*answered)(struct board *b, int key, void *ctx);
	void *ctx;
};

struct board {
	struct store *store;
	bool store_gone; /* it was deleted, and there is no new one yet */
	struct window *runs, *tabs[TAB_COUNT]; /* NULL while closed */
	struct window *page, *cover; /* over the tab, and over both sides; or NULL */
	size_t tab;
	char run[RUN_ID_LEN + 1]; /* whose views are open */
	bool on_runs, zoomed;
	struct question *question; /* the first of a queue */
	struct row remark;
	struct buf search;
	bool typing; /* the search */

	size_t columns, rows;
	struct box left, right, tab_boxes[TAB_COUNT]; /* a side that is hidden has no columns */
	bool dirty;
	int64_t next_refresh, next_draw;

	int signals, jobs;
	struct watch watch;
	struct buf typed;
	int64_t typed_at, clicked_at;
	size_t clicked_y;
	int key; /* that is being served */
	bool pasting, ended;
	int status;
};

extern const struct view *const tab_views[TAB_COUNT];

struct window *window_open(struct board *b, const struct view *view) NEVER_NULL;
void window_close(struct window **w); /* *w may be NULL */
void board_open(struct board *b);
void board_close(struct board *b);
/* Opens, closes, sizes and refreshes panes. Mere stirs and timers wait unless `all`. */
void board_update(struct board *b, bool all);
int64_t board_due(const struct board *b); /* when board_update() has work, or INT64_MAX */
struct window *board_shown(const struct board *b); /* on the right side; NULL if that needs a run */
struct window *board_focused(const struct board *b); /* or NULL */
void board_suspend(struct board *b);

void layout_sides(struct board *b);
void layout_window(const struct board *b, struct window *w);
void board_draw(struct board *b);
/* For screen_put(): `columns` of a row, with the looks that are set in `over` added. */
void draw_row(size_t x, size_t y, size_t columns, const struct row *r, struct cell over);

/* The tables in which a key is looked up, in that order. */
struct reach {
	struct key_table {
		const char *title;
		const struct binding *bindings;
		struct pane *pane;
	} tables[6];
	size_t count;
};

/* The board's own keys: those that go before a view's, and those that go after all others. */
extern const struct binding first_bindings[], board_bindings[];
struct reach keys_in_reach(const struct board *b);
const struct binding *reach_find(const struct reach *r, int key, struct pane **pane);
void board_input(struct board *b, const struct input *in);

#define HELP_TITLE "Help"
void help_open(struct board *b);
void keys_hints(struct board *b, struct row *out);
struct short_text key_name(int key);

void window_settle(struct window *w);
void pane_move(struct pane *p, ptrdiff_t rows);
void pane_scroll(struct pane *p, ptrdiff_t rows); /* the rows move, and the cursor only if it must */
void pane_jump(struct pane *p, int direction); /* to the first or last */
bool pane_shift(struct pane *p, int direction); /* sideways; false if it is at that end */
void pane_search(struct pane *p, int direction, bool from_here);
char *search_shown(const struct board *b) NEVER_NULL; /* as a row would have it */

void board_cover(struct board *b, const char *title, struct sheet *sheet); /* a page over both sides */
const char *page_title(const struct window *w) NEVER_NULL;
void question_draw(struct board *b);
void question_input(struct board *b, const struct input *in);
void question_answer(struct board *b, int key);

int jobs_open(struct err *e); /* returns what to poll */
void jobs_collect(void);
void jobs_forget(const struct pane *p);
void jobs_close(void); /* waits until each wks has been started */

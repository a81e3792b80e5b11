/* board.h: what the dashboard does for its views. All of it belongs to the main thread. */
#pragma once

#include "tui/view.h"

/* Runs the dashboard on our terminal until the user leaves, and returns the exit status. */
int dashboard_run(struct err *e);

struct store *board_store(struct board *b) NEVER_NULL;
/* The pane of view_runs or view_pool. These two are refreshed even when out of sight, for the top line. */
struct pane *board_pane(struct board *b, const struct view *view) NEVER_NULL;
void board_show(struct board *b, const struct view *view); /* brings it into sight, with the focus */
bool pane_has_focus(const struct pane *p); /* its bindings also work while it is merely in sight */
/* Has every view in sight refreshed soon. */
void board_stir(struct board *b, unsigned stirred);

/* A remark on the bottom line, until the next key. One that is too long for it opens as a page. */
void board_say(struct board *b, enum style style, const char *fmt, ...) PRINTF_LIKE(3, 4);

struct choice {
	int key; /* 0 ends the list */
	const char *label;
};
/* Asks in a box. `answered` is called once, with the key chosen, or 0 for Escape or the dashboard's end; it
 * frees ctx. What it acts on belongs in ctx, since the selection can change meanwhile. */
void board_ask(struct board *b, const char *question, const struct choice *choices,
	       void (*answered)(struct board *b, int key, void *ctx), void *ctx);
/* Shows a sheet, which it takes over, in the place of p until Escape. It scrolls and searches as a view. */
void board_page(struct pane *p, const char *title, struct sheet *sheet);
size_t board_page_columns(const struct pane *p); /* how wide that page will be */
/* Gives the terminal to `wks WORDS...` in the folder `cwd`, and takes it back when that ends. */
void board_hand_over(struct board *b, const char *cwd, const char *const *words);

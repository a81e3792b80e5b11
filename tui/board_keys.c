/* board_keys.c: the board's own keys, and the way from a key or a click to what it does. */
#include "base/clock.h"
#include "base/text.h"
#include "tui/cells.h"
#include "tui/frame.h"
#include "tui/runs.h"
#include "tui/screen.h"

enum { WHEEL_ROWS = 3, DOUBLE_CLICK_MS = 400 };

static void up(struct pane *p)
{
	pane_move(p, -1);
}

static void down(struct pane *p)
{
	pane_move(p, 1);
}

static void page_up(struct pane *p)
{
	pane_move(p, -(ptrdiff_t)p->rows);
}

static void page_down(struct pane *p)
{
	pane_move(p, (ptrdiff_t)p->rows);
}

static void half_up(struct pane *p)
{
	pane_move(p, -(ptrdiff_t)(p->rows + 1) / 2);
}

static void half_down(struct pane *p)
{
	pane_move(p, (ptrdiff_t)(p->rows + 1) / 2);
}

static void first(struct pane *p)
{
	pane_jump(p, -1);
}

static void last(struct pane *p)
{
	pane_jump(p, 1);
}

static void left(struct pane *p)
{
	if (!pane_shift(p, -1) && !p->board->cover && !p->board->zoomed)
		p->board->on_runs = true;
}

static void right(struct pane *p)
{
	if (!pane_shift(p, 1) && !p->board->cover && !p->board->zoomed)
		p->board->on_runs = false;
}

static bool is_uncovered(const struct pane *p)
{
	return !p->board->cover;
}

static bool is_on_runs(const struct pane *p)
{
	return p->board->on_runs && is_uncovered(p) && p->board->run[0];
}

static void other_side(struct pane *p)
{
	p->board->on_runs = !p->board->on_runs;
}

static bool has_page(const struct pane *p)
{
	return p->board->cover || p->board->page;
}

static void close_page(struct pane *p)
{
	window_close(p->board->cover ? &p->board->cover : &p->board->page);
}

static void back(struct pane *p)
{
	struct board *b = p->board;

	if (b->search.len)
		buf_cut(&b->search, 0);
	else if (b->zoomed)
		b->zoomed = false;
	else
		b->on_runs = true;
}

static void show_tab(struct pane *p)
{
	board_show(p->board, tab_views[p->board->key - '1']);
}

static void other_run(struct pane *p)
{
	pane_move(&p->board->runs->pane, p->board->key == '[' ? -1 : 1);
}

static void start_search(struct pane *p)
{
	buf_cut(&p->board->search, 0);
	p->board->typing = true;
}

static bool has_search(const struct pane *p)
{
	return p->board->search.len;
}

static void search_on(struct pane *p)
{
	pane_search(p, p->board->key == 'n' ? 1 : -1, false);
}

/* From the list of runs, it is the view beside it that follows. */
static struct pane *follower(const struct board *b)
{
	struct window *w = board_shown(b);

	return w && w->in_sight && !b->cover && w->pane.view->follows ? &w->pane : NULL;
}

static bool can_follow(const struct pane *p)
{
	return follower(p->board);
}

static void toggle_follow(struct pane *p)
{
	p = follower(p->board);
	if (p && p->follow)
		p->follow = false;
	else if (p)
		pane_jump(p, 1);
}

static void zoom(struct pane *p)
{
	p->board->zoomed = !p->board->zoomed;
}

static void redraw(struct pane *p)
{
	screen_forget();
	board_stir(p->board, STIR_STORE | STIR_POOL);
}

static void suspend(struct pane *p)
{
	board_suspend(p->board);
}

static void help(struct pane *p)
{
	if (p->board->cover && text_is(page_title(p->board->cover), HELP_TITLE))
		close_page(p);
	else
		help_open(p->board);
}

static void quit(struct pane *p)
{
	p->board->ended = true;
}

const struct binding first_bindings[] = {
	{ { PRESS_ENTER }, "open", "On the list of runs: go to the view of the run", other_side, is_on_runs },
	{ { PRESS_ESCAPE }, "back", "Close a page such as this", close_page, has_page },
	{ .run = NULL },
};

const struct binding board_bindings[] = {
	{ { PRESS_UP, 'k' }, NULL, "Up", up, NULL },
	{ { PRESS_DOWN, 'j' }, NULL, "Down", down, NULL },
	{ { PRESS_LEFT, 'h' }, NULL, "Scroll left, then go to the runs", left, NULL },
	{ { PRESS_RIGHT, 'l' }, NULL, "Scroll right, then go to the view", right, NULL },
	{ { PRESS_PAGE_UP, PRESS_CONTROL('b') }, NULL, "A page up", page_up, NULL },
	{ { PRESS_PAGE_DOWN, PRESS_CONTROL('f') }, NULL, "A page down", page_down, NULL },
	{ { PRESS_CONTROL('u') }, NULL, "Half a page up", half_up, NULL },
	{ { PRESS_CONTROL('d') }, NULL, "Half a page down", half_down, NULL },
	{ { PRESS_HOME, 'g' }, NULL, "To the start", first, NULL },
	{ { PRESS_END, 'G' }, NULL, "To the end, and follow it", last, NULL },
	{ { '/' }, "search", "Search, in either case", start_search, NULL },
	{ { 'n', 'N' }, "next", "The next or the previous match", search_on, has_search },
	{ { PRESS_TAB, PRESS_BACKTAB },
	  "switch",
	  "Switch between the runs and the view",
	  other_side,
	  is_uncovered },
	{ { '1', '2', '3' }, NULL, "Show Trace, Network or Data", show_tab, NULL },
	{ { '4', '5', '6' }, NULL, "Show Changes, Output or Pool", show_tab, NULL },
	{ { '[', ']' }, NULL, "The previous or the next run", other_run, is_uncovered },
	{ { 'f' }, "follow", "Follow what is new, or stop following", toggle_follow, can_follow },
	{ { 'z' }, "zoom", "Give this side the whole window, or share it again", zoom, is_uncovered },
	{ { PRESS_ESCAPE }, NULL, "Back: end the search, then the zoom, then go to the runs", back, NULL },
	{ { PRESS_CONTROL('l') }, NULL, "Draw the screen anew", redraw, NULL },
	{ { PRESS_CONTROL('z') }, NULL, "Suspend the dashboard", suspend, NULL },
	{ { '?' }, NULL, "This help", help, NULL },
	{ { 'q', PRESS_CONTROL('c') }, NULL, "Quit; runs go on", quit, NULL },
	{ .run = NULL },
};

static void add_table(struct reach *r, const char *title, const struct binding *bindings, struct window *w)
{
	if (bindings)
		r->tables[r->count++] = (struct key_table){ title, bindings, &w->pane };
}

struct reach keys_in_reach(const struct board *b)
{
	struct window *focused = board_focused(b) ? board_focused(b) : b->runs, *shown = board_shown(b);
	struct reach r = { 0 };

	add_table(&r, NULL, first_bindings, focused);
	add_table(&r, focused->pane.view->title, focused->pane.view->bindings, focused);
	if (shown && shown != focused && b->right.columns && !b->cover)
		add_table(&r, shown->pane.view->title, shown->pane.view->bindings, shown);
	add_table(&r, "Requests and hosts", network_bindings, b->runs);
	if (!b->cover)
		add_table(&r, "The selected run", run_bindings, b->runs);
	add_table(&r, "Everywhere", board_bindings, focused);
	return r;
}

const struct binding *reach_find(const struct reach *r, int key, struct pane **pane)
{
	for (const struct key_table *t = r->tables; t < r->tables + r->count; t++)
		for (const struct binding *k = t->bindings; k->keys[0]; k++)
			if ((k->keys[0] == key || k->keys[1] == key || k->keys[2] == key) &&
			    (!k->applies || k->applies(t->pane))) {
				*pane = t->pane;
				return k;
			}
	return NULL;
}

static void press(struct board *b, int key)
{
	const struct reach reach = keys_in_reach(b);
	struct pane *pane;
	const struct binding *binding = reach_find(&reach, key, &pane);

	b->key = key;
	if (binding)
		binding->run(pane);
}

static void type_character(struct board *b, int key)
{
	if (key < PRESS_ENTER && !text_is_control((uint32_t)key) && b->search.len + 4 <= SEARCH_MAX)
		utf8_add(&b->search, (uint32_t)key);
}

static void type_search(struct board *b, int key)
{
	size_t len = b->search.len;

	if (key == PRESS_ENTER) {
		b->typing = false;
		if (len && board_focused(b))
			pane_search(&board_focused(b)->pane, 1, true);
	} else if (key == PRESS_BACKSPACE && len) {
		while ((b->search.data[--len] & 0xc0) == 0x80)
			continue;
		buf_cut(&b->search, len);
	} else if (key == PRESS_ESCAPE || key == PRESS_BACKSPACE || key == PRESS_CONTROL('c') ||
		   key == PRESS_CONTROL('u')) {
		b->typing = key == PRESS_CONTROL('u');
		buf_cut(&b->search, 0);
	} else {
		type_character(b, key);
	}
}

static struct window *window_at(const struct board *b, const struct input *in)
{
	if (b->cover)
		return b->cover;
	return box_has(b->left, in->x, in->y)    ? b->runs
	       : box_has(b->right, in->x, in->y) ? board_shown(b)
						 : NULL;
}

static void click(struct board *b, const struct input *in)
{
	struct window *w = window_at(b, in);
	bool again = clock_ms() - b->clicked_at < DOUBLE_CLICK_MS && in->y == b->clicked_y &&
		     w == board_focused(b);
	struct pane *p;

	for (size_t i = 0; i < TAB_COUNT; i++)
		if (box_has(b->tab_boxes[i], in->x, in->y))
			board_show(b, tab_views[i]);
	if (!w || w == b->cover)
		return;
	p = &w->pane;
	b->on_runs = w == b->runs;
	if (!p->view->has_cursor || !box_has(w->box, in->x, in->y) ||
	    p->top + in->y - w->box.y >= p->view->count(p))
		return;
	p->cursor = p->top + in->y - w->box.y;
	p->follow = false;
	b->clicked_at = again ? 0 : clock_ms();
	b->clicked_y = in->y;
	if (again)
		press(b, PRESS_ENTER);
}

static void wheel(struct board *b, const struct input *in)
{
	struct window *w = window_at(b, in);
	const int direction = in->key == PRESS_UP ? -1 : 1;

	if (w == b->runs)
		pane_move(&w->pane, direction);
	else if (w)
		pane_scroll(&w->pane, (ptrdiff_t)direction * WHEEL_ROWS);
}

void board_input(struct board *b, const struct input *in)
{
	const bool is_key = in->kind == INPUT_KEY;

	if (b->pasting) {
		if (is_key && b->typing && !b->question)
			type_character(b, in->key);
		return;
	}
	row_free(&b->remark);
	if (is_key && (in->key == PRESS_CONTROL('z') || in->key == PRESS_CONTROL('l') ||
		       (in->key == PRESS_CONTROL('c') && b->question)))
		press(b, in->key);
	else if (b->question)
		question_input(b, in);
	else if (is_key)
		(b->typing ? type_search : press)(b, in->key);
	else
		(in->kind == INPUT_CLICK ? click : wheel)(b, in);
}

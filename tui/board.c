/* board.c: the panes: which are open, which are in sight, and when each is refreshed. */
#include "base/clock.h"
#include "tui/frame.h"
#include "tui/runs.h"

enum { POOL_TAB = TAB_COUNT - 1, REST_PER_WORK = 2, REST_MAX_MS = 500 };

const struct view *const tab_views[TAB_COUNT] = { &view_trace,   &view_network, &view_data,
						  &view_changes, &view_output,  &view_pool };

struct window *window_open(struct board *b, const struct view *view)
{
	struct window *w = xalloc(sizeof(*w));

	w->pane = (struct pane){ .board = b,
				 .view = view,
				 .state = xalloc(view->state_size ? view->state_size : 1),
				 .follow = view->follows };
	w->stirred = STIR_ALL;
	return w;
}

void window_close(struct window **w)
{
	if (!*w)
		return;
	if ((*w)->pane.view->close)
		(*w)->pane.view->close(&(*w)->pane);
	jobs_forget(&(*w)->pane);
	free((*w)->pane.state);
	free(TAKE(*w));
}

void board_open(struct board *b)
{
	b->runs = window_open(b, &view_runs);
	b->tabs[POOL_TAB] = window_open(b, &view_pool);
	b->on_runs = b->dirty = true;
}

void board_close(struct board *b)
{
	while (b->question)
		question_answer(b, 0);
	for (size_t i = 0; i < TAB_COUNT; i++)
		window_close(&b->tabs[i]);
	window_close(&b->runs);
	window_close(&b->page);
	window_close(&b->cover);
	row_free(&b->remark);
	buf_free(&b->search);
}

struct store *board_store(struct board *b)
{
	return b->store;
}

struct pane *board_pane(struct board *b, const struct view *view)
{
	return view == &view_runs ? &b->runs->pane : &b->tabs[POOL_TAB]->pane;
}

void board_show(struct board *b, const struct view *view)
{
	window_close(&b->cover);
	b->on_runs = view == &view_runs;
	for (size_t i = 0; i < TAB_COUNT; i++)
		if (tab_views[i] == view) {
			window_close(&b->page);
			b->tab = i;
		}
}

struct window *board_shown(const struct board *b)
{
	return b->page ? b->page : b->tabs[b->tab];
}

struct window *board_focused(const struct board *b)
{
	return b->cover ? b->cover : b->on_runs ? b->runs : board_shown(b);
}

bool pane_has_focus(const struct pane *p)
{
	const struct window *w = board_focused(p->board);

	return w && &w->pane == p;
}

void board_stir(struct board *b, unsigned stirred)
{
	if (b->runs)
		b->runs->stirred |= stirred;
	for (size_t i = 0; i < TAB_COUNT; i++)
		if (b->tabs[i])
			b->tabs[i]->stirred |= stirred;
}

void pane_again(struct pane *p, int ms)
{
	int64_t due = clock_ms() + ms;

	if (!p->due || due < p->due)
		p->due = due;
}

static bool is_kept_fresh(const struct window *w)
{
	return w && (w->in_sight || !w->pane.view->of_run);
}

static int64_t window_due(const struct board *b, const struct window *w)
{
	int64_t due = INT64_MAX;

	if (!is_kept_fresh(w))
		return due;
	if (w->stirred)
		due = b->next_refresh;
	return w->pane.due && w->pane.due < due ? w->pane.due : due;
}

int64_t board_due(const struct board *b)
{
	int64_t due = window_due(b, b->runs);

	for (size_t i = 0; i < TAB_COUNT; i++)
		if (window_due(b, b->tabs[i]) < due)
			due = window_due(b, b->tabs[i]);
	return due;
}

/* Refreshes it if it is due by `now`, or new in sight or size. Returns whether that served a stir. */
static bool update_window(struct board *b, struct window *w, bool in_sight, int64_t now)
{
	unsigned stirred;

	if (!w)
		return false;
	if (in_sight && !w->in_sight)
		w->stirred = STIR_ALL;
	w->in_sight = in_sight;
	if (!is_kept_fresh(w))
		return false;
	layout_window(b, w);
	if (!(w->stirred & STIR_SIZE) && window_due(b, w) > now) {
		window_settle(w);
		return false;
	}
	stirred = w->stirred;
	w->stirred = 0;
	if (w->pane.due && w->pane.due <= clock_ms()) {
		w->pane.due = 0;
		stirred |= STIR_TIMER;
	}
	if (w->pane.view->refresh)
		w->pane.view->refresh(&w->pane, stirred);
	window_settle(w);
	b->dirty = true;
	return stirred & (STIR_STORE | STIR_POOL);
}

static void follow_selection(struct board *b)
{
	const struct run *run = runs_selected(b);

	if (!text_is(run ? run->id : "", b->run)) {
		for (size_t i = 0; i < TAB_COUNT; i++)
			if (tab_views[i]->of_run)
				window_close(&b->tabs[i]);
		window_close(&b->page);
		memcpy(b->run, run ? run->id : (const char[RUN_ID_LEN + 1]){ 0 }, sizeof(b->run));
	}
	if (run && !b->tabs[b->tab])
		b->tabs[b->tab] = window_open(b, tab_views[b->tab]);
}

void board_update(struct board *b, bool all)
{
	const int64_t start = clock_ms(), now = all ? start : -1;
	int64_t rest;
	bool worked;

	layout_sides(b);
	worked = update_window(b, b->runs, b->left.columns, now);
	follow_selection(b);
	/* A page leaves what is under it in sight, so that Escape finds it as it was. */
	for (size_t i = 0; i < TAB_COUNT; i++)
		worked |= update_window(b, b->tabs[i], i == b->tab && b->right.columns, now);
	update_window(b, b->page, true, now);
	update_window(b, b->cover, true, now);
	rest = (clock_ms() - start) * REST_PER_WORK;
	if (worked)
		b->next_refresh = clock_ms() + (rest < FRAME_MS      ? FRAME_MS
						: rest > REST_MAX_MS ? REST_MAX_MS
								     : rest);
}

/* The list holds every run's id, and reads only the runs that are live or in sight. */
#include "base/clock.h"
#include "base/text.h"
#include "tui/board.h"
#include "tui/runs_state.h"

enum { READ_EVERY_MS = 100, COUNTING_MS = 3 };

static size_t count_runs(const struct pane *p)
{
	return ((const struct runs *)p->state)->roll.n;
}

/* From a row to a place in the roll. */
static size_t place_of(const struct runs *r, size_t index)
{
	size_t place;

	if (index < r->live_count)
		return r->live[index]->place;
	place = r->roll.n - 1 - (index - r->live_count);
	for (size_t i = 0; i < r->live_count && r->live[i]->place >= place; i++)
		place--;
	return place;
}

static size_t index_of(const struct runs *r, size_t place)
{
	size_t index = r->roll.n - 1 - place;

	for (size_t i = 0; i < r->live_count; i++) {
		if (r->live[i]->place == place)
			return i;
		index += r->live[i]->place < place;
	}
	return index;
}

static bool read_run(const struct pane *p, struct listed *l, const char *id)
{
	const struct runs *r = p->state;
	const bool same = text_is(l->run.id, id);
	struct err ignored;
	struct run fresh;

	if (same && l->read == r->edition)
		return true;
	if (store_find(board_store(p->board), id, NULL, &fresh, &ignored) < 0)
		return same;
	run_free(&l->run);
	if (!same)
		*l = (struct listed){ .live = l->live };
	l->run = fresh;
	l->read = r->edition;
	return true;
}

struct listed *runs_at(const struct pane *p, size_t index)
{
	struct runs *r = p->state;
	struct listed *l;
	size_t place;

	if (index >= r->roll.n)
		return NULL;
	if (index < r->live_count)
		return &r->live[index]->listed;
	place = place_of(r, index);
	l = &r->past[place % LISTED_MAX];
	return read_run(p, l, r->roll.v[place].id) ? l : NULL;
}

struct live *runs_find_live(const struct runs *r, const char *id)
{
	for (size_t i = 0; i < r->live_count; i++)
		if (text_is(r->live[i]->listed.run.id, id))
			return r->live[i];
	return NULL;
}

static int newest_first(const void *a, const void *b)
{
	const size_t x = (*(struct live *const *)a)->place, y = (*(struct live *const *)b)->place;

	return (x < y) - (x > y);
}

static bool is_still_live(const struct pane *p, struct live *live, const char *id)
{
	const struct runs *r = p->state;
	const int64_t seq = store_last_seq(board_store(p->board), id);

	/* A request that begins to wait, and every answer to one, leaves an event. */
	live->has_news |= seq != live->seq;
	live->seq = seq;
	live->place = roll_place(&r->roll, id);
	return live->place < r->roll.n && read_run(p, &live->listed, id) && run_is_live(&live->listed.run);
}

/* Its count of tokens goes along, so that its row does not blink. */
static void retire(struct runs *r, struct live *live)
{
	r->asks_changed |= live->ask_count || live->blocked;
	if (live->place < r->roll.n) {
		struct listed *l = &r->past[live->place % LISTED_MAX];

		run_free(&l->run);
		*l = live->listed;
		l->live = NULL;
		live->listed.run = (struct run){ 0 };
	}
	live_free(live);
}

static void read_live(struct pane *p)
{
	struct runs *r = p->state;
	AUTO_STRV struct strv ids = { 0 };
	size_t kept = 0;

	store_live_ids(&ids);
	r->live = xresize(r->live, r->live_count + ids.n + 1, sizeof(struct live *));
	for (size_t i = 0; i < r->live_count; i++) {
		struct live *live = r->live[i];
		AUTO_FREE char *id = xstrdup(live->listed.run.id);

		if (is_still_live(p, live, id))
			r->live[kept++] = live;
		else
			retire(r, live);
	}
	r->live_count = kept;
	for (size_t i = 0; i < ids.n; i++) {
		struct live *live = runs_find_live(r, ids.v[i]) ? NULL : live_new();

		if (live && is_still_live(p, live, ids.v[i]))
			r->live[r->live_count++] = live;
		else if (live)
			live_free(live);
	}
	qsort(r->live, r->live_count, sizeof(struct live *), newest_first);
}

static void move_to(struct pane *p, const char *id)
{
	const struct runs *r = p->state;
	const size_t place = roll_place(&r->roll, id);

	if (place < r->roll.n)
		p->cursor = index_of(r, place);
	else if (p->cursor >= r->roll.n)
		p->cursor = r->roll.n ? r->roll.n - 1 : 0;
}

static void read_list(struct pane *p)
{
	struct runs *r = p->state;
	const struct roll_entry selected =
		p->cursor < r->roll.n ? r->roll.v[place_of(r, p->cursor)] : (struct roll_entry){ 0 };
	const size_t was = p->cursor;

	r->edition++;
	r->stale = false;
	r->read_at = clock_ms();
	if (roll_update(&r->roll, board_store(p->board), &r->failure) == 0)
		r->failure.code = 0;
	read_live(p);
	move_to(p, selected.id);
	/* A list that is scrolled stays still under the cursor. */
	if (p->top && p->top + p->cursor >= was)
		p->top = p->top + p->cursor - was;
}

/* Returns false if the time is up first. */
static bool count_tokens(struct pane *p, size_t index, int64_t deadline)
{
	const struct runs *r = p->state;
	struct listed *l = runs_at(p, index);
	struct err ignored;

	if (!l || l->counted == r->edition)
		return true;
	while (store_count_tokens(board_store(p->board), l->run.id, &l->count, &ignored) > 0)
		if (!clock_left(deadline))
			return false;
	l->tokens = l->count.tokens;
	l->counted = r->edition;
	return true;
}

static void count_tokens_in_sight(struct pane *p)
{
	const int64_t deadline = clock_ms() + COUNTING_MS;
	bool whole = count_tokens(p, p->cursor, deadline);

	for (size_t i = 0; whole && i < min_size(p->rows, LISTED_MAX / 2); i++)
		whole = count_tokens(p, p->top + i, deadline);
	if (!whole)
		pane_again(p, 0);
}

static void refresh(struct pane *p, unsigned stirred)
{
	struct runs *r = p->state;
	const int rest = r->edition ? clock_left(r->read_at + READ_EVERY_MS) : 0;

	r->stale |= stirred & STIR_STORE;
	if (r->stale && rest)
		pane_again(p, rest);
	else if (r->stale)
		read_list(p);
	live_attend(p);
	count_tokens_in_sight(p);
}

static void find(struct pane *p, const char *text, int direction)
{
	const struct runs *r = p->state;
	size_t nearest = SIZE_MAX, best = 0, place = 0;
	struct roll found = { 0 };
	struct err e;
	const int result = roll_search(&found, board_store(p->board), text, &e);

	for (size_t i = 0; i < found.n; i++) {
		size_t index, distance;

		while (place < r->roll.n && r->roll.v[place].number < found.v[i].number)
			place++;
		if (place == r->roll.n || r->roll.v[place].number != found.v[i].number)
			continue;
		index = index_of(r, place);
		distance =
			(r->roll.n - 1 + (direction < 0 ? p->cursor - index : index - p->cursor)) % r->roll.n;
		if (distance < nearest) {
			nearest = distance;
			best = index;
		}
	}
	roll_free(&found);
	if (result < 0)
		board_say(p->board, STYLE_RED, "%s", e.msg);
	else if (nearest == SIZE_MAX)
		board_say(p->board, STYLE_YELLOW, "No run matches '%s'", text);
	else
		p->cursor = best;
}

static const char *empty(const struct pane *p)
{
	const struct runs *r = p->state;

	if (r->failure.code)
		return r->failure.msg;
	/* The other side says what to type, where there is one. */
	return p->columns != board_pane(p->board, &view_pool)->columns
		       ? ""
		       : "No runs yet.\n\nIn a git repo, type one of:\n\n  wks run -- make test\n  wks "
			 "shell\n  wks claude";
}

static void close_runs(struct pane *p)
{
	struct runs *r = p->state;

	for (size_t i = 0; i < r->live_count; i++)
		live_free(r->live[i]);
	for (size_t i = 0; i < LISTED_MAX; i++)
		run_free(&r->past[i].run);
	live_forget_waiting(r);
	free(r->live);
	roll_free(&r->roll);
}

const struct run *runs_selected(struct board *b)
{
	const struct pane *p = board_pane(b, &view_runs);
	const struct listed *l = runs_at(p, p->cursor);

	return l ? &l->run : NULL;
}

void runs_select(struct board *b, const char *id)
{
	struct pane *p = board_pane(b, &view_runs);
	const struct runs *r = p->state;
	AUTO_FREE char *wanted = xstrdup(id);

	if (roll_place(&r->roll, wanted) == r->roll.n)
		read_list(p);
	move_to(p, wanted);
	pane_again(p, 0);
}

const struct view view_runs = {
	.title = "Runs",
	.has_cursor = true,
	.state_size = sizeof(struct runs),
	.close = close_runs,
	.refresh = refresh,
	.count = count_runs,
	.row = runs_row,
	.empty = empty,
	.heading = runs_heading,
	.find = find,
};

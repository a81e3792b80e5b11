/* trace.c: view_trace. The window moves along with the cursor, a slice at a time. */
#include "tui/trace.h"

#include "base/clock.h"
#include "base/text.h"
#include "tui/runs.h"

enum {
	CHUNK = 256, /* events in one query */
	CHUNK_WITH_OUTPUT = 32,
	SLICE_MS = 3,
	SLICE_WEIGHT = TREE_WINDOW / 8,
	MARGIN = 256, /* rows to have ready on each side of the cursor */
	LAG_MAX = TREE_WINDOW / 2, /* when following; beyond it, the window leaps */
};

/* Where the cursor is, in terms that outlast a new layout. */
struct place {
	int64_t seq;
	uint32_t line;
	size_t height; /* rows between the pane's top and the cursor */
};

bool trace_fetch(void *pane, int64_t seq, struct event *out)
{
	const struct pane *p = pane;
	const struct trace *t = p->state;
	struct err e;

	return store_event(board_store(p->board), t->run, seq, out, &e) > 0;
}

static bool read_events(struct pane *p, struct event_query query,
			int (*fn)(void *ctx, const struct event *event))
{
	struct trace *t = p->state;
	struct err e = { 0 };

	free(TAKE(t->problem));
	if (store_events(board_store(p->board), t->run, &query, fn, t, &e) < 0)
		t->problem = xstrdup(e.msg);
	return !t->problem;
}

static int note_end(void *ctx, const struct event *event)
{
	((struct trace *)ctx)->end = event->seq;
	return 0;
}

static int add_event(void *ctx, const struct event *event)
{
	struct trace *t = ctx;

	if (t->shows_output || !event_is(event, EVENT_OUTPUT))
		tree_add(&t->tree, event);
	return 0;
}

static int note_workspace(void *ctx, const struct event *event)
{
	struct trace *t = ctx;
	AUTO_JSON struct json_object *fields = event_fields(event);

	if (!t->workspace && json_get_text(fields, "workspace"))
		t->workspace = xformat("%s/", json_get_text(fields, "workspace"));
	return 0;
}

static void read_end(struct pane *p)
{
	struct trace *t = p->state;
	const int64_t known = t->end;
	AUTO_STRV struct strv kinds = { 0 };

	read_events(p, (struct event_query){ .after = known, .last = 1, .without_data = true }, note_end);
	if (t->workspace || known >= CHUNK || known == t->end)
		return;
	strv_add(&kinds, event_kind_names[EVENT_RUN]);
	read_events(p, (struct event_query){ .after = known, .through = CHUNK, .kinds = &kinds },
		    note_workspace);
}

static bool has_more(const struct trace *t, int direction)
{
	return direction > 0 ? t->tree.through < t->end : t->tree.after > 0;
}

/* By one chunk at least. */
static void widen(struct pane *p, int direction, int ms)
{
	struct trace *t = p->state;
	struct tree *tree = &t->tree;
	const int64_t chunk = t->shows_output ? CHUNK_WITH_OUTPUT : CHUNK, deadline = clock_ms() + ms;
	const size_t enough = tree->weight + SLICE_WEIGHT;

	while (has_more(t, direction)) {
		struct event_query query = { .without_data = !t->shows_output };

		if (direction > 0) {
			query.after = tree->through;
			query.through = t->end - query.after > chunk ? query.after + chunk : t->end;
		} else {
			query.through = tree->after;
			query.after = query.through > chunk ? query.through - chunk : 0;
		}
		if (!read_events(p, query, add_event))
			return;
		if (direction > 0)
			tree->through = query.through;
		else
			tree->after = query.after;
		if (tree->weight >= enough || clock_ms() >= deadline)
			return;
	}
}

static size_t selected_row(const struct pane *p)
{
	const size_t last = ((const struct trace *)p->state)->tree.row_count - 1;

	return p->follow ? last : min_size(p->cursor, last);
}

const struct node *trace_selected(const struct pane *p)
{
	const struct tree *tree = &((const struct trace *)p->state)->tree;

	return tree->row_count ? &tree->nodes[tree->rows[selected_row(p)].node] : NULL;
}

/* Comes before any change of the tree, and settle() after it. */
static struct place hold(struct pane *p)
{
	struct tree *tree = &((struct trace *)p->state)->tree;
	const size_t row = selected_row(p), around = p->rows + MARGIN;

	if (!tree->row_count)
		return (struct place){ 0 };
	tree_pin(tree, row - min_size(row, around), min_size(row, around) + around);
	return (struct place){ tree->nodes[tree->rows[row].node].seq, tree->rows[row].line,
			       row - min_size(row, p->top) };
}

static void settle(struct pane *p, int direction, struct place place)
{
	struct trace *t = p->state;

	tree_settle(&t->tree, direction, (struct tree_source){ trace_fetch, p });
	p->cursor = p->follow && t->tree.row_count ? t->tree.row_count - 1
						   : tree_row_of(&t->tree, place.seq, place.line);
	p->top = p->cursor - min_size(p->cursor, place.height);
	t->cursor = p->cursor;
}

/* Starts a new window on both sides of an event. Pinned rows stay. */
static void leap(struct pane *p, int64_t seq, struct place place)
{
	struct trace *t = p->state;
	AUTO_EVENT struct event event = { 0 };

	t->tree.after = t->tree.through = seq;
	widen(p, -1, 0);
	widen(p, 1, 0);
	if (trace_fetch(p, seq, &event) && (t->shows_output || !event_is(&event, EVENT_OUTPUT)))
		tree_add(&t->tree, &event)->is_pinned = true;
	settle(p, seq ? 1 : -1, place);
}

static void start_afresh(struct pane *p, int64_t seq, struct place place)
{
	tree_empty(&((struct trace *)p->state)->tree);
	leap(p, seq, place);
}

static bool is_outside(const struct tree *tree, int64_t seq)
{
	return seq <= tree->after || seq > tree->through;
}

void trace_go_to(struct pane *p, int64_t seq, uint32_t line)
{
	struct trace *t = p->state;
	struct place place = { seq, line, p->rows / 2 };
	const bool is_near = !is_outside(&t->tree, seq) && tree_node(&t->tree, seq);
	const size_t top = p->top;

	p->follow = false;
	if (!is_near)
		start_afresh(p, seq, place);
	tree_reveal(&t->tree, seq);
	settle(p, 1, place);
	if (is_near && p->cursor >= top && p->cursor < top + p->rows)
		p->top = top;
	pane_again(p, 0);
}

/* Whether the window ends too few rows beyond the cursor. It goes by time, as rows of any age may be next to
 * each other in a tree. */
static bool runs_short(const struct pane *p, int direction)
{
	const struct trace *t = p->state;
	const struct tree *tree = &t->tree;
	const struct node *selected = trace_selected(p);
	size_t ready = 0;

	if (!has_more(t, direction))
		return false;
	for (size_t i = 0; selected && i < tree->row_count && ready < p->rows + MARGIN; i++) {
		const int64_t seq = tree->nodes[tree->rows[i].node].seq;

		ready += direction > 0 ? seq > selected->seq && seq <= tree->through
				       : seq < selected->seq && seq > tree->after;
	}
	return ready < p->rows + MARGIN;
}

/* The way in which the window should grow, or 0. Only the user's own way may cost events at the far end. */
static int wanted(const struct pane *p)
{
	const struct trace *t = p->state;
	const int ahead = p->follow ? 1 : t->direction;
	const bool has_room = t->tree.weight < TREE_WINDOW - 2 * SLICE_WEIGHT;

	if (t->problem)
		return 0;
	if (p->follow ? has_more(t, 1) : runs_short(p, ahead))
		return ahead;
	if (has_room && runs_short(p, -ahead))
		return -ahead;
	/* A run that fits is read whole, so that each row has its outcome and its full count. */
	return !has_room ? 0 : has_more(t, 1) ? 1 : has_more(t, -1) ? -1 : 0;
}

static void note_movement(struct pane *p)
{
	struct trace *t = p->state;
	const struct node *selected = trace_selected(p);

	if (p->follow || p->cursor == t->cursor || !selected)
		return;
	t->direction = p->cursor > t->cursor ? 1 : -1;
	t->cursor = p->cursor;
	if (is_outside(&t->tree, selected->seq)) {
		const struct place place = hold(p);

		leap(p, place.seq, place);
	}
}

static void refresh(struct pane *p, unsigned stirred)
{
	struct trace *t = p->state;
	const struct run *run = runs_selected(p->board);
	int direction;

	if (!t->run[0] && run)
		memcpy(t->run, run->id, sizeof(t->run));
	if (!t->direction)
		t->direction = 1;
	if (stirred & STIR_STORE)
		read_end(p);
	note_movement(p);
	if (p->follow && t->end && (!t->tree.count || t->end - t->tree.through > LAG_MAX)) {
		start_afresh(p, t->end, hold(p));
	} else if ((direction = wanted(p))) {
		const struct place place = hold(p);

		widen(p, direction, SLICE_MS);
		settle(p, direction, place);
	}
	if (wanted(p))
		pane_again(p, 0);
}

static void reach(struct pane *p, int direction, bool far)
{
	struct trace *t = p->state;

	t->search = NULL; /* or its match would snatch the cursor */
	if (far) {
		if (has_more(t, direction))
			start_afresh(p, direction > 0 ? t->end : 0, (struct place){ 0 });
		t->cursor = p->cursor = direction > 0 && t->tree.row_count ? t->tree.row_count - 1 : 0;
	} else {
		note_movement(p);
		if (runs_short(p, direction)) {
			const struct place place = hold(p);

			widen(p, direction, 0);
			settle(p, direction, place);
		}
	}
	t->direction = direction;
	pane_again(p, 0);
}

/* The board moves the cursor without telling us, but it then asks for rows. */
static void row(struct pane *p, size_t index, struct row *out)
{
	const struct trace *t = p->state;

	if (p->cursor != t->cursor && !p->follow && (has_more(t, 1) || has_more(t, -1)))
		pane_again(p, 0);
	trace_row(p, index, out);
}

static size_t count(const struct pane *p)
{
	return ((const struct trace *)p->state)->tree.row_count;
}

static bool has_rows(const struct pane *p)
{
	return count(p) > 0;
}

static const char *empty(const struct pane *p)
{
	const struct trace *t = p->state;

	return t->problem ? t->problem : t->end ? "Only output so far. Press o to see it." : "No events yet.";
}

/* On a row with nothing under it, it folds the branch that the row is in. */
static void toggle_fold(struct pane *p)
{
	struct tree *tree = &((struct trace *)p->state)->tree;
	const struct node *n = trace_selected(p);
	const struct place place = hold(p);

	if (n->child || tree_is_folded(tree, n->seq) != tree->all_folded)
		tree_fold(tree, n->seq, !tree_is_folded(tree, n->seq));
	else if (n->up)
		tree_fold(tree, n->parent, true);
	settle(p, 1, place);
	pane_again(p, 0);
}

static void set_all_folds(struct pane *p, bool folded)
{
	const struct place place = hold(p);

	tree_fold_all(&((struct trace *)p->state)->tree, folded);
	settle(p, 1, place);
	pane_again(p, 0);
}

static void fold_all(struct pane *p)
{
	set_all_folds(p, true);
}

static void unfold_all(struct pane *p)
{
	set_all_folds(p, false);
}

static void toggle_output(struct pane *p)
{
	struct trace *t = p->state;
	const struct place place = hold(p);

	t->shows_output = !t->shows_output;
	start_afresh(p, p->follow ? t->end : place.seq, place);
	pane_again(p, 0);
}

static void close_trace(struct pane *p)
{
	struct trace *t = p->state;

	tree_free(&t->tree);
	event_free(&t->output);
	free(t->workspace);
	free(t->problem);
}

static const struct binding bindings[] = {
	{ { PRESS_ENTER }, "open", "Show all of this event", trace_open, has_rows },
	{ { ' ' }, "fold", "Fold or unfold this branch", toggle_fold, has_rows },
	{ { '-' }, NULL, "Fold all branches", fold_all, NULL },
	{ { '+', '=' }, NULL, "Unfold all branches", unfold_all, NULL },
	{ { 'o' }, "output", "Show or hide lines of output", toggle_output, NULL },
	{ .run = NULL },
};

const struct view view_trace = {
	.title = "Trace",
	.of_run = true,
	.has_cursor = true,
	.follows = true,
	.state_size = sizeof(struct trace),
	.close = close_trace,
	.refresh = refresh,
	.count = count,
	.row = row,
	.empty = empty,
	.bindings = bindings,
	.heading = trace_heading,
	.reach = reach,
	.find = trace_find,
};

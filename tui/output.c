/* output.c: the view of a run's terminal. */
#include <errno.h>

#include "base/clock.h"
#include "base/text.h"
#include "trace/export.h"
#include "tui/board.h"
#include "tui/output_terminal.h"
#include "tui/runs.h"

enum { SLICE_MS = 5, BATCH_EVENTS = 512, BATCH_BYTES = 1 << 20 };

/* In the queue, each is followed by its bytes. One with none is a new size. */
struct piece {
	enum output_stream stream;
	size_t len;
	int64_t columns, rows;
};

struct output {
	char run[RUN_ID_LEN + 1];
	struct terminal *terminal;
	int64_t read; /* the seq up to which events are in the queue */
	struct buf queue;
	size_t at; /* in the queue */
	struct piece piece; /* what is left of the one at hand */
	size_t followed; /* 1 + the cursor's column when following last went to it, or 0 */
	bool sized; /* the run had a terminal; otherwise ours is as wide as the pane */
	bool live, behind, capped, dropped;
	struct err failure;
};

static void output_close(struct pane *p)
{
	struct output *o = p->state;

	terminal_free(o->terminal);
	buf_free(&o->queue);
	*o = (struct output){ 0 };
}

static int enqueue(void *ctx, const struct event *event)
{
	struct output *o = ctx;
	struct piece piece = { .len = event->data.len };

	if (event_is(event, EVENT_RUN)) {
		AUTO_JSON struct json_object *fields = event_fields(event);
		const char *what = json_get_text(fields, "event");

		o->capped |= text_is(what, "limit");
		o->dropped |= text_is(what, "dropped") && json_get_int(fields, "bytes") > 0;
		piece = (struct piece){ .columns = json_get_int(fields, "cols"),
					.rows = json_get_int(fields, "rows") };
		if (piece.columns <= 0 || piece.rows <= 0)
			return 0;
	} else if (!piece.len || !event_stream(event, &piece.stream)) {
		return 0;
	}
	buf_add(&o->queue, &piece, sizeof(piece));
	buf_add(&o->queue, buf_str(&event->data), piece.len);
	return o->queue.len < BATCH_BYTES ? 0 : -ENOBUFS;
}

/* Returns whether the store may have more. */
static bool read_batch(struct output *o, struct store *store)
{
	AUTO_STRV struct strv kinds = { 0 };
	struct event_query query = { .after = o->read, .through = o->read + BATCH_EVENTS, .kinds = &kinds };
	struct err e = { 0 };
	int code;

	STRV_ADD(&kinds, event_kind_names[EVENT_RUN], event_kind_names[EVENT_OUTPUT]);
	buf_cut(&o->queue, 0);
	o->at = 0;
	code = store_events(store, o->run, &query, enqueue, o, &e);
	o->failure = e;
	o->read = query.after;
	return code == -ENOBUFS || query.after == query.through;
}

static void play_bite(struct output *o)
{
	size_t len;

	if (!o->piece.len) {
		memcpy(&o->piece, o->queue.data + o->at, sizeof(o->piece));
		o->at += sizeof(o->piece);
	}
	len = min_size(o->piece.len, TERMINAL_BITE);
	if (len) {
		terminal_feed(o->terminal, o->piece.stream, o->queue.data + o->at, len);
	} else {
		terminal_resize(o->terminal, o->piece.columns, o->piece.rows);
		o->sized = true;
	}
	o->at += len;
	o->piece.len -= len;
}

/* Returns whether it has caught up. */
static bool play_slice(struct output *o, struct store *store)
{
	for (const int64_t end = clock_ms() + SLICE_MS; clock_ms() < end;) {
		if (o->at < o->queue.len)
			play_bite(o);
		else if (!read_batch(o, store) && !o->queue.len)
			return true;
	}
	return false;
}

static bool shows_cursor(const struct output *o)
{
	return o->live && o->sized && terminal_cursor(o->terminal).visible;
}

static size_t output_count(const struct pane *p)
{
	const struct output *o = p->state;
	size_t count, line, first_page;

	if (!o->terminal)
		return 0;
	count = grid_count(terminal_grid(o->terminal));
	if (!shows_cursor(o))
		return count;
	line = terminal_cursor(o->terminal).line;
	count = count > line ? count : line + 1;
	if (!p->follow || count <= line + p->rows)
		return count;
	/* Following goes to the last row, which must not take the cursor out of sight. */
	first_page = grid_above(terminal_grid(o->terminal)) + p->rows;
	return line < first_page ? first_page : line + 1 + p->rows / 2;
}

/* Until the cursor moves, the user may look elsewhere. */
static void follow_sideways(struct pane *p, size_t column, bool anew)
{
	struct output *o = p->state;
	const bool moved = anew || o->followed != column + 1;

	o->followed = column + 1;
	if (moved && (column < p->left || column >= p->left + p->columns || column < p->columns / 2))
		p->left = column < p->columns ? 0 : column + 1 - p->columns;
}

static void output_refresh(struct pane *p, unsigned stirred)
{
	struct output *o = p->state;
	const struct run *run = runs_selected(p->board);
	const struct grid *grid;
	size_t forgotten;

	if (o->terminal && !o->sized &&
	    (size_t)terminal_grid(o->terminal)->columns != min_size(p->columns, GRID_COLUMNS_MAX) &&
	    p->columns > 1)
		output_close(p);
	if (!run || (!o->terminal && !(o->terminal = terminal_new((int64_t)p->columns, 24, &o->failure))))
		return;
	memcpy(o->run, run->id, sizeof(o->run));
	o->live = run->state == RUN_RUNNING;
	grid = terminal_grid(o->terminal);
	forgotten = grid->forgotten;
	o->behind = !play_slice(o, board_store(p->board));
	if (o->behind)
		pane_again(p, 0);
	else
		buf_free(&o->queue);
	p->top -= min_size(p->top, grid->forgotten - forgotten);
	p->cursor -= min_size(p->cursor, grid->forgotten - forgotten);
	if (stirred & STIR_SIZE)
		p->left = 0;
	if (p->follow && shows_cursor(o))
		follow_sideways(p, terminal_cursor(o->terminal).column, stirred & STIR_SIZE);
}

static void output_row(struct pane *p, size_t index, struct row *out)
{
	const struct output *o = p->state;
	AUTO_BUF struct buf text = { 0 };

	grid_text(terminal_grid(o->terminal), index, &text);
	row_add(out, STYLE_PLAIN, buf_str(&text));
	if (o->sized)
		row_pad(out, (size_t)terminal_grid(o->terminal)->columns);
}

static bool output_cells(struct pane *p, size_t index, struct cell *out)
{
	const struct output *o = p->state;
	const struct terminal_cursor cursor = terminal_cursor(o->terminal);

	grid_cells(terminal_grid(o->terminal), index, p->left, out, p->columns);
	if (shows_cursor(o) && cursor.line == index && cursor.column - p->left < p->columns)
		out[cursor.column - p->left].reverse ^= true;
	return true;
}

static void output_heading(struct pane *p, struct row *out)
{
	const struct output *o = p->state;
	const struct grid *grid;

	if (!o->terminal)
		return;
	grid = terminal_grid(o->terminal);
	if (o->sized)
		row_addf(out, STYLE_DIM, "terminal %dx%d", grid->columns, grid->rows);
	else
		row_add(out, STYLE_DIM, "stdout and stderr");
	if (o->sized && (size_t)grid->columns > p->columns)
		row_addf(out, STYLE_DIM, ", columns %zu-%zu", p->left + 1, p->left + p->columns);
	if (o->behind)
		row_add(out, STYLE_DIM, ", reading");
	if (o->capped || o->dropped)
		row_add(out, STYLE_YELLOW, o->capped ? ", the end was not recorded" : ", with gaps");
	if (o->failure.code)
		row_addf(out, STYLE_RED, ", %s", o->failure.msg);
	if (grid->forgotten && !grid->alternate)
		row_addf(out, STYLE_DIM, ", the last %zu lines", grid_count(grid));
}

static const char *output_empty(const struct pane *p)
{
	const struct output *o = p->state;

	return o->failure.code ? o->failure.msg
	       : o->behind     ? ""
	       : o->live       ? "The run has printed nothing yet."
	       : o->sized      ? "The run left its screen empty.\n'wks replay' plays what it showed."
			       : "The run printed nothing.";
}

const struct view view_output = {
	.title = "Output",
	.of_run = true,
	.follows = true,
	.state_size = sizeof(struct output),
	.close = output_close,
	.refresh = output_refresh,
	.count = output_count,
	.row = output_row,
	.empty = output_empty,
	.heading = output_heading,
	.cells = output_cells,
};

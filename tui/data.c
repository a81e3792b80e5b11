/* data.c: the view of what a run did to its databases. `wks db diff` reads the whole diff, which may be huge,
 * and hands us a bounded part; a thread draws that. */
#include "base/clock.h"
#include "base/text.h"
#include "trace/event.h"
#include "tui/board.h"
#include "tui/data_drawing.h"
#include "tui/job.h"
#include "tui/runs.h"

#define DIFF_LIMIT "128K"
enum {
	OUTPUT_MAX = 2 << 20, /* that much, with indentation */
	REST_MIN_MS = 1000,
	REST_FACTOR = 4, /* of the time that the last diff took */
};

struct data_view {
	char run[RUN_ID_LEN + 1];
	struct buf diff; /* JSON */
	struct sheet sheet;
	size_t drawn_for; /* columns; 0 if the sheet is not of this diff */
	char *failure, *remark; /* what the last try said, or NULL */
	bool busy, wanted, known, no_databases, alarming;
	/* When the last diff was asked for: */
	enum run_state state;
	int64_t ended, seq, began;
	int64_t rests_until;
};

static void set_text(char **field, const char *text)
{
	free(*field);
	*field = text && *text ? xstrdup(text) : NULL;
}

/* The next step is left to refresh(), which is called only while the view is in sight. */
static void step_done(struct pane *p)
{
	((struct data_view *)p->state)->busy = false;
	pane_again(p, 0);
}

static void drawn(struct pane *p, void *ctx)
{
	struct data_drawing *d = ctx;

	if (p) {
		struct data_view *v = p->state;

		sheet_free(&v->sheet);
		v->sheet = d->sheet;
		v->drawn_for = d->columns;
		v->no_databases = d->no_databases;
		v->alarming = d->alarming;
		v->known = true;
		if (d->damaged)
			set_text(&v->failure, "its diff cannot be read; try 'wks db diff'");
		step_done(p);
	} else {
		sheet_free(&d->sheet);
	}
	buf_free(&d->diff);
	free(d);
}

static void start_drawing(struct pane *p)
{
	struct data_view *v = p->state;
	struct data_drawing *d = xalloc(sizeof(*d));

	d->columns = p->columns;
	buf_add(&d->diff, v->diff.data, v->diff.len);
	v->busy = true;
	job_start(p, data_draw, drawn, d);
}

static void fetched(struct pane *p, struct wks_result *result, void *ctx)
{
	struct data_view *v = p ? p->state : NULL;
	int64_t rest;

	(void)ctx;
	if (!v)
		return;
	rest = (clock_ms() - v->began) * REST_FACTOR;
	v->rests_until = clock_ms() + (rest > REST_MIN_MS ? rest : REST_MIN_MS);
	set_text(&v->failure, !result->status ? NULL : *result->said ? result->said : "'wks db diff' failed");
	set_text(&v->remark, result->status ? NULL : result->said);
	if (!result->status && !text_is(buf_str(&result->out), buf_str(&v->diff))) {
		buf_cut(&v->diff, 0);
		buf_add(&v->diff, result->out.data, result->out.len);
		v->drawn_for = 0;
	}
	step_done(p);
}

static int ignore(void *ctx, const struct event *event)
{
	(void)ctx;
	(void)event;
	return 0;
}

static int64_t last_seq(struct pane *p)
{
	const struct data_view *v = p->state;
	struct event_query query = { .after = v->seq, .last = 1, .without_data = true };
	struct err e;

	store_events(board_store(p->board), v->run, &query, ignore, NULL, &e);
	return query.after;
}

static void start_fetching(struct pane *p, const struct run *run)
{
	struct data_view *v = p->state;

	v->busy = true;
	v->wanted = false;
	v->state = run->state;
	v->ended = run->ended;
	v->seq = last_seq(p);
	v->began = clock_ms();
	job_wks(p, "/", ARGV("db", "diff", v->run, "--json", "--limit", DIFF_LIMIT), OUTPUT_MAX, fetched,
		NULL);
}

/* A diff counts as use of a kept run, which would never pause if it were asked without a sign of life. */
static bool may_have_changed(struct pane *p, const struct run *run)
{
	const struct data_view *v = p->state;

	return run_is_live(run) && !v->no_databases && (run->state == RUN_RUNNING || last_seq(p) != v->seq);
}

static void refresh(struct pane *p, unsigned stirred)
{
	struct data_view *v = p->state;
	const struct run *run = runs_selected(p->board);

	(void)stirred;
	if (!run || v->busy)
		return;
	if (!*v->run) {
		memcpy(v->run, run->id, sizeof(v->run));
		v->wanted = true;
	}
	if (v->diff.len && v->drawn_for != p->columns && p->columns) {
		start_drawing(p);
		return;
	}
	if (v->wanted || run->state != v->state || run->ended != v->ended)
		v->rests_until = 0;
	else if (!may_have_changed(p, run))
		return;
	if (clock_left(v->rests_until))
		pane_again(p, clock_left(v->rests_until));
	else
		start_fetching(p, run);
}

static void heading(struct pane *p, struct row *out)
{
	const struct data_view *v = p->state;

	if (!v->sheet.count)
		return;
	if (v->alarming)
		row_add(out, STYLE_RED, "ALARM  ");
	if (v->failure)
		row_addf(out, STYLE_RED, "Out of date: %s", v->failure);
	else if (v->remark)
		row_add(out, STYLE_YELLOW, v->remark);
	else if (v->state == RUN_RUNNING)
		row_add(out, STYLE_DIM, "So far; updating as the run goes on");
	else if (v->state == RUN_KEPT)
		row_add(out, STYLE_DIM, "So far; r compares again");
	else
		row_addf(out, STYLE_DIM, "As recorded when the run %s",
			 v->state == RUN_PAUSED ? "was paused" : "ended");
}

static size_t count(const struct pane *p)
{
	return ((const struct data_view *)p->state)->sheet.count;
}

static void row(struct pane *p, size_t index, struct row *out)
{
	row_append(out, &((const struct data_view *)p->state)->sheet.rows[index]);
}

#define HOW_TO_ADD "To give each run its own branch of one, type\n'wks db import', or see 'man wks-data'."

static const char *empty(const struct pane *p)
{
	const struct data_view *v = p->state;

	if (v->failure)
		return v->failure;
	if (!v->known)
		return "Comparing the databases...";
	if (v->no_databases)
		return "This run has no database.\n\n" HOW_TO_ADD;
	if (v->state == RUN_RUNNING || v->state == RUN_KEPT)
		return "No changes to the databases yet.\n\nRows show here once they are committed.";
	return "This run changed no database.\n\n" HOW_TO_ADD;
}

static void compare_again(struct pane *p)
{
	((struct data_view *)p->state)->wanted = true;
	pane_again(p, 0);
}

static void close_view(struct pane *p)
{
	struct data_view *v = p->state;

	buf_free(&v->diff);
	sheet_free(&v->sheet);
	free(v->failure);
	free(v->remark);
}

static const struct binding bindings[] = {
	{ { 'r' }, "refresh", "compare the databases again now", compare_again, NULL },
	{ .run = NULL },
};

const struct view view_data = {
	.title = "Data",
	.of_run = true,
	.state_size = sizeof(struct data_view),
	.close = close_view,
	.refresh = refresh,
	.count = count,
	.row = row,
	.empty = empty,
	.bindings = bindings,
	.heading = heading,
};

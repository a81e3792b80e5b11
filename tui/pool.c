/* The Pool view. It asks the daemon when that has news, and each second during a build. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "client/daemon.h"
#include "daemon/server.h"
#include "trace/roll.h"
#include "tui/board.h"
#include "tui/inquiry.h"
#include "tui/job.h"
#include "tui/run_text.h"
#include "tui/runs.h"

enum {
	ASK_EVERY_MS = 100,
	READ_EVERY_MS = 500,
	BUSY_EVERY_MS = 1000,
	AGES_EVERY_MS = 10000,
	INDENT = 2,
	LABEL_WIDTH = 10
};

/* It belongs to the job while there is one. */
struct question {
	int sock, result;
	struct json_object *report;
	struct err e;
};

struct pool {
	struct json_object *report; /* as `wks pool --json` prints it; NULL until the first answer */
	char *failure; /* of the last question */
	struct question *late; /* one that the daemon has not answered */
	bool asking, has_news, stale;
	bool drawn; /* since the last question */
	int64_t asked, read_at;
	struct startups startups;
	struct sheet sheet;
};

static size_t repo_count(struct json_object *report)
{
	struct json_object *repos = json_get(report, "repos");

	return json_length(repos);
}

static struct json_object *repo_at(struct json_object *report, size_t index)
{
	return json_object_array_get_idx(json_get(report, "repos"), index);
}

static struct short_text size_of(struct json_object *json, const char *key)
{
	return text_size((uint64_t)json_get_int(json, key));
}

static double hit_percent(struct json_object *report)
{
	return 100 * json_object_get_double(json_get(report, "hit_rate"));
}

static void add_title(struct sheet *s, const char *title)
{
	if (s->count)
		row_pad(sheet_add(s), 0);
	row_add(sheet_add(s), STYLE_BOLD, title);
}

static void add_text(struct pane *p, enum style style, size_t indent, char *text)
{
	sheet_wrap(&((struct pool *)p->state)->sheet, style, text, indent, p->columns);
	free(text);
}

static void add_totals(struct pane *p)
{
	struct pool *pool = p->state;
	struct json_object *report = pool->report, *runs = json_get(report, "runs");

	add_title(&pool->sheet, "Warm sandboxes");
	if (pool->failure)
		add_text(p, STYLE_RED, INDENT, xstrdup(pool->failure));
	else if (json_get(report, "pid"))
		add_text(p, STYLE_PLAIN, INDENT,
			 xformat("%" PRId64 " warm, in %s of the %s of memory allowed, and %s of disk",
				 json_get_int(report, "ready"), size_of(report, "memory").s,
				 size_of(report, "budget").s, size_of(report, "disk").s));
	else if (report)
		add_text(p, STYLE_PLAIN, INDENT,
			 xstrdup("None. A run, or 'wks pool warm', starts the daemon."));
	if (json_get(report, "hit_rate"))
		add_text(p, STYLE_PLAIN, INDENT,
			 xformat("Hit rate %.0f%%: %" PRId64 " warm, %" PRId64 " restored, %" PRId64 " built",
				 hit_percent(report), json_get_int(runs, "warm"),
				 json_get_int(runs, "restored"), json_get_int(runs, "built")));
}

static int ascending(const void *a, const void *b)
{
	const int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;

	return (x > y) - (x < y);
}

static struct short_text time_text(int64_t us)
{
	return text_duration((us + 500) / 1000);
}

/* In sixteenths of a doubling: a build takes a thousand times as long as a warm start. */
static int magnitude(int64_t us)
{
	const uint64_t value = (uint64_t)us | 16;
	const int top = 63 - __builtin_clzll(value);

	return top * 16 + (int)(value >> (top - 4) & 15);
}

static const enum style start_styles[] = {
	[START_BUILT] = STYLE_YELLOW, [START_RESTORED] = STYLE_CYAN, [START_WARM] = STYLE_GREEN
};

static void add_sparkline(struct row *row, const struct startup *v, size_t count, int64_t least, int64_t most)
{
	static const char *const bars[][2] = { { "▁", "_" }, { "▂", "." }, { "▃", ":" }, { "▄", "-" },
					       { "▅", "=" }, { "▆", "+" }, { "▇", "*" }, { "█", "#" } };
	const int low = magnitude(least), spread = magnitude(most) - low, range = spread > 32 ? spread : 32;

	row_pad(row, INDENT);
	for (size_t i = count; i-- > 0;) {
		const int level = ((magnitude(v[i].us) - low) * ((int)COUNT(bars) - 1) + range / 2) / range;

		row_add(row, start_styles[v[i].start], glyph(bars[level][0], bars[level][1]));
	}
}

/* Sorts the times of one kind of start into `out`, or of all kinds with -1. */
static size_t sort_times(const struct startup *v, size_t count, int start, int64_t *out)
{
	size_t n = 0;

	for (size_t i = 0; i < count; i++)
		if (start < 0 || (int)v[i].start == start)
			out[n++] = v[i].us;
	qsort(out, n, sizeof(*out), ascending);
	return n;
}

static struct short_text median_text(const int64_t *sorted, size_t n)
{
	return time_text(sorted[(n - 1) / 2] / 2 + sorted[n / 2] / 2);
}

static void add_startups(struct pane *p)
{
	struct pool *pool = p->state;
	const struct startup *v = pool->startups.v;
	const size_t count = min_size(pool->startups.n, p->columns > INDENT ? p->columns - INDENT : 1);
	int64_t times[STARTUPS_MAX];

	if (!sort_times(v, count, -1, times))
		return;
	add_title(&pool->sheet, "Start times");
	add_sparkline(sheet_add(&pool->sheet), v, count, times[0], times[count - 1]);
	add_text(p, STYLE_PLAIN, INDENT,
		 xformat("median %s, latest %s, slowest %s", median_text(times, count).s,
			 time_text(v[0].us).s, time_text(times[count - 1]).s));
	for (int start = START_WARM; start >= 0; start--) {
		const size_t n = sort_times(v, count, start, times);
		struct row *row = n ? sheet_add(&pool->sheet) : NULL;

		if (!row)
			continue;
		row_pad(row, INDENT);
		row_cell(row, start_styles[start], run_start_name((enum run_start)start), LABEL_WIDTH);
		row_addf(row, STYLE_DIM, "%3zu run%s median %s", n, n == 1 ? ", " : "s,",
			 median_text(times, n).s);
	}
}

static void add_build(struct pane *p, struct json_object *build)
{
	const char *step = json_get_text(build, "step");
	const int64_t total = json_get_int(build, "total");
	struct buf text = { 0 };

	buf_printf(&text, "building for %" PRId64 "s%s%s", json_get_int(build, "seconds"), step ? ": " : "",
		   step ? step : "");
	if (total > 0)
		buf_printf(&text, ", %.0f%%", 100 * (double)json_get_int(build, "done") / (double)total);
	add_text(p, STYLE_CYAN, 2 * (size_t)INDENT, buf_take(&text));
}

static void add_repo_line(struct pane *p, struct json_object *repo)
{
	const char *root = json_get_text(repo, "repo");
	const int64_t ready = json_get_int(repo, "ready");
	AUTO_FREE char *path = short_path_text(root ? root : "");
	struct row *row = sheet_add(&((struct pool *)p->state)->sheet);
	AUTO_ROW struct row tail = { 0 };

	if (json_get_int(repo, "starting"))
		row_add(&tail, STYLE_CYAN, "  starting");
	if (ready)
		row_addf(&tail, STYLE_DIM, "  %s  %s", json_get_text(repo, "tier"),
			 size_of(repo, "memory").s);
	row_addf(&tail, ready ? STYLE_GREEN : STYLE_DIM, "  %" PRId64 "/%" PRId64 " warm", ready,
		 json_get_int(repo, "wanted"));
	row_pad(row, INDENT);
	row_add(row, STYLE_PLAIN,
		INDENT + term_width(path) + tail.width <= p->columns ? path : path_base(path));
	row_tail(row, &tail, p->columns);
}

static void add_repo(struct pane *p, struct json_object *repo)
{
	const char *why = json_get_text(repo, "why"), *error = json_get_text(repo, "error");
	const size_t indent = 2 * (size_t)INDENT;

	add_repo_line(p, repo);
	if (why && *why)
		add_text(p, STYLE_DIM, indent, xstrdup(why));
	if (json_get(repo, "build")) {
		add_build(p, json_get(repo, "build"));
	} else if (error) {
		add_text(p, STYLE_RED, indent, xstrdup(error));
		add_text(p, STYLE_DIM, indent, xstrdup("'wks pool warm' there tries again."));
	}
}

static void compose(struct pane *p)
{
	struct pool *pool = p->state;

	sheet_free(&pool->sheet);
	pool->sheet = (struct sheet){ 0 };
	add_totals(p);
	add_startups(p);
	if (repo_count(pool->report))
		add_title(&pool->sheet, "Repos, and why");
	for (size_t i = 0; i < repo_count(pool->report); i++)
		add_repo(p, repo_at(pool->report, i));
}

static void put_question(void *ctx)
{
	struct question *q = ctx;
	AUTO_MESSAGE struct message answer = { 0 };

	if (q->sock < 0)
		q->sock = daemon_look(&q->e);
	q->result = inquiry_await(&q->sock, &answer, &q->e);
	if (q->result == 0)
		q->report = json_object_get(json_get(answer.json, "pool"));
	else if (q->result == -ESRCH || q->result == -EPIPE)
		q->report = daemon_status_at_rest();
}

static void question_free(struct question *q)
{
	if (!q)
		return;
	fd_drop(&q->sock);
	json_object_put(q->report);
	free(q);
}

static void answered(struct pane *p, void *ctx)
{
	struct question *q = ctx;
	struct pool *pool = p ? p->state : NULL;

	if (pool) {
		pool->asking = false;
		free(TAKE(pool->failure));
		if (q->report) {
			json_object_put(pool->report);
			pool->report = TAKE(q->report);
		} else {
			pool->failure = xstrdup(q->result == -ETIMEDOUT
							? "The daemon does not answer; runs work without it."
							: q->e.msg);
		}
		if (q->sock >= 0)
			pool->late = TAKE(q);
		compose(p);
		pane_again(p, 0);
	}
	question_free(q);
}

static bool is_busy(const struct pool *pool)
{
	for (size_t i = 0; !pool->failure && i < repo_count(pool->report); i++)
		if (json_get(repo_at(pool->report, i), "build"))
			return true;
	return pool->late != NULL;
}

static void ask_if_due(struct pane *p)
{
	struct pool *pool = p->state;
	const int rest = clock_left(pool->asked + (pool->has_news ? ASK_EVERY_MS : BUSY_EVERY_MS));
	struct question *q;

	if (pool->asking || (!pool->has_news && !is_busy(pool)))
		return;
	if (rest) {
		pane_again(p, rest);
		return;
	}
	/* A late answer is about an earlier moment, so another question follows it. */
	pool->has_news = pool->late != NULL;
	q = TAKE(pool->late);
	if (!q) {
		q = xalloc(sizeof(*q));
		q->sock = -1;
	}
	pool->asking = true;
	pool->drawn = false;
	pool->asked = clock_ms();
	job_start(p, put_question, answered, q);
}

static void refresh(struct pane *p, unsigned stirred)
{
	struct pool *pool = p->state;
	const int rest = clock_left(pool->read_at + READ_EVERY_MS);
	struct err ignored;

	pool->has_news |= (stirred & STIR_POOL) != 0;
	pool->stale |= (stirred & STIR_STORE) != 0;
	pool->has_news |= pool->drawn && !clock_left(pool->asked + AGES_EVERY_MS);
	ask_if_due(p);
	if (pool->stale && rest) {
		pane_again(p, rest);
	} else if (pool->stale) {
		store_startups(board_store(p->board), &pool->startups, &ignored);
		pool->stale = false;
		pool->read_at = clock_ms();
		stirred |= STIR_SIZE;
	}
	if (stirred & STIR_SIZE)
		compose(p);
}

static const char *tier_of(const struct pool *pool)
{
	for (size_t i = 0; i < repo_count(pool->report); i++)
		if (json_get_text(repo_at(pool->report, i), "tier"))
			return json_get_text(repo_at(pool->report, i), "tier");
	return pool->startups.tier;
}

void pool_summary(struct board *b, struct row *out)
{
	const struct pool *pool = board_pane(b, &view_pool)->state;
	struct json_object *report = pool->report;
	bool building = false, failed = false;

	if (*tier_of(pool))
		row_addf(out, STYLE_PLAIN, "%s   ", tier_of(pool));
	if (pool->failure || !json_get(report, "pid")) {
		if (pool->failure || report)
			row_add(out, pool->failure ? STYLE_YELLOW : STYLE_DIM,
				pool->failure ? "pool does not answer" : "pool at rest");
		return;
	}
	row_addf(out, STYLE_PLAIN, "pool %" PRId64 " warm", json_get_int(report, "ready"));
	if (json_get(report, "hit_rate"))
		row_addf(out, STYLE_PLAIN, ", %.0f%% hits", hit_percent(report));
	if (json_get_int(report, "memory"))
		row_addf(out, STYLE_PLAIN, ", %s", size_of(report, "memory").s);
	for (size_t i = 0; i < repo_count(report); i++) {
		building |= json_get(repo_at(report, i), "build") != NULL;
		failed |= json_get(repo_at(report, i), "error") != NULL;
	}
	if (building || failed) {
		row_add(out, STYLE_PLAIN, ", ");
		row_add(out, building ? STYLE_CYAN : STYLE_RED, building ? "building" : "failing");
	}
}

static size_t count_rows(const struct pane *p)
{
	return ((const struct pool *)p->state)->sheet.count;
}

static void row(struct pane *p, size_t index, struct row *out)
{
	struct pool *pool = p->state;

	/* The daemon's reasons tell ages, which are kept fresh only while somebody can read them. */
	if (json_get(pool->report, "pid") && repo_count(pool->report) && !pool->asking) {
		pool->drawn = true;
		pane_again(p, clock_left(pool->asked + AGES_EVERY_MS));
	}
	row_append(out, &pool->sheet.rows[index]);
}

static const char *empty(const struct pane *p)
{
	(void)p;
	return "Asking the daemon.";
}

static void close_pool(struct pane *p)
{
	struct pool *pool = p->state;

	json_object_put(pool->report);
	free(pool->failure);
	question_free(pool->late);
	sheet_free(&pool->sheet);
}

const struct view view_pool = {
	.title = "Pool",
	.state_size = sizeof(struct pool),
	.close = close_pool,
	.refresh = refresh,
	.count = count_rows,
	.row = row,
	.empty = empty,
};

/* Each live run is asked by a job of its own: after it has written an event, and every two seconds. */
#include "base/clock.h"
#include "base/fs.h"
#include "base/text.h"
#include "client/control.h"
#include "tui/board.h"
#include "tui/inquiry.h"
#include "tui/job.h"
#include "tui/runs_state.h"

enum { NEWS_EVERY_MS = 200, LOAD_EVERY_MS = 2000, SHORTEST_SAMPLE_MS = 500 };

struct question {
	char id[RUN_ID_LEN + 1];
	bool load, outdated;
	int sock, result;
	struct message answer;
	int64_t answered;
};

struct live *live_new(void)
{
	struct live *live = xalloc(sizeof(*live));

	*live = (struct live){ .listed.live = live, .has_news = true, .sock = -1, .cpu_percent = -1 };
	return live;
}

static void free_asks(struct live *live)
{
	for (size_t i = 0; i < live->ask_count; i++)
		free(live->asks[i].target);
	free(live->asks);
}

void live_free(struct live *live)
{
	run_free(&live->listed.run);
	fd_drop(&live->sock);
	free_asks(live);
	free(live);
}

static void put_question(void *ctx)
{
	struct question *q = ctx;
	struct err ignored;

	if (q->sock < 0) {
		struct json_object *request = message_new(q->outdated ? "net" : "status");

		if (q->outdated)
			json_set_text(request, "action", "waiting");
		json_set_bool(request, "load", q->load);
		q->sock = control_look(q->id, request);
	}
	q->result = inquiry_await(&q->sock, &q->answer, &ignored);
	q->answered = clock_ms();
}

static uint64_t order_of(struct runs *r, const struct live *live, const char *target)
{
	for (size_t i = 0; i < live->ask_count; i++)
		if (text_is(live->asks[i].target, target))
			return live->asks[i].order;
	r->asks_changed = true;
	return ++r->asks_seen;
}

static void take_asks(struct runs *r, struct live *live, struct json_object *answer)
{
	AUTO_STRV struct strv targets = { 0 };
	struct ask *asks;

	json_get_list(answer, "waiting", &targets);
	strv_sort(&targets);
	asks = xresize(NULL, targets.n + 1, sizeof(*asks));
	for (size_t i = 0; i < targets.n; i++)
		asks[i] = (struct ask){ xstrdup(targets.v[i]), order_of(r, live, targets.v[i]) };
	r->asks_changed |= targets.n != live->ask_count || live->blocked != json_get_bool(answer, "blocked");
	free_asks(live);
	live->asks = asks;
	live->ask_count = targets.n;
	live->blocked = json_get_bool(answer, "blocked");
}

static void take_load(struct live *live, struct json_object *answer, int64_t at)
{
	const int64_t cpu = json_get_int(answer, "cpu"), passed = at - live->cpu_at;

	live->memory = (uint64_t)json_get_int(answer, "memory");
	if (live->cpu_at && passed >= SHORTEST_SAMPLE_MS)
		live->cpu_percent = cpu > live->cpu_ms ? (int)((cpu - live->cpu_ms) * 100 / passed) : 0;
	live->cpu_ms = cpu;
	live->cpu_at = at;
}

static void take_answer(struct runs *r, struct live *live, struct question *q)
{
	live->asking = false;
	/* A late answer is about an earlier moment. */
	live->has_news |= live->silent && q->result == 0;
	live->silent = q->result == -ETIMEDOUT;
	fd_drop(&live->sock);
	live->sock = fd_take(&q->sock);
	if (q->result == -EIO && !live->outdated)
		live->outdated = live->has_news = true;
	/* A supervisor that was killed writes nothing. */
	r->stale |= q->result == -ESRCH;
	if (q->result < 0)
		return;
	take_asks(r, live, q->answer.json);
	live->keeps = json_get_bool(q->answer.json, "keeps");
	live->idle_since =
		json_get(q->answer.json, "idle") ? q->answered - json_get_int(q->answer.json, "idle") : 0;
	if (json_get(q->answer.json, "memory"))
		take_load(live, q->answer.json, q->answered);
}

static void answered(struct pane *p, void *ctx)
{
	struct question *q = ctx;
	struct live *live = p ? runs_find_live(p->state, q->id) : NULL;

	if (live) {
		take_answer(p->state, live, q);
		pane_again(p, 0);
	}
	fd_drop(&q->sock);
	message_free(&q->answer);
	free(q);
}

static void ask(struct pane *p, struct live *live, bool load)
{
	struct question *q = xalloc(sizeof(*q));

	*q = (struct question){ .load = load, .outdated = live->outdated, .sock = fd_take(&live->sock) };
	memcpy(q->id, live->listed.run.id, sizeof(q->id));
	live->asking = true;
	live->has_news = false;
	live->asked = clock_ms();
	job_start(p, put_question, answered, q);
}

static void ask_if_due(struct pane *p, struct live *live)
{
	/* All runs share the beat, so that many of them cost no more redraws than one. */
	const int64_t beat = clock_ms() / LOAD_EVERY_MS * LOAD_EVERY_MS;
	const int rest = clock_left(live->asked + NEWS_EVERY_MS);
	const bool load = live->weighed < beat;

	pane_again(p, clock_left(beat + LOAD_EVERY_MS));
	if (live->asking)
		return;
	if (load)
		live->weighed = beat;
	/* An older supervisor takes any question for a use of the run, and would never pause by itself. */
	if (load && live->outdated)
		((struct runs *)p->state)->stale = true;
	if ((load && !live->outdated) || (live->has_news && !rest))
		ask(p, live, load);
	else if (live->has_news)
		pane_again(p, rest);
}

void live_forget_waiting(struct runs *r)
{
	for (size_t i = 0; i < r->waiting_count; i++)
		free(r->waiting[i].target);
	free(TAKE(r->waiting));
	r->waiting_count = 0;
}

static int oldest_first(const void *a, const void *b, void *ctx)
{
	const struct waiting *x = a, *y = b;
	const uint64_t first = order_of(ctx, runs_find_live(ctx, x->run), x->target),
		       second = order_of(ctx, runs_find_live(ctx, y->run), y->target);

	return (first > second) - (first < second);
}

static void publish_waiting(struct runs *r)
{
	size_t count = 0;

	live_forget_waiting(r);
	for (size_t i = 0; i < r->live_count; i++)
		count += r->live[i]->ask_count;
	r->waiting = xresize(NULL, count + 1, sizeof(*r->waiting));
	for (size_t i = 0; i < r->live_count; i++)
		for (size_t k = 0; k < r->live[i]->ask_count; k++) {
			struct waiting *w = &r->waiting[r->waiting_count++];

			memcpy(w->run, r->live[i]->listed.run.id, sizeof(w->run));
			w->target = xstrdup(r->live[i]->asks[k].target);
		}
	qsort_r(r->waiting, count, sizeof(*r->waiting), oldest_first, r);
	r->asks_changed = false;
}

void live_attend(struct pane *p)
{
	struct runs *r = p->state;

	for (size_t i = 0; i < r->live_count; i++)
		ask_if_due(p, r->live[i]);
	if (r->asks_changed) {
		publish_waiting(r);
		board_stir(p->board, STIR_STORE);
	}
}

size_t runs_waiting(struct board *b, const struct waiting **out)
{
	const struct runs *r = board_pane(b, &view_runs)->state;

	*out = r->waiting;
	return r->waiting_count;
}

bool runs_is_blocked(struct board *b, const char *id)
{
	const struct live *live = runs_find_live(board_pane(b, &view_runs)->state, id);

	return live && live->blocked;
}

void runs_poll(struct board *b)
{
	struct pane *p = board_pane(b, &view_runs);
	const struct runs *r = p->state;

	for (size_t i = 0; i < r->live_count; i++) {
		r->live[i]->has_news = true;
		r->live[i]->asked = 0;
	}
	pane_again(p, 0);
}

/* The dashboard's window on a trace, against a plain model of the whole run. */
#include "scratch_home.h"
#include "tui/trace_tree.h"

enum { EVENTS = 3 * TREE_WINDOW, STEPS = 40, SEEDS = 4 };

static const struct sort {
	const char *kind, *fields, *data;
	int part_of; /* an index of this table, or -1 */
	uint32_t lines;
	bool is_alarm;
} sorts[] = {
	{ "process", "{\"event\":\"exec\"}", "", -1, 1, false },
	{ "tool", "{\"event\":\"call\"}", "", -1, 1, false },
	{ "model", "{\"event\":\"request\",\"prompt\":\"go\"}", "", -1, 2, false },
	{ "process", "{\"event\":\"exit\"}", "", 0, 1, false },
	{ "tool", "{\"event\":\"result\"}", "", 1, 1, false },
	{ "model", "{\"event\":\"text\"}", "", 2, 1, false },
	{ "net", "{\"verdict\":\"deny\"}", "", -1, 1, true },
	{ "output", "{}", "a\nb\nc\n", -1, 3, false },
	{ "file", "{}", "", -1, 1, false },
	{ "file", "{}", "", -1, 1, false },
};
enum { PARENT_SORTS = 3 };

static struct {
	int64_t parent;
	int sort;
	bool is_folded;
} run[EVENTS + 1];
static uint64_t seed;

static int64_t draw(int64_t below)
{
	seed = seed * 6364136223846793005U + 1442695040888963407U;
	return (int64_t)(seed >> 33) % below;
}

static bool fetch(void *ctx, int64_t seq, struct event *out)
{
	const struct sort *sort = &sorts[run[seq].sort];

	(void)ctx;
	event_free(out);
	*out = (struct event){ seq, run[seq].parent, 0, sort->kind, "host", xstrdup(sort->fields), { 0 } };
	buf_puts(&out->data, sort->data);
	return true;
}

static const struct tree_source source = { fetch, NULL };

static void add_range(struct tree *t, int64_t after, int64_t through)
{
	AUTO_EVENT struct event event = { 0 };

	for (int64_t seq = after + 1; seq <= through; seq++)
		if (fetch(NULL, seq, &event))
			tree_add(t, &event);
}

/* Most parents are recent, and some are as old as the run. */
static void make_up_run(void)
{
	for (int64_t seq = 1; seq <= EVENTS; seq++) {
		int64_t parent = draw(6) == 0 ? 0 : draw(20) == 0 ? draw(50) : seq - 1 - draw(30);

		while (parent > 0 && (parent >= seq || run[parent].sort >= PARENT_SORTS))
			parent--;
		run[seq].parent = parent > 0 ? parent : 0;
		run[seq].sort = (int)draw(COUNT(sorts));
		run[seq].is_folded = false;
	}
}

static bool is_part(int64_t seq)
{
	return run[seq].parent && sorts[run[seq].sort].part_of == run[run[seq].parent].sort;
}

/* The event on whose row this one is, or under which it is folded. */
static int64_t shown_as(int64_t seq)
{
	int64_t shown = is_part(seq) ? run[seq].parent : seq;

	for (int64_t up = run[shown].parent; up; up = run[up].parent)
		if (run[up].is_folded)
			shown = up;
	return shown;
}

/* Whether `a` comes right before `b` in some tree: b is its child, or a later sibling of it or an ancestor.
 */
static bool may_precede(int64_t a, int64_t b)
{
	if (run[b].parent == a)
		return true;
	while (a && run[a].parent != run[b].parent)
		a = run[a].parent;
	return a && a < b;
}

static void check(const struct tree *t)
{
	AUTO_FREE uint32_t *below = xalloc((EVENTS + 1) * sizeof(*below));
	AUTO_FREE bool *alarm = xalloc(EVENTS + 1);
	size_t rows = 0, in_window = 0;

	assert_true(t->count < TREE_WINDOW + TREE_WINDOW / 8);
	for (size_t i = t->count; --i;) {
		const struct node *n = &t->nodes[i];
		const struct sort *sort = &sorts[run[n->seq].sort];

		assert_true(n[-1].seq < n->seq);
		assert_int_equal(t->nodes[n->up].seq, run[n->seq].parent);
		assert_int_equal(n->below, below[n->seq]);
		assert_int_equal(n->has_alarm_below, alarm[n->seq]);
		in_window += n->seq > t->after && n->seq <= t->through;
		if (is_part(n->seq)) {
			assert_true(t->nodes[n->up].end || t->nodes[n->up].first_speech);
			continue;
		}
		below[n->parent] += sort->lines + below[n->seq];
		alarm[n->parent] |= sort->is_alarm || alarm[n->seq];
		rows += shown_as(n->seq) == n->seq ? sort->lines : 0;
	}
	assert_int_equal(in_window, t->through - t->after);
	assert_int_equal(t->row_count, rows);
	for (size_t i = 0; i < t->row_count; i++) {
		const int64_t seq = t->nodes[t->rows[i].node].seq;

		assert_int_equal(shown_as(seq), seq);
		if (i && !t->rows[i].line)
			assert_true(may_precede(t->nodes[t->rows[i - 1].node].seq, seq));
	}
}

static void change_folds(struct tree *t)
{
	const int64_t seq = t->nodes[1 + draw((int64_t)t->count - 1)].seq, up = run[seq].parent;

	if (draw(8) == 0) {
		tree_fold_all(t, draw(2));
		for (size_t i = 1; i <= EVENTS; i++)
			run[i].is_folded = t->all_folded;
	} else if (draw(3) == 0) {
		tree_reveal(t, seq);
		for (int64_t at = is_part(seq) ? run[up].parent : up; at; at = run[at].parent)
			run[at].is_folded = false;
	} else if (up) {
		run[up].is_folded = !run[up].is_folded;
		tree_fold(t, up, run[up].is_folded);
	}
}

static void move_window(struct tree *t, int direction)
{
	const int64_t size = 1 + draw(4000);

	if (direction > 0) {
		const int64_t through = t->through + size < EVENTS ? t->through + size : EVENTS;

		add_range(t, t->through, through);
		t->through = through;
	} else {
		const int64_t after = t->after > size ? t->after - size : 0;

		add_range(t, after, t->after);
		t->after = after;
	}
}

TEST(any_window_is_a_part_of_the_whole_tree)
{
	for (uint64_t first = 1; first <= SEEDS; first++) {
		struct tree t = { 0 };
		int direction = first % 2 ? 1 : -1;

		seed = first;
		make_up_run();
		t.after = t.through = EVENTS / 2;
		for (int step = 0; step < STEPS; step++) {
			const size_t row = t.row_count ? (size_t)draw((int64_t)t.row_count) : 0;
			const int64_t pinned = t.row_count ? t.nodes[t.rows[row].node].seq : 0;

			tree_pin(&t, row, 20);
			if (step)
				change_folds(&t);
			if (step == STEPS / 3)
				direction = -direction;
			move_window(&t, direction);
			tree_settle(&t, direction, source);
			check(&t);
			if (pinned)
				assert_int_equal(t.nodes[t.rows[tree_row_of(&t, pinned, 0)].node].seq,
						 shown_as(pinned));
		}
		assert_true(t.weight >= TREE_WINDOW);
		tree_free(&t);
	}
}

TEST(an_endless_chain_is_held_only_in_part)
{
	struct tree t = { .after = EVENTS - 10, .through = EVENTS };

	for (int64_t seq = 1; seq <= EVENTS; seq++) {
		run[seq].parent = seq - 1;
		run[seq].sort = 0;
	}
	add_range(&t, t.after, t.through);
	for (int again = 0; again < 3; again++) {
		tree_settle(&t, 1, source);
		assert_int_equal(t.row_count, 10 + TREE_CLIMB);
	}
	tree_free(&t);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_window_is_a_part_of_the_whole_tree),
		cmocka_unit_test(an_endless_chain_is_held_only_in_part),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

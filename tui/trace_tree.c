#include "tui/trace_tree.h"

#include "base/text.h"

enum { FETCH_MAX = 1024, SPEECH_KEPT = 64, WEIGHT_MAX = TREE_WINDOW / 4, DROPPED = UINT8_MAX };

enum role role_of(const struct event *event, struct json_object *fields)
{
	static const struct {
		const char *word;
		enum event_kind kind;
		enum role role;
	} roles[] = {
		{ "exec", EVENT_PROCESS, ROLE_EXEC },  { "exit", EVENT_PROCESS, ROLE_EXIT },
		{ "call", EVENT_TOOL, ROLE_CALL },     { "result", EVENT_TOOL, ROLE_RESULT },
		{ "request", EVENT_MODEL, ROLE_TURN }, { "reply", EVENT_MODEL, ROLE_REPLY },
		{ "text", EVENT_MODEL, ROLE_SPEECH },
	};
	const char *word = json_get_text(fields, "event");

	for (size_t i = 0; i < COUNT(roles); i++)
		if (text_is(word, roles[i].word) && event_is(event, roles[i].kind))
			return roles[i].role;
	return event_is(event, EVENT_OUTPUT) ? ROLE_OUTPUT : ROLE_OTHER;
}

bool role_is_part(enum role role, enum role of)
{
	return (of == ROLE_EXEC && role == ROLE_EXIT) || (of == ROLE_CALL && role == ROLE_RESULT) ||
	       (of == ROLE_TURN && (role == ROLE_REPLY || role == ROLE_SPEECH));
}

static uint32_t count_lines(const struct buf *data)
{
	uint32_t lines = 1;

	for (size_t i = 0; i + 1 < data->len; i++)
		lines += data->data[i] == '\n';
	return lines;
}

static size_t weight_of(const struct node *n)
{
	return n->role == ROLE_OUTPUT ? min_size(n->lines, WEIGHT_MAX) : 1;
}

static void make_room(struct tree *t)
{
	if (t->count + 2 > t->cap) {
		t->cap = t->cap ? t->cap * 2 : 256;
		t->nodes = xresize(t->nodes, t->cap, sizeof(*t->nodes));
	}
	if (!t->count)
		t->nodes[t->count++] = (struct node){ 0 };
}

struct node *tree_add(struct tree *t, const struct event *event)
{
	AUTO_JSON struct json_object *fields = event_is(event, EVENT_FILE) ? NULL : event_fields(event);
	const char *prompt = json_get_text(fields, "prompt");
	struct node n = { .seq = event->seq, .role = role_of(event, fields) };

	n.parent = event->parent > 0 && event->parent < event->seq ? event->parent : 0;
	n.lines = n.role == ROLE_OUTPUT                      ? count_lines(&event->data)
		  : n.role == ROLE_TURN && prompt && *prompt ? 2
							     : 1;
	n.is_alarm = text_is(json_get_text(fields, "verdict"), "deny") ||
		     text_is(json_get_text(fields, "event"), "dropped");
	make_room(t);
	t->weight += weight_of(&n);
	t->nodes[t->count] = n;
	return &t->nodes[t->count++];
}

void tree_pin(struct tree *t, size_t first_row, size_t count)
{
	for (size_t i = 0; i < t->count; i++)
		t->nodes[i].is_pinned = false;
	for (size_t i = first_row; i < min_size(first_row + count, t->row_count); i++)
		t->nodes[t->rows[i].node].is_pinned = true;
}

/* The last of the first `count` nodes whose seq is not greater. */
static uint32_t locate(const struct tree *t, size_t count, int64_t seq)
{
	size_t low = 0;

	while (count - low > 1) {
		const size_t middle = (low + count) / 2;

		if (t->nodes[middle].seq <= seq)
			low = middle;
		else
			count = middle;
	}
	return (uint32_t)low;
}

static uint32_t index_of(const struct tree *t, size_t count, int64_t seq)
{
	const uint32_t at = locate(t, count, seq);

	return at && t->nodes[at].seq == seq ? at : 0;
}

const struct node *tree_node(const struct tree *t, int64_t seq)
{
	const uint32_t at = index_of(t, t->count, seq);

	return at ? &t->nodes[at] : NULL;
}

static int compare_nodes(const void *a, const void *b)
{
	const int64_t x = ((const struct node *)a)->seq, y = ((const struct node *)b)->seq;

	return (x > y) - (x < y);
}

/* Most nodes are in order already, so the rest is sorted apart and merged in. */
static void sort_nodes(struct tree *t)
{
	AUTO_FREE struct node *rest = NULL;
	size_t sorted = 1, left, kept = 1;

	while (sorted < t->count && t->nodes[sorted - 1].seq < t->nodes[sorted].seq)
		sorted++;
	left = t->count - sorted;
	if (!left)
		return;
	rest = memcpy(xresize(NULL, left, sizeof(*rest)), t->nodes + sorted, left * sizeof(*rest));
	qsort(rest, left, sizeof(*rest), compare_nodes);
	for (size_t to = t->count; left;)
		t->nodes[--to] =
			t->nodes[sorted - 1].seq > rest[left - 1].seq ? t->nodes[--sorted] : rest[--left];
	for (size_t i = 1; i < t->count; i++) {
		struct node *last = &t->nodes[kept - 1];

		if (last->seq != t->nodes[i].seq) {
			t->nodes[kept++] = t->nodes[i];
		} else {
			last->is_pinned |= t->nodes[i].is_pinned;
			last->has_asked = false;
		}
	}
	t->count = kept;
}

static bool is_held(const struct tree *t, size_t sorted, int64_t seq)
{
	if (!seq || index_of(t, sorted, seq))
		return true;
	for (size_t i = t->count; i-- > sorted;)
		if (t->nodes[i].seq == seq)
			return true;
	return false;
}

static void fetch_ancestors(struct tree *t, struct tree_source source)
{
	const size_t sorted = t->count;
	AUTO_EVENT struct event event = { 0 };

	for (size_t i = 1; i < sorted && t->count - sorted < FETCH_MAX; i++) {
		int64_t seq = t->nodes[i].has_asked ? 0 : t->nodes[i].parent;

		t->nodes[i].has_asked = true;
		for (int up = 0; up < TREE_CLIMB && !is_held(t, sorted, seq); up++) {
			struct node *n;

			if (!source.fetch(source.ctx, seq, &event))
				break;
			n = tree_add(t, &event);
			n->has_asked = true;
			seq = n->parent;
		}
	}
	sort_nodes(t);
}

static bool in_window(const struct tree *t, const struct node *n)
{
	return n->seq > t->after && n->seq <= t->through;
}

static void narrow_window(struct tree *t, int direction)
{
	t->weight = 0;
	for (size_t i = 1; i < t->count; i++) {
		const struct node *n = &t->nodes[direction > 0 ? t->count - i : i];

		if (!in_window(t, n))
			continue;
		if (t->weight < TREE_WINDOW)
			t->weight += weight_of(n);
		else if (direction > 0)
			t->after = n->seq;
		else
			t->through = n->seq - 1;
	}
}

static void link_parents(struct tree *t)
{
	for (size_t i = 1; i < t->count; i++) {
		struct node *n = &t->nodes[i];

		n->up = n->parent == n[-1].seq      ? (uint32_t)i - 1
			: n->parent == n[-1].parent ? n[-1].up
						    : index_of(t, i, n->parent);
		n->is_part = role_is_part(n->role, t->nodes[n->up].role);
	}
}

/* What stays outside the window is pinned, an ancestor, or needed for the row of such a node. */
static void drop_unneeded(struct tree *t)
{
	AUTO_FREE uint8_t *distance = memset(xalloc(t->count), DROPPED, t->count);
	AUTO_FREE uint8_t *speech = xalloc(t->count);
	size_t kept = 1;

	for (size_t i = t->count; --i;) {
		const struct node *n = &t->nodes[i];

		if (n->is_pinned || in_window(t, n))
			distance[i] = 0;
		if (distance[i] < TREE_CLIMB && distance[i] < distance[n->up])
			distance[n->up] = distance[i] + 1;
	}
	for (size_t i = 1; i < t->count; i++) {
		const struct node *n = &t->nodes[i];
		const bool is_needed = n->is_part && distance[n->up] != DROPPED &&
				       speech[n->up] <= SPEECH_KEPT &&
				       (n->role != ROLE_SPEECH || speech[n->up] < SPEECH_KEPT);

		if (is_needed)
			speech[n->up]++;
		if (is_needed || distance[i] != DROPPED)
			t->nodes[kept++] = *n;
	}
	t->count = kept;
}

static void link_children(struct tree *t)
{
	for (struct node *n = t->nodes; n < t->nodes + t->count; n++) {
		n->child = n->next = n->end = n->first_speech = n->last_speech = n->earlier = n->below = 0;
		n->has_alarm_below = false;
		n->depth = n->up ? t->nodes[n->up].depth + 1 : 0;
	}
	for (uint32_t i = (uint32_t)t->count; --i;) {
		struct node *n = &t->nodes[i], *up = &t->nodes[n->up];

		if (!n->is_part) {
			n->next = up->child;
			up->child = i;
			up->below += n->lines + n->below;
			up->has_alarm_below |= n->is_alarm || n->has_alarm_below;
		} else if (n->role != ROLE_SPEECH) {
			up->end = i;
		} else {
			n->next = up->first_speech;
			up->first_speech = i;
			if (n->next)
				t->nodes[n->next].earlier = i;
			else
				up->last_speech = i;
		}
	}
}

static void lay_out(struct tree *t)
{
	const struct node *nodes = t->nodes;

	t->rows = xresize(t->rows, nodes[0].below + 1, sizeof(*t->rows));
	t->row_count = 0;
	for (uint32_t at = nodes[0].child; at;) {
		for (uint32_t line = 0; line < nodes[at].lines; line++)
			t->rows[t->row_count++] = (struct tree_row){ at, line };
		if (nodes[at].child && !tree_is_folded(t, nodes[at].seq)) {
			at = nodes[at].child;
			continue;
		}
		while (at && !nodes[at].next)
			at = nodes[at].up;
		at = nodes[at].next;
	}
}

void tree_settle(struct tree *t, int direction, struct tree_source source)
{
	size_t before;

	make_room(t);
	sort_nodes(t);
	fetch_ancestors(t, source);
	narrow_window(t, direction);
	link_parents(t);
	before = t->count;
	drop_unneeded(t);
	if (t->count != before)
		link_parents(t);
	link_children(t);
	lay_out(t);
}

size_t tree_row_of(const struct tree *t, int64_t seq, uint32_t line)
{
	uint32_t shown = locate(t, t->count, seq);

	if (!shown)
		return 0;
	if (t->nodes[shown].is_part)
		shown = t->nodes[shown].up;
	for (uint32_t at = t->nodes[shown].up; at; at = t->nodes[at].up)
		if (tree_is_folded(t, t->nodes[at].seq))
			shown = at;
	if (t->nodes[shown].seq != seq || line >= t->nodes[shown].lines)
		line = t->nodes[shown].lines - 1;
	for (size_t i = 0; i < t->row_count; i++)
		if (t->rows[i].node == shown)
			return i + line;
	return 0;
}

/* Where it is among the exceptions, or would be. */
static size_t exception_at(const struct tree *t, int64_t seq)
{
	size_t low = 0;

	for (size_t high = t->exception_count; low < high;) {
		const size_t middle = (low + high) / 2;

		if (t->exceptions[middle] < seq)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

bool tree_is_folded(const struct tree *t, int64_t seq)
{
	const size_t at = exception_at(t, seq);

	return t->all_folded != (at < t->exception_count && t->exceptions[at] == seq);
}

void tree_fold(struct tree *t, int64_t seq, bool folded)
{
	const size_t at = exception_at(t, seq);

	if (folded == tree_is_folded(t, seq))
		return;
	if (folded == t->all_folded) {
		memmove(t->exceptions + at, t->exceptions + at + 1,
			(--t->exception_count - at) * sizeof(seq));
		return;
	}
	t->exceptions = xresize(t->exceptions, t->exception_count + 1, sizeof(seq));
	memmove(t->exceptions + at + 1, t->exceptions + at, (t->exception_count++ - at) * sizeof(seq));
	t->exceptions[at] = seq;
}

void tree_fold_all(struct tree *t, bool folded)
{
	t->all_folded = folded;
	t->exception_count = 0;
}

void tree_reveal(struct tree *t, int64_t seq)
{
	const struct node *n = tree_node(t, seq);

	if (n && n->is_part)
		n = &t->nodes[n->up];
	for (; n && n->up; n = &t->nodes[n->up])
		tree_fold(t, n->parent, false);
}

void tree_empty(struct tree *t)
{
	t->count = t->row_count = t->weight = 0;
	t->after = t->through = 0;
}

void tree_free(struct tree *t)
{
	free(t->nodes);
	free(t->rows);
	free(t->exceptions);
	*t = (struct tree){ 0 };
}

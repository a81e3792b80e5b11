#include "trace/selection.h"

#include "base/text.h"
#include "trace/export.h"

/* A command is found by its words as one would type them, so a list's items are joined with spaces. */
static bool value_holds(struct json_object *value, const char *text)
{
	AUTO_BUF struct buf words = { 0 };

	if (!json_object_is_type(value, json_type_array))
		return value && text_find(json_object_get_string(value), text, NULL);
	for (size_t i = 0; i < json_object_array_length(value); i++) {
		const char *word = json_object_get_string(json_object_array_get_idx(value, i));

		buf_printf(&words, "%s ", word ? word : "");
	}
	return text_find(buf_str(&words), text, NULL);
}

bool event_holds(const struct event *event, const char *text)
{
	AUTO_JSON struct json_object *fields = NULL;
	AUTO_BUF struct buf shown = { 0 };
	struct output_reader reader = { 0 };

	if (event_is(event, EVENT_OUTPUT)) {
		output_plain(&reader, buf_str(&event->data), event->data.len, &shown);
		return text_find(buf_str(&shown), text, NULL);
	}
	fields = event_fields(event);
	if (fields) {
		json_object_object_foreach (fields, key, value)
			if (!text_is(key, "event") && value_holds(value, text))
				return true;
	}
	event_describe(&shown, event);
	return text_find(buf_str(&shown), text, NULL);
}

/* Links are indexes into the same array, and its first node stands above all roots. */
struct node {
	int64_t seq, parent;
	size_t up, child, next;
	bool is_foreign; /* of a kind that store_event() cannot name */
};

struct selection {
	const char *text;
	int (*fn)(void *ctx, const struct event *event);
	void *ctx;
	struct node *nodes;
	size_t count, cap;
};

static int pass_on(void *ctx, const struct event *event)
{
	const struct selection *sel = ctx;

	return !sel->text || event_holds(event, sel->text) ? sel->fn(sel->ctx, event) : 0;
}

static int add_node(void *ctx, const struct event *event)
{
	struct selection *sel = ctx;
	const char *const *kind = event_kind_names;

	if (sel->count && sel->text && !event_holds(event, sel->text))
		return 0;
	if (!sel->nodes || sel->count == sel->cap) {
		sel->cap = sel->cap ? sel->cap * 2 : 256;
		sel->nodes = xresize(sel->nodes, sel->cap, sizeof(*sel->nodes));
	}
	while (*kind && !text_is(*kind, event->kind))
		kind++;
	sel->nodes[sel->count++] =
		(struct node){ .seq = event->seq, .parent = event->parent, .is_foreign = !*kind };
	return 0;
}

static int compare_seq(const void *seq, const void *node)
{
	const int64_t a = *(const int64_t *)seq, b = ((const struct node *)node)->seq;

	return (a > b) - (a < b);
}

/* Of the nodes from `first` on. */
static void link_nodes(struct selection *sel, size_t first)
{
	struct node *nodes = sel->nodes;

	for (size_t i = sel->count; i-- > first;) {
		struct node *up =
			bsearch(&nodes[i].parent, nodes + first, i - first, sizeof(*nodes), compare_seq);

		nodes[i].up = up ? (size_t)(up - nodes) : 0;
		nodes[i].next = nodes[nodes[i].up].child;
		nodes[nodes[i].up].child = i;
	}
}

static size_t node_after(const struct node *nodes, size_t at)
{
	if (nodes[at].child)
		return nodes[at].child;
	while (at && !nodes[at].next)
		at = nodes[at].up;
	return nodes[at].next;
}

static int visit(struct store *s, const char *run_id, const struct node *node, const struct selection *sel,
		 struct err *e)
{
	struct event_query one = { .after = node->seq - 1, .through = node->seq };
	AUTO_EVENT struct event event = { 0 };
	int found;

	if (node->is_foreign)
		return store_events(s, run_id, &one, sel->fn, sel->ctx, e);
	found = store_event(s, run_id, node->seq, &event, e);
	return found > 0 ? sel->fn(sel->ctx, &event) : found;
}

int store_select(struct store *s, const char *run_id, struct event_query *query, const char *text,
		 bool as_tree, int (*fn)(void *ctx, const struct event *event), void *ctx, struct err *e)
{
	struct selection sel = { .text = text, .fn = fn, .ctx = ctx };
	struct event_query scan = *query;
	size_t first;
	int r;

	if (!as_tree && !(text && query->last))
		return store_events(s, run_id, query, pass_on, &sel, e);
	scan.last = text ? 0 : query->last;
	scan.without_data = !text;
	add_node(&sel, &(struct event){ 0 });
	r = store_events(s, run_id, &scan, add_node, &sel, e);
	first = query->last && sel.count > query->last ? sel.count - query->last : 1;
	query->last = 0;
	if (as_tree) {
		query->after = scan.after;
		link_nodes(&sel, first);
		for (size_t at = node_after(sel.nodes, 0); at && r >= 0; at = node_after(sel.nodes, at))
			r = visit(s, run_id, &sel.nodes[at], &sel, e);
	} else if (r >= 0) {
		query->after = first < sel.count ? sel.nodes[first].seq - 1 : scan.after;
		r = store_events(s, run_id, query, pass_on, &sel, e);
	}
	free(sel.nodes);
	return r < 0 ? r : 0;
}

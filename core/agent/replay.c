#include "agent/replay.h"

#include <ctype.h>

#include "base/text.h"

/* A request without tool results is the recorded one if they share this much of their words. */
#define LIKENESS_MIN 0.3

static void add_words(const char *text, struct buf *hashes)
{
	while (*text) {
		uint64_t hash = 14695981039346656037U; /* FNV-1a */
		const char *start = text;

		for (; isalnum((unsigned char)*text) || *text == '_' || (*text & 0x80); text++)
			hash = (hash ^ (unsigned char)*text) * 1099511628211U;
		if (text > start)
			buf_add(hashes, &hash, sizeof(hash));
		else
			text++;
	}
}

/* NOLINTNEXTLINE(misc-no-recursion): json-c has limited the depth */
static void walk_input(struct json_object *json, struct buf *hashes, bool *has_results)
{
	const char *type = json_get_text(json, "type");

	if (json_object_is_type(json, json_type_string)) {
		add_words(json_object_get_string(json), hashes);
	} else if (json_object_is_type(json, json_type_array)) {
		for (size_t i = 0; i < json_object_array_length(json); i++)
			walk_input(json_object_array_get_idx(json, i), hashes, has_results);
	} else if (json_object_is_type(json, json_type_object)) {
		*has_results |= text_is(type, "tool_result") || (type && text_ends(type, "_call_output")) ||
				json_get(json, "tool_call_id") || json_get(json, "functionResponse");
		json_object_object_foreach (json, key, value)
			if (!text_is(key, "role") && !text_is(key, "type"))
				walk_input(value, hashes, has_results);
	}
}

static int by_value(const void *a, const void *b)
{
	const uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;

	return (x > y) - (x < y);
}

static void read_input(struct json_object *input, struct exchange *x)
{
	struct buf hashes = { 0 };
	size_t count;

	walk_input(input, &hashes, &x->has_results);
	count = hashes.len / sizeof(uint64_t);
	x->words.v = (void *)buf_take(&hashes);
	qsort(x->words.v, count, sizeof(uint64_t), by_value);
	for (size_t i = 0; i < count; i++)
		if (!x->words.n || x->words.v[x->words.n - 1] != x->words.v[i])
			x->words.v[x->words.n++] = x->words.v[i];
}

static char *copy_text(struct json_object *json, const char *key, const char *otherwise)
{
	const char *text = json_get_text(json, key);

	text = text ? text : otherwise;
	return text ? xstrdup(text) : NULL;
}

static void add_request(struct transcript *t, struct json_object *fields, const struct buf *data)
{
	AUTO_FREE char *wrapped = xformat("{\"input\":%s}", data->len ? buf_str(data) : "null");
	AUTO_JSON struct json_object *json = json_read_own(wrapped, strlen(wrapped));

	t->exchanges = xresize(t->exchanges, t->count + 1, sizeof(*t->exchanges));
	t->exchanges[t->count] = (struct exchange){
		.turn = (unsigned)json_get_int(fields, "turn"),
		.api = copy_text(fields, "api", ""),
		.host = copy_text(fields, "host", ""),
		.path = copy_text(fields, "path", ""),
		.model = copy_text(fields, "model", NULL),
		.prompt = copy_text(fields, "prompt", NULL),
	};
	read_input(json_get(json, "input"), &t->exchanges[t->count++]);
}

static void add_call(struct transcript *t, struct json_object *fields)
{
	t->tools = xresize(t->tools, t->tool_count + 1, sizeof(*t->tools));
	t->tools[t->tool_count++] = (struct tool_use){
		.turn = (unsigned)json_get_int(fields, "turn"),
		.id = copy_text(fields, "id", ""),
		.name = copy_text(fields, "name", "tool"),
		.summary = copy_text(fields, "summary", ""),
	};
}

static void add_result(struct transcript *t, struct json_object *fields)
{
	for (size_t i = t->tool_count; i-- > 0;) {
		struct tool_use *use = &t->tools[i];

		if (!use->output && text_is(use->id, json_get_text(fields, "id"))) {
			use->output = copy_text(fields, "output", "");
			use->error = json_get_bool(fields, "error");
			use->position = t->count;
			return;
		}
	}
}

static struct exchange *find_turn(const struct transcript *t, int64_t turn)
{
	for (size_t i = t->count; i-- > 0;)
		if (t->exchanges[i].turn == turn)
			return &t->exchanges[i];
	return NULL;
}

static int add_event(void *ctx, const struct event *event)
{
	AUTO_JSON struct json_object *fields = json_read_own(event->fields, strlen(event->fields));
	const char *what = json_get_text(fields, "event");
	struct transcript *t = ctx;
	struct exchange *x = find_turn(t, json_get_int(fields, "turn"));

	if (!text_is(event->source, event_source_names[SOURCE_HOST]))
		return 0;
	if (text_is(what, "request")) {
		add_request(t, fields, &event->data);
	} else if (text_is(what, "result")) {
		add_result(t, fields);
	} else if (text_is(what, "call") && x) {
		x->calls_tools = true;
		add_call(t, fields);
	} else if (text_is(what, "reply") && x && !x->reply.len) {
		buf_add(&x->reply, buf_str(&event->data), event->data.len);
	}
	return 0;
}

int transcript_read(struct store *store, const char *run_id, struct transcript *out, struct err *e)
{
	AUTO_STRV struct strv kinds = { 0 };

	*out = (struct transcript){ 0 };
	STRV_ADD(&kinds, event_kind_names[EVENT_MODEL], event_kind_names[EVENT_TOOL]);
	return store_events(store, run_id, &(struct event_query){ .kinds = &kinds }, add_event, out, e);
}

void transcript_free(struct transcript *t)
{
	for (size_t i = 0; i < t->count; i++) {
		struct exchange *x = &t->exchanges[i];

		free(x->api);
		free(x->host);
		free(x->path);
		free(x->model);
		free(x->prompt);
		free(x->words.v);
		buf_free(&x->reply);
	}
	for (size_t i = 0; i < t->tool_count; i++) {
		free(t->tools[i].id);
		free(t->tools[i].name);
		free(t->tools[i].summary);
		free(t->tools[i].output);
	}
	free(t->exchanges);
	free(t->tools);
	*t = (struct transcript){ 0 };
}

static double likeness(const struct words *a, const struct words *b)
{
	size_t shared = 0;

	for (size_t i = 0, k = 0; i < a->n && k < b->n;) {
		const int order = by_value(&a->v[i], &b->v[k]);

		shared += order == 0;
		i += order <= 0;
		k += order >= 0;
	}
	return a->n + b->n ? 2.0 * (double)shared / (double)(a->n + b->n) : 1;
}

static bool same_place(const struct exchange *a, const struct exchange *b)
{
	const size_t len = strcspn(a->path, "?");

	return text_is(a->api, b->api) && len == strcspn(b->path, "?") &&
	       memcmp(a->path, b->path, len) == 0 && (!a->model || !b->model || text_is(a->model, b->model));
}

static struct exchange *take_match(struct transcript *t, const struct exchange *asked)
{
	struct exchange *best = NULL;
	double most = asked->has_results ? -1 : LIKENESS_MIN;

	for (size_t i = 0; i < t->count; i++) {
		struct exchange *x = &t->exchanges[i];
		double score;

		if (x->used || x->has_results != asked->has_results || !same_place(x, asked))
			continue;
		score = likeness(&x->words, &asked->words);
		if (score > most) {
			most = score;
			best = x;
		}
	}
	if (best)
		best->used = true;
	return best;
}

struct exchange *transcript_match(struct transcript *t, const char *api, const char *path, const char *model,
				  struct json_object *input)
{
	struct exchange asked = { .api = (char *)api, .path = (char *)path, .model = (char *)model };
	struct exchange *match;

	read_input(input, &asked);
	match = take_match(t, &asked);
	free(asked.words.v);
	return match;
}

/* In a run that works with tools, one that has no part in that work and asks another model. */
static bool is_side_call(const struct transcript *was, const struct exchange *x)
{
	for (size_t i = 0; i < was->count; i++)
		if (was->exchanges[i].calls_tools &&
		    (!x->model || text_is(was->exchanges[i].model, x->model)))
			return false;
	return was->tool_count && !x->has_results;
}

static void name_request(const char *kind, const struct exchange *x, struct difference *out)
{
	out->kind = kind;
	out->turn = x->turn;
	out->subject = xformat("%.100s at %.253s%.*s", x->model ? x->model : x->api, x->host,
			       (int)min_size(strcspn(x->path, "?"), 200), x->path);
}

static bool texts_differ(const char *was, const char *now, struct difference *out)
{
	return replay_texts_differ(was, strlen(was), now, strlen(now), &out->text);
}

/* Ids are not compared, since some APIs have none: it is the call at the same place in the same reply. */
static const struct tool_use *counterpart(const struct transcript *was, unsigned turn,
					  const struct transcript *now, size_t index)
{
	size_t place = 0;

	for (size_t i = 0; i < index; i++)
		place += now->tools[i].turn == now->tools[index].turn;
	for (size_t i = 0; i < was->tool_count; i++)
		if (was->tools[i].turn == turn && place-- == 0)
			return &was->tools[i];
	return NULL;
}

/* `turns` has the recorded turn for each of now's exchanges so far. */
static void compare_results(const struct transcript *was, const struct transcript *now, const unsigned *turns,
			    size_t position, struct difference *out)
{
	for (size_t i = 0; !out->kind && i < now->tool_count; i++) {
		const struct tool_use *use = &now->tools[i], *old;

		if (!use->output || use->position != position)
			continue;
		old = counterpart(was, turns[find_turn(now, use->turn) - now->exchanges], now, i);
		if (!old || !old->output)
			continue;
		if (!texts_differ(old->output, use->output, out)) {
			if (old->error == use->error)
				continue;
			out->text.was = xstrdup(old->error ? "it failed" : "it succeeded");
			out->text.now = xstrdup(use->error ? "it failed" : "it succeeded");
		}
		out->kind = "tool_result";
		out->turn = old->turn;
		out->subject = xformat("%.100s: %.200s", old->name, old->summary);
	}
}

void transcript_compare(struct transcript *was, const struct transcript *now, struct difference *out)
{
	AUTO_FREE unsigned *turns = xalloc((now->count + 1) * sizeof(*turns));

	*out = (struct difference){ 0 };
	for (size_t i = 0; !out->kind && i < now->count; i++) {
		const struct exchange *x = &now->exchanges[i], *old = take_match(was, x);

		turns[i] = old ? old->turn : 0;
		compare_results(was, now, turns, i + 1, out);
		if (out->kind || is_side_call(was, x))
			continue;
		if (!old)
			name_request("new_request", x, out);
		else if (texts_differ(old->prompt ? old->prompt : "", x->prompt ? x->prompt : "", out))
			name_request("prompt", old, out);
	}
	for (size_t i = 0; !out->kind && i < was->count; i++) {
		const struct exchange *x = &was->exchanges[i];

		if (!x->used && x->reply.len && !is_side_call(was, x))
			name_request("missing_request", x, out);
	}
}

void difference_free(struct difference *d)
{
	free(d->subject);
	free(d->text.was);
	free(d->text.now);
	*d = (struct difference){ 0 };
}

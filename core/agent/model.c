/* model.c: follows each talk that the proxy shows it, from request to reply. */
#include "agent/model_talk.h"
#include "base/clock.h"
#include "base/text.h"

enum { ALL_REPLIES_MAX = 2 * OBSERVED_MAX, WARM_UP_MAX = 4 << 20, TOKEN_BYTES = 4 };

static const char over_budget[] = "the run has spent the tokens that --max-tokens allows";

static void hold(struct talk *t, unsigned turn)
{
	pthread_mutex_lock(&t->models->lock);
	t->held_turn = turn;
	pthread_mutex_unlock(&t->models->lock);
}

static bool talk_holds(struct talk *t)
{
	bool held;

	pthread_mutex_lock(&t->models->lock);
	held = t->held_turn;
	pthread_mutex_unlock(&t->models->lock);
	return held;
}

void models_release(struct models *m, unsigned turn)
{
	pthread_mutex_lock(&m->lock);
	for (struct talk *t = LIST_FIRST(&m->talks); t; t = LIST_NEXT(t, link))
		if (t->held_turn == turn)
			t->held_turn = 0;
	pthread_mutex_unlock(&m->lock);
}

static bool is_over_budget(const struct models *m)
{
	return m->budget.max_tokens && m->tokens > m->budget.max_tokens;
}

static void check_budget(struct models *m)
{
	if (m->overspent || !is_over_budget(m))
		return;
	m->overspent = true;
	if (m->budget.overspent)
		m->budget.overspent(m->budget.ctx, m->tokens);
}

/* Gemini streams a list, unless it is asked for events. */
static void read_json(struct talk *t, const char *text, size_t len)
{
	AUTO_JSON struct json_object *json = model_parse(text, len);

	if (!json_length(json))
		model_reply_read(&t->turn.reply, t->api, json);
	for (size_t i = 0; i < json_length(json); i++)
		model_reply_read(&t->turn.reply, t->api, json_item(json, i));
}

static void read_line(struct talk *t, const char *line, size_t len)
{
	static const char field[] = "data:";
	struct buf *event = &t->turn.event;

	len -= len && line[len - 1] == '\r';
	if (len >= strlen(field) && text_after(line, field)) {
		buf_add(event, line + strlen(field), len - strlen(field));
		buf_putc(event, '\n');
	} else if (!len && event->len) {
		if (text_after(event->data + strspn(event->data, " "), "[DONE]"))
			t->turn.reply.ended = true;
		else
			read_json(t, event->data, event->len);
		buf_cut(event, 0);
	}
}

static void read_events(struct talk *t)
{
	struct turn *turn = &t->turn;
	const char *body = buf_str(&turn->body), *end;

	while ((end = memchr(body + turn->scanned, '\n', turn->body.len - turn->scanned))) {
		read_line(t, body + turn->line_at, (size_t)(end - body) - turn->line_at);
		turn->line_at = turn->scanned = (size_t)(end - body) + 1;
	}
	turn->scanned = turn->body.len;
}

static void raise_count(struct turn *turn, uint64_t *tokens, size_t bytes)
{
	const uint64_t estimate = (bytes + TOKEN_BYTES - 1) / TOKEN_BYTES;

	if (estimate <= *tokens)
		return;
	*tokens = estimate;
	turn->estimated = true;
}

/* A reply that is cut has no counts, or only those of its beginning. */
static void estimate_tokens(struct turn *turn, bool whole)
{
	struct model_reply *r = &turn->reply;
	size_t output = r->text.len + r->thoughts.len;

	for (size_t i = 0; i < r->call_count; i++)
		output += r->calls[i].input.len;
	if (r->error && !output)
		return;
	if (!r->input_tokens)
		raise_count(turn, &r->input_tokens, turn->request_len);
	if (!r->output_tokens || !whole)
		raise_count(turn, &r->output_tokens, output);
}

static void end_turn(struct talk *t, int status, bool whole)
{
	struct models *m = t->models;
	struct turn *turn = &t->turn;

	if (!turn->number)
		return;
	if (body_is_json(&turn->body)) {
		read_json(t, turn->body.data, turn->body.len);
	} else {
		read_line(t, buf_str(&turn->body) + turn->line_at, turn->body.len - turn->line_at);
		read_line(t, "", 0);
	}
	m->buffered -= turn->body.len;
	if (status / 100 == 2)
		estimate_tokens(turn, whole || turn->reply.ended);
	m->tokens += turn->reply.input_tokens + turn->reply.output_tokens;
	for (size_t i = 0; i < json_length(turn->reply.items); i++)
		model_history_expect(&m->history, string_of(json_item(turn->reply.items, i)));
	talk_record_reply(t, status, whole || turn->reply.ended);
	model_reply_free(&turn->reply);
	mask_free(turn->mask);
	buf_free(&turn->body);
	buf_free(&turn->event);
	*turn = (struct turn){ 0 };
	check_budget(m);
}

/* Some have it in the path: .../models/NAME:generateContent */
static char *model_name(const struct talk *t, struct json_object *json)
{
	const char *named = json_get_text(json, "model"), *in_path = strstr(t->path, "/models/");

	if (named || !in_path)
		return xstrdup(named ? named : "");
	in_path += strlen("/models/");
	return xstrndup(in_path, strcspn(in_path, ":/"));
}

static void answer(struct talk *t, const char *model, struct json_object *input, struct ruling *out)
{
	const struct model_options *o = &t->models->answering;
	const struct model_request request = { t->turn.number, t->api->name, t->path, model, input };
	AUTO_BUF struct buf data = { 0 };

	if (!o->answer(o->ctx, &request, &data) || !recorded_reply_read(&data, out))
		out->refusal = "the record has no reply to it";
}

static void drop_warm_up(struct talk *t)
{
	t->models->buffered -= t->warm_up.len;
	buf_free(&t->warm_up);
}

static void begin_turn(struct talk *t, struct json_object *request, const char *model, struct ruling *out)
{
	struct models *m = t->models;
	AUTO_JSON struct json_object *warm_up = model_parse(buf_str(&t->warm_up), t->warm_up.len);
	struct news news = { 0 };

	t->turn = (struct turn){ .number = ++m->turns,
				 .started = clock_read(CLOCK_MONOTONIC),
				 .mask = mask_new(m->vault) };
	if (model_history_fits(t->api, warm_up))
		model_history_sift(&m->history, t->api, warm_up, &news);
	drop_warm_up(t);
	model_history_sift(&m->history, t->api, request, &news);
	talk_record_request(t, model, &news);
	/* Held first, since the release may come before the hook returns. */
	hold(t, t->turn.number);
	if (!m->pacing.turn || !m->pacing.turn(m->pacing.ctx, t->turn.number))
		hold(t, 0);
	t->held_until = m->pacing.hold_ms ? clock_ms() + m->pacing.hold_ms : 0;
	if (m->answering.answer && !t->websocket)
		answer(t, model, news.input, out);
	json_object_put(news.input);
}

static void talk_request(struct talk *t, const char *data, size_t len, struct ruling *out)
{
	AUTO_JSON struct json_object *json = model_parse(data, len);
	struct json_object *request = json_get(json, "request") ? json_get(json, "request") : json;
	AUTO_FREE char *model = model_name(t, json);
	struct models *m = t->models;

	if (!model_history_fits(t->api, request))
		return;
	end_turn(t, 200, false);
	if (is_over_budget(m)) {
		out->refusal = over_budget;
	} else if (t->websocket && json_get(json, "generate") && !json_get_bool(json, "generate")) {
		drop_warm_up(t);
		if (len <= WARM_UP_MAX && m->buffered + len <= ALL_REPLIES_MAX)
			buf_add(&t->warm_up, data, len);
		m->buffered += t->warm_up.len;
		t->warming = true;
	} else {
		begin_turn(t, request, model, out);
		t->turn.request_len = len;
	}
}

static bool take(struct talk *t, const char *data, size_t len)
{
	struct turn *turn = &t->turn;

	if (!turn->number || turn->body.len + len > OBSERVED_MAX ||
	    t->models->buffered + len > ALL_REPLIES_MAX)
		return false;
	buf_add(&turn->body, data, len);
	t->models->buffered += len;
	if (!body_is_json(&turn->body))
		read_events(t);
	talk_record_progress(t);
	return true;
}

/* A message is kept as the event that HTTP would have carried. */
static void take_message(struct talk *t, const char *data, size_t len)
{
	AUTO_JSON struct json_object *json = model_parse(data, len);
	const char *type = json_get_text(json, "type");
	AUTO_BUF struct buf event = { 0 };

	if (!type || strpbrk(type, "\r\n"))
		return;
	if (t->warming) {
		struct model_reply ignored = { 0 };

		model_reply_read(&ignored, t->api, json);
		t->warming = !ignored.ended;
		model_reply_free(&ignored);
		return;
	}
	buf_printf(&event, "event: %s\ndata: %s\n\n", type, json_text(json));
	if (!take(t, event.data, event.len) || t->turn.reply.ended)
		end_turn(t, 200, false);
}

static bool talk_content(struct talk *t, const char *data, size_t len)
{
	if (!t->websocket)
		return take(t, data, len) && !t->turn.reply.ended;
	take_message(t, data, len);
	return true;
}

static int64_t talk_tick(struct talk *t)
{
	const int64_t hold_due = talk_holds(t) ? t->held_until : 0;
	int64_t text_due;

	/* It is still returned this once, so that the connection is looked at again. */
	if (hold_due && clock_ms() >= hold_due)
		hold(t, 0);
	talk_record_progress(t);
	text_due = t->turn.text_recorded < t->turn.reply.text.len ? t->turn.text_due : 0;
	return hold_due && (!text_due || hold_due < text_due) ? hold_due : text_due;
}

static void talk_close(struct talk *t, int status, bool whole)
{
	end_turn(t, t->websocket ? 200 : status, whole);
	pthread_mutex_lock(&t->models->lock);
	LIST_REMOVE(t, link);
	pthread_mutex_unlock(&t->models->lock);
	drop_warm_up(t);
	free(t->host);
	free(t->path);
	free(t);
}

static struct talk *talk_open(void *ctx, const char *host, const char *path, bool websocket,
			      const char **refusal)
{
	AUTO_FREE char *bare = xstrndup(path, strcspn(path, "?"));
	const struct model_api *api = model_api_at(bare);
	struct models *m = ctx;
	struct talk *t;

	if (!api || (websocket && api != &responses_api))
		return NULL;
	check_budget(m);
	if (is_over_budget(m)) {
		*refusal = over_budget;
		return NULL;
	}
	t = xalloc(sizeof(*t));
	*t = (struct talk){
		.models = m, .api = api, .host = xstrdup(host), .path = TAKE(bare), .websocket = websocket
	};
	pthread_mutex_lock(&m->lock);
	LIST_INSERT_HEAD(&m->talks, t, link);
	pthread_mutex_unlock(&m->lock);
	return t;
}

static bool answers(void *ctx)
{
	return ((struct models *)ctx)->answering.answer;
}

void models_watch(struct models *m, const struct model_options *options)
{
	if (options->turn)
		m->pacing = *options;
	if (options->overspent || options->max_tokens)
		m->budget = *options;
	if (options->answer)
		m->answering = *options;
	if (options->turns)
		m->turns = options->turns;
	if (options->tokens)
		m->tokens = options->tokens;
}

struct models *models_new(const struct model_options *options, struct vault *vault)
{
	struct models *m = xalloc(sizeof(*m));

	m->observer = (struct observer){
		.open = talk_open,
		.answers = answers,
		.ctx = m,
		.request = talk_request,
		.holds = talk_holds,
		.content = talk_content,
		.tick = talk_tick,
		.close = talk_close,
	};
	m->vault = vault;
	m->recording = *options;
	m->awaited = json_object_new_array();
	pthread_mutex_init(&m->lock, NULL);
	models_watch(m, options);
	return m;
}

const struct observer *models_observer(const struct models *m)
{
	return &m->observer;
}

void models_free(struct models *m)
{
	if (!m)
		return;
	model_history_free(&m->history);
	json_object_put(m->awaited);
	pthread_mutex_destroy(&m->lock);
	free(m);
}

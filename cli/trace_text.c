/* trace_text.c: the trace as a tree, for people. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/trace_format.h"
#include "tui/term.h"

enum { LABEL_WIDTH = 8, INDENT_MAX = 24, CLIMB_MAX = 64 };

/* One of the events from a root to the latest that was printed. */
struct step {
	int64_t seq;
	size_t depth; /* of its children */
	bool is_guest;
};

/* Whose line this is: a stream's (seq is 0), or that of the text of a turn. */
struct voice {
	const char *label;
	enum style style;
	int64_t seq;
};

struct page {
	struct term term;
	struct buf out;
	struct step *path;
	size_t steps, cap;
	struct voice open; /* its label is NULL when no line is unfinished */
	int64_t started, time; /* of the run, and of the event in hand */
};

static void end_line(struct page *g)
{
	if (g->open.label)
		buf_putc(&g->out, '\n');
	g->open.label = NULL;
}

/* Every line starts like this, so that no output can pass for an event. */
static void start_line(struct page *g, enum style style, const char *label, size_t depth)
{
	const int64_t ms = g->time > g->started ? g->time / 1000000 - g->started / 1000000 : 0;
	AUTO_BUF struct buf guides = { 0 };
	char text[64];

	end_line(g);
	snprintf(text, sizeof(text), "%4" PRId64 ".%03" PRId64 " ", ms / 1000, ms % 1000);
	term_styled(&g->out, &g->term, STYLE_DIM, text);
	snprintf(text, sizeof(text), "%-*.40s ", LABEL_WIDTH, label);
	term_styled(&g->out, &g->term, style, text);
	for (size_t i = 0; i < min_size(depth, INDENT_MAX); i++)
		buf_puts(&guides, g->term.unicode ? "\u2502 " : "| ");
	if (depth)
		term_styled(&g->out, &g->term, STYLE_DIM, buf_str(&guides));
}

/* With `grep`, only the lines that hold it. */
static void add_lines(struct page *g, struct voice voice, size_t depth, const char *text, const char *grep)
{
	while (*text) {
		const size_t len = strcspn(text, "\n");
		AUTO_FREE char *line = xstrndup(text, len);

		text += len + (text[len] == '\n');
		if (grep && !strcasestr(line, grep))
			continue;
		if (g->open.label != voice.label || g->open.seq != voice.seq)
			start_line(g, voice.style, voice.label, depth);
		g->open = voice;
		buf_puts(&g->out, line);
		if (grep || text[-1] == '\n')
			end_line(g);
	}
}

static void add_output(struct printer *p, enum output_stream stream, const struct buf *text)
{
	const struct voice voice = { output_stream_names[stream],
				     stream == OUTPUT_STDERR ? STYLE_YELLOW : STYLE_DIM, 0 };

	add_lines(p->state, voice, 0, buf_str(text), p->grep);
}

static struct step last_step(const struct page *g)
{
	return g->steps ? g->path[g->steps - 1] : (struct step){ 0 };
}

/* An event that is only there to show where another belongs is dim. */
static void add_event(struct printer *p, const struct event *event, bool is_context)
{
	struct page *g = p->state;
	struct step step = last_step(g);

	if (!is_context || !p->kinds->n || strv_has(p->kinds, event->kind)) {
		const bool is_guest = !text_is(event->source, event_source_names[SOURCE_HOST]);
		const bool is_agent = event_is(event, EVENT_MODEL) || event_is(event, EVENT_TOOL);
		AUTO_FREE char *kind = text_shown(event->kind);
		AUTO_BUF struct buf text = { 0 };

		g->time = event->time;
		start_line(g, is_context ? STYLE_DIM : is_agent ? STYLE_GREEN : STYLE_CYAN, kind, step.depth);
		if (is_guest && !step.is_guest)
			term_styled(&g->out, &g->term, STYLE_DIM, "(guest) ");
		event_describe(&text, event);
		term_styled(&g->out, &g->term, is_context ? STYLE_DIM : STYLE_PLAIN, buf_str(&text));
		buf_putc(&g->out, '\n');
		step = (struct step){ .depth = step.depth + 1, .is_guest = is_guest };
	}
	if (!g->path || g->steps == g->cap) {
		g->cap = g->cap ? g->cap * 2 : 16;
		g->path = xresize(g->path, g->cap, sizeof(*g->path));
	}
	step.seq = event->seq;
	g->path[g->steps++] = step;
}

/* Makes `seq` the end of the path, printing whichever of its ancestors are not on it. */
static int go_to(struct printer *p, int64_t seq)
{
	struct page *g = p->state;
	struct event missing[CLIMB_MAX];
	size_t count = 0;
	int r = 1;

	for (;;) {
		while (g->steps && last_step(g).seq > seq)
			g->steps--;
		if (last_step(g).seq == seq || count == CLIMB_MAX)
			break;
		missing[count] = (struct event){ 0 };
		r = store_event(p->store, p->run->id, seq, &missing[count], p->e);
		if (r <= 0)
			break;
		seq = missing[count++].parent;
	}
	if (last_step(g).seq != seq)
		g->steps = 0;
	while (count--) {
		add_event(p, &missing[count], true);
		event_free(&missing[count]);
	}
	return r < 0 ? r : 0;
}

/* A model's text comes in pieces, which are joined again. */
static bool add_speech(struct page *g, const struct event *event)
{
	AUTO_JSON struct json_object *fields = event_is(event, EVENT_MODEL) ? event_fields(event) : NULL;
	const char *text = json_get_text(fields, "text");
	AUTO_BUF struct buf clean = { 0 };

	if (!text || !text_is(json_get_text(fields, "event"), "text"))
		return false;
	text_clean(&clean, text, strlen(text), TEXT_KEEP_LINES);
	g->time = event->time;
	add_lines(g, (struct voice){ "says", STYLE_GREEN, event->parent }, last_step(g).depth,
		  buf_str(&clean), NULL);
	return true;
}

static int print_event(struct printer *p, const struct event *event)
{
	struct page *g = p->state;
	AUTO_BUF struct buf text = { 0 };
	enum output_stream stream;
	int r = 0;

	if (event_stream(event, &stream)) {
		g->time = event->time;
		output_plain(&p->readers[stream], buf_str(&event->data), event->data.len, &text);
		add_output(p, stream, &text);
	} else {
		r = go_to(p, event->parent > 0 ? event->parent : 0);
		if (!add_speech(g, event))
			add_event(p, event, false);
	}
	print_buf(&g->out);
	buf_cut(&g->out, 0);
	return r;
}

static int begin(struct printer *p)
{
	struct page *g = xalloc(sizeof(*g));

	g->term = term_of(STDOUT_FILENO);
	g->started = p->run->started;
	p->state = g;
	return 0;
}

static void end(struct printer *p)
{
	struct page *g = p->state;

	for (enum output_stream stream = 0; stream < OUTPUT_STREAM_COUNT; stream++) {
		AUTO_BUF struct buf text = { 0 };

		output_plain_end(&p->readers[stream], &text);
		add_output(p, stream, &text);
	}
	end_line(g);
	print_buf(&g->out);
	buf_free(&g->out);
	free(g->path);
	free(g);
}

const struct format format_text = { "text", true, begin, print_event, end };

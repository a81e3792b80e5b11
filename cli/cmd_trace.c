/* cmd_trace.c: wks trace. */
#include <inttypes.h>
#include <stdio.h>

#include "base/fs.h"
#include "base/text.h"
#include "cli/live.h"
#include "cli/term.h"
#include "trace/export.h"

enum { LABEL_WIDTH = 8, FOLLOW_MS_MIN = 10, FOLLOW_MS_MAX = 100, NO_OPEN_LINE = -1 };

struct printer {
	const struct format *format;
	const struct run *run;
	struct term term;
	struct output_reader readers[OUTPUT_STREAM_COUNT];
	int open_line; /* the stream whose line is not yet finished */
	int64_t time; /* of the latest event */
};

struct format {
	const char *name;
	void (*event)(struct printer *p, const struct event *event);
	void (*end)(struct printer *p); /* or NULL */
};

static void end_line(struct printer *p, struct buf *out)
{
	if (p->open_line != NO_OPEN_LINE)
		buf_putc(out, '\n');
	p->open_line = NO_OPEN_LINE;
}

/* Every line starts like this, so that no output can pass for an event. */
static void start_line(struct printer *p, enum style style, const char *label, struct buf *out)
{
	const int64_t ms = p->time > p->run->started ? p->time / 1000000 - p->run->started / 1000000 : 0;
	char text[64];

	end_line(p, out);
	snprintf(text, sizeof(text), "%4" PRId64 ".%03" PRId64 " ", ms / 1000, ms % 1000);
	term_styled(out, &p->term, STYLE_DIM, text);
	snprintf(text, sizeof(text), "%-*.40s ", LABEL_WIDTH, label);
	term_styled(out, &p->term, style, text);
}

static void add_output(struct printer *p, enum output_stream stream, const char *text, struct buf *out)
{
	while (*text) {
		const size_t len = strcspn(text, "\n");

		if (p->open_line != (int)stream)
			start_line(p, stream == OUTPUT_STDERR ? STYLE_YELLOW : STYLE_DIM,
				   output_stream_names[stream], out);
		p->open_line = (int)stream;
		buf_add(out, text, len);
		text += len;
		if (*text) {
			end_line(p, out);
			text++;
		}
	}
}

static void print_as_text(struct printer *p, const struct event *event)
{
	AUTO_BUF struct buf out = { 0 }, text = { 0 };
	enum output_stream stream;

	if (event_stream(event, &stream)) {
		output_plain(&p->readers[stream], buf_str(&event->data), event->data.len, &text);
		add_output(p, stream, buf_str(&text), &out);
	} else {
		AUTO_FREE char *kind = text_shown(event->kind);

		start_line(p, STYLE_CYAN, kind, &out);
		if (!text_is(event->source, event_source_names[SOURCE_HOST]))
			term_styled(&out, &p->term, STYLE_DIM, "(guest) ");
		event_describe(&out, event);
		buf_putc(&out, '\n');
	}
	print_buf(&out);
}

static void end_text(struct printer *p)
{
	AUTO_BUF struct buf out = { 0 };

	for (enum output_stream stream = 0; stream < OUTPUT_STREAM_COUNT; stream++) {
		AUTO_BUF struct buf text = { 0 };

		output_plain_end(&p->readers[stream], &text);
		add_output(p, stream, buf_str(&text), &out);
	}
	end_line(p, &out);
	print_buf(&out);
}

static void print_as_json(struct printer *p, const struct event *event)
{
	AUTO_JSON struct json_object *json = event_json(p->run->id, event, p->readers);

	print_json(json);
}

static const struct format formats[] = {
	{ "text", print_as_text, end_text },
	{ "json", print_as_json, NULL },
};

static int print_event(void *ctx, const struct event *event)
{
	struct printer *p = ctx;

	p->time = event->time;
	p->format->event(p, event);
	return stdout_failed() ? -EPIPE : 0;
}

/* The state is always read before the events, so the last pass misses none. */
static int print_events(struct store *store, struct run *run, struct event_query *query, bool follow,
			struct printer *p, struct err *e)
{
	for (int pause = FOLLOW_MS_MIN;;) {
		const int64_t before = query->after;
		int r = store_events(store, run->id, query, print_event, p, e);

		if (stdout_failed())
			return 0;
		if (r < 0 || !follow || !run_is_live(run))
			return r;
		pause = query->after > before   ? FOLLOW_MS_MIN
			: pause < FOLLOW_MS_MAX ? pause + FOLLOW_MS_MIN
						: pause;
		/* With no event asked for, the wait ends early only if the reader has gone. */
		if (!stdout_flush() || fd_wait(STDOUT_FILENO, 0, pause) != 0)
			return 0;
		if (run_reload(store, run, e) < 0)
			return e->code;
	}
}

static int refuse_choice(const struct args *args, const char *what, const char *word,
			 const struct strv *choices)
{
	AUTO_FREE char *list = strv_join(choices, ", ");
	const char *nearest = text_nearest(word, strv_items(choices));

	if (nearest)
		return args_refuse(args, "unknown %s '%.80s'; did you mean '%s'?", what, word, nearest);
	return args_refuse(args, "unknown %s '%.80s'; choose from %s", what, word, list);
}

/* These return 0, or the status to exit with. */
static int choose_format(const struct args *args, const struct format **out)
{
	const char *name = args_value(args, "format");
	AUTO_STRV struct strv names = { 0 };

	if (!name)
		name = args_has(args, "json") ? "json" : "text";
	else if (args_has(args, "json") && !text_is(name, "json"))
		return args_refuse(args, "--json and --format %.80s do not go together", name);
	for (size_t i = 0; i < COUNT(formats); i++) {
		*out = &formats[i];
		if (text_is(formats[i].name, name))
			return 0;
		strv_add(&names, formats[i].name);
	}
	return refuse_choice(args, "format", name, &names);
}

static int choose_kinds(const struct args *args, struct strv *kinds)
{
	AUTO_STRV struct strv values = { 0 }, known = { 0 };

	strv_add_all(&known, event_kind_names);
	args_values(args, "kind", &values);
	for (size_t i = 0; i < values.n; i++)
		strv_split(kinds, values.v[i], strlen(values.v[i]), ',');
	if (values.n && !kinds->n)
		return refuse_choice(args, "kind", values.v[0], &known);
	for (size_t i = 0; i < kinds->n; i++)
		if (!strv_has(&known, kinds->v[i]))
			return refuse_choice(args, "kind", kinds->v[i], &known);
	return 0;
}

static int choose_tail(const struct args *args, size_t *out)
{
	const char *value = args_value(args, "tail");
	uint64_t count = 0;

	if (value && (!parse_count(value, INT32_MAX, &count) || count == 0))
		return args_refuse(args, "--tail needs a number from 1 to %d, not '%.80s'", INT32_MAX, value);
	*out = (size_t)count;
	return 0;
}

static int run_trace(const struct args *args, struct err *e)
{
	AUTO_STORE struct store *store = NULL;
	AUTO_RUN struct run run = { 0 };
	AUTO_STRV struct strv kinds = { 0 };
	struct event_query query = { .kinds = &kinds };
	struct printer p = {
		.format = formats, .run = &run, .term = term_of(STDOUT_FILENO), .open_line = NO_OPEN_LINE
	};
	int r;

	if (choose_format(args, &p.format) || choose_kinds(args, &kinds) || choose_tail(args, &query.last))
		return EXIT_USAGE;
	if (open_run(strv_items(&args->words)[0], &store, &run, e) < 0)
		return e->code;
	r = print_events(store, &run, &query, args_has(args, "follow"), &p, e);
	if (p.format->end)
		p.format->end(&p);
	if (r == 0 && run.state == RUN_INTERRUPTED && stdout_flush())
		say("run %s was interrupted, so its trace stops short", run.id);
	return r;
}

static const struct flag flags[] = {
	{ "follow", 'f', NULL, "Go on printing events until the run ends" },
	{ "kind", 0, "KIND", "Only events of this kind, such as output or net; may be repeated" },
	{ "tail", 0, "N", "Start at the last N events" },
	{ "format", 0, "FORMAT", "text (the default) or json" },
	{ "json", 0, NULL, "The same as --format json: an object a line" },
	{ 0 },
};

const struct command cmd_trace = {
	.name = "trace",
	.usage = "[RUN]",
	.summary = "Print a run's timed output and other events",
	.flags = flags,
	.max_words = 1,
	.run = run_trace,
};

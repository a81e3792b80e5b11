/* trace_asciicast.c: a run's output as asciicast version 2, with a marker for each model turn. */
#include <inttypes.h>

#include "base/text.h"
#include "cli/trace_format.h"

enum { PLAIN_COLUMNS = 80, PLAIN_ROWS = 24 };

static int64_t size_or(struct json_object *fields, const char *key, int64_t fallback)
{
	return json_get_int(fields, key) > 0 ? json_get_int(fields, key) : fallback;
}

static int begin(struct printer *p)
{
	AUTO_JSON struct json_object *header = json_object_new_object(), *fields = NULL;
	AUTO_FREE char *command = text_command(strv_items(&p->run->command));
	AUTO_EVENT struct event start = { 0 };

	if (store_event(p->store, p->run->id, 1, &start, p->e) < 0)
		return p->e->code;
	fields = event_fields(&start);
	json_set_int(header, "version", 2);
	json_set_int(header, "width", size_or(fields, "cols", PLAIN_COLUMNS));
	json_set_int(header, "height", size_or(fields, "rows", PLAIN_ROWS));
	json_set_int(header, "timestamp", p->run->started / 1000000000);
	json_set_text(header, "command", command);
	print_json(header);
	p->state = xalloc(sizeof(int64_t));
	return 0;
}

/* The format's times never go back, though the clock may have between a pause and a resume. */
static void print_frame(struct printer *p, const struct event *event, const char *code,
			const struct buf *text)
{
	AUTO_JSON struct json_object *frame = json_object_new_array();
	int64_t *elapsed = p->state;

	if (event->time - p->run->started > *elapsed)
		*elapsed = event->time - p->run->started;
	json_object_array_add(frame, json_seconds(*elapsed));
	json_object_array_add(frame, json_object_new_string(code));
	json_object_array_add(frame, json_object_new_string_len(buf_str(text), (int)text->len));
	print_json(frame);
}

/* What went to a pipe has had no terminal to return the carriage. */
static void add_output(struct printer *p, const struct event *event, enum output_stream stream,
		       struct buf *out)
{
	AUTO_BUF struct buf text = { 0 };

	output_utf8(&p->readers[stream], buf_str(&event->data), event->data.len, &text);
	for (size_t i = 0; i < text.len; i++) {
		if (text.data[i] == '\n' && stream != OUTPUT_TERMINAL)
			buf_putc(out, '\r');
		buf_putc(out, text.data[i]);
	}
}

static int print_event(struct printer *p, const struct event *event)
{
	AUTO_JSON struct json_object *fields =
		event_is(event, EVENT_RUN) || event_is(event, EVENT_MODEL) ? event_fields(event) : NULL;
	const char *what = json_get_text(fields, "event"), *code = "o";
	AUTO_BUF struct buf text = { 0 };
	enum output_stream stream;

	if (event_stream(event, &stream)) {
		add_output(p, event, stream, &text);
	} else if (event_is(event, EVENT_RUN) && text_is(what, "resize")) {
		code = "r";
		buf_printf(&text, "%" PRId64 "x%" PRId64, size_or(fields, "cols", PLAIN_COLUMNS),
			   size_or(fields, "rows", PLAIN_ROWS));
	} else if (event_is(event, EVENT_MODEL) && text_is(what, "request")) {
		code = "m";
		buf_printf(&text, "turn %" PRId64, json_get_int(fields, "turn"));
	}
	if (text.len)
		print_frame(p, event, code, &text);
	return 0;
}

static void end(struct printer *p)
{
	free(p->state);
}

const struct format format_asciicast = { "asciicast", false, begin, print_event, end };

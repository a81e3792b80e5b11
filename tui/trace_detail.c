/* trace_detail.c: the page of one event. Its parts may lie anywhere after it, so a job gathers them. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "trace/output.h"
#include "tui/job.h"
#include "tui/trace.h"

enum { NAME_WIDTH = 15, INDENT = 2, TEXT_MAX = 1 << 20, NESTING_MAX = 4 };

struct detail {
	char run[RUN_ID_LEN + 1];
	size_t columns;
	struct event event, outcome;
	enum role role;
	struct buf speech;
	struct sheet sheet;
};

static void add_block(struct detail *d, const char *name, const char *text, size_t indent)
{
	AUTO_FREE char *part = xstrndup(text, strnlen(text, TEXT_MAX));
	struct row *row = sheet_add(&d->sheet);

	row_pad(row, indent);
	row_add(row, STYLE_CYAN, name);
	sheet_wrap(&d->sheet, STYLE_PLAIN, part, indent + INDENT, d->columns);
	if (strlen(text) > TEXT_MAX)
		row_add(sheet_add(&d->sheet), STYLE_YELLOW, "Cut at 1 MiB; wks trace --json has the rest.");
}

/* Beside its name if it fits there, and otherwise under it. */
static void add_text(struct detail *d, const char *name, const char *text, size_t indent)
{
	AUTO_ROW struct row row = { 0 };

	if (!strpbrk(text, "\n\t") && strlen(text) < 4 * d->columns) {
		row_pad(&row, indent);
		row_addf(&row, STYLE_CYAN, "%s ", name);
		row_pad(&row, NAME_WIDTH);
		row_add(&row, STYLE_PLAIN, text);
	}
	if (row.width && row.width <= d->columns)
		row_append(sheet_add(&d->sheet), &row);
	else
		add_block(d, name, text, indent);
}

static void add_list(struct detail *d, const char *name, struct json_object *list, size_t indent)
{
	const bool is_command = text_is(name, "argv") || text_is(name, "command");
	AUTO_STRV struct strv items = { 0 };
	AUTO_FREE char *text = NULL;

	for (size_t i = 0; i < json_object_array_length(list); i++) {
		const char *item = json_object_get_string(json_object_array_get_idx(list, i));

		strv_add(&items, item ? item : "null");
	}
	text = is_command ? text_command(strv_items(&items)) : strv_join(&items, "\n");
	add_text(d, name, text, indent);
}

/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it. */
static void add_members(struct detail *d, struct json_object *object, size_t depth)
{
	const size_t indent = depth * INDENT;

	json_object_object_foreach (object, name, value) {
		const char *text = json_object_get_string(value);
		AUTO_JSON struct json_object *parsed = NULL;

		if (!text || (!depth && text_is(name, "event")))
			continue;
		if (!depth && text_is(name, "input") && json_object_is_type(value, json_type_string))
			parsed = json_read_own(text, strlen(text));
		if (parsed || (json_object_is_type(value, json_type_object) && depth < NESTING_MAX)) {
			struct row *row = sheet_add(&d->sheet);

			row_pad(row, indent);
			row_add(row, STYLE_CYAN, name);
			add_members(d, parsed ? parsed : value, depth + 1);
		} else if (json_object_is_type(value, json_type_array)) {
			add_list(d, name, value, indent);
		} else if (!depth && json_object_is_type(value, json_type_double) &&
			   (text_is(name, "duration") || text_is(name, "first_token") ||
			    text_is(name, "startup"))) {
			AUTO_FREE char *seconds = xformat("%.3f s", json_object_get_double(value));

			add_text(d, name, seconds, indent);
		} else {
			add_text(d, name, text, indent);
		}
	}
}

static void add_event(struct detail *d, const struct event *event)
{
	AUTO_JSON struct json_object *fields = event_fields(event);
	const char *word = json_get_text(fields, "event");
	const struct timespec time = timespec_from_ns(event->time);
	struct row *row = sheet_add(&d->sheet);
	char clock[64] = "";
	struct tm tm;

	if (localtime_r(&time.tv_sec, &tm))
		strftime(clock, sizeof(clock), "%F %T", &tm);
	row_addf(row, STYLE_BOLD, "%s%s%s", event->kind, word ? " " : "", word ? word : "");
	row_addf(row, STYLE_DIM, "  %s.%03ld", clock, time.tv_nsec / 1000000);
	add_text(d, "source",
		 text_is(event->source, event_source_names[SOURCE_HOST]) ? "seen by the host"
									 : "reported by the guest",
		 0);
	if (fields)
		add_members(d, fields, 0);
	else if (event->fields)
		add_text(d, "fields", event->fields, 0);
}

static int take_part(void *ctx, const struct event *event)
{
	struct detail *d = ctx;
	AUTO_JSON struct json_object *fields = event->parent == d->event.seq ? event_fields(event) : NULL;
	const enum role role = role_of(event, fields);

	if (!role_is_part(role, d->role))
		return 0;
	if (role == ROLE_SPEECH) {
		if (json_get_text(fields, "text") && d->speech.len <= TEXT_MAX)
			buf_puts(&d->speech, json_get_text(fields, "text"));
		return 0;
	}
	d->outcome = (struct event){
		.seq = event->seq,
		.time = event->time,
		.kind = d->event.kind,
		.source = event_source_names[text_is(event->source, "host") ? SOURCE_HOST : SOURCE_GUEST],
		.fields = xstrdup(event->fields),
	};
	return -ECANCELED;
}

static int gather_parts(struct detail *d, struct err *e)
{
	AUTO_STORE struct store *s = store_open(e);
	AUTO_STRV struct strv kinds = { 0 };
	struct event_query query = { .after = d->event.seq, .kinds = &kinds, .without_data = true };

	strv_add(&kinds, d->event.kind);
	return !s || (store_events(s, d->run, &query, take_part, d, e) < 0 && !d->outcome.seq) ? e->code : 0;
}

static void compose(void *ctx)
{
	struct detail *d = ctx;
	struct output_reader reader = { 0 };
	AUTO_BUF struct buf output = { 0 };
	struct err e = { 0 };

	add_event(d, &d->event);
	if ((d->role == ROLE_EXEC || d->role == ROLE_CALL || d->role == ROLE_TURN) && gather_parts(d, &e) < 0)
		sheet_wrap(&d->sheet, STYLE_RED, e.msg, 0, d->columns);
	output_plain(&reader, buf_str(&d->event.data), d->event.data.len, &output);
	output_plain_end(&reader, &output);
	if (output.len || d->speech.len)
		add_block(d, "text", buf_str(output.len ? &output : &d->speech), 0);
	if (d->outcome.seq) {
		row_pad(sheet_add(&d->sheet), 0);
		add_event(d, &d->outcome);
	}
}

static void show(struct pane *p, void *ctx)
{
	AUTO_FREE struct detail *d = ctx;
	AUTO_FREE char *title = xformat("Event %" PRId64, d->event.seq);

	if (p)
		board_page(p, title, &d->sheet);
	else
		sheet_free(&d->sheet);
	event_free(&d->event);
	event_free(&d->outcome);
	buf_free(&d->speech);
}

void event_page(struct pane *p, const char *run_id, int64_t seq)
{
	AUTO_FREE struct detail *d = xalloc(sizeof(*d));
	AUTO_JSON struct json_object *fields = NULL;
	struct err e;

	if (store_event(board_store(p->board), run_id, seq, &d->event, &e) <= 0) {
		board_say(p->board, STYLE_RED, "This event is no longer in the record.");
		return;
	}
	fields = event_fields(&d->event);
	snprintf(d->run, sizeof(d->run), "%s", run_id);
	d->columns = p->columns;
	d->role = role_of(&d->event, fields);
	job_start(p, compose, show, TAKE(d));
}

void trace_open(struct pane *p)
{
	event_page(p, ((const struct trace *)p->state)->run, trace_selected(p)->seq);
}

/* trace_row.c: a row of the trace in words. Its events are read only now that it is in sight. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "trace/export.h"
#include "tui/trace.h"

enum { LABEL_WIDTH = 7, PIECES_MAX = 64, LINE_BYTES_MAX = 2048, ROOMY = 80, TEXT_MIN = 12 };

struct line {
	struct pane *pane;
	const struct trace *trace;
	const struct node *node;
	const struct event *event;
	struct json_object *fields, *outcome; /* of the event, and of its exit, result or reply */
	int64_t took_ms; /* until the outcome */
	size_t room; /* for text and tail */
	const char *label;
	enum style label_style;
	struct row text, tail;
};

static struct short_text count_text(int64_t n)
{
	struct short_text out;

	if (n < 1000)
		snprintf(out.s, sizeof(out.s), "%" PRId64, n);
	else if (n < 999950)
		snprintf(out.s, sizeof(out.s), "%.1fk", (double)n / 1e3);
	else
		snprintf(out.s, sizeof(out.s), "%.1fM", (double)n / 1e6);
	return out;
}

static void add_excerpt(struct row *out, enum style style, const char *text)
{
	AUTO_BUF struct buf excerpt = { 0 };

	text_excerpt(&excerpt, text);
	row_add(out, style, buf_str(&excerpt));
}

static void set_label(struct line *l, enum style style, const char *label)
{
	l->label = label;
	l->label_style = style;
}

static void tell_plainly(struct line *l, enum style style)
{
	AUTO_BUF struct buf text = { 0 };

	event_describe(&text, l->event);
	row_add(&l->text, style, buf_str(&text));
}

static void tell_exec(struct line *l)
{
	const int64_t status = json_get_int(l->outcome, "status");
	AUTO_STRV struct strv argv = { 0 };
	AUTO_FREE char *command = NULL;

	json_get_list(l->fields, "argv", &argv);
	command = text_command(strv_items(&argv));
	set_label(l, STYLE_CYAN, "exec");
	add_excerpt(&l->text, STYLE_PLAIN, command);
	if (!l->outcome)
		return;
	if (status)
		row_addf(&l->tail, STYLE_RED, "exit %" PRId64, status);
	else
		row_add(&l->tail, STYLE_GREEN, "ok");
	row_addf(&l->tail, STYLE_DIM, " %5s", event_duration(l->outcome).s);
}

static void tell_call(struct line *l)
{
	const char *summary = json_get_str(l->fields, "summary"),
		   *output = json_get_str(l->outcome, "output");
	const char *input = json_object_get_string(json_get(l->fields, "input"));
	const bool failed = json_get_bool(l->outcome, "error");

	set_label(l, STYLE_YELLOW, "tool");
	row_addf(&l->text, STYLE_BOLD, "%s ", json_get_str(l->fields, "name"));
	add_excerpt(&l->text, STYLE_PLAIN, *summary || !input ? summary : input);
	if (!l->outcome)
		return;
	if (*output) {
		row_add(&l->text, STYLE_DIM, glyph(" \u2192 ", " -> "));
		add_excerpt(&l->text, STYLE_DIM, output);
	}
	row_add(&l->tail, failed ? STYLE_RED : STYLE_GREEN, failed ? "failed" : "ok");
	row_addf(&l->tail, STYLE_DIM, " %5s", text_duration(l->took_ms).s);
}

/* About `bytes` from the beginning or the end of what a turn has said, on one line. */
static void gather_speech(const struct line *l, bool from_end, size_t bytes, struct buf *out)
{
	const struct node *nodes = l->trace->tree.nodes;
	uint32_t at = from_end ? l->node->last_speech : l->node->first_speech;
	AUTO_EVENT struct event event = { 0 };

	for (int n = 0;
	     at && n < PIECES_MAX && out->len < bytes && trace_fetch(l->pane, nodes[at].seq, &event); n++) {
		AUTO_JSON struct json_object *fields = event_fields(&event);
		AUTO_FREE char *held = buf_take(out);
		const char *piece = json_get_str(fields, "text");

		buf_printf(out, "%s%s", from_end ? piece : held, from_end ? held : piece);
		at = from_end ? nodes[at].earlier : nodes[at].next;
	}
	for (size_t i = 0; i < out->len; i++)
		if (strchr("\n\r\t", out->data[i]))
			out->data[i] = ' ';
}

/* While a reply streams, its newest words are the ones in sight. */
static void add_latest(struct row *out, const struct buf *text, size_t columns)
{
	size_t start = text->len - min_size(text->len, columns);

	for (;; start++) {
		AUTO_ROW struct row part = { 0 };

		if (start && (buf_str(text)[start] & 0xc0) == 0x80)
			continue;
		row_add(&part, STYLE_DIM, start ? glyph("\u2026", "...") : NULL);
		row_add(&part, STYLE_PLAIN, buf_str(text) + start);
		if (part.width <= columns || start == text->len) {
			row_append(out, &part);
			return;
		}
	}
}

static void tell_turn(struct line *l)
{
	const int64_t status = json_get_int(l->outcome, "status");
	const int64_t in = json_get_int(l->outcome, "input_tokens"),
		      out = json_get_int(l->outcome, "output_tokens");
	const bool streams = !l->outcome && l->trace->tree.through == l->trace->end;
	AUTO_BUF struct buf speech = { 0 };

	set_label(l, STYLE_MAGENTA, "model");
	gather_speech(l, streams, l->room * 2, &speech);
	if (!speech.len)
		row_addf(&l->text, STYLE_DIM, "turn %" PRId64 " %s", json_get_int(l->fields, "turn"),
			 json_get_str(l->fields, "model"));
	else if (streams)
		add_latest(&l->text, &speech, l->room - min_size(l->room, TEXT_MIN / 2));
	else
		add_excerpt(&l->text, STYLE_PLAIN, buf_str(&speech));
	if (status >= 300)
		row_addf(&l->tail, STYLE_RED, "HTTP %" PRId64, status);
	else if (l->outcome && l->room >= ROOMY)
		row_addf(&l->tail, STYLE_DIM, "%s tok in, %s out %5s", count_text(in).s, count_text(out).s,
			 event_duration(l->outcome).s);
	else if (l->outcome)
		row_addf(&l->tail, STYLE_DIM, "%s tok",
			 count_text((int64_t)((uint64_t)in + (uint64_t)out)).s);
}

static const char *short_path(const struct line *l, const char *path)
{
	const char *within = l->trace->workspace ? text_after(path, l->trace->workspace) : NULL;

	return within && *within ? within : path;
}

static void tell_file(struct line *l)
{
	set_label(l, STYLE_GREEN, json_get_str(l->fields, "event"));
	row_add(&l->text, STYLE_PLAIN, short_path(l, json_get_str(l->fields, "path")));
	if (*json_get_str(l->fields, "to")) {
		row_add(&l->text, STYLE_DIM, glyph(" \u2192 ", " -> "));
		row_add(&l->text, STYLE_PLAIN, short_path(l, json_get_str(l->fields, "to")));
	}
}

static void tell_net(struct line *l)
{
	const bool denied = l->node->is_alarm, inbound = text_is(json_get_str(l->fields, "direction"), "in");
	const char *method = json_get_str(l->fields, "method"), *reason = json_get_str(l->fields, "reason");
	const int64_t status = json_get_int(l->fields, "status");
	const bool is_routine = status < 300 && l->trace->tree.nodes[l->node->up].role == ROLE_TURN;
	const enum style style = denied ? STYLE_RED : is_routine ? STYLE_DIM : STYLE_PLAIN;

	set_label(l, style == STYLE_PLAIN ? STYLE_CYAN : style, denied ? "DENY" : "net");
	if (*method && !denied)
		row_addf(&l->text, style, "%s ", method);
	row_addf(&l->text, style, "%s%s%s%" PRId64, inbound ? "from " : "", json_get_str(l->fields, "host"),
		 inbound ? " to port " : ":", json_get_int(l->fields, "port"));
	row_addf(&l->text, STYLE_DIM, "%s%s%s", json_get_str(l->fields, "path"), *reason ? "  " : "", reason);
	if (denied)
		return;
	if (status)
		row_addf(&l->tail,
			 status >= 400 ? STYLE_RED
			 : is_routine  ? STYLE_DIM
				       : STYLE_GREEN,
			 "%" PRId64, status);
	row_addf(&l->tail, STYLE_DIM, " %5s", event_duration(l->fields).s);
}

/* Rows are asked for in order, so the search for a line goes on from the one before. */
static void tell_output(struct line *l, struct trace *t, uint32_t line)
{
	const char *data = buf_str(&t->output.data), *stream = json_get_str(l->fields, "stream");
	const size_t len = t->output.data.len;
	struct output_reader reader = { 0 };
	AUTO_BUF struct buf text = { 0 };
	AUTO_BUF struct buf spaced = { 0 };
	const char *end;

	if (line < t->output_line)
		t->output_offset = t->output_line = 0;
	while ((end = memchr(data + t->output_offset, '\n', len - t->output_offset)) &&
	       t->output_line < line) {
		t->output_offset = (size_t)(end + 1 - data);
		t->output_line++;
	}
	output_plain(&reader, data + t->output_offset,
		     min_size((end ? (size_t)(end - data) : len) - t->output_offset, LINE_BYTES_MAX), &text);
	for (const char *c = buf_str(&text); *c; c++)
		buf_add(&spaced, *c == '\t' || *c == '\n' ? "  " : c, *c == '\t' || *c == '\n' ? 2 : 1);
	set_label(l, text_is(stream, "stderr") ? STYLE_YELLOW : STYLE_DIM,
		  text_is(stream, "terminal") ? "output" : stream);
	row_add(&l->text, STYLE_PLAIN, buf_str(&spaced));
}

static void tell(struct line *l, uint32_t line)
{
	const enum role role = l->node->role;

	set_label(l, STYLE_CYAN, l->event->kind);
	if (role == ROLE_OUTPUT) {
		tell_output(l, l->pane->state, line);
	} else if (role == ROLE_EXEC) {
		tell_exec(l);
	} else if (role == ROLE_CALL) {
		tell_call(l);
	} else if (role == ROLE_TURN && line + 1 < l->node->lines) {
		set_label(l, STYLE_BOLD, "prompt");
		add_excerpt(&l->text, STYLE_BOLD, json_get_str(l->fields, "prompt"));
	} else if (role == ROLE_TURN) {
		tell_turn(l);
	} else if (event_is(l->event, EVENT_FILE) && json_get(l->fields, "path")) {
		tell_file(l);
	} else if (event_is(l->event, EVENT_NET) && json_get(l->fields, "host")) {
		tell_net(l);
	} else if (l->node->is_alarm || text_is(json_get_str(l->fields, "event"), "limit")) {
		set_label(l, STYLE_RED, "LOST");
		tell_plainly(l, STYLE_RED);
	} else if (event_is(l->event, EVENT_CHECKPOINT)) {
		set_label(l, STYLE_DIM, "save");
		tell_plainly(l, json_get(l->fields, "commit") ? STYLE_DIM : STYLE_PLAIN);
	} else {
		if (event_is(l->event, EVENT_RUN))
			set_label(l, STYLE_BOLD, "run");
		tell_plainly(l, STYLE_PLAIN);
	}
}

static void add_clock(struct row *out, int64_t ns)
{
	const time_t seconds = timespec_from_ns(ns).tv_sec;
	struct tm tm = { 0 };

	localtime_r(&seconds, &tm);
	row_addf(out, STYLE_DIM, "%02d:%02d:%02d ", tm.tm_hour, tm.tm_min, tm.tm_sec);
}

/* The guides of a deep branch give way to its depth as a number, so that there is room for text. */
static void add_branch(struct row *out, const struct pane *p, const struct node *n, bool is_last_line)
{
	const struct tree *tree = &((const struct trace *)p->state)->tree;
	const size_t most = p->columns / 12 + 2, guides = n->depth > most ? most - 2 : n->depth;

	for (size_t i = 0; i < guides; i++)
		row_add(out, STYLE_DIM, glyph("\u2502 ", "| "));
	if (guides < n->depth)
		row_addf(out, STYLE_DIM, "%3" PRIu32 " ", n->depth);
	if (!n->child || !is_last_line) {
		row_add(out, STYLE_PLAIN, n->depth ? NULL : "  ");
	} else if (!tree_is_folded(tree, n->seq)) {
		row_add(out, STYLE_DIM, glyph("\u25be ", "- "));
	} else {
		const bool is_whole =
			n->seq > tree->after && tree->through == ((const struct trace *)p->state)->end;

		row_addf(out, n->has_alarm_below ? STYLE_RED : STYLE_CYAN, "%s (%s%s) ", glyph("\u25b8", "+"),
			 count_text(n->below).s, is_whole ? "" : "+");
	}
}

static const struct event *fetch_shown(struct pane *p, const struct node *n, struct event *room)
{
	struct trace *t = p->state;

	if (n->role != ROLE_OUTPUT)
		return trace_fetch(p, n->seq, room) ? room : NULL;
	if (t->output.seq == n->seq)
		return &t->output;
	t->output_offset = t->output_line = 0;
	return trace_fetch(p, n->seq, &t->output) ? &t->output : NULL;
}

void trace_row(struct pane *p, size_t index, struct row *out)
{
	const struct trace *t = p->state;
	const struct tree_row row = t->tree.rows[index];
	const struct node *n = &t->tree.nodes[row.node];
	AUTO_EVENT struct event event = { 0 };
	AUTO_EVENT struct event end = { 0 };
	AUTO_ROW struct row branch = { 0 };
	struct line l = { .pane = p, .trace = t, .node = n, .event = fetch_shown(p, n, &event) };

	if (!l.event)
		return;
	l.fields = event_fields(l.event);
	if (n->end && trace_fetch(p, t->tree.nodes[n->end].seq, &end)) {
		l.outcome = event_fields(&end);
		l.took_ms = end.time > event.time ? end.time / 1000000 - event.time / 1000000 : 0;
	}
	add_clock(out, l.event->time);
	add_branch(&branch, p, n, row.line + 1 == n->lines);
	l.room = p->columns - min_size(p->columns, out->width + LABEL_WIDTH + 1 + branch.width);
	tell(&l, row.line);
	row_add(out, STYLE_DIM, text_is(l.event->source, event_source_names[SOURCE_HOST]) ? " " : "~");
	row_cell(out, l.label_style, l.label, LABEL_WIDTH);
	row_append(out, &branch);
	row_append(out, &l.text);
	if (l.tail.width && l.room >= l.tail.width + TEXT_MIN / 2)
		row_tail(out, &l.tail, p->columns);
	row_free(&l.text);
	row_free(&l.tail);
	json_object_put(l.fields);
	json_object_put(l.outcome);
}

void trace_heading(struct pane *p, struct row *out)
{
	const struct trace *t = p->state;
	const struct node *n = trace_selected(p);
	AUTO_ROW struct row legend = { 0 };

	if (t->problem) {
		row_add(out, STYLE_RED, t->problem);
		return;
	}
	if (t->search)
		row_addf(out, STYLE_YELLOW, "searching, %d%%", trace_find_percent(t));
	else if (n && !p->follow)
		row_addf(out, STYLE_DIM, "event %" PRId64 " of %" PRId64, n->seq, t->end);
	else
		row_addf(out, STYLE_DIM, "%" PRId64 " event%s", t->end, PLURAL(t->end));
	row_add(&legend, STYLE_DIM, "~ reported by the guest");
	if (out->width + legend.width + 2 <= p->columns)
		row_tail(out, &legend, p->columns);
}

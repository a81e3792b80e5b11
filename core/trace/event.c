#include "trace/event.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "trace/db.h"
#include "trace/lineage.h"

enum { PAGE_EVENTS = 512, PAGE_BYTES = 1 << 20 };

const char *const event_kind_names[] = {
	[EVENT_RUN] = "run",
	[EVENT_OUTPUT] = "output",
	[EVENT_PROCESS] = "process",
	[EVENT_FILE] = "file",
	[EVENT_NET] = "net",
	[EVENT_MODEL] = "model",
	[EVENT_TOOL] = "tool",
	[EVENT_DB] = "db",
	[EVENT_CHECKPOINT] = "checkpoint",
	NULL,
};
const char *const event_source_names[] = { [SOURCE_HOST] = "host", [SOURCE_GUEST] = "guest", NULL };
const char *const output_stream_names[] = {
	[OUTPUT_STDOUT] = "stdout", [OUTPUT_STDERR] = "stderr", [OUTPUT_TERMINAL] = "terminal", NULL
};

void event_free(struct event *event)
{
	free(TAKE(event->fields));
	buf_free(&event->data);
}

bool event_is(const struct event *event, enum event_kind kind)
{
	return text_is(event->kind, event_kind_names[kind]);
}

struct json_object *event_fields(const struct event *event)
{
	return event->fields ? json_read_own(event->fields, strlen(event->fields)) : NULL;
}

/* Where a run's events end at present. */
struct trace_end {
	int64_t run, seq;
};

static int find_end(struct store *s, const char *run_id, struct trace_end *out, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s,
		"SELECT number, (SELECT max(seq) FROM event WHERE event.run = number) FROM run WHERE id = ?",
		e);
	int r;

	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	r = db_step(s, stmt, e);
	if (r <= 0)
		return r < 0 ? r : err_msg(e, -ENOENT, "run %s is no longer in the record", run_id);
	*out = (struct trace_end){ sqlite3_column_int64(stmt, 0), sqlite3_column_int64(stmt, 1) };
	return 0;
}

static int insert_events(struct store *s, const char *run_id, const struct event *events, size_t count,
			 struct lineage *lineage, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s,
			   "INSERT INTO event (run, seq, parent, time, kind, source, fields, data)"
			   " VALUES (?, ?, nullif(?, 0), ?, ?, ?, ?, ?)",
			   e);
	struct trace_end end = { 0 };

	if (!stmt || find_end(s, run_id, &end, e) < 0)
		return e->code;
	sqlite3_bind_int64(stmt, 1, end.run);
	for (size_t i = 0; i < count; i++) {
		const struct event *event = &events[i];

		sqlite3_bind_int64(stmt, 2, ++end.seq);
		sqlite3_bind_int64(stmt, 3, lineage ? lineage_place(lineage, end.seq, event) : event->parent);
		sqlite3_bind_int64(stmt, 4, event->time);
		db_bind_text(stmt, 5, event->kind);
		db_bind_text(stmt, 6, event->source);
		db_bind_text(stmt, 7, event->fields);
		sqlite3_bind_blob64(stmt, 8, event->data.data, event->data.len, SQLITE_STATIC);
		if (db_step(s, stmt, e) < 0)
			return e->code;
		sqlite3_reset(stmt);
	}
	return 0;
}

int store_append(struct store *s, const char *run_id, const struct event *events, size_t count,
		 struct lineage *lineage, struct err *e)
{
	int r = db_exec(s, "BEGIN IMMEDIATE", e);

	return r < 0 ? r : db_finish(s, insert_events(s, run_id, events, count, lineage, e), e);
}

#define MATCHING_EVENTS \
	" FROM event WHERE run = ?1 AND seq > ?2 AND seq <= ?3 AND (?4 IS NULL OR instr(?4, ' ' || kind || " \
	"' ')) AND (?5 = 0 OR time >= ?5) AND (?6 = 0 OR time <= ?6)"

struct reading {
	struct trace_end end;
	struct buf kinds; /* each between spaces */
	struct event_query *query;
	struct event events[PAGE_EVENTS];
	size_t count;
	struct strv words; /* holds the events' kinds and sources */
};

static sqlite3_stmt *prepare_reading(struct store *s, const char *sql, const struct reading *r, struct err *e)
{
	sqlite3_stmt *stmt = db_prepare(s, sql, e);

	if (!stmt)
		return NULL;
	sqlite3_bind_int64(stmt, 1, r->end.run);
	sqlite3_bind_int64(stmt, 2, r->query->after);
	sqlite3_bind_int64(stmt, 3, r->end.seq);
	db_bind_text(stmt, 4, r->kinds.data);
	sqlite3_bind_int64(stmt, 5, r->query->since);
	sqlite3_bind_int64(stmt, 6, r->query->until);
	return stmt;
}

static int skip_to_last(struct store *s, struct reading *r, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		prepare_reading(s, "SELECT seq" MATCHING_EVENTS " ORDER BY seq DESC LIMIT 1 OFFSET ?7", r, e);
	int found;

	if (!stmt)
		return e->code;
	sqlite3_bind_int64(stmt, 7, (int64_t)r->query->last);
	found = db_step(s, stmt, e);
	if (found > 0)
		r->query->after = sqlite3_column_int64(stmt, 0);
	r->query->last = 0;
	return found < 0 ? found : 0;
}

static const char *keep_word(struct reading *r, sqlite3_stmt *row, int column)
{
	strv_own(&r->words, db_column_text(row, column));
	return r->words.v[r->words.n - 1];
}

/* Events are copied out, since a reader that paused inside a query would keep the log from being emptied. */
static int read_page(struct store *s, struct reading *r, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = prepare_reading(
		s,
		"SELECT seq, parent, time, kind, source, fields, CASE WHEN ?7 THEN data END" MATCHING_EVENTS
		" ORDER BY seq",
		r, e);

	if (!stmt)
		return e->code;
	sqlite3_bind_int(stmt, 7, !r->query->without_data);
	for (size_t bytes = 0; r->count < PAGE_EVENTS && bytes < PAGE_BYTES; r->count++) {
		struct event *event = &r->events[r->count];
		int found = db_step(s, stmt, e);
		const void *data;

		if (found <= 0)
			return found;
		*event = (struct event){ .seq = sqlite3_column_int64(stmt, 0),
					 .parent = sqlite3_column_int64(stmt, 1),
					 .time = sqlite3_column_int64(stmt, 2),
					 .kind = keep_word(r, stmt, 3),
					 .source = keep_word(r, stmt, 4),
					 .fields = db_column_text(stmt, 5) };
		data = sqlite3_column_blob(stmt, 6);
		if (data)
			buf_add(&event->data, data, (size_t)sqlite3_column_bytes(stmt, 6));
		bytes += event->data.len + (size_t)sqlite3_column_bytes(stmt, 5);
	}
	return 0;
}

int store_events(struct store *s, const char *run_id, struct event_query *query,
		 int (*fn)(void *ctx, const struct event *event), void *ctx, struct err *e)
{
	AUTO_FREE struct reading *r = xalloc(sizeof(*r));
	int result = find_end(s, run_id, &r->end, e);

	r->query = query;
	if (query->through && query->through < r->end.seq)
		r->end.seq = query->through;
	for (size_t i = 0; query->kinds && i < query->kinds->n; i++)
		buf_printf(&r->kinds, " %s ", query->kinds->v[i]);
	if (result == 0 && query->last)
		result = skip_to_last(s, r, e);
	while (result >= 0 && query->after < r->end.seq) {
		r->count = 0;
		result = read_page(s, r, e);
		if (result == 0 && r->count == 0)
			query->after = r->end.seq;
		for (size_t i = 0; i < r->count; i++) {
			if (result >= 0) {
				query->after = r->events[i].seq;
				result = fn(ctx, &r->events[i]);
			}
			event_free(&r->events[i]);
		}
		strv_free(&r->words);
	}
	buf_free(&r->kinds);
	return result < 0 ? result : 0;
}

static const char *known_word(const char *const *names, sqlite3_stmt *row, int column)
{
	while (*names && !text_is(*names, (const char *)sqlite3_column_text(row, column)))
		names++;
	return *names ? *names : "unknown";
}

int store_event(struct store *s, const char *run_id, int64_t seq, struct event *out, struct err *e)
{
	sqlite3_stmt *stmt;
	int found;

	if (!s->one_event)
		s->one_event = db_prepare(
			s,
			"SELECT parent, time, kind, source, fields, CASE kind WHEN 'output' THEN data END"
			" FROM event WHERE run = (SELECT number FROM run WHERE id = ?) AND seq = ?",
			e);
	stmt = s->one_event;
	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	sqlite3_bind_int64(stmt, 2, seq);
	found = db_step(s, stmt, e);
	if (found > 0) {
		const void *data = sqlite3_column_blob(stmt, 5);

		event_free(out);
		*out = (struct event){ .seq = seq,
				       .parent = sqlite3_column_int64(stmt, 0),
				       .time = sqlite3_column_int64(stmt, 1),
				       .kind = known_word(event_kind_names, stmt, 2),
				       .source = known_word(event_source_names, stmt, 3),
				       .fields = db_column_text(stmt, 4) };
		if (out->parent < 0 || out->parent >= seq)
			out->parent = 0;
		if (data)
			buf_add(&out->data, data, (size_t)sqlite3_column_bytes(stmt, 5));
	}
	sqlite3_reset(stmt);
	return found;
}

int store_usage(struct store *s, const char *run_id, struct model_usage *out, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s, "SELECT turns, input_tokens, output_tokens, cached_tokens FROM tokens WHERE run = ?", e);
	int found;

	*out = (struct model_usage){ 0 };
	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	found = db_step(s, stmt, e);
	if (found > 0)
		*out = (struct model_usage){ sqlite3_column_int64(stmt, 0), sqlite3_column_int64(stmt, 1),
					     sqlite3_column_int64(stmt, 2), sqlite3_column_int64(stmt, 3) };
	return found < 0 ? found : 0;
}

int store_last_event(struct store *s, const char *run_id, enum event_kind kind, struct json_object **fields,
		     struct buf *data, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s,
			   "SELECT fields, CASE WHEN ?3 THEN data END FROM event WHERE kind = ?2 AND"
			   " (kind != 'db' OR data IS NOT NULL) AND"
			   " run = (SELECT number FROM run WHERE id = ?1) ORDER BY seq DESC LIMIT 1",
			   e);
	AUTO_FREE char *text = NULL;
	const void *bytes;
	int found;

	*fields = NULL;
	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	db_bind_text(stmt, 2, event_kind_names[kind]);
	sqlite3_bind_int(stmt, 3, data != NULL);
	found = db_step(s, stmt, e);
	if (found <= 0)
		return found;
	text = db_column_text(stmt, 0);
	*fields = text ? json_read_own(text, strlen(text)) : NULL;
	bytes = sqlite3_column_blob(stmt, 1);
	if (bytes)
		buf_add(data, bytes, (size_t)sqlite3_column_bytes(stmt, 1));
	return 1;
}

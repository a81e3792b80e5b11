#include "trace/why.h"

#include "base/fs.h"
#include "base/text.h"
#include "trace/db.h"

enum { NAMES_MAX = 256 };

#define OF_RUN " run = (SELECT number FROM run WHERE id = ?1)"

/* One step back in time. The first name is the one that was asked for; the others are earlier ones. */
static bool touches(struct strv *names, struct json_object *fields)
{
	const char *path = json_get_text(fields, "path"), *to = json_get_text(fields, "to");
	const bool removes = !text_is(json_get_text(fields, "event"), "write");
	AUTO_STRV struct strv kept = { 0 }, earlier = { 0 };
	bool touched = false;

	for (size_t i = 0; path && i < names->n; i++) {
		const char *name = names->v[i], *rest = path_below(name, to);

		if (rest || path_below(to, name)) {
			touched = true;
			strv_addf(&earlier, "%s%s", path, rest ? rest : "");
		}
		/* What had an earlier name before that was last vacated is another file. */
		if (i && removes && path_below(name, path))
			continue;
		touched |= path_below(path, name) || (removes && path_below(name, path));
		strv_add(&kept, name);
	}
	if (!path)
		return false;
	for (size_t i = 0; i < earlier.n && kept.n < NAMES_MAX; i++)
		if (!path_below(earlier.v[i], kept.v[0]) && !strv_has(&kept, earlier.v[i]))
			strv_add(&kept, earlier.v[i]);
	strv_free(names);
	*names = kept;
	kept = (struct strv){ 0 };
	return touched;
}

int why_changes(struct store *s, const char *run_id, const char *path, struct changes_found *out,
		struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s, "SELECT seq, fields FROM event WHERE kind = 'file' AND" OF_RUN " ORDER BY seq DESC", e);
	AUTO_STRV struct strv names = { 0 };
	int r;

	out->count = 0;
	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	strv_add(&names, text_is(path, "/") ? "" : path);
	while ((r = db_step(s, stmt, e)) > 0) {
		const char *text = (const char *)sqlite3_column_text(stmt, 1);
		AUTO_JSON struct json_object *fields = text ? json_read_own(text, strlen(text)) : NULL;

		if (!touches(&names, fields))
			continue;
		if (out->count == WHY_CHANGES_MAX)
			return 1;
		out->seqs[out->count++] = sqlite3_column_int64(stmt, 0);
	}
	return r;
}

void cause_free(struct cause *c)
{
	event_free(&c->change);
	event_free(&c->process);
	event_free(&c->call);
	event_free(&c->turn);
	event_free(&c->prompt);
}

/* Reads the event whose seq a query gives, if it gives one. */
static int pick(struct store *s, const char *run_id, const char *sql, int64_t second, int64_t third,
		struct event *out, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, sql, e);
	int found;

	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	sqlite3_bind_int64(stmt, 2, second);
	if (sqlite3_bind_parameter_count(stmt) > 2)
		sqlite3_bind_int64(stmt, 3, third);
	found = db_step(s, stmt, e);
	return found > 0 ? store_event(s, run_id, sqlite3_column_int64(stmt, 0), out, e) : found;
}

static int climb(struct store *s, const char *run_id, struct cause *c, struct err *e)
{
	for (int64_t seq = c->change.parent; seq && !c->turn.seq;) {
		AUTO_EVENT struct event event = { 0 };
		struct event *place;

		if (store_event(s, run_id, seq, &event, e) < 0)
			return e->code;
		seq = event.parent;
		place = event_is(&event, EVENT_MODEL)  ? &c->turn
			: event_is(&event, EVENT_TOOL) ? &c->call
						       : &c->process;
		if (!place->seq) {
			*place = event;
			event = (struct event){ 0 };
		}
	}
	return 0;
}

int why_cause(struct store *s, const char *run_id, int64_t change, struct cause *out, struct err *e)
{
	static const char process[] =
		"SELECT seq FROM event WHERE" OF_RUN " AND kind = 'process' AND seq < ?2 AND"
		" json_extract(fields, '$.pid') = ?3 AND json_extract(fields, '$.event') = 'exec'"
		" ORDER BY seq DESC LIMIT 1";
	static const char only_open_call[] =
		"SELECT CASE count(*) WHEN 1 THEN max(seq) END FROM event WHERE" OF_RUN
		" AND kind = 'tool' AND seq < ?2 AND time <= ?3 AND json_extract(fields, '$.event') = 'call'"
		" AND seq NOT IN (SELECT parent FROM event WHERE" OF_RUN
		" AND kind = 'tool' AND time < ?3 AND parent IS NOT NULL AND"
		" json_extract(fields, '$.event') = 'result')";
	static const char prompt[] =
		"SELECT seq FROM event WHERE" OF_RUN " AND kind = 'model' AND seq <= ?2 AND"
		" json_extract(fields, '$.prompt') != '' ORDER BY seq DESC LIMIT 1";
	AUTO_JSON struct json_object *fields = NULL;
	int64_t pid;

	*out = (struct cause){ 0 };
	if (store_event(s, run_id, change, &out->change, e) < 0 || climb(s, run_id, out, e) < 0)
		return e->code;
	fields = event_fields(&out->change);
	pid = json_get_int(fields, "pid");
	if (!out->process.seq && pid && pick(s, run_id, process, change, pid, &out->process, e) < 0)
		return e->code;
	if (!out->call.seq) {
		if (pick(s, run_id, only_open_call, change, out->change.time, &out->call, e) < 0 ||
		    store_event(s, run_id, out->call.parent, &out->turn, e) < 0)
			return e->code;
		out->by_time = out->call.seq != 0;
	}
	return out->turn.seq && pick(s, run_id, prompt, out->turn.seq, 0, &out->prompt, e) < 0 ? e->code : 0;
}

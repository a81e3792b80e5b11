#include "trace/roll.h"

#include <stdio.h>

#include "base/fs.h"
#include "base/paths.h"
#include "base/text.h"
#include "trace/db.h"

enum { TOKEN_EVENTS_AT_ONCE = 500 };

static int read_entries(struct roll *roll, struct store *s, sqlite3_stmt *stmt, struct err *e)
{
	int r;

	while ((r = db_step(s, stmt, e)) > 0) {
		struct roll_entry *entry;

		if (roll->n == roll->cap) {
			roll->cap = roll->cap * 2 + 64;
			roll->v = xresize(roll->v, roll->cap, sizeof(*roll->v));
		}
		entry = &roll->v[roll->n++];
		*entry = (struct roll_entry){ .number = sqlite3_column_int64(stmt, 0) };
		strncpy(entry->id, (const char *)sqlite3_column_text(stmt, 1), RUN_ID_LEN);
	}
	return r;
}

static int read_newer(struct roll *roll, struct store *s, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s, "SELECT number, id FROM run WHERE number > ? ORDER BY number", e);

	if (!stmt)
		return e->code;
	sqlite3_bind_int64(stmt, 1, roll->n ? roll->v[roll->n - 1].number : 0);
	return read_entries(roll, s, stmt, e);
}

int roll_update(struct roll *roll, struct store *s, struct err *e)
{
	AUTO_STMT sqlite3_stmt *count = db_prepare(s, "SELECT count(*) FROM run", e);

	/* While the count is open, both read the same state. Numbers are never used twice. */
	if (!count || db_step(s, count, e) < 0 || read_newer(roll, s, e) < 0)
		return e->code;
	if ((size_t)sqlite3_column_int64(count, 0) == roll->n)
		return 0;
	roll->n = 0;
	return read_newer(roll, s, e);
}

int roll_search(struct roll *roll, struct store *s, const char *text, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s,
		"SELECT number, id FROM run WHERE instr(lower(printf('%s %s %s %s %s %s %s %s', id, name,"
		" replace(command, '\",\"', ' '), repo, tier, state, reason, 'exit ' || exit_code)), "
		"lower(?))"
		" ORDER BY number",
		e);

	roll->n = 0;
	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, text);
	return read_entries(roll, s, stmt, e);
}

size_t roll_place(const struct roll *roll, const char *id)
{
	for (size_t i = roll->n; i-- > 0;)
		if (text_is(roll->v[i].id, id))
			return i;
	return roll->n;
}

void roll_free(struct roll *roll)
{
	free(roll->v);
	*roll = (struct roll){ 0 };
}

void store_live_ids(struct strv *out)
{
	AUTO_FREE char *dir = place_path(PLACE_STATE, "live");

	dir_list(AT_FDCWD, dir, out);
}

int64_t store_last_seq(struct store *s, const char *run_id)
{
	struct err ignored;
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s, "SELECT max(seq) FROM event WHERE run = (SELECT number FROM run WHERE id = ?)", &ignored);

	if (!stmt)
		return 0;
	db_bind_text(stmt, 1, run_id);
	return db_step(s, stmt, &ignored) > 0 ? sqlite3_column_int64(stmt, 0) : 0;
}

int store_count_tokens(struct store *s, const char *run_id, struct token_count *count, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(
		s,
		"SELECT count(*), max(seq), total(CASE WHEN instr(fields, 'put_tokens\"') THEN"
		" ifnull(json_extract(fields, '$.input_tokens'), 0) + ifnull(json_extract(fields, "
		"'$.output_tokens'), 0) END)"
		" FROM (SELECT seq, fields FROM event INDEXED BY event_by_kind WHERE kind = 'model' AND"
		" run = (SELECT number FROM run WHERE id = ?) AND seq > ? ORDER BY seq LIMIT ?)",
		e);

	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, run_id);
	sqlite3_bind_int64(stmt, 2, count->seq);
	sqlite3_bind_int(stmt, 3, TOKEN_EVENTS_AT_ONCE);
	if (db_step(s, stmt, e) < 0)
		return e->code;
	if (sqlite3_column_int(stmt, 0))
		count->seq = sqlite3_column_int64(stmt, 1);
	if (__builtin_add_overflow(count->tokens, sqlite3_column_int64(stmt, 2), &count->tokens))
		count->tokens = INT64_MAX;
	return sqlite3_column_int(stmt, 0) == TOKEN_EVENTS_AT_ONCE;
}

int store_startups(struct store *s, struct startups *out, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt =
		db_prepare(s,
			   "SELECT tier, start, (SELECT json_extract(fields, '$.startup') * 1e6 FROM event"
			   " WHERE run = number AND seq = 1) FROM run ORDER BY number DESC LIMIT ?",
			   e);
	int r;

	*out = (struct startups){ 0 };
	if (!stmt)
		return e->code;
	sqlite3_bind_int(stmt, 1, STARTUPS_MAX);
	while ((r = db_step(s, stmt, e)) > 0) {
		struct startup one = { .us = sqlite3_column_int64(stmt, 2) };

		if (!*out->tier)
			snprintf(out->tier, sizeof(out->tier), "%s",
				 (const char *)sqlite3_column_text(stmt, 0));
		for (enum run_start start = 0; start <= START_WARM; start++)
			if (text_is(run_start_name(start), (const char *)sqlite3_column_text(stmt, 1)))
				one.start = start;
		if (one.us > 0)
			out->v[out->n++] = one;
	}
	return r;
}

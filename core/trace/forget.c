#include "trace/forget.h"

#include "base/clock.h"
#include "base/fs.h"
#include "trace/db.h"

enum { RETRY_US = 5000 };

bool store_has_process(const char *id)
{
	return live_check(id);
}

int store_hold(struct store *s, const char *id, int wait_ms, struct err *e)
{
	const int64_t deadline = clock_ms() + wait_ms;
	int r;

	live_release(s);
	while ((r = live_claim(s, id, e)) == -EEXIST) {
		/* A claim is locked just after it is made, so one look does not show that it is stale. */
		const bool was_held = live_check(id);

		if (was_held && !clock_left(deadline))
			return err_msg(e, -EBUSY, "it still has a process; try again");
		usleep(RETRY_US);
		if (!was_held && !live_check(id))
			live_forget(id);
	}
	return r;
}

static int delete_rows(struct store *s, const char *sql, const char *id, struct err *e)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, sql, e);

	if (!stmt)
		return e->code;
	db_bind_text(stmt, 1, id);
	return db_step(s, stmt, e);
}

int store_forget(struct store *s, const char *id, struct err *e)
{
	int r = db_exec(s, "BEGIN IMMEDIATE", e);

	if (r == 0)
		r = delete_rows(s, "DELETE FROM event WHERE run = (SELECT number FROM run WHERE id = ?)", id,
				e);
	if (r == 0)
		r = delete_rows(s, "DELETE FROM run WHERE id = ?", id, e);
	r = db_finish(s, r, e);
	live_release(s);
	return r;
}

int store_shrink(struct store *s, struct err *e)
{
	const int64_t patience = s->patience_ms;

	if (db_exec(s, "PRAGMA incremental_vacuum", e) < 0)
		return e->code;
	/* Waiting for a reader would hold up every writer. The next checkpoint finishes the job. */
	s->patience_ms = 0;
	sqlite3_wal_checkpoint_v2(s->db, NULL, SQLITE_CHECKPOINT_TRUNCATE, NULL, NULL);
	s->patience_ms = patience;
	return 0;
}

uint64_t store_size(const struct store *s)
{
	AUTO_FREE char *log = xformat("%s-wal", s->path);
	struct stat st;
	const uint64_t size = stat(s->path, &st) == 0 ? (uint64_t)st.st_size : 0;

	return size + (stat(log, &st) == 0 ? (uint64_t)st.st_size : 0);
}

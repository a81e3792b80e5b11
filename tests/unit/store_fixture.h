/* store_fixture.h: a store in a scratch home, and a look into it. */
#pragma once

#include "scratch_home.h"

#include "trace/db.h"

static struct err e;

static inline struct store *opened(void)
{
	struct store *s = store_open(&e);

	if (!s)
		fail_msg("%s", e.msg);
	return s;
}

/* The run borrows its texts, so it needs no run_free(). */
static inline struct run begun(struct store *s, const char *repo, const char *name)
{
	struct run run = { .repo = (char *)repo, .name = (char *)name };

	assert_int_equal(store_begin(s, &run, &e), 0);
	return run;
}

static inline int64_t number(struct store *s, const char *sql)
{
	AUTO_STMT sqlite3_stmt *stmt = db_prepare(s, sql, &e);

	assert_int_equal(db_step(s, stmt, &e), 1);
	return sqlite3_column_int64(stmt, 0);
}

/* db.h: the SQLite connection behind a store. For core/trace alone. */
#pragma once

#include <sqlite3.h>

#include "trace/store.h"

struct store {
	sqlite3 *db;
	char *path;
	sqlite3_stmt *one_event; /* kept, since a tree is read event by event */
	int wal_pages; /* as of our last commit */
	int64_t patience_ms, waiting_since; /* for another process's lock */
	bool takes_newer; /* see store_open_again() */
	int live_fd; /* the lock that shows our run to be alive, or -1 */
	char live_id[RUN_ID_LEN + 1];
};

static inline void stmt_drop(sqlite3_stmt **stmt)
{
	sqlite3_finalize(*stmt);
}
#define AUTO_STMT __attribute__((cleanup(stmt_drop)))

int db_exec(struct store *s, const char *sql, struct err *e);
sqlite3_stmt *db_prepare(struct store *s, const char *sql, struct err *e);
/* Returns 1 for a row, 0 at the end, or a negative errno. */
int db_step(struct store *s, sqlite3_stmt *stmt, struct err *e);
/* Ends a transaction: commits it if result is 0, and otherwise rolls it back. Returns the outcome. */
int db_finish(struct store *s, int result, struct err *e);
/* The text, which may be NULL, must outlive the statement's steps. */
void db_bind_text(sqlite3_stmt *stmt, int index, const char *text);
char *db_column_text(sqlite3_stmt *stmt, int index); /* a copy, or NULL */

/* The first process to open the database reads the whole write-ahead log, so a short log is a quick start.
 * Emptying it waits for the disk, so that is left to the recorder's thread where there is one. */
enum { WAL_PAGES_AT_START = 256, WAL_PAGES_WHILE_BUSY = 1024 };
/* Moves the log into the database if it has more than `pages`. The next commit then starts it afresh. */
void db_checkpoint(struct store *s, int pages);

/* Creates or upgrades the tables. Refuses, unchanged, a database that is newer or not ours. */
int schema_prepare(struct store *s, struct err *e);
int schema_check(struct store *s, struct err *e); /* refuses one that has become newer since */

/* A run is alive while some process holds a lock on PLACE_STATE/live/<id>. */
int live_claim(struct store *s, const char *id, struct err *e); /* -EEXIST if the id is taken */
void live_release(struct store *s);
bool live_check(const char *id);
void live_forget(const char *id);

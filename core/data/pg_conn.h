/* pg_conn.h: a client of PostgreSQL's wire protocol, for a server that may be hostile.
 *
 * It is not libpq, which cannot take a socket that is open already, holds a row of any size, and takes longer
 * to load than an untouched run may spend on its databases. */
#pragma once

#include "data/changes.h"

enum {
	PG_ROW_MAX = 256 << 20, /* bytes of one row as text */
	PG_LOGIN_MS = 20 * 1000,
	PG_PATIENCE_MS =
		10 * 60 * 1000, /* for all that one connection does, unless pg_limit() says otherwise */
};

/* The superuser that wks keeps for itself. */
#define PG_ADMIN "wks_admin"

struct pg_conn;
/* Logs in as PG_ADMIN over fd, which it takes over. Whatever the server's settings, the session has UTF-8,
 * ISO dates in UTC, exact floats, hex bytea, standard strings, an empty search_path and no row security. It
 * waits three seconds for a lock. postgres.h's pg_open() is the usual way here. */
struct pg_conn *pg_login(int fd, const char *database, struct err *e);
void pg_close(struct pg_conn *c); /* takes NULL */
void pg_limit(struct pg_conn *c, int64_t deadline); /* as clock_ms() counts */
int pg_version(const struct pg_conn *c); /* the major one */

/* A failure is -EIO with the server's words, after which the connection is ready for more. Any other
 * code is the connection's end. */

/* Sends one statement, with $1... from the NULL-terminated `params` (or NULL), and does not wait. Rows of the
 * previous one that were not fetched are dropped. */
int pg_query(struct pg_conn *c, const char *sql, const char *const *params, struct err *e);
/* Returns 1 and a row of exactly `columns` cells, or 0 after the last. They last until the next call on c,
 * and each that is not NULL is followed by a NUL. */
int pg_fetch(struct pg_conn *c, size_t columns, const struct datum **row, struct err *e);
int pg_exec(struct pg_conn *c, const char *sql, const char *const *params,
	    struct err *e); /* drops any rows */
/* Appends the cells of the only row, with "" for NULL. */
int pg_one_row(struct pg_conn *c, const char *sql, const char *const *params, size_t columns,
	       struct strv *out, struct err *e);

static inline void pg_drop(struct pg_conn **c)
{
	pg_close(*c);
}
#define AUTO_PG __attribute__((cleanup(pg_drop)))

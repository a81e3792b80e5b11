/* pg_script.h: text for psql. Whatever a name, a value or a definition holds, psql passes it on to the server
 * and takes no part of it for a command or a variable of its own. */
#pragma once

#include "data/changes.h"

/* Appends SQL that came from a server. False if psql might read more than SQL in it. */
bool pg_put_sql(struct buf *out, const char *sql);
void pg_put_value(struct buf *out, struct datum value);
void pg_put_connect(struct buf *out, const char *database);

/* One database's statements. They are held back, since they count only if something has changed. */
struct pg_script {
	struct changes *out;
	struct buf text;
	char *spoiled; /* why it cannot be exact */
};

bool pg_script_wanted(const struct pg_script *s);
/* Adds statements, and a semicolon unless sql is "". */
void pg_script_add(struct pg_script *s, const char *sql);
void pg_script_addf(struct pg_script *s, const char *fmt, ...) PRINTF_LIKE(2, 3);
void pg_script_spoil(struct pg_script *s, const char *fmt, ...) PRINTF_LIKE(2, 3);
/* Spoils it if it could not take this many bytes more. */
void pg_script_expect(struct pg_script *s, size_t more);
/* Hands it to s->out, to be run in `database`, or with NULL in any. */
void pg_script_submit(struct pg_script *s, const char *database);
void pg_script_free(struct pg_script *s);
#define AUTO_PG_SCRIPT __attribute__((cleanup(pg_script_free)))

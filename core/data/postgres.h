/* postgres.h: what the parts of the PostgreSQL engine share. */
#pragma once

#include "data/engine.h"
#include "data/pg_conn.h"
#include "sandbox/task.h"

enum pg_side { PG_REFERENCE, PG_BRANCH };

/* The reference is a second server, which starts when it is first needed. With NULL for `database` any one
 * that is left will do. While a connection is open, the run cannot drop or copy that database. */
struct pg_conn *pg_open(const struct data_site *d, struct service *s, enum pg_side side, const char *database,
			struct err *e);

/* Runs a step of postgres_control.sh, with task's argv as the step and its arguments. */
int pg_control(const struct data_site *d, const struct service *s, struct task task, struct err *e);

/* The engine's diff(), once the branch answers and may have been written to. If the run is over, no client of
 * its holds a lock that bars reading. */
int pg_diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e);

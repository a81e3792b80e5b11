/* pg_rows.h: the rows of one table, and the values of sequences, on both sides. */
#pragma once

#include "data/pg_catalog.h"
#include "data/pg_script.h"
#include "data/pg_touched.h"

enum { PG_SIDES = 2 };

struct pg_sides {
	struct pg_conn *conn[PG_SIDES]; /* by enum pg_side; NULL where there is no such database */
	const struct pg_touched *touched; /* NULL: read everything */
	uint32_t database;
	struct changes *out;
	struct pg_script *script;
	bool changed; /* something was reported */
};

/* Whether the branch may hold other rows than the reference. Either table may be NULL. */
bool pg_rows_suspect(const struct pg_sides *s, const struct pg_object *old, const struct pg_object *new);
int pg_rows_compare(struct pg_sides *s, const struct pg_object *old, struct pg_object *new, struct err *e);
int pg_sequences_compare(struct pg_sides *s, const struct pg_catalog *branch, struct err *e);

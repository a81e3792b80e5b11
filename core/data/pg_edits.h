/* pg_edits.h: the statements that change one table's rows. */
#pragma once

#include "data/pg_catalog.h"
#include "data/pg_script.h"

struct pg_column {
	const struct pg_object *side[2]; /* by enum pg_side; one may be NULL */
	bool key;
};

/* Deletes come first and inserts last, so that no unique value is ever held twice. */
struct pg_edits {
	struct pg_script *script;
	const char *table;
	const struct pg_column *columns; /* the branch's only */
	size_t n;
	bool keyed;
	struct buf deletes, updates,
		inserts; /* statements; of a table with no key, `deletes` has only rows */
	size_t deleted, inserted;
};

/* As changes_row(). */
void pg_edits_row(struct pg_edits *d, const struct datum *old, const struct datum *new);
void pg_edits_end(struct pg_edits *d); /* adds them to the script, and frees them */

static inline bool pg_same(struct datum a, struct datum b)
{
	return a.data && b.data ? a.len == b.len && memcmp(a.data, b.data, a.len) == 0 : a.data == b.data;
}

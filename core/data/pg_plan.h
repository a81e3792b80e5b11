/* pg_plan.h: how one schema differs from another, and the statements that lead there.
 *
 * What cannot be altered in place is dropped and created again, with all that needs it. For a table that
 * means that the script holds all its rows. */
#pragma once

#include "data/pg_catalog.h"
#include "data/pg_script.h"

struct pg_plan {
	struct pg_catalog old, new;
};

/* Pairs the objects, and decides what becomes of each. If the two are `kin`, an OID means the same in both,
 * which is how a renamed table or column is known. */
void pg_plan_make(struct pg_plan *p, bool kin);
/* For a schema that is known to be the reference's: p->new stands for both sides. */
void pg_plan_unchanged(struct pg_plan *p);
bool pg_plan_report(const struct pg_plan *p, struct changes *out); /* whether there was anything */

/* The script's parts, in order. The first cannot share a transaction with the rest. */
void pg_plan_labels(const struct pg_plan *p, struct pg_script *s);
void pg_plan_before_rows(const struct pg_plan *p, struct pg_script *s);
void pg_plan_after_rows(const struct pg_plan *p, struct pg_script *s);
void pg_plan_late(const struct pg_plan *p, struct pg_script *s);

void pg_plan_free(struct pg_plan *p);
#define AUTO_PG_PLAN __attribute__((cleanup(pg_plan_free)))

/* pg_touched.h: the heap blocks that the branch has written since the reference, as its WAL tells.
 *
 * It says nothing of a table that is unlogged, or whose filenode or database's OID is not the reference's. A
 * TOASTed value never changes without its row's block. A block may lie past the table's end on either side.
 */
#pragma once

#include "data/postgres.h"

enum { PG_TOUCHED_MAX = 1 << 20 }; /* blocks in all */

struct pg_touched;
/* Covers all that was committed before the call, so take the snapshot first. It opens a connection of its
 * own. NULL means unknown, as when the WAL has outgrown what is kept: compare in full. */
struct pg_touched *pg_touched_read(const struct data_site *d, struct service *s);
/* Returns how many there are. They rise, and last as long as t. A shared catalog's database is 0. */
size_t pg_touched_blocks(const struct pg_touched *t, uint32_t database, uint32_t filenode,
			 const uint32_t **blocks);
void pg_touched_free(struct pg_touched *t); /* takes NULL */

/* The same from pg_waldump's text, in pieces of any size. pg_touched_add() fails past the limit. */
struct pg_touched *pg_touched_new(void) NEVER_NULL;
int pg_touched_add(void *ctx, const char *text, size_t len, struct err *e);
void pg_touched_end(struct pg_touched *t);

static inline void pg_touched_drop(struct pg_touched **t)
{
	pg_touched_free(*t);
}
#define AUTO_PG_TOUCHED __attribute__((cleanup(pg_touched_drop)))

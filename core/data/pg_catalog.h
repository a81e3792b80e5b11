/* pg_catalog.h: one side's schema, as a graph of objects that each bring their own statements.
 *
 * The queries are pg_relations.sql, pg_objects.sql, pg_needs.sql and pg_cluster.sql. */
#pragma once

#include <string.h>

#include "data/pg_conn.h"

enum { PG_OBJECTS_MAX = 1 << 20, PG_CATALOG_BYTES_MAX = 256 << 20 };

/* Objects are created by rising rank and dropped by falling rank, as far as their needs allow. */
enum { PG_RANK_ROWS = 50 };

/* The letters in an object's `traits`. */
enum pg_trait {
	PG_DATABASE = 'D',
	PG_TABLE = 'T',
	PG_MATERIALIZED = 'M',
	PG_HEAP = 'H', /* has rows of its own */
	PG_SEQUENCE = 'S',
	PG_COLUMN = 'C',
	PG_ENUM = 'E',
	PG_TIE = 'A', /* of a partition or a child to its parents */
	PG_TIED = 'a', /* cannot come or go while its table has such a tie */
	PG_QUIET = 'q', /* is shown as a part of another */
	PG_IMPLIED = 'o', /* is not shown when it comes or goes with its parent */
	PG_EARLY = 'y', /* is made before the rows if its parent is new */
	PG_LATE = 'l', /* is dropped last of all */
	PG_IN_THE_WAY =
		'r', /* of the script's rows: a trigger that always fires, or a check that is not valid */
	PG_FIRES = 'f', /* a table with such a trigger or rule */
	PG_UNLOGGED = 'u',
	PG_UNREADABLE = 'e',
	/* Of columns. */
	PG_KEY = 'k',
	PG_NO_UPDATE = 'n', /* an UPDATE might be refused, or clash with a row that has yet to change */
	PG_GENERATED = 'g',
	PG_BACKFILLED = 'm', /* has a value in rows that were written before it was added */
	PG_DOMAIN = 'd',
	PG_INTEGER = 'i',
	PG_PLAIN_EQUALS = 'b',
	PG_PARTITIONED = 'p',
};

struct pg_list {
	struct pg_object **v;
	size_t n, cap;
};

struct pg_object {
	char *id; /* "" if nothing can need it */
	char *parent_id;
	uint32_t rank;
	char *kind, *name; /* for people. The name of a relation or a type is also its SQL */
	char *key; /* tells it from its parent's other parts of that kind. A column's is its SQL */
	char *def;
	char *shape; /* what `alter` cannot change */
	char *create, *drop; /* NULL if the script cannot do that */
	char *alter; /* may be NULL. Of a table: its name without the schema */
	char *traits;
	uint32_t place; /* a relation's filenode, or a column's number */

	struct pg_object *parent;
	struct pg_list parts, needs, users;
	bool member; /* of an extension */

	/* pg_plan.c's. */
	struct pg_object *twin; /* on the other side */
	bool alone; /* the script drops this one of the reference, or creates this one of the branch */
	bool renamed, altered; /* in place */
	bool stale; /* a materialized view of the branch that the script has to fill */
	uint8_t visit;
};

struct pg_catalog {
	struct pg_list all, top; /* by rank, with columns in their order */
	struct pg_list by_id, owned;
	size_t bytes;
};

int pg_catalog_cluster(struct pg_conn *c, struct pg_catalog *out, struct err *e);
int pg_catalog_database(struct pg_conn *c, struct pg_catalog *out, struct err *e);
/* Only the relations with these OIDs, which are parted by commas, and their columns. */
int pg_catalog_relations(struct pg_conn *c, const char *oids, struct pg_catalog *out, struct err *e);
struct pg_object *pg_catalog_find(const struct pg_catalog *c, const char *id);
void pg_catalog_free(struct pg_catalog *c);

uint32_t pg_oid(const struct pg_object *o);

static inline bool pg_is(const struct pg_object *o, enum pg_trait trait)
{
	return o && strchr(o->traits, (int)trait);
}

void pg_list_add(struct pg_list *l, struct pg_object *o);
void pg_list_sort(struct pg_list *l, int (*order)(const void *, const void *));
void pg_list_free(struct pg_list *l);
#define AUTO_PG_LIST __attribute__((cleanup(pg_list_free)))
#define PG_EACH(o, list) \
	for (struct pg_object **o##_at = (list).v, *(o); \
	     o##_at && o##_at < (list).v + (list).n && ((o) = *o##_at); o##_at++)

/* pg_diff.c: compares the branch's server with the reference's, one database after another. */
#include <errno.h>

#include "base/text.h"
#include "data/pg_plan.h"
#include "data/pg_rows.h"

/* The WAL is read after the snapshots are taken, and once for this many databases. */
enum { BATCH = 16 };

struct diff {
	const struct data_site *site;
	struct service *service;
	struct changes *out;
	bool shared_changed; /* roles, say, which definitions name */
};

struct database {
	const struct pg_object *old, *new;
	struct pg_conn *branch;
};

static void problem(struct diff *d, const char *where, const struct err *e)
{
	AUTO_FREE char *text = xformat("%s was not compared: %s", where, e->msg);

	changes_problem(d->out, text);
	changes_spoil_script(d->out, text);
}

static void database_problem(struct diff *d, const struct pg_object *database, const struct err *e)
{
	AUTO_FREE char *where = xformat("the database %s", database->name);

	problem(d, where, e);
}

static struct pg_conn *open_side(struct diff *d, enum pg_side side, const struct pg_object *database,
				 struct err *e)
{
	AUTO_PG struct pg_conn *c = pg_open(d->site, d->service, side, database->key, e);

	if (!c || pg_exec(c, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", NULL, e) < 0 ||
	    pg_exec(c, "SELECT", NULL, e) < 0 || pg_exec(c, "SAVEPOINT clean", NULL, e) < 0)
		return NULL;
	return TAKE(c);
}

/* Gives up the locks, which would hold up the run, and gets over a failure. The snapshot stays. */
static int let_go(struct pg_sides *s, struct err *e)
{
	for (size_t i = 0; i < PG_SIDES; i++) {
		if (s->conn[i] && pg_exec(s->conn[i], "ROLLBACK TO clean", NULL, e) < 0 &&
		    (e->code != -EIO || pg_exec(s->conn[i], "ROLLBACK TO clean", NULL, e) < 0))
			return e->code;
	}
	return 0;
}

static int set_lasting(struct pg_sides *s, const char *statement, struct err *e)
{
	for (size_t i = 0; i < PG_SIDES; i++)
		if (s->conn[i] && (pg_exec(s->conn[i], statement, NULL, e) < 0 ||
				   pg_exec(s->conn[i], "SAVEPOINT clean", NULL, e) < 0))
			return e->code;
	return 0;
}

/* Lists the relations that may have changed. Returns 1 if the schema may have. */
static int survey(struct pg_sides *s, struct buf *oids, struct err *e)
{
	static const char sql[] =
		"SELECT oid, coalesce(nullif(relfilenode, 0), pg_relation_filenode(oid)), "
		"CASE WHEN oid < 16384 THEN 'c' ELSE relpersistence END FROM pg_class "
		"WHERE relkind IN ('r', 'm', 'S') AND relpersistence <> 't' AND NOT relisshared "
		"AND (oid >= 16384 OR relname NOT IN ('pg_statistic', 'pg_statistic_ext_data'))";
	struct pg_conn *c = s->conn[PG_BRANCH];
	const struct datum *row;
	int r;

	if (pg_query(c, sql, NULL, e) < 0)
		return e->code;
	while ((r = pg_fetch(c, 3, &row, e)) > 0) {
		uint64_t oid, file;
		const uint32_t *blocks;

		if (!row[0].data || !row[1].data || !parse_count(row[0].data, UINT32_MAX, &oid) ||
		    !parse_count(row[1].data, UINT32_MAX, &file) || oids->len > PG_OBJECTS_MAX)
			return 1;
		if (!text_is(row[2].data, "u") &&
		    !pg_touched_blocks(s->touched, s->database, (uint32_t)file, &blocks))
			continue;
		if (text_is(row[2].data, "c"))
			return 1;
		buf_printf(oids, "%s%s", oids->len ? "," : "", row[0].data);
	}
	return r;
}

/* The quick way, for a run that changed only rows. Returns 1 if the whole schema has to be read. */
static int plan_rows_only(struct pg_sides *s, struct pg_plan *plan, struct err *e)
{
	AUTO_BUF struct buf oids = { 0 };
	const int r = survey(s, &oids, e);

	if (r != 0 || !oids.len)
		return r;
	if (pg_catalog_relations(s->conn[PG_BRANCH], oids.data, &plan->new, e) < 0)
		return e->code;
	PG_EACH (o, plan->new.all) {
		if (pg_is(o, PG_FIRES) || pg_is(o, PG_MATERIALIZED)) {
			pg_catalog_free(&plan->new);
			return 1;
		}
	}
	pg_plan_unchanged(plan);
	return 0;
}

static int make_plan(struct diff *d, const struct database *db, struct pg_sides *s, struct pg_plan *plan,
		     struct err *e)
{
	const bool kin = db->old && db->new &&text_is(db->old->id, db->new->id);
	const int whole = s->touched && !d->shared_changed ? plan_rows_only(s, plan, e) : 1;

	if (whole < 0 || (!whole && !plan->new.all.n))
		return whole;
	if (db->old && !(s->conn[PG_REFERENCE] = open_side(d, PG_REFERENCE, db->old, e)))
		return e->code;
	if (!whole)
		return 0;
	if ((db->new &&pg_catalog_database(s->conn[PG_BRANCH], &plan->new, e) < 0) ||
	    (db->old && pg_catalog_database(s->conn[PG_REFERENCE], &plan->old, e) < 0))
		return e->code;
	pg_plan_make(plan, kin);
	return 0;
}

static int compare_table(struct diff *d, struct pg_sides *s, const struct pg_object *old,
			 struct pg_object *new, struct err *e)
{
	AUTO_FREE char *where = NULL;

	if (!pg_rows_suspect(s, old, new))
		return 0;
	if (pg_rows_compare(s, old, new, e) == 0)
		return let_go(s, e);
	if (e->code != -EIO)
		return e->code;
	where = xformat("the table %s", (new ? new : old)->name);
	problem(d, where, e);
	/* One transaction often holds many tables. */
	return let_go(s, e) < 0 ? e->code : set_lasting(s, "SET lock_timeout = '100ms'", e);
}

static int compare_tables(struct diff *d, struct pg_sides *s, const struct pg_plan *plan, struct err *e)
{
	/* Or the planner might scan a small table once for each range of blocks. */
	if (let_go(s, e) < 0 || set_lasting(s, "SET enable_seqscan = off", e) < 0)
		return e->code;
	PG_EACH (o, plan->old.top)
		if (!o->twin && compare_table(d, s, o, NULL, e) < 0)
			return e->code;
	PG_EACH (n, plan->new.top)
		if (compare_table(d, s, n->twin, n, e) < 0)
			return e->code;
	return 0;
}

static int compare_contents(struct diff *d, const struct database *db, struct pg_sides *s, struct err *e)
{
	AUTO_PG_PLAN struct pg_plan plan = { 0 };

	if (make_plan(d, db, s, &plan, e) < 0)
		return e->code;
	if (db->old && !plan.old.all.n && !plan.new.all.n)
		return 0;
	s->changed = pg_plan_report(&plan, d->out) || !db->old;
	pg_plan_labels(&plan, s->script);
	pg_script_add(s->script, "BEGIN");
	if (!db->old)
		pg_script_add(s->script, "DROP SCHEMA public");
	pg_plan_before_rows(&plan, s->script);
	if (compare_tables(d, s, &plan, e) < 0)
		return e->code;
	pg_plan_after_rows(&plan, s->script);
	if (pg_sequences_compare(s, &plan.new, e) < 0)
		return e->code;
	pg_script_add(s->script, "COMMIT");
	return 0;
}

static void compare_database(struct diff *d, const struct database *db, const struct pg_touched *touched)
{
	const struct pg_object *any = db->new ? db->new : db->old;
	AUTO_PG_SCRIPT struct pg_script script = { .out = d->out };
	struct pg_sides s = {
		.conn[PG_BRANCH] = db->branch, .database = pg_oid(any), .out = d->out, .script = &script
	};
	struct err e;

	if (db->old && db->new &&text_is(db->old->id, db->new->id))
		s.touched = touched;
	changes_database(d->out, any->key,
			 db->old && db->new ? CHANGE_ALTERED : (db->new ? CHANGE_CREATED : CHANGE_DROPPED));
	if (db->new && !db->branch)
		return;
	if (compare_contents(d, db, &s, &e) < 0)
		database_problem(d, any, &e);
	else if (db->new &&s.changed)
		pg_script_submit(&script, any->key);
	pg_close(s.conn[PG_REFERENCE]);
}

static void compare_batch(struct diff *d, struct pg_object *const *list, size_t n)
{
	AUTO_PG_TOUCHED struct pg_touched *touched = NULL;
	struct database batch[BATCH];
	struct err e;

	for (size_t i = 0; i < n; i++) {
		batch[i] = (struct database){ list[i]->alone ? NULL : list[i]->twin, list[i],
					      open_side(d, PG_BRANCH, list[i], &e) };
		if (!batch[i].branch)
			database_problem(d, list[i], &e);
	}
	touched = pg_touched_read(d->site, d->service);
	for (size_t i = 0; i < n; i++) {
		compare_database(d, &batch[i], touched);
		pg_close(batch[i].branch);
	}
}

static int read_cluster(struct diff *d, enum pg_side side, struct pg_catalog *out, struct err *e)
{
	AUTO_PG struct pg_conn *c = pg_open(d->site, d->service, side, NULL, e);

	return c ? pg_catalog_cluster(c, out, e) : e->code;
}

static bool drops_database(const struct pg_plan *plan)
{
	PG_EACH (o, plan->old.top)
		if (pg_is(o, PG_DATABASE) && o->alone)
			return true;
	return false;
}

int pg_diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e)
{
	AUTO_PG_SCRIPT struct pg_script first = { .out = out }, last = { .out = out };
	struct diff diff = { .site = d, .service = s, .out = out };
	AUTO_PG_LIST struct pg_list databases = { 0 };
	AUTO_PG_PLAN struct pg_plan cluster = { 0 };

	(void)live;
	if (read_cluster(&diff, PG_BRANCH, &cluster.new, e) < 0 ||
	    read_cluster(&diff, PG_REFERENCE, &cluster.old, e) < 0)
		return e->code;
	pg_plan_make(&cluster, false);
	changes_database(out, "(server)", CHANGE_ALTERED);
	diff.shared_changed = pg_plan_report(&cluster, out);
	pg_plan_before_rows(&cluster, &first);
	pg_script_submit(&first, drops_database(&cluster) ? "template1" : NULL);

	PG_EACH (o, cluster.old.top)
		if (pg_is(o, PG_DATABASE) && o->alone)
			compare_database(&diff, &(struct database){ .old = o }, NULL);
	PG_EACH (n, cluster.new.top)
		if (pg_is(n, PG_DATABASE) && !(pg_is(n, PG_UNREADABLE) && pg_is(n->twin, PG_UNREADABLE)))
			pg_list_add(&databases, n);
	for (size_t i = 0; i < databases.n; i += BATCH)
		compare_batch(&diff, databases.v + i, min_size(BATCH, databases.n - i));

	pg_plan_late(&cluster, &last);
	pg_script_submit(&last, NULL);
	return 0;
}

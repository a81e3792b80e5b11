/* pg_rows.c: each side sorts its rows by a string of bytes, and the two streams are merged. */
#include "data/pg_rows.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"
#include "data/pg_edits.h"

enum {
	BLOCK_BYTES = 8192,
	BLOCK_ROWS_MAX = 291,
	COUNTED_BLOCKS = 128, /* a table is counted if it is this small, or a tenth of it was touched */
	LISTED_BLOCKS_MAX = 4096, /* for a server that cannot scan a range of them */
	SEQUENCE_BATCH = 100,
};

struct table {
	struct pg_sides *s;
	const struct pg_object *side[PG_SIDES];
	struct pg_column *columns; /* the branch's, then those that it has dropped */
	size_t n, kept;
	bool keyed;
	const uint32_t *blocks; /* NULL: all */
	size_t block_count;
	int64_t rows[PG_SIDES]; /* negative if not counted */
	bool edited; /* the script edits its rows */
	bool refilled; /* the script creates it, so every row is an insert */
	bool differs;
	struct pg_edits edits;
};

static bool readable(const struct pg_object *o)
{
	return pg_is(o, PG_HEAP) && !pg_is(o, PG_UNREADABLE);
}

/* Whether a block that was not written holds the same rows on both sides. */
static bool blocks_tell(const struct pg_sides *s, const struct pg_object *old, const struct pg_object *new)
{
	if (!s->touched || !readable(old) || !readable(new) || new->alone || old->place != new->place ||
	    !text_is(old->id, new->id) || pg_is(new, PG_UNLOGGED))
		return false;
	PG_EACH (c, new->parts) {
		if (!pg_is(c, PG_COLUMN))
			continue;
		if (c->twin ? c->twin->place != c->place : pg_is(c, PG_BACKFILLED) || pg_is(c, PG_GENERATED))
			return false;
	}
	return true;
}

bool pg_rows_suspect(const struct pg_sides *s, const struct pg_object *old, const struct pg_object *new)
{
	const struct pg_object *any = new ? new : old;
	const uint32_t *blocks;

	/* An extension fills its tables itself. */
	if (!(pg_is(any, PG_HEAP) || pg_is(any, PG_TABLE)) || (any->member && any->alone))
		return false;
	if (old && new && !pg_is(old, PG_HEAP) && !pg_is(new, PG_HEAP))
		return false;
	return !blocks_tell(s, old, new) || pg_touched_blocks(s->touched, s->database, any->place, &blocks);
}

static void add_column(struct table *t, const struct pg_object *old, const struct pg_object *new)
{
	const bool key = pg_is(new ? new : old, PG_KEY);

	t->columns = xresize(t->columns, t->n + 1, sizeof(*t->columns));
	t->columns[t->n++] = (struct pg_column){ { old, new }, key };
	t->keyed |= key;
}

static void list_columns(struct table *t)
{
	const struct pg_object *old = t->side[PG_REFERENCE], *new = t->side[PG_BRANCH];

	if (new)
		PG_EACH (c, new->parts)
			if (pg_is(c, PG_COLUMN))
				add_column(t, c->twin, c);
	t->kept = t->n;
	if (old)
		PG_EACH (c, old->parts)
			if (pg_is(c, PG_COLUMN) && !c->twin)
				add_column(t, c, NULL);
	for (size_t i = 0; old && new &&i < t->n; i++)
		if (pg_is(t->columns[i].side[PG_REFERENCE], PG_KEY) !=
		    pg_is(t->columns[i].side[PG_BRANCH], PG_KEY))
			t->keyed = false;
}

static void put_column(struct buf *sql, const struct pg_column *c, enum pg_side side)
{
	if (c->side[side])
		buf_printf(sql, "t.%s", c->side[side]->key);
	else
		buf_puts(sql, "NULL::text");
}

static void put_whole_row(const struct table *t, struct buf *sql, enum pg_side side)
{
	buf_puts(sql, "textsend(ROW(");
	for (size_t i = 0; i < (t->side[PG_BRANCH] ? t->kept : t->n); i++) {
		buf_puts(sql, i ? ", " : "");
		put_column(sql, &t->columns[i], side);
	}
	buf_puts(sql, ")::text)");
}

static bool is_integer(const struct pg_column *c)
{
	return (!c->side[0] || pg_is(c->side[0], PG_INTEGER)) &&
	       (!c->side[1] || pg_is(c->side[1], PG_INTEGER));
}

/* Bytes that are equal for the same row, and whose order owes nothing to a collation or to the user's code.
 */
static void put_order(const struct table *t, struct buf *sql, enum pg_side side)
{
	if (!t->keyed) {
		buf_puts(sql, "substr(");
		put_whole_row(t, sql, side);
		buf_puts(sql, ", 1, 16) || sha256(");
		put_whole_row(t, sql, side);
		buf_putc(sql, ')');
		return;
	}
	buf_puts(sql, "''::bytea");
	for (size_t i = 0; i < t->n; i++) {
		const struct pg_column *c = &t->columns[i];

		if (!c->key)
			continue;
		buf_puts(sql, is_integer(c) ? " || int8send(" : " || textsend(concat(");
		put_column(sql, c, side);
		buf_puts(sql, is_integer(c) ? "::int8 # (1::int8 << 63))" : ")) || '\\x00'::bytea");
	}
}

/* Two arrays: where each run of touched blocks begins, and where it has ended. */
static void put_ranges(const struct table *t, struct buf *from, struct buf *to)
{
	for (size_t i = 0; i < t->block_count; i++) {
		if (i == 0 || t->blocks[i - 1] + 1 != t->blocks[i])
			buf_printf(from, "%c%" PRIu32, from->len ? ',' : '{', t->blocks[i]);
		if (i + 1 == t->block_count || t->blocks[i] + 1 != t->blocks[i + 1])
			buf_printf(to, "%c%" PRIu64, to->len ? ',' : '{', (uint64_t)t->blocks[i] + 1);
	}
	buf_putc(from, '}');
	buf_putc(to, '}');
}

static int start_rows(const struct table *t, enum pg_side side, bool sample, struct err *e)
{
	AUTO_BUF struct buf sql = { 0 }, from = { 0 }, to = { 0 };
	struct pg_conn *c = t->s->conn[side];

	buf_puts(&sql, "SELECT s.* FROM ");
	if (t->blocks)
		buf_puts(&sql, "unnest($1::int8[], $2::int8[]) r(low, high), LATERAL ");
	buf_puts(&sql, "(SELECT ");
	put_order(t, &sql, side);
	for (size_t i = 0; i < t->n; i++) {
		buf_puts(&sql, ", ");
		put_column(&sql, &t->columns[i], side);
	}
	buf_printf(&sql, " FROM ONLY %s t", t->side[side]->name);
	if (sample)
		buf_printf(&sql, " LIMIT %d", CHANGES_ROWS_MAX);
	else if (t->blocks && pg_version(c) >= 14)
		buf_puts(&sql, " WHERE t.ctid >= format('(%s,0)', r.low)::tid "
			       "AND t.ctid < format('(%s,0)', r.high)::tid OFFSET 0");
	else if (t->blocks)
		buf_printf(&sql,
			   " WHERE t.ctid = ANY (ARRAY(SELECT format('(%%s,%%s)', b, i)::tid FROM "
			   "generate_series(r.low, r.high - 1) b, generate_series(1, %d) i)) OFFSET 0",
			   BLOCK_ROWS_MAX);
	buf_puts(&sql, ") s ORDER BY 1");
	put_ranges(t, &from, &to);
	return pg_query(c, sql.data, t->blocks ? ARGV(from.data, to.data) : NULL, e);
}

/* Also finds out whether TRUNCATE or a rewrite came after the snapshot, which would then see no rows. */
static int count_rows(struct table *t, enum pg_side side, struct err *e)
{
	const struct pg_object *o = t->side[side];
	AUTO_STRV struct strv row = { 0 };
	AUTO_FREE char *sql = NULL;
	int64_t limit = INT64_MAX;

	if (!readable(o))
		return 0;
	if (t->blocks)
		limit = side == PG_BRANCH ? -1
					  : (int64_t)(COUNTED_BLOCKS + 10 * t->block_count) * BLOCK_BYTES;
	sql = xformat("SELECT pg_relation_filenode($1::regclass), CASE WHEN pg_relation_size($1::regclass) "
		      "<= %" PRId64 " THEN (SELECT count(*) FROM ONLY %s) ELSE -1 END",
		      limit, o->name);
	if (pg_one_row(t->s->conn[side], sql, ARGV(o->name), 2, &row, e) < 0)
		return e->code;
	if (strtoul(row.v[0], NULL, 10) != o->place)
		return err_msg(e, -EIO, "it was rewritten while it was being compared; ask again");
	t->rows[side] = strtoll(row.v[1], NULL, 10);
	return 0;
}

static void announce(const struct table *t)
{
	const struct pg_object *old = t->side[PG_REFERENCE], *new = t->side[PG_BRANCH];
	AUTO_STRV struct strv names = { 0 }, key = { 0 };

	for (size_t i = 0; i < t->n; i++) {
		const char *sql = t->columns[i].side[i < t->kept ? PG_BRANCH : PG_REFERENCE]->key;
		AUTO_BUF struct buf name = { 0 };

		for (const char *at = sql + (*sql == '"'); *at; at++)
			if (*at != '"' || *++at)
				buf_putc(&name, *at);
			else
				break;
		if (i >= t->kept && strv_has(&names, buf_str(&name)))
			buf_puts(&name, " (dropped)");
		strv_add(&names, buf_str(&name));
		if (t->keyed && t->columns[i].key)
			strv_add(&key, buf_str(&name));
	}
	changes_table(t->s->out, (new ? new : old)->name,
		      old && new ? CHANGE_ALTERED : (new ? CHANGE_CREATED : CHANGE_DROPPED), &names, &key,
		      t->rows[PG_REFERENCE]);
}

/* A dropped column is a change of the schema, and not one of each row. */
static void take_row(struct table *t, const struct datum *old, const struct datum *new, struct datum *spare)
{
	bool same = old && new;

	for (size_t i = 0; same && i < t->kept; i++)
		same = pg_same(old[i], new[i]);
	if (t->refilled && new)
		pg_edits_row(&t->edits, NULL, new);
	if (same)
		return;
	if (t->edited)
		pg_edits_row(&t->edits, old, new);
	for (size_t i = 0; old && new &&i < t->n; i++)
		spare[i] = i < t->kept ? new[i] : old[i];
	changes_row(t->s->out, old, old && new ? spare : new);
	t->differs = true;
}

static int advance(const struct table *t, enum pg_side side, const struct datum **row, struct err *e)
{
	const int r = pg_fetch(t->s->conn[side], t->n + 1, row, e);

	if (r <= 0)
		*row = NULL;
	else if (!(*row)->data)
		return err_msg(e, -EIO, "a row has no value for its primary key");
	return r;
}

/* Returns how many steps it took. */
static int64_t merge(struct table *t, bool sample, struct err *e)
{
	AUTO_FREE struct datum *spare = xresize(NULL, t->n + 1, sizeof(*spare));
	const struct datum *row[PG_SIDES] = { 0 };
	int64_t steps = 0;

	for (enum pg_side side = PG_REFERENCE; side <= PG_BRANCH; side++)
		if (t->rows[side] && start_rows(t, side, sample, e) < 0)
			return e->code;
	for (enum pg_side side = PG_REFERENCE; side <= PG_BRANCH; side++)
		if (t->rows[side] && advance(t, side, &row[side], e) < 0)
			return e->code;
	for (; row[PG_REFERENCE] || row[PG_BRANCH]; steps++) {
		const struct datum *old = row[PG_REFERENCE], *new = row[PG_BRANCH];
		const int order = old && new ? strcmp(old->data, new->data) : (old ? -1 : 1);

		take_row(t, order <= 0 ? old + 1 : NULL, order >= 0 ? new + 1 : NULL, spare);
		if ((order <= 0 && advance(t, PG_REFERENCE, &row[PG_REFERENCE], e) < 0) ||
		    (order >= 0 && advance(t, PG_BRANCH, &row[PG_BRANCH], e) < 0))
			return e->code;
	}
	return steps;
}

/* Where one side is empty and the script needs no rows, only those that will be shown are read. */
static int read_rows(struct table *t, struct err *e)
{
	const int64_t before = t->rows[PG_REFERENCE], after = t->rows[PG_BRANCH];
	const bool sample = !t->blocks && (!after || (!before && !pg_script_wanted(t->s->script)));
	int64_t steps;

	if (sample && t->edited && before) {
		pg_script_addf(t->s->script, "DELETE FROM ONLY %s", t->edits.table);
		t->edited = false;
	}
	steps = merge(t, sample, e);
	if (steps < 0)
		return e->code;
	if (sample)
		changes_count(t->s->out, after > steps ? (uint64_t)(after - steps) : 0, 0,
			      before > steps ? (uint64_t)(before - steps) : 0);
	return 0;
}

/* REFRESH is the only way to fill one, and gives what its query says now. */
static int plan_refresh(struct table *t, struct pg_object *view, struct err *e)
{
	const struct pg_object *old = t->side[PG_REFERENCE];
	AUTO_STRV struct strv row = { 0 };
	AUTO_FREE char *sql = NULL;

	view->stale = view->alone ? readable(view) : t->differs || readable(old) != readable(view);
	t->s->changed |= view->stale && !view->alone;
	if (!view->stale || !readable(view) || !pg_script_wanted(t->s->script))
		return 0;
	sql = xformat(
		"SELECT count(*) FROM (SELECT FROM (SELECT ROW(v.*)::text COLLATE \"C\", 1 FROM %s v UNION "
		"ALL "
		"SELECT ROW(q.*)::text, -1 FROM (%s) q) b(whole, n) GROUP BY whole HAVING sum(n) <> 0) d",
		view->name, view->def);
	if (pg_one_row(t->s->conn[PG_BRANCH], sql, NULL, 1, &row, e) < 0 && e->code != -EIO)
		return e->code;
	if (!row.n || !text_is(row.v[0], "0"))
		pg_script_spoil(t->s->script,
				"a refresh would not give the materialized view %s the rows that it has",
				view->name);
	return 0;
}

static void choose_blocks(struct table *t)
{
	const struct pg_sides *s = t->s;
	const struct pg_object *new = t->side[PG_BRANCH];

	if (new &&blocks_tell(s, t->side[PG_REFERENCE], new))
		t->block_count = pg_touched_blocks(s->touched, s->database, new->place, &t->blocks);
	if (!t->block_count || (pg_version(s->conn[PG_BRANCH]) < 14 && t->block_count > LISTED_BLOCKS_MAX)) {
		t->blocks = NULL;
		t->block_count = 0;
	}
}

int pg_rows_compare(struct pg_sides *s, const struct pg_object *old, struct pg_object *new, struct err *e)
{
	struct table t = { .s = s, .side = { old, new } };
	int r;

	if (!old && !new)
		return 0;
	choose_blocks(&t);
	if (count_rows(&t, PG_REFERENCE, e) < 0 || count_rows(&t, PG_BRANCH, e) < 0)
		return e->code;
	list_columns(&t);
	t.refilled = pg_is(new, PG_TABLE) && new->alone;
	t.edited = pg_is(new, PG_TABLE) && !new->alone;
	t.edits = (struct pg_edits){ .script = s->script,
				     .table = new ? new->name : "",
				     .columns = t.columns,
				     .n = t.kept,
				     .keyed = t.keyed };
	announce(&t);
	r = read_rows(&t, e);
	pg_edits_end(&t.edits);
	free(t.columns);
	s->changed |= t.differs;
	return r == 0 && new &&pg_is(new, PG_MATERIALIZED) ? plan_refresh(&t, new, e) : r;
}

/* Appends "last value, whether it was used" for each. */
static int read_sequences(struct pg_conn *c, const struct pg_list *list, struct strv *out, struct err *e)
{
	for (size_t first = 0; first < list->n; first += SEQUENCE_BATCH) {
		const size_t n = min_size(SEQUENCE_BATCH, list->n - first);
		AUTO_BUF struct buf sql = { 0 };

		for (size_t i = 0; i < n; i++)
			buf_printf(&sql, "%s (SELECT last_value || ', ' || is_called::text FROM %s)",
				   i ? "," : "SELECT", list->v[first + i]->name);
		if (pg_one_row(c, sql.data, NULL, n, out, e) < 0)
			return e->code;
	}
	return 0;
}

static char *sequence_shown(const char *value)
{
	return xformat("%s %lld", text_ends(value, "true") ? "last value" : "next value",
		       strtoll(value, NULL, 10));
}

static void take_sequence(struct pg_sides *s, const struct pg_object *o, const char *old, const char *new)
{
	AUTO_FREE char *was = old ? sequence_shown(old) : NULL, *is = sequence_shown(new);
	AUTO_BUF struct buf name = { 0 };

	if (old && !text_is(old, new)) {
		changes_schema(s->out, "sequence value", o->name, was, is);
		s->changed = true;
	}
	pg_put_value(&name, (struct datum){ o->name, strlen(o->name) });
	if (o->alone || !text_is(old, new))
		pg_script_addf(s->script, "SELECT setval(%s, %s)", name.data, new);
}

int pg_sequences_compare(struct pg_sides *s, const struct pg_catalog *branch, struct err *e)
{
	AUTO_PG_LIST struct pg_list old = { 0 }, new = { 0 };
	AUTO_STRV struct strv before = { 0 }, after = { 0 };

	PG_EACH (o, branch->all) {
		if (!pg_is(o, PG_SEQUENCE))
			continue;
		pg_list_add(&new, o);
		if (o->twin)
			pg_list_add(&old, o->twin);
	}
	if (read_sequences(s->conn[PG_REFERENCE], &old, &before, e) < 0 ||
	    read_sequences(s->conn[PG_BRANCH], &new, &after, e) < 0)
		return e->code;
	for (size_t i = 0, j = 0; i < new.n; i++)
		take_sequence(s, new.v[i], new.v[i]->twin ? strv_items(&before)[j++] : NULL,
			      strv_items(&after)[i]);
	return 0;
}

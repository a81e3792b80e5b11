#include "data/pg_edits.h"

#include "data/postgres.h"

enum { BATCH = 500 };
enum which { KEY, STORED };

static const struct pg_object *column(const struct pg_edits *d, size_t i)
{
	return d->columns[i].side[PG_BRANCH];
}

/* Writes the names of some columns in brackets, or their values if there is a row. Returns how many. */
static size_t put_list(const struct pg_edits *d, struct buf *b, enum which which, const struct datum *row)
{
	size_t count = 0;

	buf_putc(b, '(');
	for (size_t i = 0; i < d->n; i++) {
		if (which == KEY ? !d->columns[i].key : pg_is(column(d, i), PG_GENERATED))
			continue;
		if (count++)
			buf_puts(b, ", ");
		if (row)
			pg_put_value(b, row[i]);
		else if (which == KEY && !pg_is(column(d, i), PG_PLAIN_EQUALS))
			buf_printf(b, "concat(%s)", column(d, i)->key);
		else
			buf_puts(b, column(d, i)->key);
	}
	buf_putc(b, ')');
	return count;
}

static void put_delete(struct pg_edits *d, const struct datum *row)
{
	struct buf *b = &d->deletes;

	if (!d->keyed) {
		buf_puts(b, b->len ? ",\n  (ROW" : "  (ROW");
		put_list(d, b, STORED, row);
		buf_puts(b, "::text)");
		return;
	}
	if (d->deleted++ % BATCH) {
		buf_cut(b, b->len - 1);
		buf_puts(b, ", ");
	} else {
		buf_printf(b, "%sDELETE FROM ONLY %s WHERE ", b->len ? ";\n" : "", d->table);
		put_list(d, b, KEY, NULL);
		buf_puts(b, " IN (");
	}
	put_list(d, b, KEY, row);
	buf_putc(b, ')');
}

static void put_insert(struct pg_edits *d, const struct datum *row)
{
	struct buf *b = &d->inserts;

	if (d->inserted % BATCH) {
		buf_putc(b, ',');
	} else {
		buf_printf(b, "%sINSERT INTO %s ", b->len ? ";\n" : "", d->table);
		if (!put_list(d, b, STORED, NULL)) {
			buf_cut(b, b->len - 2);
			buf_puts(b, "DEFAULT VALUES");
			return;
		}
		buf_puts(b, " OVERRIDING SYSTEM VALUE VALUES");
	}
	d->inserted++;
	buf_puts(b, "\n  ");
	put_list(d, b, STORED, row);
}

static bool can_update(const struct pg_edits *d, const struct datum *old, const struct datum *new)
{
	for (size_t i = 0; i < d->n; i++)
		if (pg_is(column(d, i), PG_NO_UPDATE) && !pg_same(old[i], new[i]))
			return false;
	return true;
}

static void put_update(struct pg_edits *d, const struct datum *old, const struct datum *new)
{
	struct buf *b = &d->updates;
	size_t count = 0;

	for (size_t i = 0; i < d->n; i++) {
		if (pg_same(old[i], new[i]) || pg_is(column(d, i), PG_GENERATED))
			continue;
		if (count++)
			buf_puts(b, ", ");
		else
			buf_printf(b, "%sUPDATE ONLY %s SET ", b->len ? ";\n" : "", d->table);
		buf_printf(b, "%s = ", column(d, i)->key);
		pg_put_value(b, new[i]);
	}
	if (!count)
		return;
	buf_puts(b, " WHERE ");
	put_list(d, b, KEY, NULL);
	buf_puts(b, " = ");
	put_list(d, b, KEY, old);
}

void pg_edits_row(struct pg_edits *d, const struct datum *old, const struct datum *new)
{
	size_t bytes = d->deletes.len + d->updates.len + d->inserts.len;

	for (size_t i = 0; new &&i < d->n; i++)
		bytes += old && pg_same(old[i], new[i]) ? 0 : new[i].len;
	pg_script_expect(d->script, bytes);
	if (!pg_script_wanted(d->script))
		return;
	if (old && new &&can_update(d, old, new)) {
		put_update(d, old, new);
		return;
	}
	if (old)
		put_delete(d, old);
	if (new)
		put_insert(d, new);
}

/* Of rows that are alike, deletes as many as are listed. */
static void delete_alike(struct pg_edits *d)
{
	AUTO_BUF struct buf names = { 0 };

	put_list(d, &names, STORED, NULL);
	pg_script_addf(
		d->script,
		"WITH gone(whole) AS (VALUES\n%s)\n"
		"DELETE FROM ONLY %s WHERE ctid = ANY (ARRAY(SELECT place\n"
		"  FROM (SELECT ctid AS place, ROW%s::text COLLATE \"C\" AS whole,\n"
		"    row_number() OVER (PARTITION BY ROW%s::text COLLATE \"C\") AS nth FROM ONLY %s) held\n"
		"  JOIN (SELECT whole, count(*) FROM gone GROUP BY whole) counted USING (whole)\n"
		"  WHERE nth <= count))",
		d->deletes.data, d->table, names.data, names.data, d->table);
}

void pg_edits_end(struct pg_edits *d)
{
	if (d->deletes.len && !d->keyed)
		delete_alike(d);
	else
		pg_script_add(d->script, buf_str(&d->deletes));
	pg_script_add(d->script, buf_str(&d->updates));
	pg_script_add(d->script, buf_str(&d->inserts));
	buf_free(&d->deletes);
	buf_free(&d->updates);
	buf_free(&d->inserts);
}

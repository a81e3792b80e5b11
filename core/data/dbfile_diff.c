#include "data/dbfile_diff.h"

#include <errno.h>
#include <strings.h>

#include "base/text.h"

enum { COLUMNS_MAX = 4000 }; /* of one table */

bool object_is_table(const struct object *o)
{
	return text_is(o->kind, "table");
}

const struct column *object_column(const struct object *o, const char *name)
{
	for (size_t i = 0; o && i < o->width; i++)
		if (strcasecmp(o->columns[i].name, name) == 0)
			return &o->columns[i];
	return NULL;
}

const char *object_rowid(const struct object *o)
{
	static const char *const names[] = { "rowid", "_rowid_", "oid" };

	for (size_t i = 0; i < COUNT(names); i++)
		if (!object_column(o, names[i]) && !object_column(o->twin, names[i]))
			return names[i];
	return NULL;
}

static struct object *find(const struct catalog *c, const char *kind, const char *name)
{
	for (size_t i = 0; i < c->n; i++)
		if (text_is(c->v[i].name, name) && text_is(c->v[i].kind, kind))
			return &c->v[i];
	return NULL;
}

static void catalog_free(struct catalog *c)
{
	for (size_t i = 0; i < c->n; i++) {
		struct object *o = &c->v[i];
		char *const texts[] = { o->kind,   o->name, o->ident, o->bare, o->shown,
					o->create, o->drop, o->needs, o->flags };

		for (size_t k = 0; k < COUNT(texts); k++)
			free(texts[k]);
		for (size_t k = 0; k < o->width; k++) {
			free(o->columns[k].name);
			free(o->columns[k].ident);
			free(o->columns[k].shown);
		}
		free(o->columns);
		buf_free(&o->deletes);
		buf_free(&o->updates);
		buf_free(&o->inserts);
	}
	free(c->v);
}

struct reading {
	struct catalog *catalog;
	size_t bytes;
	size_t table; /* of the last column */
	bool wants_more;
};

static char *text_of(const struct field *f)
{
	return xstrdup(buf_str(&f->text));
}

static struct object *table_named(struct reading *r, const char *name)
{
	const struct catalog *c = r->catalog;

	for (size_t i = 0; i < c->n; i++, r->table = (r->table + 1) % c->n)
		if (text_is(c->v[r->table].name, name) && object_is_table(&c->v[r->table]))
			return &c->v[r->table];
	return NULL;
}

static int take_entry(void *ctx, char tag, const struct field *f, size_t n, struct err *e)
{
	struct reading *r = ctx;
	struct catalog *c = r->catalog;
	struct object *o = tag == 'C' && n == 6 ? table_named(r, buf_str(&f[0].text)) : NULL;

	for (size_t i = 0; i < n; i++)
		r->bytes += f[i].text.len + sizeof(*f);
	if (r->bytes > CATALOG_BYTES_MAX || c->n == CATALOG_MAX || (o && o->width == COLUMNS_MAX))
		return err_msg(e, -E2BIG, "its schema has more than %d objects, %d columns in a table, or %s",
			       CATALOG_MAX, COLUMNS_MAX, text_size(CATALOG_BYTES_MAX).s);
	r->wants_more |= tag == 'M';
	if (o) {
		o->columns = xresize(o->columns, o->width + 1, sizeof(*o->columns));
		o->columns[o->width++] = (struct column){ text_of(&f[1]), text_of(&f[2]), text_of(&f[3]),
							  f[4].text.len > 0, f[5].text.len > 0 };
	} else if (tag == 'O' && n == 9 && !find(c, buf_str(&f[0].text), buf_str(&f[1].text))) {
		c->v = xresize(c->v, c->n + 1, sizeof(*c->v));
		c->v[c->n++] = (struct object){ text_of(&f[0]), text_of(&f[1]), text_of(&f[2]),
						text_of(&f[3]), text_of(&f[4]), text_of(&f[5]),
						text_of(&f[6]), text_of(&f[7]), .flags = text_of(&f[8]) };
	}
	return 0;
}

static int read_catalog(const struct dialect *dialect, size_t side, query_fn *query, void *ctx,
			struct catalog *out, struct err *e)
{
	struct reading reading = { .catalog = out };
	struct records records = { .take = take_entry, .ctx = &reading };
	AUTO_FREE char *first = xformat("%s%s", dialect->open[side], dialect->catalog);
	AUTO_FREE char *second = xformat("%s%s", dialect->open[side], dialect->more);
	int r = query(ctx, first, &records, e);

	if (r == 0 && reading.wants_more)
		r = query(ctx, second, &records, e);
	records_free(&records);
	return r;
}

static void report_columns(const struct object *old, const struct object *new, struct changes *out)
{
	for (size_t i = 0; i < old->width + new->width; i++) {
		const struct column *c = i < old->width ? &old->columns[i] : &new->columns[i - old->width];
		const struct column *was = object_column(old, c->name), *is = object_column(new, c->name);
		AUTO_FREE char *name = xformat("%s.%s", new->name, c->name);

		if (!was || !is || (c == was && !text_is(was->shown, is->shown)))
			changes_schema(out, "column", name, was ? was->shown : NULL, is ? is->shown : NULL);
	}
}

static void report_schema(struct catalog sides[2], struct changes *out)
{
	for (size_t i = 0; i < sides[1].n; i++) {
		struct object *o = &sides[1].v[i], *old = find(&sides[0], o->kind, o->name);

		o->twin = old;
		o->remade = !old || !text_is(old->shown, o->shown);
		if (o->remade)
			changes_schema(out, o->kind, o->name, old ? old->shown : NULL, o->shown);
		if (!old)
			continue;
		old->twin = o;
		report_columns(old, o, out);
	}
	for (size_t i = 0; i < sides[0].n; i++)
		if (!sides[0].v[i].twin)
			changes_schema(out, sides[0].v[i].kind, sides[0].v[i].name, sides[0].v[i].shown,
				       NULL);
}

int dbfile_compare(const struct dialect *dialect, bool has_file, query_fn *query, void *ctx,
		   struct changes *out, struct err *e)
{
	struct catalog sides[2] = { 0 };
	int r = read_catalog(dialect, 0, query, ctx, &sides[0], e);

	if (r == 0 && has_file)
		r = read_catalog(dialect, 1, query, ctx, &sides[1], e);
	if (r == 0) {
		report_schema(sides, out);
		r = dbfile_rows(dialect, sides, query, ctx, out, e);
	}
	if (r == 0)
		script_write(dialect, sides, out);
	catalog_free(&sides[0]);
	catalog_free(&sides[1]);
	return r;
}

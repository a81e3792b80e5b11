#include "data/pg_catalog.h"

#include <errno.h>

#include "base/embed.h"
#include "base/text.h"

EMBED(pg_relations_sql, "core/data/pg_relations.sql");
EMBED(pg_objects_sql, "core/data/pg_objects.sql");
EMBED(pg_needs_sql, "core/data/pg_needs.sql");
EMBED(pg_cluster_sql, "core/data/pg_cluster.sql");

enum { FIELDS = 13, HOPS_MAX = 8, ID_MAX = 48, LINK_COST = 32 };

struct need {
	char from[ID_MAX], to[ID_MAX], how;
};

struct needs {
	struct need *v;
	size_t n, cap;
};

void pg_list_add(struct pg_list *l, struct pg_object *o)
{
	if (l->n == l->cap) {
		l->cap = 2 * l->cap + 2;
		l->v = xresize(l->v, l->cap, sizeof(struct pg_object *));
	}
	l->v[l->n++] = o;
}

void pg_list_sort(struct pg_list *l, int (*order)(const void *, const void *))
{
	if (l->n)
		qsort(l->v, l->n, sizeof(struct pg_object *), order);
}

void pg_list_free(struct pg_list *l)
{
	free(l->v);
	*l = (struct pg_list){ 0 };
}

uint32_t pg_oid(const struct pg_object *o)
{
	const char *dot = strchr(o->id, '.');

	return dot ? (uint32_t)strtoul(dot + 1, NULL, 10) : 0;
}

static int spend(struct pg_catalog *c, size_t bytes, struct err *e)
{
	c->bytes += bytes;
	if (c->bytes > PG_CATALOG_BYTES_MAX || c->owned.n > PG_OBJECTS_MAX)
		return err_msg(e, -EFBIG,
			       "the schema has more than a million parts, or 256 MB of definitions");
	return 0;
}

static const char *text_of(struct datum c)
{
	return c.data ? c.data : "";
}

static char *copy_or_null(struct datum c)
{
	return c.data ? xstrdup(c.data) : NULL;
}

static struct pg_object *new_object(const struct datum *row)
{
	struct pg_object *o = xalloc(sizeof(*o));

	o->id = xstrdup(text_of(row[0]));
	o->parent_id = copy_or_null(row[1]);
	o->rank = (uint32_t)strtoul(text_of(row[2]), NULL, 10);
	o->kind = xstrdup(text_of(row[3]));
	o->name = xstrdup(text_of(row[4]));
	o->key = xstrdup(text_of(row[5]));
	o->def = xstrdup(text_of(row[6]));
	o->shape = xstrdup(text_of(row[7]));
	o->create = copy_or_null(row[8]);
	o->drop = copy_or_null(row[9]);
	o->alter = copy_or_null(row[10]);
	o->traits = xstrndup(text_of(row[11]), 32);
	o->place = (uint32_t)strtoul(text_of(row[12]), NULL, 10);
	return o;
}

static int read_objects(struct pg_conn *conn, const char *sql, const char *const *params,
			struct pg_catalog *c, struct err *e)
{
	const struct datum *row;
	int r;

	if (pg_query(conn, sql, params, e) < 0)
		return e->code;
	while ((r = pg_fetch(conn, FIELDS, &row, e)) > 0) {
		size_t bytes = sizeof(struct pg_object);

		for (size_t i = 0; i < FIELDS; i++)
			bytes += row[i].len;
		if (spend(c, bytes, e) < 0)
			return e->code;
		pg_list_add(&c->owned, new_object(row));
	}
	return r;
}

/* Among one object's needs, the one that makes it a part of another comes first. */
static int by_source(const void *left, const void *right)
{
	const struct need *a = left, *b = right;
	const int order = strcmp(a->from, b->from);

	return order ? order : (b->how == 'i' || b->how == 'e') - (a->how == 'i' || a->how == 'e');
}

static int read_needs(struct pg_conn *conn, struct pg_catalog *c, struct needs *out, struct err *e)
{
	const struct datum *row;
	int r;

	if (pg_query(conn, pg_needs_sql, NULL, e) < 0)
		return e->code;
	while ((r = pg_fetch(conn, 3, &row, e)) > 0) {
		struct need need = { .how = *text_of(row[2]) };

		if (spend(c, sizeof(need) + LINK_COST, e) < 0)
			return e->code;
		memcpy(need.from, text_of(row[0]), min_size(row[0].len, ID_MAX - 1));
		memcpy(need.to, text_of(row[1]), min_size(row[1].len, ID_MAX - 1));
		if (out->n == out->cap) {
			out->cap = 2 * out->cap + 64;
			out->v = xresize(out->v, out->cap, sizeof(*out->v));
		}
		out->v[out->n++] = need;
	}
	if (out->n)
		qsort(out->v, out->n, sizeof(*out->v), by_source);
	return r;
}

static int by_id(const void *a, const void *b)
{
	return strcmp((*(struct pg_object *const *)a)->id, (*(struct pg_object *const *)b)->id);
}

static int by_rank(const void *left, const void *right)
{
	const struct pg_object *a = *(struct pg_object *const *)left, *b = *(struct pg_object *const *)right;
	const uint32_t a_place = pg_is(a, PG_COLUMN) ? a->place : 0,
		       b_place = pg_is(b, PG_COLUMN) ? b->place : 0;
	int order;

	if (a->rank != b->rank)
		return a->rank < b->rank ? -1 : 1;
	if (a_place != b_place)
		return a_place < b_place ? -1 : 1;
	order = strcmp(a->name, b->name);
	return order ? order : strcmp(a->key, b->key);
}

struct pg_object *pg_catalog_find(const struct pg_catalog *c, const char *id)
{
	const struct pg_object wanted = { .id = (char *)id }, *key = &wanted;
	struct pg_object **found =
		c->by_id.n ? bsearch(&key, c->by_id.v, c->by_id.n, sizeof(struct pg_object *), by_id) : NULL;

	return found ? *found : NULL;
}

static const struct need *whole_of(const struct needs *needs, const char *id)
{
	size_t low = 0, high = needs->n;

	while (low < high) {
		const size_t middle = low + (high - low) / 2;

		if (strcmp(needs->v[middle].from, id) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	if (low == needs->n || !text_is(needs->v[low].from, id))
		return NULL;
	return needs->v[low].how == 'i' || needs->v[low].how == 'e' ? &needs->v[low] : NULL;
}

/* The object with this id, or the one that it is a part of: an array's type, a view's rule, and so on. */
static struct pg_object *resolve(const struct pg_catalog *c, const struct needs *needs, const char *id,
				 bool *member)
{
	char outer[ID_MAX + 2] = { 0 };

	for (int hop = 0; hop < HOPS_MAX; hop++) {
		struct pg_object *o = pg_catalog_find(c, id);
		const char *dot = strrchr(id, '.');
		const struct need *whole;

		if (o || !dot || dot - id >= ID_MAX - 1)
			return o;
		whole = whole_of(needs, id);
		if (whole) {
			*member |= whole->how == 'e';
			id = whole->to;
		} else if (text_is(dot, ".0")) {
			break;
		} else {
			memmove(outer, id, (size_t)(dot - id));
			memcpy(outer + (dot - id), ".0", 3);
			id = outer;
		}
	}
	return NULL;
}

static void link_need(struct pg_object *from, struct pg_object *to)
{
	if (from == to)
		return;
	pg_list_add(&from->needs, to);
	pg_list_add(&to->users, from);
}

/* Whether its parents lead to the top. Those of a temporary table's parts do not. */
static bool is_rooted(const struct pg_object *o)
{
	for (int hop = 0; o && hop < HOPS_MAX; hop++, o = o->parent)
		if (!o->parent_id)
			return true;
	return false;
}

static void link_parents(struct pg_catalog *c, const struct needs *needs)
{
	pg_list_sort(&c->owned, by_rank);
	PG_EACH (o, c->owned)
		if (*o->id)
			pg_list_add(&c->by_id, o);
	pg_list_sort(&c->by_id, by_id);
	PG_EACH (o, c->owned) {
		const struct need *whole = whole_of(needs, o->id);

		o->member = whole && whole->how == 'e';
		o->parent = o->parent_id ? resolve(c, needs, o->parent_id, &o->member) : NULL;
	}
	PG_EACH (o, c->owned) {
		if (!is_rooted(o))
			continue;
		for (const struct pg_object *up = o->parent; up; up = up->parent)
			o->member |= up->member;
		pg_list_add(&c->all, o);
		pg_list_add(o->parent ? &o->parent->parts : &c->top, o);
		if (o->parent)
			link_need(o, o->parent);
	}
}

static void link_needs(struct pg_catalog *c, const struct needs *needs)
{
	for (size_t i = 0; i < needs->n; i++) {
		bool inside = false, ignored = false;
		struct pg_object *from = resolve(c, needs, needs->v[i].from, &inside);
		struct pg_object *to = resolve(c, needs, needs->v[i].to, &ignored);

		if (is_rooted(from) && is_rooted(to) && !inside)
			link_need(from, to);
	}
}

static size_t link_tied(struct pg_object *tie, const struct pg_object *whole)
{
	size_t links = whole->parts.n;

	PG_EACH (part, whole->parts) {
		if (pg_is(part, PG_TIED))
			link_need(tie, part);
		if (pg_is(part, PG_COLUMN))
			links += link_tied(tie, part);
	}
	return links;
}

/* A tie needs the columns, constraints and indexes at both its ends. So a script that changes one of them
 * first unties the tables, treats each like any other, and ties them again. */
static int link_ties(struct pg_catalog *c, struct err *e)
{
	PG_EACH (tie, c->all) {
		const size_t ends = pg_is(tie, PG_TIE) ? tie->needs.n : 0;

		for (size_t i = 0; i < ends; i++)
			if (spend(c, LINK_COST * link_tied(tie, tie->needs.v[i]), e) < 0)
				return e->code;
	}
	return 0;
}

int pg_catalog_cluster(struct pg_conn *c, struct pg_catalog *out, struct err *e)
{
	static const char parameters[] = "SELECT NULL, NULL, 7, 'parameter privileges', parname, parname, "
					 "array_to_string(paracl, ' '), "
					 "NULL, NULL, NULL, NULL, '', 0 FROM pg_parameter_acl";

	if (read_objects(c, pg_cluster_sql, NULL, out, e) < 0 ||
	    (pg_version(c) >= 15 && read_objects(c, parameters, NULL, out, e) < 0))
		return e->code;
	link_parents(out, &(struct needs){ 0 });
	return 0;
}

int pg_catalog_relations(struct pg_conn *c, const char *oids, struct pg_catalog *out, struct err *e)
{
	AUTO_FREE char *list = xformat("{%s}", oids);
	AUTO_FREE char *sql =
		xformat("WITH wanted AS (SELECT unnest($1::oid[]) AS oid)\n%s", pg_relations_sql);

	if (read_objects(c, sql, ARGV(list), out, e) < 0)
		return e->code;
	/* An identity's sequence may be here without its table. */
	PG_EACH (o, out->owned)
		if (pg_is(o, PG_SEQUENCE))
			free(TAKE(o->parent_id));
	link_parents(out, &(struct needs){ 0 });
	return 0;
}

int pg_catalog_database(struct pg_conn *c, struct pg_catalog *out, struct err *e)
{
	AUTO_FREE char *sql =
		xformat("WITH wanted AS (SELECT oid FROM pg_class WHERE oid >= 16384)\n%s", pg_relations_sql);
	struct needs needs = { 0 };
	int r;

	if (read_objects(c, sql, NULL, out, e) < 0 || read_objects(c, pg_objects_sql, NULL, out, e) < 0)
		return e->code;
	r = read_needs(c, out, &needs, e);
	if (r == 0) {
		link_parents(out, &needs);
		link_needs(out, &needs);
		r = link_ties(out, e);
	}
	free(needs.v);
	return r;
}

void pg_catalog_free(struct pg_catalog *c)
{
	PG_EACH (o, c->owned) {
		char *const texts[] = { o->id,    o->parent_id, o->kind, o->name,  o->key,   o->def,
					o->shape, o->create,    o->drop, o->alter, o->traits };

		for (size_t i = 0; i < COUNT(texts); i++)
			free(texts[i]);
		pg_list_free(&o->parts);
		pg_list_free(&o->needs);
		pg_list_free(&o->users);
		free(o);
	}
	pg_list_free(&c->all);
	pg_list_free(&c->top);
	pg_list_free(&c->by_id);
	pg_list_free(&c->owned);
}

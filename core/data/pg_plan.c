#include "data/pg_plan.h"

#include "base/text.h"

enum { LABEL_DIGEST = 32, DEPTH_MAX = 2000 };
enum { UNSEEN, ENTERED, DONE };

static int by_key(const void *left, const void *right)
{
	const struct pg_object *a = *(struct pg_object *const *)left, *b = *(struct pg_object *const *)right;
	const int order = strcmp(a->kind, b->kind);

	return order ? order : strcmp(a->key, b->key);
}

static void unpaired(const struct pg_list *from, struct pg_list *out)
{
	PG_EACH (o, *from)
		if (!o->twin)
			pg_list_add(out, o);
	pg_list_sort(out, by_key);
}

static void pair_by_key(const struct pg_list *old, const struct pg_list *new)
{
	AUTO_PG_LIST struct pg_list a = { 0 }, b = { 0 };

	unpaired(old, &a);
	unpaired(new, &b);
	for (size_t i = 0, j = 0; i < a.n && j < b.n;) {
		const int order = by_key(&a.v[i], &b.v[j]);

		if (order == 0) {
			a.v[i]->twin = b.v[j];
			b.v[j]->twin = a.v[i];
		}
		i += order <= 0;
		j += order >= 0;
	}
}

static void pair(const struct pg_catalog *kin, const struct pg_list *old, const struct pg_list *new)
{
	PG_EACH (o, *old) {
		const bool renames =
			pg_is(o, PG_TABLE) || (pg_is(o, PG_COLUMN) && pg_is(o->parent, PG_TABLE));
		struct pg_object *n = kin && renames ? pg_catalog_find(kin, o->id) : NULL;

		if (n && !n->twin && text_is(n->kind, o->kind) &&
		    n->parent == (o->parent ? o->parent->twin : NULL)) {
			o->twin = n;
			n->twin = o;
			o->renamed = n->renamed = !text_is(o->key, n->key);
		}
	}
	pair_by_key(old, new);
	PG_EACH (o, *old)
		if (o->twin)
			pair(kin, &o->parts, &o->twin->parts);
}

/* Marks an object of the reference to be dropped, with all that needs it. */
static void doom(struct pg_object *first)
{
	AUTO_PG_LIST struct pg_list left = { 0 };

	pg_list_add(&left, first);
	while (left.n) {
		struct pg_object *o = left.v[--left.n];

		if (o->alone)
			continue;
		o->alone = true;
		if (o->twin)
			o->twin->alone = true;
		/* A column cannot be added again at its place. */
		if (o->twin && o->parent && pg_is(o, PG_COLUMN))
			pg_list_add(&left, o->parent);
		PG_EACH (user, o->users)
			pg_list_add(&left, user);
	}
}

static void doom_users(const struct pg_object *o)
{
	PG_EACH (user, o->users)
		if (user->parent != o || !pg_is(user, PG_COLUMN))
			doom(user);
}

/* Whether ADD COLUMN can lead to this table's columns, and leave the added ones empty. */
static bool columns_follow(const struct pg_object *table)
{
	uint32_t last = 0;

	PG_EACH (c, table->parts) {
		if (!pg_is(c, PG_COLUMN))
			continue;
		if (c->twin ? c->twin->place <= last : pg_is(c, PG_DOMAIN))
			return false;
		last = c->twin ? c->twin->place : UINT32_MAX;
	}
	return true;
}

static unsigned long text_room(const char *type)
{
	const char *limit = text_after(type, "character varying(");
	char *end = NULL;
	const unsigned long n = limit ? strtoul(limit, &end, 10) : 0;

	if (text_is(type, "text") || text_is(type, "character varying"))
		return UINT32_MAX;
	return text_is(end, ")") ? n : 0;
}

/* Whether every value of one type is a value of the other, with the same text. */
static bool widens(const char *from, const char *to)
{
	if (text_is(from, "smallint") || text_is(from, "integer"))
		return text_is(to, "integer") || text_is(to, "bigint");
	return text_room(from) && text_room(from) <= text_room(to);
}

static bool labels_remain(const char *old, const char *new)
{
	for (size_t left = strlen(new); left >= LABEL_DIGEST; left -= LABEL_DIGEST, new += LABEL_DIGEST)
		if (strncmp(old, new, LABEL_DIGEST) == 0)
			old += LABEL_DIGEST;
	return !*old;
}

static bool has_key(const struct pg_list *list, const char *key)
{
	PG_EACH (o, *list)
		if (text_is(o->key, key))
			return true;
	return false;
}

static const struct pg_list *siblings(const struct pg_catalog *c, const struct pg_object *parent)
{
	return parent ? &parent->parts : &c->top;
}

static void judge(const struct pg_plan *p, struct pg_object *o, struct pg_object *n)
{
	const bool same_shape = text_is(o->shape, n->shape), same_def = text_is(o->def, n->def);
	bool fits;

	/* Where its name passes to another, a definition that reads the same may mean something else. */
	if (o->renamed && has_key(siblings(&p->new, n->parent), o->key))
		doom_users(o);
	if (pg_is(o, PG_TABLE)) {
		fits = same_def && same_shape && n->alter && columns_follow(n);
	} else if (pg_is(o, PG_COLUMN)) {
		n->altered = !same_shape;
		fits = same_shape || (n->alter && !pg_is(o, PG_PARTITIONED) && widens(o->shape, n->shape));
		if (n->altered)
			doom_users(o);
	} else {
		n->altered = !same_def;
		fits = same_def || (n->alter && (pg_is(o, PG_ENUM) && pg_is(n, PG_ENUM)
							 ? labels_remain(o->shape, n->shape)
							 : same_shape));
	}
	if (!fits || pg_is(o, PG_IN_THE_WAY))
		doom(o);
}

static bool ends_change(const struct pg_object *tie)
{
	PG_EACH (need, tie->needs)
		if (pg_is(need, PG_TIED) && (need->alone || need->renamed || need->altered))
			return true;
	return false;
}

void pg_plan_make(struct pg_plan *p, bool kin)
{
	pair(kin ? &p->new : NULL, &p->old.top, &p->new.top);
	PG_EACH (n, p->new.all)
		n->alone = !n->twin;
	PG_EACH (o, p->old.all) {
		if (o->twin)
			judge(p, o, o->twin);
		else
			doom(o);
	}
	PG_EACH (n, p->new.all)
		if (pg_is(n, PG_TIE) && n->twin && ends_change(n))
			doom(n->twin);
}

void pg_plan_unchanged(struct pg_plan *p)
{
	PG_EACH (n, p->new.all)
		n->twin = n;
}

static bool report(struct changes *out, const struct pg_object *o, const struct pg_object *n)
{
	const struct pg_object *any = n ? n : o;

	if (!any || any->member || pg_is(any, PG_QUIET))
		return false;
	if (pg_is(any, PG_IMPLIED) && any->parent && !any->parent->twin)
		return false;
	if (o && n && n->renamed) {
		AUTO_FREE char *old = xformat("%s %s", o->key, o->def),
			       *new = xformat("%s %s", n->key, n->def);

		changes_schema(out, n->kind, n->name, old, new);
		return true;
	}
	if (o && n && text_is(o->def, n->def))
		return false;
	changes_schema(out, any->kind, any->name, o ? o->def : NULL, n ? n->def : NULL);
	return true;
}

static bool report_tree(struct changes *out, const struct pg_list *old, const struct pg_list *new)
{
	static const struct pg_list none;
	bool any = false;

	PG_EACH (o, *old) {
		if (o->twin)
			continue;
		any |= report(out, o, NULL);
		any |= report_tree(out, &o->parts, &none);
	}
	PG_EACH (n, *new) {
		any |= report(out, n->twin, n);
		any |= report_tree(out, n->twin ? &n->twin->parts : &none, &n->parts);
	}
	return any;
}

bool pg_plan_report(const struct pg_plan *p, struct changes *out)
{
	return report_tree(out, &p->old.top, &p->new.top);
}

/* A column comes and goes with its table. */
static struct pg_object *unit_of(struct pg_object *o)
{
	return pg_is(o, PG_COLUMN) && o->parent && o->parent->alone ? o->parent : o;
}

static bool enter(struct pg_script *s, struct pg_object *o, int depth)
{
	if (o->visit == ENTERED || depth > DEPTH_MAX)
		pg_script_spoil(s, "the %s %s depends on itself, or on too long a chain", o->kind, o->name);
	if (o->visit != UNSEEN || depth > DEPTH_MAX)
		return false;
	o->visit = ENTERED;
	return true;
}

static void emit(struct pg_script *s, struct pg_object *o, const char *sql, const char *verb)
{
	o->visit = DONE;
	if (o->member)
		return;
	if (sql)
		pg_script_add(s, sql);
	else
		pg_script_spoil(s, "wks cannot write the statement to %s the %s %s", verb, o->kind, o->name);
}

static void drop(struct pg_script *s, struct pg_object *o, int depth);

static void drop_users(struct pg_script *s, const struct pg_object *unit, const struct pg_object *o,
		       int depth)
{
	PG_EACH (user, o->users)
		if (unit_of(user) != unit)
			drop(s, unit_of(user), depth + 1);
}

static void drop(struct pg_script *s, struct pg_object *o, int depth)
{
	if (!o->alone || !enter(s, o, depth))
		return;
	drop_users(s, o, o, depth);
	PG_EACH (part, o->parts)
		if (unit_of(part) == o)
			drop_users(s, o, part, depth);
	/* What has no id is a mere setting of its parent. */
	emit(s, o, !*o->id && o->parent && o->parent->alone ? "" : o->drop, "drop");
}

static void create(struct pg_script *s, struct pg_object *o, int depth);

static void create_needs(struct pg_script *s, const struct pg_object *unit, const struct pg_object *o,
			 int depth)
{
	PG_EACH (need, o->needs)
		if (unit_of(need) != unit)
			create(s, unit_of(need), depth + 1);
}

static void create_earlier_columns(struct pg_script *s, const struct pg_object *column, int depth)
{
	PG_EACH (other, column->parent->parts)
		if (pg_is(other, PG_COLUMN) && other->place < column->place)
			create(s, other, depth + 1);
}

static void create(struct pg_script *s, struct pg_object *o, int depth)
{
	if (!(o->alone || (o->altered && !pg_is(o, PG_ENUM))) || !enter(s, o, depth))
		return;
	create_needs(s, o, o, depth);
	PG_EACH (part, o->parts)
		if (unit_of(part) == o)
			create_needs(s, o, part, depth);
	if (pg_is(o, PG_COLUMN) && o->parent)
		create_earlier_columns(s, o, depth);
	emit(s, o, o->alone ? o->create : o->alter, "create");
}

void pg_plan_labels(const struct pg_plan *p, struct pg_script *s)
{
	PG_EACH (n, p->new.all)
		if (pg_is(n, PG_ENUM) && n->altered && !n->alone)
			emit(s, n, n->alter, "alter");
}

/* One whose new name is still taken waits under another until the `last` round. */
static void rename_one(const struct pg_plan *p, struct pg_script *s, const struct pg_object *n, bool last)
{
	const struct pg_object *o = n->twin;
	const bool waits = has_key(siblings(&p->old, o->parent), n->key);
	AUTO_FREE char *spare = xformat("wks_renaming_%u", n->parent ? n->place : pg_oid(n));

	if (last && !waits)
		return;
	if (n->parent)
		pg_script_addf(s, "ALTER TABLE %s RENAME COLUMN %s TO %s", n->parent->name,
			       last ? spare : o->key, waits && !last ? spare : n->key);
	else if (last)
		pg_script_addf(s, "ALTER TABLE %s.%s RENAME TO %s", n->shape, spare, n->alter);
	else
		pg_script_addf(s, "ALTER TABLE %s RENAME TO %s", o->name, waits ? spare : n->alter);
}

static void rename_all(const struct pg_plan *p, struct pg_script *s, enum pg_trait what)
{
	for (int round = 0; round < 2; round++)
		PG_EACH (n, p->new.all)
			if (n->renamed && !n->alone && !n->member && pg_is(n, what))
				rename_one(p, s, n, round);
}

static void drop_all(const struct pg_plan *p, struct pg_script *s, bool late)
{
	for (size_t i = p->old.all.n; i-- > 0;)
		if (pg_is(p->old.all.v[i], PG_LATE) == late)
			drop(s, unit_of(p->old.all.v[i]), 0);
}

void pg_plan_before_rows(const struct pg_plan *p, struct pg_script *s)
{
	drop_all(p, s, false);
	rename_all(p, s, PG_TABLE);
	rename_all(p, s, PG_COLUMN);
	PG_EACH (n, p->new.all)
		if (pg_is(n, PG_EARLY) && n->parent && n->parent->alone)
			create(s, n, 0);
	PG_EACH (n, p->new.all)
		if (n->rank < PG_RANK_ROWS && !pg_is(n->parent, PG_MATERIALIZED))
			create(s, unit_of(n), 0);
}

/* Fills materialized views, each after those that it reads. */
static void refresh(struct pg_script *s, struct pg_object *o, int depth)
{
	if (o->visit != UNSEEN || depth > DEPTH_MAX)
		return;
	o->visit = DONE;
	PG_EACH (need, o->needs)
		refresh(s, need, depth + 1);
	if (o->stale)
		pg_script_addf(s, "REFRESH MATERIALIZED VIEW %s%s", o->name,
			       pg_is(o, PG_UNREADABLE) ? " WITH NO DATA" : "");
}

void pg_plan_after_rows(const struct pg_plan *p, struct pg_script *s)
{
	PG_EACH (n, p->new.all)
		create(s, unit_of(n), 0);
	PG_EACH (n, p->new.all)
		n->visit = UNSEEN;
	PG_EACH (n, p->new.all)
		if (n->stale)
			refresh(s, n, 0);
}

void pg_plan_late(const struct pg_plan *p, struct pg_script *s)
{
	drop_all(p, s, true);
}

void pg_plan_free(struct pg_plan *p)
{
	pg_catalog_free(&p->old);
	pg_catalog_free(&p->new);
}

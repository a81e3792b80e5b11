/* changes.c: collects what the engines report, within fixed bounds. */
#include "data/changes.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/text.h"
#include "data/changes_value.h"

enum {
	/* What an item costs beyond its text, so that many small ones are bounded too. */
	OBJECT_COST = 256,
	VALUE_COST = 32,
	/* Rows come in bulk, and must leave room for definitions. */
	ROW_BYTES_MAX = CHANGES_BYTES_MAX / 4 * 3,
	DEFINITION_BYTES_MAX = CHANGES_BYTES_MAX - ROW_BYTES_MAX,
	LIST_BYTES_MAX = 16 << 20,
	PROBLEMS_MAX = 20,
	PROBLEM_MAX = 2048,
	MASS_ROWS = 1000,
	MASS_SHARE_ROWS = 10,
};

struct counts {
	uint64_t inserted, updated, deleted;
};

struct open_table {
	char *name; /* NULL if there is none */
	enum change change;
	struct strv columns, key;
	bool *in_key;
	int64_t before;
	struct counts counts;
	struct json_object *rows;
};

struct open_database {
	char *name;
	char *dropped_prefix; /* of columns that went with the last dropped table */
	enum change change;
	bool changed;
	struct json_object *schema, *tables;
};

struct open_service {
	char *name, *engine;
	bool changed, capped;
	struct counts counts;
	uint64_t tables, schema, databases_created, omitted_databases, omitted_tables, omitted_schema;
	/* An engine may tell of a dropped table as a table, as a part of the schema, or as both. */
	struct tally dropped_databases, dropped_tables, dropped_definitions, dropped_columns, mass_deletes;
	struct json_object *databases;
	struct strv problems;
	struct buf script;
	char *spoiled;
};

struct changes {
	struct json_object *services, *scripts;
	struct open_service service;
	struct open_database database;
	struct open_table table;
	size_t row_bytes, definition_bytes, list_bytes, script_bytes, listed, definitions;
	atomic_bool abandoned;
};

static const char *const change_names[] = {
	[CHANGE_ALTERED] = "altered", [CHANGE_CREATED] = "created", [CHANGE_DROPPED] = "dropped"
};

static struct json_object *keep_value(struct changes *c, const char *data, size_t len, size_t *spent)
{
	*spent += VALUE_COST + (data ? min_size(len, CHANGES_VALUE_MAX) : 0);
	c->service.capped |= data && len > CHANGES_VALUE_MAX;
	return changes_value(data, len, CHANGES_VALUE_MAX);
}

static uint64_t sum(uint64_t a, uint64_t b)
{
	return b > INT64_MAX - a ? INT64_MAX : a + b;
}

static void counts_add(struct counts *to, struct counts more)
{
	to->inserted = sum(to->inserted, more.inserted);
	to->updated = sum(to->updated, more.updated);
	to->deleted = sum(to->deleted, more.deleted);
}

static void set_counts(struct json_object *json, const struct counts *counts)
{
	json_set_int(json, "inserted", (int64_t)counts->inserted);
	json_set_int(json, "updated", (int64_t)counts->updated);
	json_set_int(json, "deleted", (int64_t)counts->deleted);
}

/* Whether one more database or table may be listed. */
static bool take_place(struct changes *c, size_t bytes, uint64_t *omitted)
{
	if (c->listed >= CHANGES_ITEMS_MAX || c->list_bytes + bytes > LIST_BYTES_MAX) {
		(*omitted)++;
		c->service.capped = true;
		return false;
	}
	c->listed++;
	c->list_bytes += bytes;
	return true;
}

static bool is_mass_delete(const struct open_table *t)
{
	const uint64_t deleted = t->counts.deleted, before = t->before > 0 ? (uint64_t)t->before : 0;

	if (t->change == CHANGE_DROPPED || deleted < 2)
		return false;
	return deleted >= MASS_ROWS ||
	       (before && (deleted >= before || (deleted >= MASS_SHARE_ROWS && deleted * 2 >= before)));
}

static void call_out_table(struct changes *c)
{
	const struct open_table *t = &c->table;
	AUTO_BUF struct buf text = { 0 };

	if (c->database.change == CHANGE_DROPPED)
		return;
	if (t->change == CHANGE_DROPPED)
		tally_add(&c->service.dropped_tables, t->name);
	if (!is_mass_delete(t))
		return;
	buf_printf(&text, "%s (%" PRIu64, t->name, t->counts.deleted);
	if (t->before > 0)
		buf_printf(&text, " of %" PRId64, t->before);
	buf_putc(&text, ')');
	tally_add(&c->service.mass_deletes, buf_str(&text));
}

static void list_table(struct changes *c, uint64_t total)
{
	struct open_table *t = &c->table;
	const uint64_t omitted = total - json_object_array_length(t->rows);
	size_t bytes = OBJECT_COST + strlen(t->name);
	struct json_object *json;

	for (size_t i = 0; i < t->columns.n; i++)
		bytes += (VALUE_COST + strlen(t->columns.v[i])) * (t->in_key[i] ? 2 : 1);
	if (!take_place(c, bytes, &c->service.omitted_tables))
		return;
	json = json_object_new_object();
	json_set_text(json, "name", t->name);
	json_set_text(json, "change", change_names[t->change]);
	json_set_list(json, "columns", &t->columns);
	json_set_list(json, "key", &t->key);
	json_set(json, "before", t->before < 0 ? NULL : json_object_new_int64(t->before));
	set_counts(json, &t->counts);
	json_set_bool(json, "mass_delete", is_mass_delete(t));
	json_set_int(json, "omitted_rows", (int64_t)omitted);
	json_set(json, "rows", TAKE(t->rows));
	json_object_array_add(c->database.tables, json);
	c->service.capped |= omitted > 0;
}

static void close_table(struct changes *c)
{
	struct open_table *t = &c->table;
	const uint64_t total = sum(sum(t->counts.inserted, t->counts.updated), t->counts.deleted);

	if (t->name && (total || t->change != CHANGE_ALTERED)) {
		c->database.changed = true;
		c->service.tables++;
		counts_add(&c->service.counts, t->counts);
		call_out_table(c);
		list_table(c, total);
	}
	free(t->name);
	free(t->in_key);
	strv_free(&t->columns);
	strv_free(&t->key);
	json_object_put(t->rows);
	*t = (struct open_table){ 0 };
}

static void close_database(struct changes *c)
{
	struct open_database *d = &c->database;

	close_table(c);
	c->service.changed |= d->changed;
	/* One whose contents were given a place has one too. */
	if (d->changed && (json_object_array_length(d->tables) || json_object_array_length(d->schema) ||
			   take_place(c, OBJECT_COST + strlen(d->name), &c->service.omitted_databases))) {
		struct json_object *json = json_object_new_object();

		json_set_text(json, "name", d->name);
		json_set_text(json, "change", change_names[d->change]);
		json_set(json, "schema", TAKE(d->schema));
		json_set(json, "tables", TAKE(d->tables));
		json_object_array_add(c->service.databases, json);
	}
	free(d->name);
	free(d->dropped_prefix);
	json_object_put(d->schema);
	json_object_put(d->tables);
	*d = (struct open_database){ 0 };
}

static void list_service(struct changes *c)
{
	struct open_service *s = &c->service;
	struct json_object *json = json_object_new_object();

	json_set_text(json, "name", s->name);
	json_set_text(json, "engine", s->engine);
	set_counts(json, &s->counts);
	json_set_int(json, "changed_tables", (int64_t)s->tables);
	json_set_int(json, "schema_changes", (int64_t)s->schema);
	json_set_int(json, "created_databases", (int64_t)s->databases_created);
	set_tally(json, "dropped_databases", &s->dropped_databases);
	set_tally(json, "dropped_tables",
		  s->dropped_tables.count >= s->dropped_definitions.count ? &s->dropped_tables
									  : &s->dropped_definitions);
	set_tally(json, "dropped_columns", &s->dropped_columns);
	set_tally(json, "mass_deletes", &s->mass_deletes);
	json_set_list(json, "problems", &s->problems);
	json_set_text(json, "script_problem", s->spoiled);
	json_set_bool(json, "capped", s->capped);
	json_set_int(json, "omitted_databases", (int64_t)s->omitted_databases);
	json_set_int(json, "omitted_tables", (int64_t)s->omitted_tables);
	json_set_int(json, "omitted_schema", (int64_t)s->omitted_schema);
	json_set(json, "databases", TAKE(s->databases));
	json_object_array_add(c->services, json);
	if (!s->spoiled)
		json_set(c->scripts, s->name, changes_value(buf_str(&s->script), s->script.len, SIZE_MAX));
	c->script_bytes += s->script.len;
}

static void close_service(struct changes *c)
{
	struct open_service *s = &c->service;

	close_database(c);
	if (s->changed)
		list_service(c);
	free(s->name);
	free(s->engine);
	free(s->spoiled);
	strv_free(&s->dropped_databases.first);
	strv_free(&s->dropped_tables.first);
	strv_free(&s->dropped_definitions.first);
	strv_free(&s->dropped_columns.first);
	strv_free(&s->mass_deletes.first);
	strv_free(&s->problems);
	buf_free(&s->script);
	json_object_put(s->databases);
	*s = (struct open_service){ 0 };
}

struct changes *changes_new(void)
{
	struct changes *c = xalloc(sizeof(*c));

	c->services = json_object_new_array();
	c->scripts = json_object_new_object();
	return c;
}

void changes_service(struct changes *c, const char *name, const char *engine)
{
	close_service(c);
	c->service.name = xstrdup(name);
	c->service.engine = xstrdup(engine);
	c->service.databases = json_object_new_array();
}

void changes_database(struct changes *c, const char *name, enum change change)
{
	close_database(c);
	c->database = (struct open_database){
		.name = changes_name(name, CHANGES_NAME_MAX),
		.change = change,
		.changed = change != CHANGE_ALTERED,
		.schema = json_object_new_array(),
		.tables = json_object_new_array(),
	};
	c->service.databases_created += change == CHANGE_CREATED;
	if (change == CHANGE_DROPPED)
		tally_add(&c->service.dropped_databases, c->database.name);
}

/* A row is an object, so no two of its columns may end up with one name. */
static void add_column(struct open_table *t, struct json_object *taken, const char *given)
{
	char *name = changes_name(given, CHANGES_NAME_MAX);

	while (json_get(taken, name)) {
		AUTO_FREE char *shorter = name;

		name = xformat("%s#%zu", shorter, t->columns.n + 1);
	}
	json_set_bool(taken, name, true);
	strv_own(&t->columns, name);
}

void changes_table(struct changes *c, const char *name, enum change change, const struct strv *columns,
		   const struct strv *key, int64_t before)
{
	AUTO_JSON struct json_object *taken = json_object_new_object();
	struct open_table *t = &c->table;

	close_table(c);
	if (!c->database.name)
		changes_database(c, "", CHANGE_ALTERED);
	t->name = changes_name(name, CHANGES_NAME_MAX);
	t->change = change;
	t->before = before;
	t->rows = json_object_new_array();
	t->in_key = xalloc((columns ? columns->n : 0) + 1);
	for (size_t i = 0; columns && i < columns->n; i++) {
		add_column(t, taken, columns->v[i]);
		t->in_key[i] = key && strv_has(key, columns->v[i]);
		if (t->in_key[i])
			strv_add(&t->key, t->columns.v[i]);
	}
}

static bool cells_differ(const struct datum *a, const struct datum *b)
{
	if (!a->data || !b->data)
		return a->data != b->data;
	return a->len != b->len || memcmp(a->data, b->data, a->len) != 0;
}

/* Sets row[side] to the key, or else to the cells that differ from `other`, which may be NULL. */
static void add_side(struct changes *c, struct json_object *row, const char *side, const struct datum *cells,
		     const struct datum *other)
{
	const struct open_table *t = &c->table;
	const bool only_key = text_is(side, "key");
	struct json_object *json = json_object_new_object();

	c->row_bytes += OBJECT_COST;
	for (size_t i = 0; i < t->columns.n && c->row_bytes <= ROW_BYTES_MAX; i++) {
		if (only_key ? !t->in_key[i] : other && !cells_differ(&cells[i], &other[i]))
			continue;
		c->row_bytes += strlen(t->columns.v[i]);
		json_set(json, t->columns.v[i], keep_value(c, cells[i].data, cells[i].len, &c->row_bytes));
	}
	json_set(row, side, json);
}

void changes_row(struct changes *c, const struct datum *old, const struct datum *new)
{
	AUTO_JSON struct json_object *row = NULL;

	if (!old && !new)
		return;
	changes_count(c, !old, old && new, !new);
	if (!changes_wants_rows(c))
		return;
	row = json_object_new_object();
	c->row_bytes += OBJECT_COST;
	json_set_text(row, "change", !old ? "inserted" : new ? "updated" : "deleted");
	if (old && new)
		add_side(c, row, "key", old, NULL);
	if (old)
		add_side(c, row, "old", old, new);
	if (new)
		add_side(c, row, "new", new, old);
	if (c->row_bytes <= ROW_BYTES_MAX)
		json_object_array_add(c->table.rows, TAKE(row));
}

bool changes_wants_rows(const struct changes *c)
{
	return c->table.rows && json_object_array_length(c->table.rows) < CHANGES_ROWS_MAX &&
	       c->row_bytes < ROW_BYTES_MAX && c->listed < CHANGES_ITEMS_MAX && !c->abandoned;
}

void changes_count(struct changes *c, uint64_t inserted, uint64_t updated, uint64_t deleted)
{
	counts_add(&c->table.counts, (struct counts){ inserted, updated, deleted });
}

static void call_out_dropped(struct changes *c, const char *kind, const char *name)
{
	char **owner = &c->database.dropped_prefix;

	if (text_is(kind, "table"))
		tally_add(&c->service.dropped_definitions, name);
	if (text_is(kind, "column") && !(*owner && text_after(name, *owner)))
		tally_add(&c->service.dropped_columns, name);
	if (text_ends(kind, "table") || text_ends(kind, "view") || text_ends(kind, "type")) {
		free(*owner);
		*owner = xformat("%s.", name);
	}
}

void changes_schema(struct changes *c, const char *kind, const char *name, const char *old, const char *new)
{
	AUTO_FREE char *kept_kind = changes_name(kind, CHANGES_NAME_MAX),
		       *kept_name = changes_name(name, CHANGES_NAME_MAX);
	const enum change change = !old ? CHANGE_CREATED : new ? CHANGE_ALTERED : CHANGE_DROPPED;
	struct json_object *json;

	if (!c->database.name)
		changes_database(c, "", CHANGE_ALTERED);
	c->database.changed = true;
	c->service.schema++;
	if (change == CHANGE_DROPPED && c->database.change != CHANGE_DROPPED)
		call_out_dropped(c, kind, kept_name);
	if (c->definitions >= CHANGES_ITEMS_MAX || c->definition_bytes >= DEFINITION_BYTES_MAX) {
		c->service.omitted_schema++;
		c->service.capped = true;
		return;
	}
	c->definitions++;
	c->definition_bytes += OBJECT_COST + strlen(kept_kind) + strlen(kept_name);
	json = json_object_new_object();
	json_set_text(json, "kind", kept_kind);
	json_set_text(json, "name", kept_name);
	json_set_text(json, "change", change_names[change]);
	json_set(json, "old", keep_value(c, old, old ? strlen(old) : 0, &c->definition_bytes));
	json_set(json, "new", keep_value(c, new, new ? strlen(new) : 0, &c->definition_bytes));
	json_object_array_add(c->database.schema, json);
}

void changes_script(struct changes *c, const char *text, size_t len)
{
	AUTO_FREE char *why = NULL;

	if (!changes_wants_script(c))
		return;
	if (len <= CHANGES_SCRIPT_MAX - c->script_bytes - c->service.script.len) {
		buf_add(&c->service.script, text, len);
		return;
	}
	why = xformat("it would pass the limit of %s", text_size(CHANGES_SCRIPT_MAX).s);
	changes_spoil_script(c, why);
}

bool changes_wants_script(const struct changes *c)
{
	return !c->service.spoiled && !c->abandoned;
}

void changes_spoil_script(struct changes *c, const char *why)
{
	if (!c->service.spoiled)
		c->service.spoiled = changes_name(why, PROBLEM_MAX);
	buf_free(&c->service.script);
}

void changes_problem(struct changes *c, const char *text)
{
	struct strv *problems = &c->service.problems;

	c->service.changed = true;
	changes_spoil_script(c, text);
	if (problems->n < PROBLEMS_MAX)
		strv_own(problems, changes_name(text, PROBLEM_MAX));
	else if (problems->n == PROBLEMS_MAX)
		strv_add(problems, "further problems are left out");
}

void changes_abandon(struct changes *c)
{
	c->abandoned = true;
}

bool changes_abandoned(const struct changes *c)
{
	return c->abandoned;
}

struct json_object *changes_end(struct changes *c)
{
	struct json_object *result = json_object_new_object();

	close_service(c);
	json_set_int(result, "version", 1);
	json_set(result, "services", c->services);
	json_set(result, "scripts", c->scripts);
	free(c);
	return result;
}

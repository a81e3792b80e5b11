/* The script drops what has changed and all that depends on it, and makes it anew. The rows of such a table
 * wait in a temporary one meanwhile, so the script holds only those that differ. */
#include <ctype.h>
#include <inttypes.h>
#include <sqlite3.h>
#include <strings.h>

#include "base/text.h"
#include "data/dbfile_diff.h"

enum { DEPTH_MAX = 1000, SEARCH_MAX = 1 << 30 /* bytes, for who needs what */ };

#define BLANKS " \t\r\f\v"

/* A client takes such a line for a command of its own. Quotes earn no exception: clients differ on them. */
static bool has_dot_line(const char *text)
{
	while ((text = strchr(text, '\n'))) {
		text += strspn(text, BLANKS "\n");
		if (*text == '.')
			return true;
	}
	return false;
}

/* A client takes a lone "go" or "/" for a semicolon. */
static bool has_go_line(const char *text)
{
	while ((text = strchr(text, '\n'))) {
		const char *rest;

		text += strspn(text, BLANKS "\n");
		if (*text != '/' && strncasecmp(text, "go", 2) != 0)
			continue;
		rest = text + (*text == '/' ? 1 : 2);
		rest += strspn(rest, BLANKS);
		if (!*rest || *rest == '\n' || text_after(rest, "--") || text_after(rest, "/*"))
			return true;
	}
	return false;
}

static bool is_plain(const struct buf *text)
{
	uint32_t c = 0;

	for (size_t i = 0, len; i < text->len; i += len) {
		len = utf8_next(text->data + i, text->len - i, &c);
		if (!len || (text_is_control(c) && c != '\n' && c != '\t'))
			return false;
	}
	return !has_dot_line(buf_str(text));
}

static void add_literal(const struct dialect *dialect, const struct field *f, struct buf *sql)
{
	const char *text = buf_str(&f->text);

	if (f->type == 'n') {
		buf_puts(sql, "NULL");
	} else if (f->type == 'b') {
		buf_printf(sql, "X'%.*s'", (int)f->hex_len, f->hex);
	} else if (f->type != 't' && text_ends(text, "Inf")) {
		buf_puts(sql, *text == '-' ? "-9e999" : "9e999");
	} else if (f->type != 't' && !text[strspn(text, "0123456789+-.e")]) {
		buf_puts(sql, text);
	} else if (!is_plain(&f->text)) {
		buf_printf(sql, dialect->typed_values ? "CAST(X'%.*s' AS TEXT)" : "decode(from_hex('%.*s'))",
			   (int)f->hex_len, f->hex);
	} else {
		buf_putc(sql, '\'');
		for (; *text; text++)
			buf_add(sql, *text == '\'' ? "''" : text, *text == '\'' ? 2 : 1);
		buf_putc(sql, '\'');
	}
}

static void add_target(const char *verb, struct buf *sql)
{
	buf_add(sql, verb, strlen(verb) + 1);
}

/* A key is compared so that its index is used; and exactly, wherever a collation might call two the same. */
static void add_match(const struct dialect *dialect, const struct object *table, const struct field *row,
		      bool by_key, struct buf *sql)
{
	const char *joint = " WHERE ";

	for (size_t i = 0; i < table->width; i++) {
		const struct column *c = &table->columns[i];
		const struct field *f = *c->ident ? row++ : NULL;

		if (!f || (by_key && !c->is_key))
			continue;
		buf_puts(sql, joint);
		joint = " AND ";
		if (by_key) {
			buf_printf(sql, "%s = ", c->ident);
			add_literal(dialect, f, sql);
			if (!table->remade && (dialect->typed_values || !c->textual))
				continue;
			buf_puts(sql, joint);
		}
		dialect->field(sql, c->ident);
		buf_printf(sql, " = '%c%.*s'", f->type, (int)f->hex_len, f->hex);
	}
}

static void add_delete(const struct dialect *dialect, struct object *table, const struct field *row,
		       uint64_t times, bool by_key)
{
	const char *rowid = object_rowid(table);
	struct buf *sql = &table->deletes;

	add_target("DELETE FROM ", sql);
	if (by_key) {
		add_match(dialect, table, row, true, sql);
		buf_puts(sql, ";\n");
		return;
	}
	if (!rowid || (!dialect->typed_values && !text_is(rowid, "rowid"))) {
		AUTO_FREE char *flags = table->flags;

		table->flags = object_is(table, OBJECT_INEXACT) ? TAKE(flags)
								: xformat("%s%c", flags, OBJECT_INEXACT);
		return;
	}
	buf_printf(sql, " WHERE %s IN (SELECT %s", rowid, rowid);
	add_target(" FROM ", sql);
	add_match(dialect, table, row, false, sql);
	buf_printf(sql, " LIMIT %" PRIu64 ");\n", times);
}

static void add_update(const struct dialect *dialect, struct object *table, const struct field *old,
		       const struct field *new)
{
	struct buf *sql = &table->updates;
	const char *joint = " SET ";

	add_target("UPDATE ", sql);
	for (size_t i = 0, k = 0; i < table->width; k += *table->columns[i++].ident != 0) {
		if (!*table->columns[i].ident || field_same(&old[k], &new[k]))
			continue;
		buf_printf(sql, "%s%s = ", joint, table->columns[i].ident);
		add_literal(dialect, &new[k], sql);
		joint = ", ";
	}
	add_match(dialect, table, old, true, sql);
	buf_puts(sql, ";\n");
}

static void add_insert(const struct dialect *dialect, struct object *table, const struct field *row,
		       uint64_t times)
{
	AUTO_BUF struct buf sql = { 0 };
	const char *joint = " VALUES (";

	add_target("INSERT INTO ", &sql);
	for (size_t i = 0; i < table->width; i++) {
		if (!*table->columns[i].ident)
			continue;
		buf_puts(&sql, joint);
		add_literal(dialect, row++, &sql);
		joint = ", ";
	}
	buf_puts(&sql, ");\n");
	while (times-- && table->inserts.len <= CHANGES_SCRIPT_MAX)
		buf_add(&table->inserts, sql.data, sql.len);
}

void script_row(const struct dialect *dialect, struct object *table, const struct field *old,
		const struct field *new, uint64_t times, bool by_key)
{
	if (old && new && !object_is(table, OBJECT_UNIQUE)) {
		add_update(dialect, table, old, new);
		return;
	}
	if (old)
		add_delete(dialect, table, old, times, by_key);
	if (new)
		add_insert(dialect, table, new, times);
}

static bool is_word(char c)
{
	return isalnum((unsigned char)c) || c == '_';
}

/* It may say yes for a word that means something else. */
static bool needs(const struct object *o, const struct object *other)
{
	const size_t len = strlen(other->bare);

	for (const char *at = o->needs; len && o != other && (at = strcasestr(at, other->bare)); at++)
		if ((at == o->needs || !is_word(at[-1])) && !is_word(at[len]))
			return true;
	return false;
}

static bool has_rows(const struct object *o)
{
	return o->deletes.len || o->updates.len || o->inserts.len;
}

/* `o` is the reference's, and is to be dropped. */
static void spread(struct catalog *old, struct object *o, unsigned depth)
{
	if (o->remade || depth > DEPTH_MAX)
		return;
	o->remade = true;
	if (o->twin)
		o->twin->remade = true;
	for (size_t i = 0; i < old->n; i++)
		if (needs(&old->v[i], o))
			spread(old, &old->v[i], depth + 1);
}

static void spread_to_table(struct catalog *old, const struct object *index)
{
	for (size_t i = 0; i < old->n; i++)
		if (object_is_table(&old->v[i]) && text_is(index->needs, old->v[i].bare))
			spread(old, &old->v[i], 0);
}

struct writer {
	const struct dialect *dialect;
	struct catalog *old, *new;
	struct buf sql;
	const char *inexact; /* a table's name */
	const struct object *unsafe;
	size_t scanned; /* bytes, for the ends of statements */
};

static bool is_statements(struct writer *w, const char *sql, unsigned count)
{
	AUTO_FREE char *copy = xstrdup(sql);
	char *start = copy;

	/* These quote nothing in DuckDB. */
	for (char *c = copy; !w->dialect->typed_values && (c = strpbrk(c, "[]`"));)
		*c = ' ';
	for (char *end = copy; count && w->scanned <= SEARCH_MAX && (end = strchr(end, ';'));) {
		const char next = *++end;

		*end = 0;
		w->scanned += (size_t)(end - start);
		if (sqlite3_complete(start)) {
			start = end;
			count--;
		}
		*end = next;
	}
	return !count && !*start;
}

/* The dialect wraps a virtual table's entry in two pragmas, and sets a counter in two steps. */
static void put_definition(struct writer *w, const struct object *o, const char *text)
{
	const bool sets_counter =
		text == o->create && text_is(o->kind, "sequence") && object_is(o, OBJECT_ALWAYS);
	const unsigned count = object_is(o, OBJECT_VIRTUAL) ? 3 : sets_counter ? 2 : 1;
	/* It may end in a comment. */
	AUTO_FREE char *sql = xformat("%s%s;", text, strstr(text, "--") ? "\n" : "");

	if (!w->unsafe && (has_go_line(sql) || !is_statements(w, sql, count)))
		w->unsafe = o;
	buf_printf(&w->sql, "%s\n", sql);
}

static char *stash_of(const struct writer *w, const struct object *table)
{
	return xformat("wks_rows_%td", table - w->new->v);
}

static void stash(struct writer *w, const struct object *table)
{
	AUTO_FREE char *name = stash_of(w, table);
	AUTO_STRV struct strv values = { 0 }, key = { 0 };
	AUTO_FREE char *list = NULL, *key_list = NULL;

	for (size_t i = 0; i < table->width; i++) {
		const struct column *c = &table->columns[i], *was = object_column(table->twin, c->name);

		if (!*c->ident)
			continue;
		strv_addf(&values, w->dialect->typed_values ? "+%s AS %s" : "CAST(%s AS TEXT) AS %s",
			  was && *was->ident ? was->ident : "NULL", c->ident);
		if (c->is_key)
			strv_add(&key, c->ident);
	}
	list = strv_join(&values, ", ");
	key_list = strv_join(&key, ", ");
	buf_printf(&w->sql, "CREATE TEMP TABLE %s AS SELECT %s FROM %s;\n", name, list, table->twin->ident);
	if (key.n && w->dialect->typed_values && has_rows(table))
		buf_printf(&w->sql, "CREATE INDEX temp.%s_key ON %s (%s);\n", name, name, key_list);
}

static void put_rows(struct writer *w, const struct object *table, const char *target)
{
	const struct buf *parts[] = { &table->deletes, &table->updates, &table->inserts };

	for (size_t i = 0; i < COUNT(parts); i++)
		for (size_t at = 0; at < parts[i]->len && w->sql.len <= CHANGES_SCRIPT_MAX; at++) {
			buf_puts(&w->sql, parts[i]->data + at);
			at += strlen(parts[i]->data + at);
			if (at < parts[i]->len)
				buf_puts(&w->sql, target);
		}
}

static void drop(struct writer *w, struct object *o, unsigned depth)
{
	if (o->done || !o->remade || depth > DEPTH_MAX)
		return;
	o->done = true;
	for (size_t i = w->old->n; i--;)
		if (needs(&w->old->v[i], o))
			drop(w, &w->old->v[i], depth + 1);
	put_definition(w, o, o->drop);
}

static void make(struct writer *w, struct object *o, unsigned depth)
{
	AUTO_FREE char *name = NULL;

	if (o->done || (!o->remade && !has_rows(o)) || depth > DEPTH_MAX)
		return;
	o->done = true;
	for (size_t i = 0; i < w->new->n; i++)
		if (needs(o, &w->new->v[i]))
			make(w, &w->new->v[i], depth + 1);
	if (o->remade)
		put_definition(w, o, o->create);
	if (object_is(o, OBJECT_INEXACT) && (o->twin || has_rows(o)))
		w->inexact = o->name;
	if (!o->remade || !o->twin || !object_is_table(o)) {
		put_rows(w, o, o->ident);
		return;
	}
	name = stash_of(w, o);
	put_rows(w, o, name);
	buf_printf(&w->sql, "INSERT INTO %s SELECT * FROM %s;\nDROP TABLE %s;\n", o->ident, name, name);
}

/* Marks what is to be made anew, and returns whether there is anything to do. */
static bool plan(struct writer *w, bool *unguarded)
{
	bool any = false;

	for (size_t i = 0; i < w->new->n; i++) {
		struct object *o = &w->new->v[i];

		any |= o->remade || has_rows(o);
		o->remade |=
			object_is(o, OBJECT_ALWAYS) || (o->twin && object_is(o->twin, OBJECT_REFERENCED) &&
							(o->deletes.len || o->updates.len));
		*unguarded |= object_is(o, OBJECT_VIRTUAL);
	}
	for (size_t i = 0; i < w->old->n; i++) {
		struct object *o = &w->old->v[i];

		any |= !o->twin;
		*unguarded |= object_is(o, OBJECT_VIRTUAL);
		if (!o->twin || o->twin->remade)
			spread(w->old, o, 0);
		/* DuckDB 1.5 aborts at the commit if an index alone is dropped and made again. */
		if (!w->dialect->typed_values && text_is(o->kind, "index") && o->twin && o->remade)
			spread_to_table(w->old, o);
	}
	return any;
}

static bool is_too_tangled(const struct catalog *c)
{
	size_t bytes = 0;

	for (size_t i = 0; i < c->n; i++)
		bytes += strlen(c->v[i].needs);
	return bytes * c->n > SEARCH_MAX;
}

void script_write(const struct dialect *dialect, struct catalog sides[2], struct changes *out)
{
	struct writer w = { dialect, &sides[0], .new = &sides[1] };
	bool unguarded = false;

	if (is_too_tangled(w.old) || is_too_tangled(w.new))
		changes_spoil_script(out, "the schema is too large to put in order");
	if (!changes_wants_script(out) || !plan(&w, &unguarded))
		return;
	buf_printf(&w.sql, "%s%s", unguarded ? dialect->begin_unguarded : "", dialect->begin);
	for (size_t i = 0; i < w.new->n; i++)
		if (w.new->v[i].remade && w.new->v[i].twin &&object_is_table(&w.new->v[i]))
			stash(&w, &w.new->v[i]);
	for (size_t i = w.old->n; i--;)
		drop(&w, &w.old->v[i], 0);
	for (size_t i = 0; i < w.new->n; i++)
		make(&w, &w.new->v[i], 0);
	buf_puts(&w.sql, dialect->end);
	if (w.unsafe) {
		AUTO_FREE char *why =
			xformat("the definition of %.200s is not exactly one statement", w.unsafe->name);

		changes_spoil_script(out, why);
	} else if (has_dot_line(
			   buf_str(&w.sql))) { /* the first line, which may be ours, follows no newline */
		changes_spoil_script(out, "a name or a definition has a line that starts with a dot, "
					  "which a client could run as a command");
	} else if (w.inexact) {
		AUTO_FREE char *why = xformat("the table %s refers to itself, hides its rowid, or has a type "
					      "that cannot be written as text",
					      w.inexact);

		changes_spoil_script(out, why);
	} else {
		changes_script(out, w.sql.data, w.sql.len);
	}
	buf_free(&w.sql);
}

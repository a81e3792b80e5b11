/* Each row becomes one text that is exact for its types and bytes. The engine counts those of the branch up
 * and those of the reference down, and prints what is left; here a loss and a gain of one key are paired. */
#include <errno.h>

#include "base/text.h"
#include "data/dbfile_diff.h"

enum { NESTING = 40 }; /* terms in one pair of brackets: engines limit the depth of an expression */

struct scan {
	const struct dialect *dialect;
	struct changes *out;
	struct object **tables; /* of the branch, or else of the reference */
	size_t count, kept, begun;
	size_t script_bytes;

	struct object *table;
	const struct column **columns; /* those that are stored */
	size_t width;
	bool dropped, keyed;
	uint64_t before, deleted;
	struct field *held; /* a lost row, whose key may yet come back */
};

static bool has_same_key(const struct object *o)
{
	bool any = false;

	for (size_t side = 0; side < (o->twin ? 2 : 1); side++) {
		const struct object *a = side ? o->twin : o;

		for (size_t i = 0; i < a->width; i++) {
			const struct column *c = &a->columns[i], *other = object_column(a->twin, c->name);

			if (c->is_key && (!*c->ident || (a->twin && (!other || !other->is_key))))
				return false;
			any |= c->is_key;
		}
	}
	return any;
}

static void choose(struct scan *s, size_t index)
{
	s->table = s->tables[index];
	s->dropped = index >= s->kept;
	s->keyed = has_same_key(s->table);
	s->columns = xresize(s->columns, s->table->width + 1, sizeof(const struct column *));
	s->width = 0;
	for (size_t i = 0; i < s->table->width; i++)
		if (*s->table->columns[i].ident)
			s->columns[s->width++] = &s->table->columns[i];
}

/* A column that `side` lacks counts as NULL. */
static void add_fields(const struct scan *s, const struct object *side, bool only_key, struct buf *sql)
{
	buf_puts(sql, "(''");
	for (size_t i = 0; i < s->width; i++) {
		const struct column *c = object_column(side, s->columns[i]->name);

		if (i % NESTING == NESTING - 1)
			buf_puts(sql, ") || (''");
		if (only_key && !(s->keyed && s->columns[i]->is_key))
			continue;
		buf_puts(sql, " || ' ' || ");
		s->dialect->field(sql, c && *c->ident ? c->ident : "NULL");
	}
	buf_puts(sql, ")");
}

static void add_values(const struct scan *s, const char *alias, struct buf *sql)
{
	for (size_t i = 0; i < s->width; i++)
		buf_printf(sql, "%s+%s.%s COLLATE BINARY", i ? ", " : "", alias, s->columns[i]->ident);
	for (size_t i = 0; i < s->width; i++)
		buf_printf(sql, ", typeof(%s.%s)", alias, s->columns[i]->ident);
}

/* Rows that are the same at the same rowid cancel out, and are most: this spares sorting them. */
static void add_shortcut(const struct scan *s, const char *other, struct buf *sql)
{
	const struct object *o = s->table;
	const char *rowid = object_rowid(o);

	if (o->remade || !o->twin || !object_is(o, OBJECT_ROWID) || !rowid || s->width > 400)
		return;
	buf_printf(sql, " WHERE NOT EXISTS (SELECT 1 FROM %s.%s AS b WHERE b.%s = a.%s AND (", other,
		   o->ident, rowid, rowid);
	add_values(s, "a", sql);
	buf_puts(sql, ") IS (");
	add_values(s, "b", sql);
	buf_puts(sql, "))");
}

static void add_side(const struct scan *s, const struct object *side, bool is_new, struct buf *sql)
{
	buf_puts(sql, "SELECT ");
	add_fields(s, side, true, sql);
	buf_puts(sql, " AS wks_key, ");
	add_fields(s, side, false, sql);
	buf_printf(sql, " AS wks_row, %d AS wks_n FROM %s.%s AS a", is_new ? 1 : -1,
		   is_new ? "wks_new" : "wks_old", side->ident);
	add_shortcut(s, is_new ? "wks_old" : "wks_new", sql);
}

static void add_queries(const struct scan *s, struct buf *sql)
{
	const struct object *old = s->dropped ? s->table : s->table->twin;

	if (old)
		buf_printf(sql, "SELECT 'B t' || hex(CAST(count(*) AS TEXT)) FROM wks_old.%s;\n", old->ident);
	else
		buf_puts(sql, "SELECT 'B t' || hex('0');\n");
	buf_puts(sql, "SELECT 'R t' || hex(CAST(sum(wks_n) AS TEXT)) || wks_row FROM (");
	if (old)
		add_side(s, old, false, sql);
	if (old && !s->dropped)
		buf_puts(sql, " UNION ALL ");
	if (s->dropped)
		buf_printf(sql, " LIMIT %d", CHANGES_ROWS_MAX);
	else
		add_side(s, s->table, true, sql);
	buf_puts(sql, ") GROUP BY wks_key, wks_row HAVING sum(wks_n) <> 0"
		      " ORDER BY length(wks_key), wks_key, sum(wks_n), wks_row;\n");
}

static bool looks_like_number(const char *text)
{
	char *end;

	(void)strtod(text, &end);
	return end > text && !*end;
}

/* Where values have types, text that could pass for another type is quoted. */
static struct datum show(const struct scan *s, const struct field *f, bool textual, struct buf *room)
{
	const char *text = buf_str(&f->text);

	if (f->type == 'n')
		return (struct datum){ 0 };
	if (f->type == 'b') {
		buf_puts(room, "X'");
		buf_add(room, f->hex, f->hex_len);
	} else if (f->type == 't' && s->dialect->typed_values &&
		   (*text == '\'' || text_after(text, "X'") || (!textual && looks_like_number(text)))) {
		buf_putc(room, '\'');
		buf_add(room, text, f->text.len);
	} else {
		return (struct datum){ text, f->text.len };
	}
	buf_putc(room, '\'');
	return (struct datum){ room->data, room->len };
}

static void report(const struct scan *s, const struct field *old, const struct field *new, uint64_t times)
{
	const size_t width = s->width;
	AUTO_FREE struct datum *cells = xalloc((2 * width + 1) * sizeof(*cells));
	AUTO_FREE struct buf *rooms = xalloc((2 * width + 1) * sizeof(*rooms));

	for (size_t i = 0; i < width && changes_wants_rows(s->out); i++) {
		const bool textual = s->columns[i]->textual && !(old && new &&old[i].type != new[i].type);

		if (old)
			cells[i] = show(s, &old[i], textual, &rooms[i]);
		if (new)
			cells[width + i] = show(s, &new[i], textual, &rooms[width + i]);
	}
	for (size_t i = 0; times && i < CHANGES_ROWS_MAX && changes_wants_rows(s->out); i++, times--)
		changes_row(s->out, old ? cells : NULL, new ? cells + width : NULL);
	if (times)
		changes_count(s->out, old ? 0 : times, old && new ? times : 0, new ? 0 : times);
	for (size_t i = 0; i < 2 * width; i++)
		buf_free(&rooms[i]);
}

/* SQLite allows NULL in a key, and then does not keep it unique. */
static bool has_key(const struct scan *s, const struct field *row)
{
	for (size_t i = 0; i < s->width; i++)
		if (s->columns[i]->is_key && row[i].type == 'n')
			return false;
	return s->keyed;
}

static size_t script_size(const struct object *o)
{
	return o->deletes.len + o->updates.len + o->inserts.len;
}

static void emit(struct scan *s, const struct field *old, const struct field *new, uint64_t times)
{
	const size_t size = script_size(s->table);

	report(s, old, new, times);
	s->deleted += new ? 0 : times;
	if (s->dropped || !changes_wants_script(s->out))
		return;
	script_row(s->dialect, s->table, old, new, times, old && has_key(s, old));
	s->script_bytes += script_size(s->table) - size;
	if (s->script_bytes > CHANGES_SCRIPT_MAX)
		changes_spoil_script(s->out, "it would be larger than its limit");
}

static void hold(struct scan *s, const struct field *row)
{
	s->held = xalloc((s->width + 1) * sizeof(*s->held));
	for (size_t i = 0; i < s->width; i++) {
		s->held[i] = (struct field){ row[i].type, xstrndup(row[i].hex, row[i].hex_len),
					     .hex_len = row[i].hex_len };
		buf_add(&s->held[i].text, buf_str(&row[i].text), row[i].text.len);
	}
}

static void let_go(struct scan *s)
{
	for (size_t i = 0; s->held && i < s->width; i++) {
		free((void *)s->held[i].hex);
		buf_free(&s->held[i].text);
	}
	free(TAKE(s->held));
}

static void take_row(struct scan *s, const struct field *row, bool gained, uint64_t times)
{
	bool pairs = s->held && gained && times == 1;

	for (size_t i = 0; pairs && i < s->width; i++)
		pairs = !s->columns[i]->is_key || field_same(&s->held[i], &row[i]);
	if (s->held)
		emit(s, s->held, pairs ? row : NULL, 1);
	let_go(s);
	if (!gained && times == 1 && has_key(s, row))
		hold(s, row);
	else if (!pairs)
		emit(s, gained ? NULL : row, gained ? row : NULL, times);
}

static void end_table(struct scan *s)
{
	static const char empty[] = "DELETE FROM \0;\n";

	if (s->held)
		emit(s, s->held, NULL, 1);
	let_go(s);
	if (s->dropped && s->before > s->deleted)
		changes_count(s->out, 0, 0, s->before - s->deleted);
	if (s->deleted && s->deleted == s->before) {
		buf_cut(&s->table->deletes, 0);
		buf_add(&s->table->deletes, empty, sizeof(empty) - 1);
	}
}

static void begin_table(struct scan *s, uint64_t before)
{
	AUTO_STRV struct strv names = { 0 }, key = { 0 };

	if (s->begun)
		end_table(s);
	choose(s, s->begun++);
	s->before = before;
	s->deleted = 0;
	for (size_t i = 0; i < s->width; i++) {
		strv_add(&names, s->columns[i]->name);
		if (s->keyed && s->columns[i]->is_key)
			strv_add(&key, s->columns[i]->name);
	}
	changes_table(s->out, s->table->name,
		      s->dropped       ? CHANGE_DROPPED
		      : s->table->twin ? CHANGE_ALTERED
				       : CHANGE_CREATED,
		      &names, &key, (int64_t)before);
}

static int take(void *ctx, char tag, const struct field *f, size_t n, struct err *e)
{
	struct scan *s = ctx;
	const char *text = buf_str(&f[0].text);
	uint64_t number;
	const bool counted = parse_count(text + (*text == '-'), INT64_MAX, &number);

	if (counted && tag == 'B' && s->begun < s->count)
		begin_table(s, number);
	else if (counted && tag == 'R' && s->begun && n == s->width + 1 && number)
		take_row(s, f + 1, *text != '-', number);
	else
		return err_msg(e, -EPROTO, "the database's program printed a record that was not asked for");
	return 0;
}

int dbfile_rows(const struct dialect *dialect, struct catalog sides[2], query_fn *query, void *ctx,
		struct changes *out, struct err *e)
{
	struct scan s = { dialect, out,
			  .tables = xalloc((sides[0].n + sides[1].n + 1) * sizeof(struct object *)) };
	struct records records = { .take = take, .ctx = &s };
	AUTO_BUF struct buf sql = { 0 };
	int r = 0;

	for (size_t i = 0; i < sides[1].n; i++)
		if (object_is_table(&sides[1].v[i]))
			s.tables[s.count++] = &sides[1].v[i];
	s.kept = s.count;
	for (size_t i = 0; i < sides[0].n; i++)
		if (object_is_table(&sides[0].v[i]) && !sides[0].v[i].twin)
			s.tables[s.count++] = &sides[0].v[i];
	buf_printf(&sql, "%s%s%sSELECT 'E t' || hex('a');\n",
		   dialect->typed_values ? dialect->open[s.kept > 0] : "",
		   sides[0].n ? dialect->attach[0] : "", s.kept ? dialect->attach[1] : "");
	for (size_t i = 0; i < s.count; i++) {
		choose(&s, i);
		add_queries(&s, &sql);
	}
	if (s.count)
		r = query(ctx, sql.data, &records, e);
	if (r == 0 && s.begun < s.count)
		r = err_msg(e, -EPROTO, "the database's program did not answer for every table");
	if (r == 0 && s.begun)
		end_table(&s);
	let_go(&s);
	records_free(&records);
	free((void *)s.tables);
	free((void *)s.columns);
	return r;
}

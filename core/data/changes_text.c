#include "data/changes_text.h"

#include <inttypes.h>

#include "base/text.h"
#include "data/changes_value.h"

enum {
	INDENT = 2,
	MARGIN = INDENT + 2, /* with a row's sign */
	GAP = 2,
	NARROWEST = 10, /* to which a column is squeezed */
	PADDED_MAX = 40, /* where nothing is cut, a longer value just pushes its neighbours */
	GRID_COLUMNS_MAX = 64,
};

struct span {
	char *text;
	enum tone tone;
};

/* Row by row, with the titles first. Column 0 is the sign. */
struct grid {
	size_t columns, count, cap;
	struct span *spans;
};

static const char *item_text(struct json_object *object, const char *list, size_t i)
{
	const char *text = json_object_get_string(changes_item(object, list, i));

	return text ? text : "";
}

static void pad(const struct canvas *c, size_t columns)
{
	AUTO_FREE char *spaces = xformat("%*s", (int)columns, "");

	c->put(c->ctx, TONE_PLAIN, spaces);
}

static char *fitted(const struct canvas *c, const char *text, size_t columns)
{
	return c->columns ? c->fit(c->ctx, text, columns) : xstrdup(text);
}

/* How much of text goes on a line: up to a space, if there is one. */
static size_t line_length(const struct canvas *c, const char *text, size_t room)
{
	const size_t len = strnlen(text, room * 8 + 8);
	size_t at = 0, used = 0, space = 0;

	while (at < len) {
		char one[5] = { 0 };
		uint32_t code;
		const size_t n = utf8_next(text + at, len - at, &code);

		if (!n)
			break;
		memcpy(one, text + at, n);
		used += c->width(one);
		if (at && code == ' ')
			space = at;
		if (at && used > room)
			return space ? space : at;
		at += n;
	}
	return at ? at : len;
}

/* Takes over text, which is hostile. It is wrapped, never cut. */
static void paragraph(const struct canvas *c, size_t indent, enum tone tone, char *text)
{
	AUTO_FREE char *clean = text_shown(text);

	free(text);
	for (const char *at = clean; *at;) {
		const size_t margin = indent + (at == clean ? 0 : INDENT);
		const size_t room = c->columns > margin ? c->columns - margin : 1;
		const size_t len = c->columns ? line_length(c, at, room) : strlen(at);
		AUTO_FREE char *line = xstrndup(at, len);

		pad(c, margin);
		c->put(c->ctx, tone, line);
		c->put(c->ctx, TONE_PLAIN, "\n");
		at += len + (at[len] == ' ');
	}
}

/* Quotes keep text that is empty, has spaces at its ends or reads NULL apart from the real NULL. */
static char *value_text(struct json_object *value)
{
	AUTO_BUF struct buf bytes = { 0 }, out = { 0 };
	const char *text, *quote;

	if (!value)
		return xstrdup("NULL");
	changes_bytes(value, &bytes);
	text = buf_str(&bytes);
	quote = !bytes.len || text_is(text, "NULL") || strchr(" '", text[0]) || text[bytes.len - 1] == ' '
			? "'"
			: "";
	if (json_get_bool(value, "cut"))
		buf_printf(&out, "(start of %s) ", text_size((uint64_t)json_get_int(value, "bytes")).s);
	buf_puts(&out, quote);
	text_clean(&out, text, bytes.len, TEXT_ONE_LINE);
	buf_puts(&out, quote);
	return buf_take(&out);
}

static void grid_add(struct grid *g, enum tone tone, char *text)
{
	if (g->count == g->cap) {
		g->cap = g->cap ? g->cap * 2 : 64;
		g->spans = xresize(g->spans, g->cap, sizeof(*g->spans));
	}
	g->spans[g->count].text = text;
	g->spans[g->count++].tone = tone;
}

static void grid_add_value(struct grid *g, enum tone tone, struct json_object *value)
{
	grid_add(g, value ? tone : TONE_QUIET, value_text(value));
}

static void grid_free(struct grid *g)
{
	for (size_t i = 0; i < g->count; i++)
		free(g->spans[i].text);
	free(g->spans);
}
#define AUTO_GRID __attribute__((cleanup(grid_free)))

static size_t width_within(const size_t *widths, size_t columns, size_t widest)
{
	size_t total = MARGIN;

	for (size_t k = 1; k < columns; k++)
		total += min_size(widths[k], widest) + (k > 1 ? GAP : 0);
	return total;
}

/* Squeezes the widest columns first. Returns whether all fit with none squeezed below `narrowest`. */
static bool grid_measure(const struct grid *g, const struct canvas *c, size_t narrowest, size_t *widths)
{
	size_t widest = c->columns ? c->columns : PADDED_MAX;

	for (size_t i = 0; i < g->count; i++) {
		const size_t width = c->width(g->spans[i].text);

		if (width > widths[i % g->columns])
			widths[i % g->columns] = width;
	}
	while (c->columns && widest > narrowest && width_within(widths, g->columns, widest) > c->columns)
		widest--;
	for (size_t k = 0; k < g->columns; k++)
		widths[k] = min_size(widths[k], widest);
	return !c->columns || width_within(widths, g->columns, widest) <= c->columns;
}

static bool grid_draw(const struct grid *g, const struct canvas *c, size_t narrowest)
{
	AUTO_FREE size_t *widths = xalloc(g->columns * sizeof(*widths));
	size_t padding = INDENT;

	if (g->count <= g->columns)
		return true;
	if (!grid_measure(g, c, narrowest, widths) && narrowest > 1)
		return false;
	for (size_t i = 0; i < g->count; i++) {
		const size_t k = i % g->columns;
		AUTO_FREE char *text = fitted(c, g->spans[i].text, widths[k]);

		if (*text) {
			pad(c, padding);
			c->put(c->ctx, g->spans[i].tone, text);
			padding = 0;
		}
		padding += widths[k] - min_size(widths[k], c->width(text)) + (k ? GAP : 1);
		if (k + 1 == g->columns) {
			c->put(c->ctx, TONE_PLAIN, "\n");
			padding = INDENT;
		}
	}
	return true;
}

static void grid_add_titles(struct grid *g, const char *const *titles)
{
	for (; *titles; titles++, g->columns++)
		grid_add(g, TONE_QUIET, text_shown(*titles));
}

/* The cells of an inserted or deleted row, or NULL. */
static struct json_object *whole_row(struct json_object *row, struct span *sign)
{
	const bool inserted = text_is(json_get_text(row, "change"), "inserted");

	if (!inserted && !text_is(json_get_text(row, "change"), "deleted"))
		return NULL;
	*sign = (struct span){ inserted ? "+" : "-", inserted ? TONE_NEW : TONE_OLD };
	return json_get(row, inserted ? "new" : "old");
}

static bool draw_rows_across(const struct canvas *c, struct json_object *table)
{
	const size_t columns = changes_length(table, "columns");
	AUTO_GRID struct grid g = { 0 };

	if (columns > GRID_COLUMNS_MAX)
		return false;
	grid_add_titles(&g, ARGV(""));
	for (size_t k = 0; k < columns; k++)
		grid_add_titles(&g, ARGV(item_text(table, "columns", k)));
	for (size_t i = 0; i < changes_length(table, "rows"); i++) {
		struct span sign;
		struct json_object *cells = whole_row(changes_item(table, "rows", i), &sign);

		if (!cells)
			continue;
		grid_add(&g, sign.tone, xstrdup(sign.text));
		for (size_t k = 0; k < columns; k++)
			grid_add_value(&g, sign.tone, json_get(cells, item_text(table, "columns", k)));
	}
	return grid_draw(&g, c, NARROWEST);
}

/* For a table that is too wide: a line for each value. */
static void draw_rows_down(const struct canvas *c, struct json_object *table)
{
	AUTO_GRID struct grid g = { 0 };

	grid_add_titles(&g, ARGV("", "column", "value"));
	for (size_t i = 0; i < changes_length(table, "rows"); i++) {
		struct span sign;
		struct json_object *cells = whole_row(changes_item(table, "rows", i), &sign);

		for (size_t k = 0; cells && k < changes_length(table, "columns"); k++) {
			grid_add(&g, sign.tone, xstrdup(k ? "" : sign.text));
			grid_add(&g, TONE_PLAIN, text_shown(item_text(table, "columns", k)));
			grid_add_value(&g, sign.tone, json_get(cells, item_text(table, "columns", k)));
		}
	}
	grid_draw(&g, c, 1);
}

/* The key's names if row is NULL, or else its values. */
static char *key_text(struct json_object *table, struct json_object *row)
{
	AUTO_STRV struct strv parts = { 0 };

	for (size_t k = 0; k < changes_length(table, "key"); k++) {
		const char *name = item_text(table, "key", k);

		strv_own(&parts, row ? value_text(json_get(json_get(row, "key"), name)) : text_shown(name));
	}
	return strv_join(&parts, ", ");
}

/* Two long values that start alike would be cut to the same text, so they are shown from near where they
 * part.
 */
static void skip_same_start(struct span *old, struct span *new, size_t room)
{
	size_t same = 0;

	while (old->text[same] && old->text[same] == new->text[same])
		same++;
	if (same < room / 2 || same < NARROWEST || (strlen(old->text) <= room && strlen(new->text) <= room))
		return;
	same -= NARROWEST / 2;
	while (same && (old->text[same] & 0xc0) == 0x80)
		same--;
	for (struct span *s = old; s; s = s == old ? new : NULL) {
		AUTO_FREE char *whole = s->text;

		s->text = xformat("...%s", whole + same);
	}
}

static void add_update(struct grid *g, const struct canvas *c, struct json_object *table,
		       struct json_object *row)
{
	struct json_object *old = json_get(row, "old"), *new = json_get(row, "new");
	bool first = true;

	if (!json_object_is_type(old, json_type_object))
		return;
	json_object_object_foreach (old, name, value) {
		grid_add(g, TONE_CHANGED, xstrdup(first ? "~" : ""));
		grid_add(g, TONE_PLAIN, first ? key_text(table, row) : xstrdup(""));
		grid_add(g, TONE_PLAIN, text_shown(name));
		grid_add_value(g, TONE_OLD, value);
		grid_add_value(g, TONE_NEW, json_get(new, name));
		if (c->columns)
			skip_same_start(&g->spans[g->count - 2], &g->spans[g->count - 1], c->columns / 4);
		first = false;
	}
}

static void draw_updates(const struct canvas *c, struct json_object *table)
{
	AUTO_FREE char *key = key_text(table, NULL);
	AUTO_GRID struct grid g = { 0 };

	grid_add_titles(&g, ARGV("", key, "column", "old", "new"));
	for (size_t i = 0; i < changes_length(table, "rows"); i++) {
		struct json_object *row = changes_item(table, "rows", i);

		if (text_is(json_get_text(row, "change"), "updated"))
			add_update(&g, c, table, row);
	}
	grid_draw(&g, c, 1);
}

static const char *change_remark(struct json_object *item)
{
	const char *change = json_get_text(item, "change");

	return text_is(change, "dropped") ? " (DROPPED)" : text_is(change, "created") ? " (created)" : "";
}

static enum tone title_tone(struct json_object *item)
{
	return text_is(json_get_text(item, "change"), "dropped") || json_get_bool(item, "mass_delete")
		       ? TONE_ALARM
		       : TONE_TITLE;
}

static void draw_table(const struct canvas *c, struct json_object *table, const char *unit)
{
	const int64_t omitted = json_get_int(table, "omitted_rows");
	AUTO_BUF struct buf counts = { 0 };

	changes_counts_text(table, unit, &counts);
	c->put(c->ctx, TONE_PLAIN, "\n");
	paragraph(c, INDENT, title_tone(table),
		  xformat("%s%s%s%s", json_get_str(table, "name"), change_remark(table),
			  counts.len ? ": " : "", buf_str(&counts)));
	if (!draw_rows_across(c, table))
		draw_rows_down(c, table);
	draw_updates(c, table);
	if (omitted)
		paragraph(c, MARGIN, TONE_CHANGED,
			  xformat("%" PRId64 " more not shown: the cap on stored rows is reached", omitted));
	if (json_get_int(table, "rows_over_limit"))
		paragraph(c, MARGIN, TONE_CHANGED,
			  xformat("%" PRId64 " more left out here; a plain 'wks db diff' shows them",
				  json_get_int(table, "rows_over_limit")));
}

static void draw_definition(const struct canvas *c, struct json_object *value, enum tone tone,
			    const char *label)
{
	AUTO_BUF struct buf text = { 0 };
	AUTO_STRV struct strv lines = { 0 };

	changes_bytes(value, &text);
	if (json_get_bool(value, "cut"))
		buf_printf(&text, "\n(cut; it has %s)", text_size((uint64_t)json_get_int(value, "bytes")).s);
	for (size_t i = 0; i < text.len; i++)
		if (text.data[i] == '\t')
			text.data[i] = ' ';
	strv_split(&lines, buf_str(&text), text.len, '\n');
	for (size_t i = 0; i < lines.n; i++)
		paragraph(c, MARGIN + INDENT, tone,
			  xformat("%*s%s", (int)strlen(label), i ? "" : label, lines.v[i]));
}

static void draw_schema_item(const struct canvas *c, struct json_object *item)
{
	struct json_object *old = json_get(item, "old"), *new = json_get(item, "new");
	const bool both = old && new;
	const struct span sign = both  ? (struct span){ "~", TONE_CHANGED }
				 : old ? (struct span){ "-", TONE_OLD }
				       : (struct span){ "+", TONE_NEW };

	paragraph(c, INDENT, sign.tone,
		  xformat("%s %s %s", sign.text, json_get_str(item, "kind"), json_get_str(item, "name")));
	draw_definition(c, old, both ? TONE_OLD : TONE_QUIET, both ? "old: " : "");
	draw_definition(c, new, both ? TONE_NEW : TONE_QUIET, both ? "new: " : "");
}

static void draw_database(const struct canvas *c, struct json_object *service, struct json_object *database)
{
	const char *name = json_get_str(database, "name");

	paragraph(c, 0, title_tone(database),
		  xformat("%s%s%s%s", json_get_str(service, "name"), *name ? ", database " : "", name,
			  change_remark(database)));
	for (size_t i = 0; i < changes_length(database, "schema"); i++)
		draw_schema_item(c, changes_item(database, "schema", i));
	for (size_t i = 0; i < changes_length(database, "tables"); i++)
		draw_table(c, changes_item(database, "tables", i), changes_unit(service));
	c->put(c->ctx, TONE_PLAIN, "\n");
}

static void draw_limits(const struct canvas *c, struct json_object *service)
{
	static const char *const lists[][2] = { { "omitted_databases", "databases" },
						{ "omitted_tables", "tables" },
						{ "omitted_schema", "schema changes" } };

	for (size_t i = 0; i < changes_length(service, "problems"); i++)
		paragraph(c, INDENT, TONE_ALARM,
			  xformat("incomplete: %s", item_text(service, "problems", i)));
	for (size_t i = 0; i < COUNT(lists); i++)
		if (json_get_int(service, lists[i][0]))
			paragraph(c, INDENT, TONE_CHANGED,
				  xformat("%s not shown: %" PRId64, lists[i][1],
					  json_get_int(service, lists[i][0])));
	if (json_get_bool(service, "capped"))
		paragraph(c, INDENT, TONE_CHANGED,
			  xformat("a cap is reached (%d rows a table, %s a value, %s in all); the counts are "
				  "exact",
				  CHANGES_ROWS_MAX, text_size(CHANGES_VALUE_MAX).s,
				  text_size(CHANGES_BYTES_MAX).s));
}

static bool is_alarming(struct json_object *service)
{
	static const char *const tallies[] = { "dropped_databases", "dropped_tables", "dropped_columns",
					       "mass_deletes" };

	for (size_t i = 0; i < COUNT(tallies); i++)
		if (json_get_int(json_get(service, tallies[i]), "count"))
			return true;
	return false;
}

static void draw_summary(const struct canvas *c, struct json_object *result)
{
	for (size_t i = 0; i < changes_length(result, "services"); i++) {
		struct json_object *service = changes_item(result, "services", i);

		paragraph(c, 0, is_alarming(service) ? TONE_ALARM : TONE_TITLE,
			  changes_service_line(service));
		draw_limits(c, service);
	}
}

void changes_draw(struct json_object *result, const struct canvas *canvas)
{
	const size_t count = changes_length(result, "services");

	if (canvas->summary_first && count) {
		draw_summary(canvas, result);
		canvas->put(canvas->ctx, TONE_PLAIN, "\n");
	}
	for (size_t i = 0; i < count; i++) {
		struct json_object *service = changes_item(result, "services", i);

		for (size_t k = 0; k < changes_length(service, "databases"); k++)
			draw_database(canvas, service, changes_item(service, "databases", k));
	}
	if (!canvas->summary_first)
		draw_summary(canvas, result);
}

/* board_help.c: the bottom line and the help, both made from the tables of bindings. */
#include <stdio.h>

#include "tui/frame.h"
#include "tui/runs.h"

enum { KEYS_COLUMNS = 18, HINT_GAP = 2 };

struct short_text key_name(int key)
{
	static const char *const names[] = { "enter", "esc",   "tab",  "shift-tab", "backspace", "up", "down",
					     "left",  "right", "pgup", "pgdn",      "home",      "end" };
	struct short_text name;

	_Static_assert(COUNT(names) == PRESS_END - PRESS_ENTER + 1, "one name for each key");
	if (key >= PRESS_ENTER || key == ' ')
		snprintf(name.s, sizeof(name.s), "%s", key == ' ' ? "space" : names[key - PRESS_ENTER]);
	else
		snprintf(name.s, sizeof(name.s), "%s%c", key < ' ' ? "ctrl-" : "",
			 key < ' ' ? key | 0x60 : key);
	return name;
}

static void add_hint(struct row *out, int key, const char *hint)
{
	row_add(out, STYLE_CYAN, key_name(key).s);
	row_addf(out, STYLE_PLAIN, " %s", hint);
}

static void add_hints(const struct reach *reach, const struct binding *bindings, struct row *out,
		      size_t columns)
{
	struct pane *pane;

	for (const struct binding *k = bindings; k->keys[0]; k++) {
		AUTO_ROW struct row hint = { 0 };

		if (!k->hint || reach_find(reach, k->keys[0], &pane) != k)
			continue;
		add_hint(&hint, k->keys[0], k->hint);
		row_pad(&hint, hint.width + HINT_GAP);
		if (out->width + hint.width < columns)
			row_append(out, &hint);
	}
}

void keys_hints(struct board *b, struct row *out)
{
	const struct reach reach = keys_in_reach(b);
	const struct waiting *waiting;
	const struct binding *urgent = runs_waiting(b, &waiting) ? network_bindings : NULL;
	AUTO_ROW struct row tail = { 0 };
	size_t room;

	add_hint(&tail, '?', "help  ");
	add_hint(&tail, 'q', "quit");
	room = b->columns - min_size(b->columns, tail.width);
	if (urgent)
		add_hints(&reach, urgent, out, room);
	for (size_t i = 0; i < reach.count; i++)
		if (reach.tables[i].bindings != urgent)
			add_hints(&reach, reach.tables[i].bindings, out, room);
	row_append(out, &tail);
}

static void add_entry(struct sheet *sheet, const char *keys, const char *help, size_t columns)
{
	const size_t start = sheet->count;
	struct row first = { 0 };

	sheet_wrap(sheet, STYLE_PLAIN, help, KEYS_COLUMNS, columns);
	if (sheet->count == start)
		return;
	row_pad(&first, 2);
	row_cell(&first, STYLE_CYAN, keys, KEYS_COLUMNS - 2);
	row_add(&first, STYLE_PLAIN, buf_str(&sheet->rows[start].text) + KEYS_COLUMNS);
	row_free(&sheet->rows[start]);
	sheet->rows[start] = first;
}

static void add_section(struct sheet *sheet, const char *title, const struct binding *bindings,
			size_t columns)
{
	if (bindings && !bindings->keys[0])
		return;
	if (title && sheet->count)
		row_pad(sheet_add(sheet), 1);
	if (title)
		row_add(sheet_add(sheet), STYLE_BOLD, title);
	for (const struct binding *k = bindings; k && k->keys[0]; k++) {
		AUTO_BUF struct buf keys = { 0 };

		for (size_t i = 0; i < COUNT(k->keys) && k->keys[i]; i++)
			buf_printf(&keys, "%s ", key_name(k->keys[i]).s);
		add_entry(sheet, buf_str(&keys), k->help, columns);
	}
}

void help_open(struct board *b)
{
	const size_t columns = b->columns > 2 * (size_t)KEYS_COLUMNS ? b->columns - 2 : SIZE_MAX;
	struct sheet sheet = { 0 };
	struct reach reach;

	window_close(&b->cover);
	reach = keys_in_reach(b);
	/* The first table has no title, and goes on from the last. */
	for (size_t i = 1; i <= reach.count; i++)
		add_section(&sheet, reach.tables[i % reach.count].title,
			    reach.tables[i % reach.count].bindings, columns);
	add_section(&sheet, "Mouse", NULL, columns);
	add_entry(&sheet, "click", "Choose a row, a view or an answer; a double click is enter", columns);
	add_entry(&sheet, "wheel", "Scroll", columns);
	add_entry(&sheet, "shift and drag", "Select text, in most terminals", columns);
	board_cover(b, HELP_TITLE, &sheet);
}

/* board_dialog.c: remarks, questions and pages. */
#include <stdarg.h>
#include <stdio.h>

#include "tui/frame.h"

enum { QUESTION_COLUMNS = 64, CHOICE_GAP = 3, BORDER = 2 /* a line and a space */ };

struct page {
	char *title;
	struct sheet sheet;
};

static void page_close(struct pane *p)
{
	struct page *page = p->state;

	free(page->title);
	sheet_free(&page->sheet);
}

static size_t page_count(const struct pane *p)
{
	const struct page *page = p->state;

	return page->sheet.count;
}

static void page_row(struct pane *p, size_t index, struct row *out)
{
	const struct page *page = p->state;

	row_append(out, &page->sheet.rows[index]);
}

static const struct view view_page = {
	.state_size = sizeof(struct page), .close = page_close, .count = page_count, .row = page_row
};

const char *page_title(const struct window *w)
{
	const struct page *page = w->pane.state;

	return page->title;
}

static void page_open(struct board *b, struct window **w, const char *title, struct sheet *sheet)
{
	window_close(w);
	*w = window_open(b, &view_page);
	*(struct page *)(*w)->pane.state = (struct page){ xstrdup(title), *sheet };
	*sheet = (struct sheet){ 0 };
	b->dirty = true;
}

void board_page(struct pane *p, const char *title, struct sheet *sheet)
{
	struct board *b = p->board;

	page_open(b, p == &b->runs->pane ? &b->cover : &b->page, title, sheet);
	b->on_runs &= p == &b->runs->pane;
}

size_t board_page_columns(const struct pane *p)
{
	const struct board *b = p->board;

	return p == &b->runs->pane && b->columns > 1 ? b->columns - 1 : p->columns;
}

void board_cover(struct board *b, const char *title, struct sheet *sheet)
{
	page_open(b, &b->cover, title, sheet);
}

void board_say(struct board *b, enum style style, const char *fmt, ...)
{
	AUTO_FREE char *text = NULL;
	struct sheet sheet = { 0 };
	va_list ap;

	va_start(ap, fmt);
	text = xvformat(fmt, ap);
	va_end(ap);
	row_free(&b->remark);
	sheet_wrap(&sheet, style, text, 0, b->columns > 2 ? b->columns - 2 : 0);
	if (sheet.count > 1)
		board_cover(b, "Message", &sheet);
	else if (sheet.count)
		row_append(&b->remark, &sheet.rows[0]);
	sheet_free(&sheet);
	b->dirty = true;
}

void board_ask(struct board *b, const char *question, const struct choice *choices,
	       void (*answered)(struct board *b, int key, void *ctx), void *ctx)
{
	struct question *q = xalloc(sizeof(*q)), **end = &b->question;

	*q = (struct question){ .text = xstrdup(question), .answered = answered, .ctx = ctx };
	for (; q->count < CHOICES_MAX - 1 && choices[q->count].key; q->count++) {
		q->choices[q->count].key = choices[q->count].key;
		q->choices[q->count].label = xstrdup(choices[q->count].label);
	}
	if (!q->count || q->choices[q->count - 1].key != 'n') {
		q->choices[q->count].key = PRESS_ESCAPE;
		q->choices[q->count++].label = xstrdup("cancel");
	}
	while (*end)
		end = &(*end)->next;
	*end = q;
	b->dirty = true;
}

void question_answer(struct board *b, int key)
{
	struct question *q = b->question;

	b->question = q->next;
	q->answered(b, key, q->ctx);
	for (size_t i = 0; i < q->count; i++)
		free(q->choices[i].label);
	free(q->text);
	free(q);
}

void question_input(struct board *b, const struct input *in)
{
	const struct question *q = b->question;

	for (size_t i = 0; q->seen && i < q->count; i++) {
		const int key = q->choices[i].key;

		if (in->kind == INPUT_KEY
			    ? in->key == key
			    : in->kind == INPUT_CLICK && box_has(q->choices[i].box, in->x, in->y)) {
			question_answer(b, key == PRESS_ESCAPE ? 0 : key);
			return;
		}
	}
	if (in->kind == INPUT_KEY && in->key == PRESS_ESCAPE)
		question_answer(b, 0);
}

/* Side by side if all fit on a line, else one under another. Their boxes are within the sheet. */
static void add_choices(struct question *q, struct sheet *sheet, size_t columns)
{
	struct row *line = NULL;
	size_t total = 0;

	for (size_t i = 0; i < q->count; i++)
		total += (i ? CHOICE_GAP : 0) + term_width(key_name(q->choices[i].key).s) + 1 +
			 term_width(q->choices[i].label);
	for (size_t i = 0; i < q->count; i++) {
		size_t x;

		if (!line || total > columns)
			line = sheet_add(sheet);
		else
			row_pad(line, line->width + CHOICE_GAP);
		x = line->width;
		row_add(line, STYLE_CYAN, key_name(q->choices[i].key).s);
		row_addf(line, STYLE_PLAIN, " %s", q->choices[i].label);
		row_cut(line, columns);
		q->choices[i].box =
			(struct box){ x, sheet->count - 1, line->width > x ? line->width - x : 0, 1 };
	}
}

static void draw_edge(struct box box, size_t y, const char *first, const char *last)
{
	AUTO_ROW struct row row = { 0 };

	row_add(&row, STYLE_BOLD, first);
	while (row.width + 1 < box.columns)
		row_add(&row, STYLE_BOLD, glyph("\u2500", "-"));
	row_add(&row, STYLE_BOLD, last);
	draw_row(box.x, y, box.columns, &row, (struct cell){ 0 });
}

static void draw_framed(struct box box, const struct sheet *sheet)
{
	draw_edge(box, box.y, glyph("\u250c", "+"), glyph("\u2510", "+"));
	for (size_t i = 0; i < sheet->count; i++) {
		AUTO_ROW struct row row = { 0 };

		row_add(&row, STYLE_BOLD, glyph("\u2502 ", "| "));
		row_append(&row, &sheet->rows[i]);
		row_pad(&row, box.columns - 1);
		row_add(&row, STYLE_BOLD, glyph("\u2502", "|"));
		draw_row(box.x, box.y + 1 + i, box.columns, &row, (struct cell){ 0 });
	}
	draw_edge(box, box.y + 1 + sheet->count, glyph("\u2514", "+"), glyph("\u2518", "+"));
}

/* Leaves room for the choices, however long the text. */
static void add_question(const struct board *b, struct sheet *sheet, size_t columns)
{
	const size_t others = b->question->count + 4, room = b->rows > others + 1 ? b->rows - others : 1;

	sheet_wrap(sheet, STYLE_BOLD, b->question->text, 0, columns);
	if (sheet->count > room) {
		while (sheet->count > room)
			row_free(&sheet->rows[--sheet->count]);
		row_add(&sheet->rows[room - 1], STYLE_BOLD, glyph("\u2026", "..."));
		row_cut(&sheet->rows[room - 1], columns);
	}
	if (b->rows > others)
		row_pad(sheet_add(sheet), 1);
}

void question_draw(struct board *b)
{
	const size_t borders = 2 * (size_t)BORDER;
	const size_t columns =
		min_size(QUESTION_COLUMNS, b->columns > borders + 2 ? b->columns - borders : 2);
	struct question *q = b->question;
	struct sheet sheet = { 0 };
	struct box box = { 0 };

	add_question(b, &sheet, columns);
	add_choices(q, &sheet, columns);
	for (size_t i = 0; i < sheet.count; i++)
		if (sheet.rows[i].width + borders > box.columns)
			box.columns = sheet.rows[i].width + borders;
	box.x = b->columns > box.columns ? (b->columns - box.columns) / 2 : 0;
	box.y = b->rows > sheet.count + 3 ? (b->rows - sheet.count - 1) / 2 : 1;
	for (size_t i = 0; i < q->count; i++) {
		q->choices[i].box.x += box.x + BORDER;
		q->choices[i].box.y += box.y + 1;
	}
	draw_framed(box, &sheet);
	sheet_free(&sheet);
	q->seen = true;
}

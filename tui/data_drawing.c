#include "tui/data_drawing.h"

#include "base/text.h"
#include "data/changes_text.h"

struct pen {
	struct data_drawing *drawing;
	struct row line;
};

static size_t width(const char *text)
{
	AUTO_ROW struct row r = { 0 };

	row_add(&r, STYLE_PLAIN, text);
	return r.width;
}

static char *fit(void *ctx, const char *text, size_t columns)
{
	AUTO_ROW struct row r = { 0 };

	(void)ctx;
	row_fit(&r, STYLE_PLAIN, text, columns);
	return xstrdup(buf_str(&r.text));
}

static void put(void *ctx, enum tone tone, const char *text)
{
	static const enum style styles[] = {
		[TONE_PLAIN] = STYLE_PLAIN, [TONE_TITLE] = STYLE_BOLD, [TONE_QUIET] = STYLE_DIM,
		[TONE_OLD] = STYLE_RED,     [TONE_NEW] = STYLE_GREEN,  [TONE_CHANGED] = STYLE_YELLOW,
		[TONE_ALARM] = STYLE_RED,
	};
	struct pen *pen = ctx;

	pen->drawing->alarming |= tone == TONE_ALARM;
	if (!text_is(text, "\n")) {
		row_add(&pen->line, styles[tone], text);
		return;
	}
	*sheet_add(&pen->drawing->sheet) = pen->line;
	pen->line = (struct row){ 0 };
}

void data_draw(void *drawing)
{
	struct data_drawing *d = drawing;
	struct pen pen = { .drawing = d };
	AUTO_JSON struct json_object *result = json_read_own(buf_str(&d->diff), d->diff.len);

	d->damaged = !result;
	d->no_databases = json_get(result, "compared") && !changes_length(result, "compared");
	changes_draw(result, &(struct canvas){ d->columns, width, fit, put, &pen, .summary_first = true });
	row_free(&pen.line);
}

/* Bytes as a terminal's input, which is all used up; as text in rows, which keep to their columns; and as a
 * patch, whose lines follow each other within its text. */
#include "base/text.h"
#include "tui/cells.h"
#include "tui/changes_read.h"
#include "tui/input.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_input(const char *data, size_t size)
{
	struct input in;

	for (size_t used; size; data += used, size -= used) {
		used = input_parse(data, size, false, &in);
		if (!used && size > INPUT_SEQUENCE_MAX)
			abort();
		used = used ? used : input_parse(data, size, true, &in);
		if (!used || used > size)
			abort();
	}
}

static void lay_out(const char *text, size_t columns)
{
	AUTO_ROW struct row row = { 0 };
	struct sheet sheet = { 0 };
	struct cell cells[8];

	row_cell(&row, STYLE_RED, text, columns);
	if (row.width != columns || term_width(buf_str(&row.text)) != columns)
		abort();
	cells_of_row(&row, columns / 3, cells, COUNT(cells));
	cells_mark(cells, COUNT(cells), "a");
	sheet_wrap(&sheet, STYLE_PLAIN, text, 1, columns + 3);
	for (size_t i = 0; i < sheet.count; i++)
		if (sheet.rows[i].width > columns + 3)
			abort();
	sheet_free(&sheet);
}

static void read_as_patch(const char *data, size_t size)
{
	AUTO_BUF struct buf text = { 0 };
	struct patch patch = { 0 };
	size_t end = 0;

	if (size)
		buf_add(&text, data, size);
	patch_parse(&text, &patch);
	for (size_t i = 0; i < patch.count; i++) {
		const size_t at = patch.lines[i].at;

		if (at < end || at >= patch.text.len || strchr(patch.text.data + at, '\n'))
			abort();
		end = at + strlen(patch.text.data + at) + 1;
	}
	if (end > patch.text.len || patch.count > PATCH_LINES_MAX)
		abort();
	patch_free(&patch);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = xstrndup(size ? (const char *)data : "", size);

	read_as_input((const char *)data, size);
	read_as_patch((const char *)data, size);
	row_set_unicode(size % 2);
	lay_out(text, size ? data[size - 1] % 32 : 0);
	return 0;
}

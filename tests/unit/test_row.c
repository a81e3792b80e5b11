#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <locale.h>

#include "base/text.h"
#include "tui/cells.h"

static void assert_row(const struct row *r, const char *text)
{
	assert_string_equal(buf_str(&r->text), text);
	assert_int_equal(r->width, term_width(text));
	assert_int_equal(r->count ? r->spans[r->count - 1].end : 0, r->text.len);
}

static void hostile_text_is_shown(void **state)
{
	AUTO_ROW struct row r = { 0 };

	(void)state;
	row_add(&r, STYLE_RED, "\033]0;x\a\xff\xc2\x9b\n");
	row_add(&r, STYLE_RED, NULL);
	assert_row(&r, "\\x1b]0;x\\x07\\xff\\u009b\\n");
}

static void ascii_rows_have_escapes(void **state)
{
	AUTO_ROW struct row r = { 0 };

	(void)state;
	row_set_unicode(false);
	row_add(&r, STYLE_PLAIN, "中😀");
	row_fit(&r, STYLE_PLAIN, "abcdefgh", 6);
	row_set_unicode(true);
	assert_row(&r, "\\u4e2d\\U0001f600abc...");
}

static void cells_and_tails_have_their_width(void **state)
{
	(void)state;
	for (size_t columns = 0; columns < 14; columns++) {
		AUTO_ROW struct row cell = { 0 }, number = { 0 }, both = { 0 }, tail = { 0 };

		row_cell(&cell, STYLE_BOLD, "a中e\u0301😀文b", columns);
		row_number(&number, STYLE_BOLD, "中文12", columns);
		row_add(&both, STYLE_RED, "中文");
		row_add(&both, STYLE_DIM, "字符");
		row_add(&tail, STYLE_GREEN, "end");
		row_tail(&both, &tail, columns);
		assert_int_equal(term_width(buf_str(&cell.text)), columns);
		assert_int_equal(term_width(buf_str(&number.text)), columns);
		assert_int_equal(term_width(buf_str(&both.text)), columns);
		if (columns == 6)
			assert_row(&cell, "a中e\u0301… ");
		if (columns == 9) {
			assert_row(&number, "   中文12");
			assert_row(&both, "中文… end");
			assert_int_equal(both.spans[both.count - 1].style, STYLE_GREEN);
		}
	}
}

static void text_wraps_at_spaces(void **state)
{
	static const char *const lines[] = {
		"  one two", "  three", "  ", "  中文中文", "  中", "  a       b"
	};
	struct sheet s = { 0 };

	(void)state;
	sheet_wrap(&s, STYLE_PLAIN, "one two three\r\n\n中文中文中\na\tb\n", 2, 11);
	assert_int_equal(s.count, COUNT(lines));
	for (size_t i = 0; i < s.count; i++)
		assert_row(&s.rows[i], lines[i]);
	sheet_wrap(&s, STYLE_PLAIN, "中文", 4, 0);
	assert_int_equal(s.count, COUNT(lines) + 2);
	sheet_free(&s);
}

static void half_a_wide_character_is_a_blank(void **state)
{
	AUTO_ROW struct row r = { 0 };
	struct cell cells[5];

	(void)state;
	row_add(&r, STYLE_PLAIN, "中\u0301");
	row_add(&r, STYLE_RED, "e\u0301😀文");
	cells_of_row(&r, 1, cells, COUNT(cells));
	assert_true(!cells[0].codes[0] && !cells[0].codes[1]);
	assert_true(cells[1].codes[0] == 'e' && cells[1].codes[1] == 0x301 && cells[1].fg == 1);
	assert_true(cells[2].codes[0] == 0x1f600 && cells[2].wide);
	assert_true(!cells[3].codes[0] && !cells[4].codes[0]);
}

static void matches_are_marked_in_either_case(void **state)
{
	AUTO_ROW struct row r = { 0 };
	struct cell cells[12];
	char marked[COUNT(cells) + 1] = "";

	(void)state;
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	row_add(&r, STYLE_DIM, "中Äb xä äB");
	cells_of_row(&r, 0, cells, COUNT(cells));
	cells_mark(cells, COUNT(cells), "äb");
	for (size_t i = 0; i < COUNT(cells); i++)
		marked[i] = cells[i].reverse ? '^' : '.';
	assert_string_equal(marked, "..^^....^^..");
	assert_null(text_find("ab", "abc", NULL));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(hostile_text_is_shown),
		cmocka_unit_test(ascii_rows_have_escapes),
		cmocka_unit_test(cells_and_tails_have_their_width),
		cmocka_unit_test(text_wraps_at_spaces),
		cmocka_unit_test(half_a_wide_character_is_a_blank),
		cmocka_unit_test(matches_are_marked_in_either_case),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

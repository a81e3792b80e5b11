/* The table of commands against man/wks.1. Runs from the top of the sources. */
#include "scratch_home.h"

#include <ctype.h>

#include "cli/cli.h"

/* The page without its changes of font, and with plain hyphens. */
static char *read_manual(void)
{
	AUTO_BUF struct buf page = { 0 };
	struct buf text = { 0 };
	struct err e;

	if (file_read(AT_FDCWD, "man/wks.1", 1 << 20, &page, &e) < 0)
		fail_msg("%s", e.msg);
	for (const char *at = buf_str(&page); *at; at++)
		if (text_after(at, "\\f") && at[2])
			at += 2;
		else if (!text_after(at, "\\-"))
			buf_putc(&text, *at);
	return buf_take(&text);
}

static bool continues_a_word(char c)
{
	return isalnum((unsigned char)c) || c == '-';
}

static bool has_words(const char *text, const char *words)
{
	for (const char *at = text; (at = strstr(at, words)); at++)
		if ((at == text || !continues_a_word(at[-1])) && !continues_a_word(at[strlen(words)]))
			return true;
	return false;
}

/* The lines under each .SS heading that names the command. */
static char *section_of(const struct strv *lines, const struct command *command)
{
	AUTO_FREE char *title = xformat("wks %s", command->name);
	struct buf text = { 0 };
	bool inside = false;

	for (size_t i = 0; i < lines->n; i++) {
		if (text_after(lines->v[i], ".SS") || text_after(lines->v[i], ".SH"))
			inside = has_words(lines->v[i], title);
		if (inside)
			buf_printf(&text, "%s\n", lines->v[i]);
	}
	return buf_take(&text);
}

/* Takes over words, and returns 1 if the section lacks them. */
static int lacks(const char *section, const struct command *command, char *words)
{
	AUTO_FREE char *wanted = words;

	if (has_words(section, wanted))
		return 0;
	print_error("man/wks.1 lacks '%s' under .SS \"wks %s\"\n", wanted, command->name);
	return 1;
}

TEST(the_manual_has_every_visible_command_and_flag)
{
	AUTO_FREE char *text = read_manual();
	AUTO_STRV struct strv lines = { 0 };
	int missing = 0;

	strv_split(&lines, text, strlen(text), '\n');
	for (const struct command *const *c = commands; *c; c++) {
		AUTO_FREE char *section = section_of(&lines, *c);

		if ((*c)->hidden)
			continue;
		missing += lacks(section, *c, xformat("wks %s", (*c)->name));
		for (const struct flag *f = (*c)->flags; f && f->name; f++) {
			missing += lacks(section, *c, xformat("--%s", f->name));
			if (f->letter)
				missing += lacks(section, *c, xformat("-%c", f->letter));
		}
	}
	assert_int_equal(missing, 0);
}

TEST(the_table_is_complete_and_has_no_repeats)
{
	for (const struct command *const *c = commands; *c; c++) {
		assert_true((*c)->run && (*c)->min_words <= (*c)->max_words);
		assert_true((*c)->hidden || (*c)->summary);
		for (const struct command *const *other = commands; other < c; other++)
			assert_string_not_equal((*c)->name, (*other)->name);
		for (const struct flag *f = (*c)->flags; f && f->name; f++) {
			assert_true((*c)->hidden || f->help);
			for (const struct flag *other = (*c)->flags; other < f; other++)
				assert_false(text_is(f->name, other->name) ||
					     (f->letter && f->letter == other->letter));
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_manual_has_every_visible_command_and_flag),
		cmocka_unit_test(the_table_is_complete_and_has_no_repeats),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

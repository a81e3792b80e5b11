#include "cli/screen_modes.h"

/* DEC private modes. */
static const struct {
	unsigned number;
	bool usually_on;
} known[] = {
	{ 1049, false }, { 1047, false }, { 47, false },   { 1, false },    { 7, true },
	{ 25, true },    { 1000, false }, { 1002, false }, { 1003, false }, { 1004, false },
	{ 1006, false }, { 2004, false }, { 2026, false },
};

static void read_private(struct screen_modes *m, char c)
{
	if (c >= '0' && c <= '9') {
		m->number = m->number < 100000 ? m->number * 10 + (unsigned)(c - '0') : m->number;
		return;
	}
	for (size_t i = 0; i < COUNT(known); i++) {
		const uint32_t bit = 1U << i;

		m->named |= known[i].number == m->number ? bit : 0;
		if ((m->named & bit) && (c == 'h' || c == 'l'))
			m->changed = (c == 'h') == known[i].usually_on ? m->changed & ~bit : m->changed | bit;
	}
	m->number = 0;
	m->state = c == ';' ? SCREEN_PRIVATE : SCREEN_TEXT;
}

void screen_modes_watch(struct screen_modes *m, const char *data, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if (data[i] == '\033') {
			*m = (struct screen_modes){ .state = SCREEN_ESCAPE, .changed = m->changed };
		} else if (m->state == SCREEN_ESCAPE) {
			m->state = data[i] == '[' ? SCREEN_CONTROL : SCREEN_TEXT;
		} else if (m->state == SCREEN_CONTROL) {
			m->state = data[i] == '?' ? SCREEN_PRIVATE : SCREEN_TEXT;
		} else if (m->state == SCREEN_PRIVATE) {
			read_private(m, data[i]);
		}
	}
}

void screen_modes_undo(struct screen_modes *m, struct buf *out)
{
	if (m->changed)
		buf_puts(out, "\033[0m");
	for (size_t i = 0; i < COUNT(known); i++)
		if (m->changed & (1U << i))
			buf_printf(out, "\033[?%u%c", known[i].number, known[i].usually_on ? 'h' : 'l');
	m->changed = 0;
}

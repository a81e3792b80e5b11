/* A run's terminal: no bytes and no sizes crash it, hang it, or put its cursor or a control on the screen. */
#include "base/text.h"
#include "tui/output_terminal.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* libvterm is not instrumented, so bytes from 0xf5 up, which are no UTF-8, stand for what troubles it. */
enum { WORD = 0xf5, NUMBERED = 0xfa, RESIZE = 0xfe };

static void feed(struct terminal *t, const char *text)
{
	terminal_feed(t, OUTPUT_TERMINAL, text, strlen(text));
}

static void act(struct terminal *t, const uint8_t step[3])
{
	static const char *const words[] = {
		"\u4e2d",  "\u0301",      "\u200b",      "\u3099",
		"\u00ad",  "\U0001f600",  "\0337",       "\0338",
		"\033M",   "\033H",       "\033c",       "\033(0",
		"\033(B",  "\033[?1049h", "\033[?1049l", "\033[?7l",
		"\033[4h", "\033[44m",    "\t",          "\n",
		"\b",      "abc",         "\033[38;5m",  "\033[1;2;3;4;5;6;7;8;9;1;2;3;4;5;6;7;8;9m",
	};
	static const char finals[] = "@ABCDEFGHIJKLMPSTXZ`abdegrrr";
	AUTO_FREE char *numbered = xformat("\033[%d;%d%c", step[1] % 2 ? step[1] * 9 : step[1] % 14 / 2,
					   step[1] / 16, finals[step[2] % strlen(finals)]);

	if (step[0] == RESIZE) {
		terminal_resize(t, step[1] % 8, step[2] % 8);
	} else if (step[0] > RESIZE) {
		terminal_resize(t, step[1] * 3 - 9, step[2] - 9);
	} else if (step[0] >= NUMBERED) {
		feed(t, numbered);
	} else {
		feed(t, words[step[1] % COUNT(words)]);
		feed(t, words[step[2] % COUNT(words)]);
	}
}

static void check_cursor(const struct terminal *t)
{
	const struct grid *g = terminal_grid(t);
	const struct terminal_cursor cursor = terminal_cursor(t);

	if (cursor.column >= (size_t)g->columns || cursor.line - grid_above(g) >= (size_t)g->rows)
		abort();
}

static void check_lines(const struct grid *g)
{
	for (size_t i = grid_count(g), left = 20; i-- && left--;) {
		AUTO_BUF struct buf text = { 0 };
		struct cell cells[8];

		grid_text(g, i, &text);
		grid_cells(g, i, i % 3, cells, COUNT(cells));
		if (!utf8_valid(buf_str(&text), text.len) || cells[COUNT(cells) - 1].wide)
			abort();
		for (size_t j = 0; j < COUNT(cells); j++)
			if (cells[j].codes[0] && text_is_control(cells[j].codes[0]))
				abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct err e;
	struct terminal *t = terminal_new(10, 5, &e);

	if (!t)
		abort();
	for (size_t at = 0, n; at < size; at += n) {
		if (data[at] >= WORD && size - at >= 3) {
			n = 3;
			act(t, data + at);
		} else {
			for (n = 1; n < TERMINAL_BITE && at + n < size && data[at + n] < WORD;)
				n++;
			terminal_feed(t, size % OUTPUT_STREAM_COUNT, (const char *)data + at, n);
		}
		check_cursor(t);
	}
	check_lines(terminal_grid(t));
	terminal_free(t);
	return 0;
}

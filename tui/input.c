#include "tui/input.h"

#include "base/text.h"

enum { ESC = 0x1b, NUMBER_MAX = 100000, MOUSE_MODIFIERS = 4 | 8 | 16, WHEEL_UP = 64, WHEEL_DOWN = 65 };

static struct input key_input(int key)
{
	return (struct input){ .kind = key ? INPUT_KEY : INPUT_NOTHING, .key = key };
}

static struct input mouse_input(size_t button, size_t x, size_t y)
{
	button &= ~(size_t)MOUSE_MODIFIERS;
	if (!x || !y || (button && button != WHEEL_UP && button != WHEEL_DOWN))
		return key_input(0);
	return (struct input){ button ? INPUT_WHEEL : INPUT_CLICK, button == WHEEL_UP ? PRESS_UP : PRESS_DOWN,
			       x - 1, y - 1 };
}

static struct input named_input(char final, size_t number)
{
	static const int letters[128] = {
		['A'] = PRESS_UP,   ['B'] = PRESS_DOWN, ['C'] = PRESS_RIGHT,   ['D'] = PRESS_LEFT,
		['H'] = PRESS_HOME, ['F'] = PRESS_END,  ['Z'] = PRESS_BACKTAB,
	};
	static const int numbers[] = {
		[1] = PRESS_HOME,      [4] = PRESS_END,  [5] = PRESS_PAGE_UP,
		[6] = PRESS_PAGE_DOWN, [7] = PRESS_HOME, [8] = PRESS_END,
	};

	if (final != '~')
		return key_input(letters[final & 0x7f]);
	if (number == 200 || number == 201)
		return (struct input){ .kind = number == 200 ? INPUT_PASTE_START : INPUT_PASTE_END };
	return key_input(number < COUNT(numbers) ? numbers[number] : 0);
}

/* ESC [ or ESC O, numbers, and a final character. */
static size_t parse_sequence(const uint8_t *s, size_t len, struct input *out)
{
	size_t numbers[3] = { 0 }, count = 0;

	if (len > 2 && s[1] == '[' && s[2] == '[') /* a function key of the Linux console */
		return len < 4 ? 0 : 4;
	if (len > 2 && s[1] == '[' && s[2] == 'M') { /* the older form of a mouse report */
		if (len >= 6 && s[3] >= ' ' && s[4] > ' ' && s[5] > ' ')
			*out = mouse_input(s[3] - 32U, s[4] - 32U, s[5] - 32U);
		return len < 6 ? 0 : 6;
	}
	for (size_t at = 2; at < len; at++) {
		if (s[at] < ' ' || s[at] > '~' || at == INPUT_SEQUENCE_MAX)
			return at;
		if (s[at] >= '@') {
			if (s[2] != '<')
				*out = named_input((char)s[at], numbers[0]);
			else if (s[at] == 'M')
				*out = mouse_input(numbers[0], numbers[1], numbers[2]);
			return at + 1;
		}
		if (s[at] == ';')
			count++;
		else if (s[at] >= '0' && s[at] <= '9' && count < COUNT(numbers))
			numbers[count] = min_size(numbers[count] * 10 + s[at] - '0', NUMBER_MAX);
	}
	return 0;
}

static int key_of(uint32_t code)
{
	switch (code) {
	case '\r':
	case '\n':
		return PRESS_ENTER;
	case '\t':
		return PRESS_TAB;
	case '\b':
	case 0x7f:
		return PRESS_BACKSPACE;
	case ESC:
		return PRESS_ESCAPE;
	default:
		return (int)code;
	}
}

size_t input_parse(const char *data, size_t len, bool last, struct input *out)
{
	uint32_t code;
	size_t used;

	*out = key_input(0);
	if (!len || (len == 1 && data[0] == ESC && !last))
		return 0;
	if (len > 1 && data[0] == ESC && (data[1] == '[' || data[1] == 'O')) {
		used = parse_sequence((const uint8_t *)data, len, out);
		return used || !last ? used : len;
	}
	used = utf8_next(data, len, &code);
	if (!used)
		return last || len >= 4 ? 1 : 0;
	*out = key_input(key_of(code));
	return used;
}

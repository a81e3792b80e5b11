/* input.h: from a terminal's bytes to keys and clicks. ncurses is not used for this, since it hands on a
 * sequence that it does not know as letters, and those are commands here. */
#pragma once

#include "tui/view.h"

enum input_kind {
	INPUT_NOTHING, /* a sequence that means nothing to us */
	INPUT_KEY,
	INPUT_CLICK,
	INPUT_WHEEL, /* its key is PRESS_UP or PRESS_DOWN */
	INPUT_PASTE_START,
	INPUT_PASTE_END,
};

struct input {
	enum input_kind kind;
	int key;
	size_t x, y; /* of the mouse, from 0 */
};

enum { INPUT_SEQUENCE_MAX = 64 };

/* Decodes the first input and returns its length, or 0 if more bytes are needed. With `last`, no more will
 * come, and 0 is returned only if there are none. */
size_t input_parse(const char *data, size_t len, bool last, struct input *out);

/* replay_text.h: comparing texts of two runs of the same work. The texts are hostile. */
#pragma once

#include "base/buf.h"

/* Whether two texts differ in more than ids, dates, times, durations and temporary names. If so, gives the
 * first line that does, from 1, and a piece of it as each text has it, which the caller frees. */
struct text_difference {
	size_t line;
	char *was, *now;
};
bool replay_texts_differ(const char *was, size_t was_len, const char *now, size_t now_len,
			 struct text_difference *out);

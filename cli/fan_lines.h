/* fan_lines.h: one stream of hostile bytes, cut into labelled lines that are clean for a terminal. */
#pragma once

#include "base/buf.h"

enum { FAN_LINE_MAX = 64 << 10 };

/* Moves the whole lines of `held` to `out`, and with `last` the rest too. A longer line than FAN_LINE_MAX
 * becomes several. */
void fan_lines_take(struct buf *held, const char *label, bool last, struct buf *out);

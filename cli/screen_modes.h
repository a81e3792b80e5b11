/* screen_modes.h: follows the modes that a program switches on in the user's terminal (the alternate screen,
 * mouse reports, a hidden cursor and the like), so that they can be undone if it dies without doing so. */
#pragma once

#include "base/buf.h"

struct screen_modes {
	enum { SCREEN_TEXT, SCREEN_ESCAPE, SCREEN_CONTROL, SCREEN_PRIVATE } state;
	unsigned number;
	uint32_t named; /* the modes in the sequence being read */
	uint32_t changed; /* those that differ from a terminal's usual state */
};

void screen_modes_watch(struct screen_modes *m, const char *data, size_t len);
/* Appends what puts the terminal back, and forgets the changes. */
void screen_modes_undo(struct screen_modes *m, struct buf *out);

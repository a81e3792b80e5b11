/* notify.h: gets the attention of a user who is looking at another window, through their terminal. */
#pragma once

#include "base/buf.h"

/* Follows output to the terminal, to tell where something of ours can be put in. */
struct seam {
	enum { SEAM_TEXT, SEAM_ESCAPE, SEAM_INTERMEDIATE, SEAM_CONTROL, SEAM_COMMAND, SEAM_STRING } state;
	unsigned missing; /* bytes of a UTF-8 character */
};

void seam_watch(struct seam *s, const char *data, size_t len);
bool seam_is_here(const struct seam *s); /* in no escape sequence, and in no character */

/* Appends a notification and a bell, and returns the terminal to write them to; or -1 if there is none. */
int notify_compose(const char *text, struct buf *out);

/* screen.h: the terminal, through ncurses. A crash gives it back as it was. */
#pragma once

#include "tui/view.h"

enum { SCREEN_SIDE_MAX = 2000 }; /* columns or rows beyond this stay unused */

int screen_open(struct err *e);
void screen_close(void);
/* Gives the terminal back, until the next screen_begin(). */
void screen_leave(void);
/* Takes the terminal if need be, and tells its size. */
void screen_begin(size_t *columns, size_t *rows);
void screen_clear(void);
/* Whatever falls outside is left out. */
void screen_put(size_t x, size_t y, const struct cell *cells, size_t count);
void screen_show(void);
/* Has the next screen_show() assume nothing about what the terminal shows. */
void screen_forget(void);

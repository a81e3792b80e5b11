/* data_drawing.h: a database diff as rows. */
#pragma once

#include "tui/row.h"

struct data_drawing {
	struct buf diff; /* JSON */
	size_t columns;

	struct sheet sheet;
	bool damaged, no_databases, alarming;
};

/* Fills in the second half from the first, on any thread. */
void data_draw(void *drawing);

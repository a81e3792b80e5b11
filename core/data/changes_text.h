/* changes_text.h: a result of changes.h as tables for people. */
#pragma once

#include "data/changes.h"

enum tone { TONE_PLAIN, TONE_TITLE, TONE_QUIET, TONE_OLD, TONE_NEW, TONE_CHANGED, TONE_ALARM };

/* Where the text goes. All that these functions get is clean for a terminal, and only put() gets newlines. */
struct canvas {
	size_t columns; /* 0: as wide as need be, so that nothing is cut */
	size_t (*width)(const char *text);
	char *(*fit)(void *ctx, const char *text, size_t columns); /* a copy that is no wider */
	void (*put)(void *ctx, enum tone tone, const char *text);
	void *ctx;
	bool summary_first; /* for a screen that starts at the top; otherwise it comes last */
};

void changes_draw(struct json_object *result, const struct canvas *canvas);

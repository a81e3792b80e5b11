/* check_changes.h: whatever a database's diff holds, it can be summed up, cut down and drawn, and nothing
 * that a terminal obeys comes of it. */
#pragma once

#include <assert.h>
#include <string.h>

#include "data/changes_step.h"
#include "data/changes_text.h"

static inline char *fit_bytes(void *ctx, const char *text, size_t columns)
{
	(void)ctx;
	return xstrndup(text, columns);
}

static inline void check_clean(void *ctx, enum tone tone, const char *text)
{
	(void)ctx;
	(void)tone;
	for (; *text; text++)
		assert(*text == '\n' || ((unsigned char)*text >= ' ' && *text != 0x7f));
}

/* Frees c. */
static inline void check_changes(struct changes *c)
{
	AUTO_JSON struct json_object *result = changes_end(c), *outline = changes_outline(result);
	AUTO_STRV struct strv lines = { 0 };

	changes_summary(result, &lines);
	for (size_t i = 0; i < lines.n; i++)
		check_clean(NULL, TONE_PLAIN, lines.v[i]);
	if (outline) {
		json_object_put(changes_step(NULL, outline));
		assert(!changes_step(outline, outline));
	}
	changes_draw(result, &(struct canvas){ 0, strlen, fit_bytes, check_clean, NULL, false });
	changes_limit(result, 1000);
	changes_draw(result, &(struct canvas){ 40, strlen, fit_bytes, check_clean, NULL, true });
}

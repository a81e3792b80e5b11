/* progress.h: how slow work tells the user about itself without printing. */
#pragma once

#include <stdint.h>

struct progress {
	/* A step under way; total is 0 when it is not known. A NULL step clears the display. */
	void (*step)(void *ctx, const char *step, uint64_t done, uint64_t total);
	/* A line that stays, such as a warning. */
	void (*note)(void *ctx, const char *text);
	void *ctx;
};

/* p, and each callback in it, may be NULL. */
static inline void progress_step(const struct progress *p, const char *step, uint64_t done, uint64_t total)
{
	if (p && p->step)
		p->step(p->ctx, step, done, total);
}

static inline void progress_note(const struct progress *p, const char *text)
{
	if (p && p->note)
		p->note(p->ctx, text);
}

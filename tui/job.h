/* job.h: whatever may take long, done off the main thread so that keys are always answered. */
#pragma once

#include "tui/view.h"

/* Calls work(ctx) on a thread, where it may touch ctx alone, and then done() on the main thread, followed by
 * a redraw. done() frees ctx; its pane is NULL if that was closed meanwhile. */
void job_start(struct pane *p, void (*work)(void *ctx), void (*done)(struct pane *p, void *ctx), void *ctx);

struct wks_result {
	int status; /* 0, an exit status, or a negative errno: -EFBIG if it printed more than the limit */
	struct buf out; /* done() may take it */
	const char *said; /* the end of its stderr, without "wks: ", or why it could not run */
};

/* Runs `wks WORDS...` in the folder `cwd` (NULL: ours), with no terminal. It is finished even if the
 * dashboard ends first. With done NULL, what it said is shown, and every view is stirred. */
void job_wks(struct pane *p, const char *cwd, const char *const *words, size_t limit,
	     void (*done)(struct pane *p, struct wks_result *result, void *ctx), void *ctx);

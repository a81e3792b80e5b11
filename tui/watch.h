/* watch.h: learning from inotify that the store or the pool may have changed. */
#pragma once

#include "tui/view.h"

struct watch {
	int fd; /* to poll; -1 if there is no inotify to be had */
	int state, live; /* watch descriptors; all others are about the pool */
	unsigned echo; /* the stirs to repeat */
	int64_t last, due; /* clock_ms() of the last event; when watch_read() has more without one, or 0 */
};

void watch_open(struct watch *w);
/* The stirs since the last call. Never waits. */
unsigned watch_read(struct watch *w);
void watch_close(struct watch *w);

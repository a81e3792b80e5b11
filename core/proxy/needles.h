/* needles.h: a fixed set of strings, and blanking them out of a stream. Threads may share a set. */
#pragma once

#include "base/buf.h"

struct needles;
/* Takes over the strings, each of two bytes or more. There is at least one. */
struct needles *needles_new(struct strv *strings) NEVER_NULL;
struct needles *needles_hold(struct needles *n);
void needles_drop(struct needles *n);

/* What a stream has not yet been given back. Starts as { 0 }. */
struct held_back {
	struct buf bytes;
	size_t covered; /* so many of them belong to a string that began earlier */
};

/* Appends what was held back and then data, with '*' for each byte that is part of any of the strings.
 * Unless `last`, it holds back an end that could begin one. */
void needles_blank(const struct needles *n, struct held_back *held, const char *data, size_t len, bool last,
		   struct buf *out);

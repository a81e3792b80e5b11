/* staged.h: files as an index has them, which may be the one of a commit in the making. */
#pragma once

#include "base/buf.h"
#include "sandbox/scratch.h"

/* Writes files of an index beneath dir, as a checkout in the working tree `top` would. */
int staged_check_out(const char *top, const char *index, const struct strv *paths, const char *dir,
		     struct err *e);
/* Returns 1 if the working file is not the staged one, or 0. */
int staged_differs(const char *top, const char *index, const char *path, struct err *e);

/* Where the staged inputs of a set-up are not the working ones. */
struct staged_inputs {
	struct scratch dir; /* holds the staged versions of `changed` */
	struct strv changed;
	struct strv submodules; /* a line for each that has inputs, and is not clean at its commit */
};

/* Takes what will not be committed out of `paths`, which the index lists. */
int staged_inputs_read(const char *root, const char *index, struct strv *paths, struct staged_inputs *out,
		       struct err *e);
void staged_inputs_free(struct staged_inputs *s);
#define AUTO_STAGED_INPUTS __attribute__((cleanup(staged_inputs_free)))

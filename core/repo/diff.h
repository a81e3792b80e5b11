/* diff.h: what a run changed, with its submodules' files among the rest. Writes nothing to the repo. */
#pragma once

#include "repo/result.h"
#include "sandbox/scratch.h"

struct diff {
	char *root;
	struct scratch scratch;
	struct strv env;
	struct oid_text from, to;
	size_t limit; /* for diff_write(), as in struct git; the caller may set it */
};

/* Call diff_close() whatever it returns. */
int diff_open(struct diff *d, const char *root, const char *run_id, struct err *e);
/* The same from one result to another. One of them may be NULL, for the base of the other. */
int diff_open_between(struct diff *d, const char *root, const char *from, const char *to, struct err *e);
/* Runs git diff with `format` (such as "--stat"), without colour or any program that the repo names. Paths
 * are git's pathspecs, from the root. The output goes to `output`, or to fd (as in struct proc) if that is
 * NULL. */
int diff_write(const struct diff *d, const char *const *format, const struct strv *paths, struct buf *output,
	       int fd, struct err *e);
/* Names the files as they are on the new side, so it changes whenever they do. */
int diff_version(const struct diff *d, struct oid_text *out, struct err *e);
void diff_close(struct diff *d);

/* Escape sequences; each is "" for none. */
struct diff_colors {
	char meta[64], frag[64], old[64], new[64];
};

/* The user's color.diff.* settings, or git's defaults. */
int diff_colors_read(const char *root, struct diff_colors *out, struct err *e);

struct diff_painter {
	struct diff_colors colors;
	bool in_patch, in_hunk;
};

/* Appends one line of git's output (without its newline) so that a terminal obeys only our colours. */
void diff_paint(struct diff_painter *p, const char *line, size_t len, struct buf *out);

/* dockerfile.h: what a Dockerfile takes from outside, so that the host can fetch it beforehand. This only
 * reads: a real builder does the building. The text is hostile. */
#pragma once

#include "recipe/recipe.h"

enum { DOCKERFILE_SIZE_MAX = 1 << 20 };

/* Of the stages that the target needs. */
struct dockerfile_needs {
	struct strv images; /* of FROM, COPY --from and RUN --mount=from, with variables filled in */
	struct strv spellings; /* one for each image: how the file writes it */
	struct strv sources; /* paths and patterns in the context; "." is all of it */
};

/* Uses build's args and target; its file only names the text in errors. */
int dockerfile_scan(const struct dockerfile *build, const char *text, size_t len,
		    struct dockerfile_needs *out, struct err *e);
/* Reads build->file into `text`, and scans that. */
int dockerfile_read(const struct dockerfile *build, struct buf *text, struct dockerfile_needs *out,
		    struct err *e);
/* Blanks the flag --link of COPY and ADD, which only concerns a cache, and which buildah may refuse. */
void dockerfile_drop_link(struct buf *text);
void dockerfile_needs_free(struct dockerfile_needs *needs);
#define AUTO_DOCKERFILE_NEEDS __attribute__((cleanup(dockerfile_needs_free)))

/* Appends text with $NAME, ${NAME}, ${NAME:-word} and ${NAME:+word} filled in, up to 64 kB. Returns false if
 * it met a name that `variables` lacks and has no default for, another form, or that limit. */
bool dockerfile_expand(const char *text, const struct strv *variables, struct buf *out);

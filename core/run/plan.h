/* plan.h: from a repo and its settings to the sandbox that they call for. */
#pragma once

#include "image/image.h"
#include "image/kernel.h"

struct site;

struct plan {
	const char *root; /* the caller's, like settings and progress */
	const struct settings *settings;
	const struct progress *progress;
	/* The caller sets these four. */
	bool watch; /* the sandbox will wait, and follow the working tree meanwhile */
	int (*set_up)(void *ctx, struct site *site, struct err *e);
	void (*clean_dotenv)(void *ctx, const char *path, struct buf *text);
	void *ctx;
	struct sandbox_spec spec;
	struct kernel kernel;
	struct image image;
	char *workspace;
};

/* Chooses the tier and the resources, and fetches or builds the kernel and the image if they are missing. */
int plan_make(struct plan *out, const char *root, const struct settings *settings,
	      const struct progress *progress, struct err *e);
void plan_free(struct plan *p);

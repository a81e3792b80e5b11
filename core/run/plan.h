/* plan.h: from a repo and its settings to the sandbox that they call for. */
#pragma once

#include "image/image.h"
#include "image/kernel.h"

struct plan {
	const char *root; /* the caller's, like settings and progress */
	const struct settings *settings;
	const struct progress *progress;
	/* For mirror_options; the caller sets them. */
	void (*clean_dotenv)(void *ctx, const char *path, struct buf *text);
	void *dotenv_ctx;
	struct sandbox_spec spec;
	struct kernel kernel;
	struct image image;
	char *workspace;
};

/* Chooses the tier and the resources, and fetches or builds the kernel and the image if they are missing. */
int plan_make(struct plan *out, const char *root, const struct settings *settings,
	      const struct progress *progress, struct err *e);
void plan_free(struct plan *p);

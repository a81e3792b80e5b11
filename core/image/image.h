/* image.h: root file systems. An image is a tar under PLACE_CACHE/images, named by its content; beside it
 * lies each backend's own form of it. */
#pragma once

#include "image/debian.h"
#include "sandbox/sandbox.h"

struct image {
	struct digest_text id;
	char *path; /* the form for the builder's backend */
};

/* Whether image_get() would need no builder. */
bool image_is_built(const struct strv *packages);
/* The default image with these packages, built if need be in sandboxes like `builder`, whose own image and
 * workspace are ignored. Processes that want the same image share one build. */
int image_get(const struct sandbox_spec *builder, const struct debian_source *source,
	      const struct strv *packages, struct image *out, struct err *e);

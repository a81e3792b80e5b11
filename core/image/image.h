/* image.h: root file systems. An image is a tar under PLACE_CACHE/images, named by its content; beside it
 * lie each backend's own form of it, and perhaps what its maker had to say of it. */
#pragma once

#include "config/json.h"
#include "image/debian.h"
#include "sandbox/sandbox.h"

struct image {
	struct digest_text id;
	char *path; /* the form for the builder's backend */
};

struct image_work {
	const struct scratch *dir;
	const char *tar; /* where the maker writes the root */
	struct digest_text id; /* it sets this to a digest that stands for that tar */
	struct json_object *notes; /* and may leave an object here, which is kept with the image */
};

/* One way to make an image. Processes that want the same key share one call of `make`. */
struct image_step {
	struct digest_text key; /* of all its inputs */
	int (*make)(void *ctx, struct image_work *work, struct err *e);
	void *ctx;
	const struct progress *progress;
	bool cached_only; /* -ENOENT rather than a call of `make` */
};

/* With a NULL tier, out->path is the tar itself. */
int image_obtain(const struct image_step *step, const struct tier *tier, struct image *out, struct err *e);
struct json_object *image_notes(const struct image *image); /* NULL if it has none */

/* The key of the default image with these packages, and its `make`. */
struct digest_text image_default_key(const struct strv *packages);
int image_default_make(const struct sandbox_spec *builder, const struct debian_source *source,
		       const struct strv *packages, struct image_work *work, struct err *e);

#include "recipe/bake.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int bake(const struct bakery *b, struct baked *out, struct err *e)
{
	struct sandbox_spec spec;
	*out = (struct baked){ .user = xstrdup("dev") };
	if (b->oci.cached_only && !image_is_built(&b->settings->packages))
		return err_msg(e, -ENOENT, "not built");
	if (b->builder(b->ctx, false, &spec, e) < 0)
		return e->code;
	if (spec.tier != b->tier && !image_is_built(&b->settings->packages) &&
	    image_get(&spec, &b->debian, &b->settings->packages, &out->image, e) < 0)
		return e->code;
	spec.tier = b->tier;
	return image_get(&spec, &b->debian, &b->settings->packages, &out->image, e);
}

void baked_free(struct baked *b)
{
}

int bake_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e)
{
	return 0;
}

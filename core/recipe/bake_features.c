#include "base/fs.h"
#include "recipe/workshop.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int bake_push_features(const struct bakery *b, struct bake_step **top, struct err *e)
{
	return b->recipe->features && json_object_object_length(b->recipe->features) && !b->recipe->docker
		       ? err_msg(e, -ENOSYS, "unwritten: features")
		       : 0;
}

int bake_feature_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e)
{
	return 0;
}

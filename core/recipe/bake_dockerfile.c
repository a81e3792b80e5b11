#include "base/fs.h"
#include "recipe/workshop.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int bake_push_dockerfile(const struct bakery *b, struct bake_step **top, struct err *e)
{
	return b->recipe->build.file ? err_msg(e, -ENOSYS, "unwritten: dockerfile") : 0;
}

int bake_dockerfile_inputs(const char *root, const struct recipe *recipe, struct digest *d, struct err *e)
{
	return 0;
}

#include "recipe/docker.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

char *docker_layer(const struct bakery *b, struct digest_text *id, struct err *e)
{
	return NULL;
}

int docker_start(const struct docker_site *d, bool first, struct err *e)
{
	return err_msg(e, -ENOSYS, "docker_start is unwritten");
}

int docker_stop(const struct docker_site *d, struct err *e)
{
	return err_msg(e, -ENOSYS, "docker_stop is unwritten");
}

int docker_inputs(const char *root, const struct recipe *recipe, const struct oci_client *oci,
		  struct digest *d, struct err *e)
{
	return 0;
}

#include "recipe/compose.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int compose_resolve(const struct compose_query *query, struct recipe *r, struct err *e)
{
	return err_msg(e, -ENOSYS, "compose_resolve is unwritten");
}

#include "image/tools.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int tools_digest(const struct tool_query *q, struct digest *d, struct err *e)
{
	return 0;
}

int tools_install(const struct tool_query *q, struct sandbox *sb, struct files *guest, struct strv *env,
		  const struct progress *progress, struct err *e)
{
	return 0;
}

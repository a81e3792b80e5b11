#include "run/beside.h"

#include <errno.h>

#include "base/text.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int beside_sync(const struct beside *b, struct site *site, struct err *e)
{
	return 0;
}

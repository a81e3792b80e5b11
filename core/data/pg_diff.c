#include "data/postgres.h"

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

int pg_diff(const struct data_site *d, struct service *s, bool live, struct changes *out, struct err *e)
{
	return 0;
}

#include "run/databases.h"

#include <errno.h>

#pragma GCC diagnostic ignored "-Wunused-parameter" /* UNWRITTEN */

void databases_record(struct supervisor *s, bool live)
{
}

int databases_serve(struct supervisor *s, struct json_object *request, struct json_object *answer, int *fd,
		    struct err *e)
{
	return 0;
}

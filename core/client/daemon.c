#include <errno.h>

#include "client/daemon.h"

void daemon_report_run(const struct run_request *request, enum run_start start)
{
	(void)request;
	(void)start;
}

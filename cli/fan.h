/* fan.h: wks run -n. One sandbox is prepared and saved, and each run starts in a copy of it. */
#pragma once

#include "cli/cli.h"
#include "client/request.h"

enum { FAN_MAX = 1000 };

/* Gives 0 without -n. Refuses the flags that do not go with it. */
int fan_read_count(const struct args *args, unsigned *count, struct err *e);
/* Returns the status to exit with, or a negative errno. */
int fan_run(const struct args *args, struct run_request *request, unsigned count, struct err *e);

/* filter.h: the seccomp allow-lists. Each applies to the calling process and all that it starts. */
#pragma once

#include <stdbool.h>

#include "base/err.h"

/* For a program in the jail; see jail.h. */
int filter_jail(bool rdwr_is_stdin, struct err *e);
/* For a sandbox on the host's kernel. The caller has CAP_SYS_ADMIN inside, so that sudo can go on working. */
int filter_sandbox(struct err *e);

/* server.h: the daemon, which keeps sandboxes warm. Its requests are in client/daemon.h. */
#pragma once

#include "config/json.h"

/* Takes over the socket from daemon_spawn(), and returns when it is time to leave. */
int daemon_serve(int sock, struct err *e);
/* What "status" would answer, from what the last daemon left on disk. */
struct json_object *daemon_status_at_rest(void);

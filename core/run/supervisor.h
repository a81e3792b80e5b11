/* supervisor.h: the process that owns one sandbox, so that hostile bytes and a crash reach one run only. */
#pragma once

/* Serves the one request that comes on sock (client/request.h), then cleans up. */
void supervise(int sock);

/* daemon.h: reaching the per-user daemon, which starts on demand and leaves when idle. */
#pragma once

#include "client/request.h"
#include "trace/store.h"

/* Tells it that a run has started, and how, so that it keeps the next sandbox ready. Starts the daemon if
 * need be. Never waits for it, and never fails. Of the request it sends root, flags and slot_environment().
 */
void daemon_report_run(const struct run_request *request, enum run_start start);

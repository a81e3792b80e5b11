/* ns_shed.h: frees room in the store of an ns sandbox that has ended, and keeps what a rescue can recover. */
#pragma once

#include "base/buf.h"

/* Removes what is outside the workspace. If fewer than `needed` bytes were free, it goes on with the
 * workspace's largest files, as far as that and a rescue need. remains_dropped() lists those. */
void ns_shed(const char *store, uint64_t needed);

/* ns_room.h: an ns sandbox writes to the host's own file system, which has no quota for it. A thread watches
 * the free room, which is cheap, and measures the sandbox's folder only when enough has gone. It kills a
 * sandbox that has passed its limit or is taking the last of the room, and frees some (ns_shed.h). */
#pragma once

#include <sys/types.h>

#include "base/mem.h"

struct room_guard;
/* limit is in bytes, or 0 for none. `used` is what the store holds already. init is a child that is not
 * waited for while the guard runs. */
struct room_guard *room_guard_new(const char *store, uint64_t limit, uint64_t used, pid_t init,
				  struct err *e);
/* Both accept NULL. The first returns whether the guard has ended the sandbox, with the cause in e. */
bool room_guard_stop(struct room_guard *g, struct err *e);
void room_guard_free(struct room_guard *g);

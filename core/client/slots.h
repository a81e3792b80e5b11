/* slots.h: where warm sandboxes wait. Each is a supervisor that listens at PLACE_STATE/pool/<slot>/<pid>, and
 * a client takes one without asking the daemon, so that a stuck or missing daemon delays no run. */
#pragma once

#include "client/request.h"
#include "config/digest.h"

/* Equal for requests that the same warm sandbox can serve. */
struct digest_text slot_of(const struct run_request *r);
/* Returns a listener, and its path in *path. */
int slot_listen(const struct digest_text *slot, char **path, struct err *e);
/* A socket to a warm supervisor that is now the caller's alone, or -1. */
int slot_claim(const struct digest_text *slot);

/* The user's variables that a sandbox is prepared with when no client is there: where programs and settings
 * are, and how to reach the package mirrors. */
void slot_environment(const struct strv *user_env, struct strv *out);
/* False when WKS_POOL is 0 or off. */
bool pool_is_on(void);

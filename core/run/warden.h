/* warden.h: sees to it that a run can be ended, whatever its guest does. The supervisor's steps block on the
 * guest, so a thread of its own listens on the control socket, and queues the requests for the supervisor.
 *
 * Once the run should be ending (after "stop" or "hurry", or when its end is due) the time that the
 * supervisor spends waiting for the guest is counted. The guest has as long as it has to boot, and more for
 * each byte of its answers, up to WARDEN_PATIENCE_MAX_MS. Then the link is failed, which ends every wait. */
#pragma once

#include "client/control.h"
#include "sandbox/sandbox.h"

enum { WARDEN_PATIENCE_MAX_MS = 10 * 60 * 1000 };

/* Those that return nothing accept NULL. */
struct warden;
struct warden *warden_new(const char *run_id, struct err *e);
void warden_unlisten(struct warden *w); /* and hangs up on those who wait, unless it is for the run's end */
/* Once the run has ended. Those who still wait for that are told its failure, if that is not NULL. */
void warden_free(struct warden *w, const struct err *failure);

void warden_watch(struct warden *w, const struct sandbox *sb); /* NULL, before that is freed */
/* By clock_ms(). Unless that is past, an earlier "hurry" is forgotten. */
void warden_expect_end(struct warden *w, int64_t due);

int warden_fd(const struct warden *w); /* readable while a request waits */
int warden_take(struct warden *w, struct message *request); /* as control_accept() */
int warden_stop_fd(const struct warden *w); /* readable once "stop" has come */
int warden_force_fd(const struct warden *w); /* readable once force has ended the link; -1 for NULL */

/* notifier.h: calls the user back when a long run ends or waits for them: through the client's terminal, and
 * on the desktop. Long is the setting `notify`, counted from the start or from the last key typed into the
 * run. Each function takes NULL, and those between the first and the last may be called from any thread. */
#pragma once

#include "run/peer.h"

struct notifier;
/* NULL if the user has turned it off. peer must outlive it. */
struct notifier *notifier_new(struct peer *peer, const struct run_request *request);
void notifier_name(struct notifier *n, const char *run_id);
/* Looks at the run's model and tool events for an agent that has finished its turn. */
void notifier_watch(struct notifier *n, enum event_kind kind, struct json_object *fields);
/* A held connection is refused if nobody answers, so this does not wait for the run to be long. */
void notifier_asking(struct notifier *n, const char *where);
/* Only the first call counts. */
void notifier_ended(struct notifier *n, int status);
void notifier_free(struct notifier *n);

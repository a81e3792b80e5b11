/* beside.h: what a sandbox holds of the host besides the repo: the setting `repos`, and the copies that stand
 * for bind mounts. Changes to either stay inside. */
#pragma once

#include "run/site.h"

struct beside {
	const char *root, *workspace; /* the main repo, outside and inside */
	const struct strv *repos; /* the setting */
	const struct strv *binds; /* struct recipe's */
	const char *user; /* who owns the copies */
	const struct progress *progress;
};

/* Brings the copies up to date with the host. In a future template it sends everything, and leaves in the
 * sandbox's store what lets a clone send only the difference. It may be called again. With nothing to copy it
 * costs nothing. */
int beside_sync(const struct beside *b, struct site *site, struct err *e);
/* For a sandbox that is back from a snapshot: keeps the copies in its workspace out of its changes again. */
void beside_recall(const struct plan *plan, struct site *site);
void beside_free(struct beside_state *state); /* site_close() does this */

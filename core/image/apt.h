/* apt.h: the host's apt-get, run as the user on a state of its own. It resolves, verifies and downloads;
 * it never starts dpkg. */
#pragma once

#include "config/apt_host.h"
#include "image/apt_plan.h"
#include "image/debian.h"

struct apt {
	const struct progress *progress;
	struct mirrors mirrors;
	char *path;
	int dir;
	bool lists_suspect; /* a step failed in a way that newer package lists may mend */
};

/* Calls work with the state locked and its package lists at most a day old. If work fails for what may be
 * outdated lists, they are fetched again and work is called once more. */
int apt_session(const struct debian_source *source, int (*work)(struct apt *apt, void *ctx, struct err *e),
		void *ctx, struct err *e);

/* What installing `requests` takes, on a system with the dpkg status file `status` (NULL: an empty one). */
int apt_simulate(struct apt *apt, const char *status, const char *const *requests, struct apt_plan *out,
		 struct err *e);
/* Fetches the packages that the plan unpacks, unless they are cached. */
int apt_download(struct apt *apt, const struct apt_plan *plan, const char *title, struct err *e);
int apt_package_open(const struct apt *apt, const struct apt_step *step, struct err *e);
void apt_package_forget(const struct apt *apt, const struct apt_step *step);

/* Returns a descriptor that holds a folder's lock, and tells the user if it has to wait. */
int apt_lock(const char *folder, const struct progress *progress, struct err *e);

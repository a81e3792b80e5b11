/* userns.h: child processes in a user namespace of their own, in which root is nobody on the host. */
#pragma once

#include <sys/types.h>

#include "base/mem.h"

enum { USERNS_IDS = 65536 };

/* The host's ids behind 0 to USERNS_IDS - 1. The user's own ids are not among them. */
struct id_ranges {
	/* Without subordinate ids there is just one id inside, GUEST_UID, and that is the user's own. */
	bool full;
	uint32_t uid, gid;
	const char *lack; /* if not full: what is missing, and the fix */
};
const struct id_ranges *userns_ranges(void);
/* The start of the first range in the text of /etc/subuid that is the user's and long enough, or 0. */
uint32_t subid_find(const char *text, const char *name, uint32_t uid);

struct userns_child {
	unsigned long namespaces; /* CLONE_NEW* besides the user namespace */
	void (*before)(void *ctx); /* in a process that is not in the namespaces yet, or NULL */
	/* Has every capability inside, and still the user's own id. It may exec. */
	int (*run)(void *ctx, struct err *e);
	void *ctx;
};

/* Returns the child, once it has exec'd or its function has succeeded. */
pid_t userns_start(const struct userns_child *child, struct err *e);
int userns_run(const struct userns_child *child, struct err *e);
/* For a child: takes the ids of root inside, if there is one. From then on it dies with its parent thread. */
int userns_become_root(struct err *e);
/* tree_remove(), also for what a sandbox's users own. */
int userns_remove(const char *path);

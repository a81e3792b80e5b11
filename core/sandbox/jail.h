/* jail.h: runs a host program that handles hostile bytes, such as QEMU. It can use the descriptors that it
 * is given, read the system's programs and libraries, and little else: a seccomp allow-list without sockets
 * or new processes, no new privileges, Landlock, and private namespaces where the host allows them.
 * It dies with the thread that started it. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

enum { JAIL_FDS_MAX = 16 };

struct jail {
	const char *const *argv;
	int fds[JAIL_FDS_MAX]; /* its descriptors 0, 1, 2 and so on; see jail_pass() */
	/* For a descriptor N that it may open again as /proc/self/fd/N, in the same mode: that file's path.
	 */
	const char *reopen[JAIL_FDS_MAX];
	size_t fd_count;
	/* A plain open(..., O_RDWR) of any path yields descriptor 0. QEMU insists on opening its RAM file so,
	 * even to map it privately; this way a clone holds the template's RAM read-only. */
	bool rdwr_is_stdin;
	bool kvm; /* it may open /dev/kvm */
};

/* Adds a descriptor, which stays the caller's, and returns its number inside. */
int jail_pass(struct jail *j, int fd, const char *reopen_path);
pid_t jail_start(const struct jail *j, struct err *e);
/* Whether a jail can hide the user's files here: that takes Landlock or user namespaces. */
int jail_probe(struct err *e);

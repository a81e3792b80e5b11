/* ns.h: the backend that runs the guest in namespaces on the host's own kernel, and its parts.
 *
 * An image is a folder whose owners are the sandbox's ids. A sandbox's store holds the upper layers of two
 * overlays, root/upper and ws/upper; once frozen, those are the lower layers of its clones. */
#pragma once

#include <sched.h>

#include "sandbox/sandbox.h"

#define NS_DATA "data" /* the data volume, in a store */

#define NS_NAMESPACES \
	(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

extern const struct backend backend_ns;
extern const struct tier tier_ns;

/* ns_image.c */
char *ns_image_suffix(void);
int ns_import(const char *tar, const char *dest, struct err *e);

/* ns_root.c: in the new namespaces, builds the sandbox's root and enters it, leaving no way back. */
int ns_enter_root(const struct sandbox_spec *spec, const char *store, const char *template, struct err *e);

/* ns_snapshot.c. A snapshot has a copy of the store's layers, and links to the files of its template's. */
int ns_save(struct sandbox *sb, const char *dir, bool memory, struct err *e);
int ns_load(struct sandbox *sb, const char *dir, bool memory, struct err *e);
int ns_salvage(int dir, const char *template, const struct sandbox_spec *spec, struct err *e);

/* ns_probe.c */
int ns_probe(struct err *e);
/* Why user namespaces may be forbidden, and the fix, by the kernel's settings under the folder `sysctl`. */
const char *ns_diagnose(const char *sysctl) NEVER_NULL;

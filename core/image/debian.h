/* debian.h: Debian's packages, fetched without root by the host's own apt, and made ready for a sandbox.
 * No code from a package runs on the host. All is cached under PLACE_CACHE/images. */
#pragma once

#include "base/buf.h"
#include "base/progress.h"

struct debian_source {
	const char *mirror; /* NULL: the one that the user's apt settings name */
	const struct progress *progress;
};

/* The mirror that would be used. The caller frees it. */
char *debian_mirror(const struct debian_source *source, struct err *e);

/* A kit is what a builder sandbox needs to install packages with no network: a tar to unpack in its
 * root, which holds the packages and the script /.wks-kit/install. Run as root, the script prints a line
 * "wks-step DONE TOTAL" now and then, leaves the system configured, and removes the kit. */

/* The seed: a tar of a root with the default packages unpacked, and the small kit that configures them. */
int debian_seed(const struct debian_source *source, const char *seed_tar, const char *kit_tar, struct err *e);
/* A kit that adds packages to an image whose /var/lib/dpkg/status is the file `status`. */
int debian_kit(const struct debian_source *source, const char *status, const struct strv *packages,
	       const char *kit_tar, struct err *e);
/* What the default image has beyond the essential packages; NULL ends the list. */
const char *const *debian_default_packages(void);
/* Changes whenever debian_seed() would make a different system, package updates aside. */
const char *debian_recipe_version(void);

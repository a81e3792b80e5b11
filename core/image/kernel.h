/* kernel.h: the guest's kernel, unpacked into the cache and never installed. */
#pragma once

#include "image/debian.h"

struct kernel {
	char *image; /* a file for QEMU's -kernel */
	/* A cpio archive (newc) of the modules that the guest loads, uncompressed, as /modules/NNN-name.ko in
	 * the order to load them. Empty of modules for a kernel that has them built in. */
	char *modules;
	char *container_modules; /* the same for those that Docker needs on top, as far as it has them */
	char id[65]; /* differs when one of the files does */
};

/* `override` is the setting `kernel`, or NULL for Debian's cloud kernel. Once that is cached, this costs
 * a few system calls, and loads no library. */
int kernel_get(const struct debian_source *source, const char *override, struct kernel *out, struct err *e);
void kernel_free(struct kernel *k);

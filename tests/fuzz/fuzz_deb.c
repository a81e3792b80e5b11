/* The readers of packages and of kernel modules. */
#include <sys/mman.h>

#include "base/fs.h"
#include "image/deb.h"
#include "image/kernel_modules.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static int check_entry(void *ctx, const struct deb_entry *entry, struct err *e)
{
	(void)ctx;
	(void)e;
	if ((*entry->path && !path_is_plain(entry->path)) || (entry->link && !path_is_plain(entry->link)))
		abort();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FD int fd = memfd_create("deb", MFD_CLOEXEC);
	AUTO_STRV struct strv depends = { 0 };
	struct err e;

	module_depends(data, size, &depends);
	if (fd < 0 || fd_write_all(fd, data, size) < 0)
		abort();
	deb_walk(fd, check_entry, NULL, &e);
	return 0;
}

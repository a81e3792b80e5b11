/* upkeep_disk.c: removing trees, also those that a sandbox's users own. */
#include "base/fs.h"
#include "pool/upkeep.h"
#include "sandbox/scratch.h"
#include "sandbox/userns.h"

int upkeep_discard(const char *path, struct err *e)
{
	int r;

	if (unlink(path) == 0 || errno == ENOENT || scratch_discard(path, e) == 0)
		return 0;
	/* As on a full disk, or another file system. */
	r = userns_remove(path);
	return r < 0 ? err_set(e, r, "remove %s", path) : 0;
}

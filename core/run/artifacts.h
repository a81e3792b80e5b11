/* artifacts.h: files that a run keeps, whether git ignores them or not. */
#pragma once

#include "base/progress.h"
#include "wire/files.h"

enum { ARTIFACTS_MAX = 100000 }; /* files of one run */

/* Copies the regular files beneath guest_root that a glob covers to the same paths beneath dest_dir, for the
 * user alone. dest_dir is made when there is something to keep. A file that would take the total past `limit`
 * bytes is left out with a note; a glob that matches nothing gets one too. *count holds also after a failure.
 */
int artifacts_collect(struct files *guest, const char *guest_root, const struct strv *globs,
		      const char *dest_dir, uint64_t limit, uint64_t *count, const struct progress *progress,
		      struct err *e);

struct artifacts_size {
	uint64_t files, bytes; /* the bytes as the limit counts them */
};
struct artifacts_size artifacts_measure(const char *dir);

/* cpio.h: writes the "newc" archives that the kernel unpacks at boot. Entries belong to root. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

/* mode includes the type, such as S_IFREG. len is under 4 GB. */
void cpio_add(struct buf *out, const char *path, mode_t mode, const void *data, size_t len);
void cpio_end(struct buf *out);

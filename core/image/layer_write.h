/* layer_write.h: a tree as one tar. libarchive's writers would either drop extended attributes or convert
 * names by the locale, and would copy all content through this process. */
#pragma once

#include "base/progress.h"
#include "image/layer_tree.h"

/* Appends the pax record of an extended attribute. */
void layer_xattr_record(struct buf *out, const char *name, const void *value, size_t len);
/* Folders come before what is in them, and files before their further names. */
int layer_write(const struct layer_tree *t, int fd, const struct progress *progress, struct err *e);

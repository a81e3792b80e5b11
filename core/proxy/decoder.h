/* decoder.h: undoes the gzip, deflate and zstd content codings, a bounded piece at a time. */
#pragma once

#include "base/buf.h"

struct decoder;
bool decoder_knows(const char *coding);
/* NULL for a coding that it cannot read. */
struct decoder *decoder_new(const char *coding, struct err *e);
/* Takes from the front of `in`, and appends up to `limit` bytes to `out`. False if the data is damaged. */
bool decoder_run(struct decoder *d, struct buf *in, struct buf *out, size_t limit);
/* Whether what it has read so far is whole. */
bool decoder_at_end(const struct decoder *d);
void decoder_free(struct decoder *d);

/* forget.h: taking runs out of the record. */
#pragma once

#include "trace/store.h"

/* Keeps a run from being resumed until the next call here, or until the store is closed. -EBUSY if it still
 * has a process after wait_ms. */
int store_hold(struct store *s, const char *id, int wait_ms, struct err *e);
int store_forget(struct store *s, const char *id, struct err *e); /* with its events */
/* Gives free pages and the log back to the file system. */
int store_shrink(struct store *s, struct err *e);
uint64_t store_size(const struct store *s); /* of its files */
bool store_has_process(const char *id);
/* No run gets a process until the descriptor is closed. -EWOULDBLOCK: one is getting it just now. */
int store_bar_claims(void);
